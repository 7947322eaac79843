"""The cost of auditing a black box, and the speed of the tree search: agent_search.py FOLDER

FOLDER holds the MuZero agent, as for examples/muzero.py. The two sides take turns in one process.
"""

import math
import os
import sys
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import gymnasium
import numpy as np
from muzero import Networks, weights_in

import wmaudit
from wmaudit.core.cases import Start
from wmaudit.planners import PUCT
from wmaudit.planners.space import PlanSpace

DISCOUNT, SIMULATIONS, TURNS = 0.997, 50, 3
TREES, BATCHES = 256, (1, 16, 64)


class Node:
    def __init__(self, state, reward, value, prior):
        self.state, self.reward, self.total, self.prior = state, reward, value, prior.tolist()
        self.visits, self.children = 1, {}

    def worth(self):
        return self.reward + DISCOUNT * self.total / self.visits


def plain_search(networks, obs, simulations, rng):
    """pUCT as one would write it: a tree of objects, and one state at a time. Gives the root."""

    def node(state, reward):
        return Node(state, float(reward), float(networks.value(state)), networks.prior(state))

    root, low, high = node(networks.encode(obs), 0), math.inf, -math.inf
    root.total = root.visits = 0
    for _ in range(simulations):
        path = [root]
        while True:
            parent = path[-1]
            weight = math.sqrt(parent.visits) * (1.25 + math.log((parent.visits + 19653) / 19652))
            scores = [weight * chance for chance in parent.prior]
            if not parent.visits:
                scores = rng.random(len(scores)).tolist() if simulations > 1 else parent.prior
            for action, child in parent.children.items():
                scaled = (child.worth() - low) / (high - low) if high > low else child.worth()
                scores[action] = scores[action] / (child.visits + 1) + scaled
            if (action := scores.index(max(scores))) not in parent.children:
                break
            path.append(parent.children[action])
        child = parent.children[action] = node(*networks.step(parent.state, action))
        value = child.total
        for each in reversed(path):
            low, high = min(low, child.worth()), max(high, child.worth())
            value = child.reward + DISCOUNT * value
            each.total, each.visits, child = each.total + value, each.visits + 1, each
        low, high = min(low, root.worth()), max(high, root.worth())
    return root


def searching(networks, simulations):
    rng = np.random.default_rng(0)

    def act(obs):
        root = plain_search(networks, obs, simulations, rng)
        best = max(
            root.children, key=lambda action: (root.children[action].visits, root.children[action].worth())
        )
        return wmaudit.Decision(best, value=root.total / root.visits)

    return act


def fastest(*runs):
    times = np.zeros((TURNS, len(runs)))
    for turn, place in np.ndindex(times.shape):
        began = time.process_time()
        runs[place]()
        times[turn, place] = time.process_time() - began
    return times.min(axis=0)


def own_loop(make, budgets, seeds, steps):
    environment = gymnasium.make("CartPole-v1")
    for act, seed in ((make(budget), seed) for budget in budgets for seed in seeds):
        obs, _ = environment.reset(seed=seed)
        for _ in range(steps):
            obs, _, terminated, truncated, _ = environment.step(act(obs).action)
            if terminated or truncated:
                break


def overhead(networks):
    print("| Agent | A decision | Own loop | Audit | More |\n|---|---:|---:|---:|---:|")
    agents = {
        "Tree search, budgets 1, 4, 16 and 50": (partial(searching, networks), [1, 4, 16, 50], 60),
        "Tree search, budgets 1 and 4": (partial(searching, networks), [1, 4], 300),
        "The prior alone": (
            lambda _: lambda obs: wmaudit.Decision(networks.prior(networks.encode(obs)).argmax()),
            [0],
            500,
        ),
    }
    for name, (make, budgets, steps) in agents.items():
        options = {"budgets": budgets, "episode_steps": steps, "discount": DISCOUNT, "progress": False}
        audit = partial(wmaudit.audit_agent, agent=make, reference="CartPole-v1", cases=16, **options)
        stored = audit().to_dict()
        seeds, steps = [case["seed"] for case in stored["cases"]], stored["settings"]["episode_steps"]
        own, ours = fastest(partial(own_loop, make, budgets, seeds, steps), audit)
        decisions = len(seeds) * sum(row["episode_steps"] for row in stored["budgets"])
        print(
            f"| {name} | {1000 * own / decisions:.2f} ms | {own:.2f} s | {ours:.2f} s | "
            f"{ours / own - 1:.0%} |"
        )


def trees(networks):
    print("\n| Episodes | Plain Python | wmaudit | Ratio | Same visits |\n|---:|---:|---:|---:|---:|")
    stepping, space = (
        networks.model()._scorer(DISCOUNT).stepping,
        PlanSpace.declared_by(gymnasium.spaces.Discrete(2), 50),
    )

    def generators(starts):
        return [np.random.default_rng(row) for row in range(len(starts))]

    def together(starts):
        with stepping.begun([Start([obs]) for obs in starts], np.random.default_rng(0)) as cursor:
            return PUCT().grown(cursor, space, SIMULATIONS, DISCOUNT, generators(starts)).root_visits

    def apart(starts):
        roots = [
            plain_search(networks, obs, SIMULATIONS, rng)
            for obs, rng in zip(starts, generators(starts), strict=True)
        ]
        return [
            [root.children[each].visits if each in root.children else 0 for each in (0, 1)] for root in roots
        ]

    for episodes in BATCHES:
        batches = np.random.default_rng(0).uniform(-0.05, 0.05, (TREES // episodes, episodes, 4))
        same = np.mean([np.all(together(each) == apart(each), axis=1) for each in batches])
        plain, ours = (
            TREES
            * SIMULATIONS
            / fastest(
                *(
                    partial(lambda run, batches: [*map(run, batches)], run, batches)
                    for run in (apart, together)
                )
            )
        )
        print(f"| {episodes} | {plain:,.0f} | {ours:,.0f} | {ours / plain:.1f} | {same:.0%} |")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for measure in (overhead, trees):
        measure(Networks(weights_in(sys.argv[1])))


if __name__ == "__main__":
    main()
