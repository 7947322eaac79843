"""How good the pick of a sequential `compare` is after a few real episodes, and how often it is falsely sure.

    python benchmarks/best_of_many.py published active_ops.npz
    python benchmarks/best_of_many.py development neorl_ope_vs_online.csv mpc_returns.csv
    python benchmarks/best_of_many.py errors

The rule's settings were chosen on the development problems alone. A problem is a table of returns
[start, policy], which a simulator of one step pays out.
"""

import argparse
import csv
import math
from collections import defaultdict
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import wmaudit

POLICIES, BUDGETS = 50, (20, 40, 100)


class Payout(gymnasium.Env):
    """The action names a policy. Each seed stands for one row of the table, in the order of first use."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, returns):
        self.returns, self.rows = returns, {}
        self.action_space = gymnasium.spaces.Discrete(returns.shape[1] + 1)

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        row = self.returns[self.rows.setdefault(self.seed, len(self.rows)) % len(self.returns)]
        # The baseline is as bad as the worst policy.
        reward = row[action - 1] if action else row[self.returns.mean(axis=0).argmin()]
        return np.zeros(1, np.float32), float(reward), True, False, {}


def held(action, obs):
    return np.full(len(obs), action)


def compared(returns, scores, episodes, seed, **options):
    agents = {str(place): wmaudit.Policy(partial(held, place + 1)) for place in range(returns.shape[1])}
    return wmaudit.compare(
        agents=agents,
        reference=Payout(returns),
        sequential=True,
        prior=dict(zip(agents, np.nan_to_num(scores).tolist(), strict=True)),
        episode_steps=1,
        max_real_steps=episodes,
        seed=seed,
        progress=False,
        **options,
    ).to_dict()


def halving(returns, episodes):
    """Successive halving (Karnin, Koren and Somekh, 2013), among as many as the episodes allow."""
    alive, met = np.arange(min(returns.shape[1], episodes // 2)), 0
    while 1 < len(alive) <= episodes:
        each = max(episodes // (math.ceil(math.log2(len(alive))) * len(alive)), 1)
        met, episodes = met + each, episodes - each * len(alive)
        alive = alive[np.argsort(-returns[:met, alive].mean(axis=0))][: (len(alive) + 1) // 2]
    return alive[0]


def published(path, rng, sign=1):
    data = np.load(path)
    drawn = rng.choice(len(data["mean"]), POLICIES, replace=False)
    returns = rng.permuted(data["returns"][drawn], axis=1).T
    return data["mean"][drawn], sign * data["estimate"][drawn], returns


def developed(tasks, checkpoints, correlation, rng):
    """LunarLander's checkpoints with their real episodes; or a ceiling, a NeoRL task or a normal law."""
    shape, family = (max(BUDGETS), POLICIES), rng.integers(4)
    if family == 0:
        drawn = checkpoints[rng.choice(len(checkpoints), POLICIES, replace=False)]
        means, returns = (
            drawn.mean(axis=1),
            drawn[np.arange(POLICIES), rng.integers(drawn.shape[1], size=shape)],
        )
    else:
        means = [
            -rng.gamma(rng.choice([1, 2, 4]), size=POLICIES),
            rng.choice(tasks[rng.integers(len(tasks))], POLICIES, replace=False),
            rng.normal(size=POLICIES),
        ][family - 1]
        means = (means - means.mean()) / means.std()
        below = ((means.max() - means + 0.2) / (means.max() + 0.2)) ** rng.choice([0.5, 1])
        sizes = below if family == 1 else np.exp(rng.choice([0, 0.5]) * rng.normal(size=POLICIES))
        noise = rng.normal(size=shape) if rng.random() < 0.5 else 1 - rng.exponential(size=shape)
        luck = rng.choice([0, 0, 3]) * rng.normal(size=(shape[0], 1))
        returns = means + rng.choice([0.3, 0.6, 1.2]) * sizes * noise + luck
    means, returns = ((values - means.mean()) / means.std() for values in (means, returns))
    return means, correlation * means + math.sqrt(1 - correlation**2) * rng.normal(size=POLICIES), returns


def grouped(path, by, column):
    groups = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        groups[row[by]].append(float(row[column]))
    return list(groups.values())


def regrets(title, draw, draws):
    ours, theirs, estimates = np.zeros((3, draws, len(BUDGETS)))
    for seed in range(draws):
        means, scores, returns = draw(np.random.default_rng(seed))
        for place, episodes in enumerate(BUDGETS):
            report = compared(returns, scores, episodes, seed)
            ours[seed, place] = means.max() - means[int(report["choice"])]
            theirs[seed, place] = means.max() - means[halving(returns, episodes)]
            estimates[seed, place] = report["pick"]["expected_loss"]
    print(f"{title}: mean regret after {BUDGETS} episodes, over {draws} draws")
    for name, found in ("wmaudit", ours), ("its own estimate", estimates), ("successive halving", theirs):
        errors = found.std(axis=0) / math.sqrt(draws)
        print(f"  {name}:", *(f"{a:.2f} ± {b:.2f}" for a, b in zip(found.mean(0), errors, strict=True)))


def errors(draws, episodes):
    """Run each problem until it stops, which is the worst of all looks for a false claim."""
    problems = {
        "six equal": lambda rng: (np.zeros(6), rng.normal(size=(episodes, 6))),
        "two equal, of 20": lambda rng: (
            means := np.r_[0, 0, np.full(18, -2)],
            means + rng.normal(size=(episodes, 20)),
        ),
        "a narrow best": lambda rng: (
            means := np.r_[-0.15, 0, -0.5, -1, -1],
            means + rng.normal(size=(episodes, 5)),
        ),
        "rare crashes": lambda rng: (
            np.r_[-0.3, 0, -1],
            np.r_[0.2, 0, -1]
            + 0.2 * rng.normal(size=(episodes, 3))
            - np.r_[5, 0, 0] * (rng.random((episodes, 3)) < 0.1),
        ),
    }
    for name, problem in problems.items():
        counts, spent = defaultdict(int), []
        for seed in range(draws):
            means, returns = problem(np.random.default_rng(seed))
            report = compared(returns, -np.arange(len(means)), episodes, seed, tolerance=0.1)
            pick, lost = report["pick"], means.max() - means[int(report["choice"])]
            counts["settled"] += pick["is_settled"]
            counts["false winner"] += (
                report["verdict"] == "winner" and (means >= means.max() - lost).sum() > 1
            )
            counts["limit missed"] += pick["most_lost"] is not None and lost > pick["most_lost"]
            counts["best dropped"] += str(means.argmax()) not in pick["contenders"]
            spent.append(report["real_episodes"])
        print(f"{name}: of {draws} runs, {dict(counts)}; median episodes {np.median(spent):g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["published", "development", "errors"])
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--episodes", type=int, default=600, help="the cap, for errors")
    arguments = parser.parse_args()
    if arguments.mode == "errors":
        errors(arguments.draws, arguments.episodes)
    elif arguments.mode == "published":
        regrets("The published estimates", partial(published, *arguments.data), arguments.draws)
        regrets("The same, reversed", partial(published, *arguments.data, sign=-1), -(-arguments.draws // 2))
    else:
        tasks, flights = (
            grouped(arguments.data[0], "task", "real_score"),
            grouped(arguments.data[1], "epoch", "return"),
        )
        for correlation in 0.55, 0.7, 0.85, 0.0, -0.8:
            draw = partial(developed, tasks, np.array(flights), correlation)
            regrets(f"Correlation {correlation}", draw, arguments.draws)


if __name__ == "__main__":
    main()
