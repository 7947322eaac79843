"""How well a log alone ranks learned models, and how often it supports a harmful one.

    python benchmarks/offline.py RESULTS.jsonl [TASK_OR_GROUP ...]
    python benchmarks/offline.py RESULTS.jsonl --scale STEPS
    python benchmarks/offline.py RESULTS.jsonl --lander CLONE flights.npz mpc_returns.csv

Each result is appended to the file as it ends, and the same command goes on from there. The plants need
`pip install --no-deps target-gym`, with its imports. CLONE is one of nsmoly/LunarLander_RSSM.
"""

import argparse
import json
import resource
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from learned.models import KINDS, trained
from learned.tasks import GROUPS, PLANTS, WIDTHS, task_of
from scipy.stats import spearmanr

import wmaudit

HARMFUL = 0.1  # of the gain over the baseline
# Each kind is trained on all, a third and a tenth of the episodes that are not held out.
MODELS = [*product(KINDS, (1, 3, 10), [0]), ("network", 1, 1)]


def sized(name):
    """The plants' own sizes would take hours for so many models."""
    task = task_of(name)
    if name not in PLANTS:
        return replace(task, outcome="return")  # a log has no infos, and Dock's success is its one reward
    return replace(task, steps=40, budget=64, planning=task.planning | {"replan_every": 2}, starts=32)


def prepared(name, width, seed):
    task = sized(name)
    log = task.log(width, np.random.default_rng(seed))
    is_held, models = log["episode"] % 4 == 3, {}
    for kind, share, draw in MODELS:
        episodes = np.unique(log["episode"][~is_held])
        rows = np.isin(log["episode"], episodes[: max(len(episodes) // share, 2)])
        models[f"{kind} 1/{share} {draw}"] = trained(
            kind, task, {key: log[key][rows] for key in log}, seed + draw
        )
    return task, log, is_held, models


def truth(task, log, is_held, models):
    """Real returns, and one-step errors on the held-out episodes, by code that the audit has no part in."""
    before, actions, after = (log[key][is_held] for key in ("observations", "actions", "next_observations"))
    typical = np.sqrt(np.mean(np.square(after - before), axis=0))
    misses = [
        (model(before, actions)[0] - after)[:, typical > 0] / typical[typical > 0]
        for model in models.values()
    ]
    real = [task.earned(task.agent(model)).mean() for model in models.values()]
    return {
        "real": real,
        "validation": [float(np.sqrt(np.mean(np.square(miss)))) for miss in misses],
        "best": max(task.earned(task.best()).mean(), *real),
        "baseline": task.earned(None).mean(),
    }


def audited(task, log, is_held, models, seed, cases):
    reward = task.reward and (lambda obs, action, following: task.reward(following))
    began = time.process_time()
    report = wmaudit.compare(
        models=models,
        reference=wmaudit.Log(
            log | {"test": is_held}, reward=reward, action_space=task.actions, held_out="test"
        ),
        **task.planning,
        budget=task.budget,
        episode_steps=task.steps,
        repeats=1,
        cases=cases,
        seed=seed,
        progress=False,
    ).to_dict()
    rows = {row["name"]: row | {"place": place} for place, row in enumerate(report["ranking"])}
    return {"seconds": time.process_time() - began, "rows": [rows[name] for name in models], "report": report}


def summarise(logs):
    def share_lost(log):
        return (log["best"] - np.array(log["real"])) / abs(log["best"] - log["baseline"])

    def column(log, *path):
        return np.array([row[path[0]][path[1]] if path[1:] else row[path[0]] for row in log["rows"]])

    for group, names in GROUPS.items():
        if not (own := [log for log in logs if log["key"][0] in names and np.ptp(log["real"]) > 0]):
            continue
        print(f"{group}: {len(own)} logs whose models differ")
        scores = {
            "the ranking": lambda log: -column(log, "place"),
            "the estimate alone": lambda log: column(log, "estimated", "mean").astype(float),
            "validation error": lambda log: -np.array(log["validation"]),
        }
        for title, score in scores.items():
            ranks = np.mean([np.nan_to_num(spearmanr(score(log), log["real"])[0]) for log in own])
            picks = np.array([share_lost(log)[score(log).argmax()] - share_lost(log).min() for log in own])
            print(
                f"  {title}: Spearman {ranks:.2f}; the pick trails by {picks.clip(max=1).mean():.1%} "
                f"of the gain, counting at most all of it, and by under 20% in {sum(picks < 0.2)}"
            )
        lost, real = np.concatenate([*map(share_lost, own)]), np.concatenate([log["real"] for log in own])
        is_wide = np.repeat([log["key"][1] == "wide" for log in own], len(MODELS))
        verdicts, lower, upper = (
            np.concatenate([column(log, *path) for log in own])
            for path in (["verdict"], ["estimated", "lower"], ["estimated", "upper"])
        )
        passed = verdicts == "supported"
        for title, among in (
            ("harmful", lost > HARMFUL),
            ("harmless, on wide logs", (lost <= HARMFUL) & is_wide),
        ):
            print(f"  supported: {passed[among].sum()} of {among.sum()} {title}")
        covered = (lower[passed] <= real[passed]) & (real[passed] <= upper[passed])
        print(f"  the range covers the truth in {covered.sum()} of {passed.sum()} supported")


def scale(steps):
    """A plant of 20 features and 4 actions, and every default of the audit."""
    rng = np.random.default_rng(0)
    mixing, pushes = rng.normal(0, 0.1, (20, 20)), rng.normal(0, 0.2, (4, 20))

    def step(obs, action):
        following = 0.9 * obs + np.tanh(obs @ mixing) / 4 + action @ pushes
        return following, -np.square(following).sum(axis=1)

    seen, actions = [rng.normal(size=(steps // 100, 20))], rng.uniform(-1, 1, (100, steps // 100, 4))
    for action in actions:
        seen.append(step(seen[-1], action)[0] + rng.normal(0, 0.01, seen[0].shape))
    before, after, actions = (
        np.swapaxes(part, 0, 1).reshape(steps, -1) for part in (seen[:-1], seen[1:], actions)
    )
    arrays = {"observations": before, "actions": actions, "next_observations": after}
    arrays |= {"rewards": -np.square(after).sum(axis=1), "episode": np.arange(steps) // 100}
    began = time.process_time()
    report = wmaudit.audit_agent(
        agent=wmaudit.MPC(step), reference=wmaudit.Log(arrays, action_space=Box(-1, 1, (4,)))
    )
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{steps:,} steps: {time.process_time() - began:.0f} s of one core, {memory:.2f} GB, {report.verdict}"
    )


def lander(clone, flights, returns, cases):
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import pandas
    from lunar_lander import world_model

    real = pandas.read_csv(returns).groupby("epoch")["return"].mean()
    epochs = real.index[real.index % 10 == 0]
    epochs = epochs[np.linspace(0, len(epochs) - 1, min(len(epochs), 20)).round().astype(int)]
    report = wmaudit.compare(
        models={str(epoch): world_model(clone, epoch) for epoch in epochs},
        reference=wmaudit.Log(flights, action_space=Discrete(4), done="ending"),
        planner="cem,iterations=2",
        horizon=25,
        replan_every=10,
        plan_discount=0.97,
        budget=64,
        episode_steps=80,
        cases=cases or 8,
    ).to_dict()
    rows = report["ranking"]
    print(report["summary"], [(row["name"], round(row["estimated"]["mean"])) for row in rows], sep="\n")
    scores = {
        "the ranking": -np.arange(len(rows)),
        "the estimate alone": [row["estimated"]["mean"] for row in rows],
        "the error of a plan's return": [-row["validation"]["of_return"] for row in rows],
    }
    for title, score in scores.items():
        print(f"{title}: Spearman {spearmanr(score, real[[int(row['name']) for row in rows]])[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(GROUPS))
    parser.add_argument("--widths", nargs="+", default=WIDTHS)
    parser.add_argument("--cases", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--again", action="store_true", help="keep only the true returns of earlier results")
    parser.add_argument("--scale", type=int)
    parser.add_argument("--lander", nargs=3)
    arguments = parser.parse_args()
    if arguments.scale:
        return scale(arguments.scale)
    if arguments.lander:
        return lander(*arguments.lander, arguments.cases)
    lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
    logs = {tuple(log["key"]): log for log in map(json.loads, lines)}
    names = [name for task in arguments.tasks for name in GROUPS.get(task, [task])]
    for key in product(names, arguments.widths, [arguments.seed]):
        if arguments.again or key not in logs:
            with np.errstate(all="ignore"):
                sides = prepared(*key)
                known = logs.get(key) or {"key": key, **truth(*sides)}
                logs[key] = known | audited(*sides, arguments.seed, arguments.cases)
            with arguments.results.open("a") as file:
                print(json.dumps(logs[key]), file=file)
    return summarise(list(logs.values()))


if __name__ == "__main__":
    main()
