"""How much `wmaudit.fix` wins back for learned models, and how often it hands back a worse agent.

    python benchmarks/fixes.py RESULTS.jsonl [TASK_OR_GROUP ...]

Each result is appended to the file as it ends, and the same command goes on from there. The plants need
`pip install --no-deps target-gym`, with its imports.
"""

import argparse
import json
import time
from functools import cache
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from learned.models import KINDS, trained
from learned.tasks import GROUPS, PLANTS, WIDTHS, task_of

import wmaudit
from wmaudit.experiment import learning

HARMFUL = 0.1  # of the yardstick's gain over the baseline


@cache
def ends_of(name):
    task = task_of(name)
    return task.earned(task.best()).mean(), task.earned(None).mean()


def fixed(task, model, log, seed, cases):
    """The report, and the corrected model whether or not it was handed back."""
    results, in_rounds = [], learning.in_rounds

    def watched(*arguments):
        results.append(in_rounds(*arguments))
        return results[-1]

    with mock.patch.object(learning, "in_rounds", watched):
        report = wmaudit.fix(
            agent=task.agent(model),
            reference=task.reference(),
            data=log and wmaudit.Log(log),
            budget=task.budget,
            episode_steps=task.steps,
            outcome=task.outcome,
            cases=cases,
            seed=seed,
            progress=False,
        )
    return report, results[0][0].mending.on(model)


def tuned(kind, task, log, report, seed):
    """The user's own model, trained again with the episodes that the correction was learned from."""
    steps = report._handover.files["report.transitions.npz"]
    rows, steps = (
        steps["case"] < learning.EPISODES,
        steps | {"terminals": steps["terminated"], "episode": steps["case"]},
    )
    return trained(kind, task, {key: np.concatenate([log[key], steps[key][rows]]) for key in log}, seed)


def measured(name, width, kind, seed, arguments):
    task = task_of(name)
    log = task.log(width, np.random.default_rng(seed))
    model, (best, baseline) = trained(kind, task, log, seed), ends_of(name)
    before = task.earned(task.agent(model)).mean()
    found = {"key": [name, width, kind, seed], "best": best, "baseline": baseline, "before": before}
    is_harmful = best - before > HARMFUL * abs(best - baseline)
    for way in arguments.ways if is_harmful else arguments.ways[: arguments.harmless]:
        began = time.process_time()
        report, corrected = fixed(task, model, log if way == "with" else None, seed, arguments.cases)
        stored, seconds = report.to_dict(), time.process_time() - began
        found[way] = {key: stored[key] for key in ("verdict", "real_episodes", "correction")}
        found[way] |= {"seconds": seconds, "corrected": task.earned(task.agent(corrected)).mean()}
        if way == "with" and arguments.tune:
            found["tuned"] = task.earned(task.agent(tuned(kind, task, log, report, seed))).mean()
    return found


def handed_back(row, way):
    return row[way]["corrected"] if row[way]["verdict"] == "improved" else row["before"]


def summarise(rows):
    def gain(row):
        return abs(row["best"] - row["baseline"])

    def tally(title, pairs):
        harmful = [(row, after) for row, after in pairs if row["best"] - row["before"] > HARMFUL * gain(row)]
        won = sum(after - row["before"] >= 0.8 * (row["best"] - row["before"]) for row, after in harmful)
        worse = sum(after < row["before"] - 0.05 * gain(row) for row, after in pairs)
        print(f"  {title}: 80% won back in {won} of {len(harmful)}; worse in {worse} of {len(pairs)}")

    for group, names in GROUPS.items():
        own = [row for row in rows if row["key"][0] in names]
        print(group)
        for way in ("with", "without"):
            ran = [row for row in own if way in row]
            tally(f"fix {way} data", [(row, handed_back(row, way)) for row in ran])
            tally("  were it never confirmed", [(row, row[way]["corrected"]) for row in ran])
            print(f"    median real episodes: {np.median([row[way]['real_episodes'] for row in ran] or [0])}")
        tally("fine-tuning", [(row, row["tuned"]) for row in own if "tuned" in row])
    for name in PLANTS:
        if own := [row for row in rows if row["key"][0] == name and "with" in row]:
            before, after = [row["before"] for row in own], [handed_back(row, "with") for row in own]
            print(
                f"{name}: PID {own[0]['best']:.1f}, before {np.round(before, 1)}, after {np.round(after, 1)}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(GROUPS))
    parser.add_argument("--kinds", nargs="+", default=list(KINDS))
    parser.add_argument("--widths", nargs="+", default=WIDTHS)
    parser.add_argument("--ways", nargs="+", default=["with", "without"], help="the models' own data")
    parser.add_argument("--harmless", type=int, default=1, help="how many of those ways harmless models get")
    parser.add_argument("--tune", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--cases", type=int, help="the most to confirm on")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
    rows, names = (
        [*map(json.loads, lines)],
        [name for task in arguments.tasks for name in GROUPS.get(task, [task])],
    )
    for key in product(names, arguments.widths, arguments.kinds, [arguments.seed]):
        if list(key) not in [row["key"] for row in rows]:
            with np.errstate(all="ignore"):
                rows.append(measured(*key, arguments))
            with arguments.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    summarise(rows)


if __name__ == "__main__":
    main()
