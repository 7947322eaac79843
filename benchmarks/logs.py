"""The log audit's targets, and the ICU-Sepsis case study.

    python benchmarks/logs.py [coverage] [width] [speed] [sepsis] [--logs 500]

coverage: all bounds hold in at least 95% of the seeded logs of each world, sparse ones included.
width:    on FrozenLake 8x8, the bounds are at most half as wide as those of the plain L1 ball.
speed:    ten million rows take under 60 s and 2 GB, as the whole command on a CSV file. Unix only.
sepsis:   the tables of docs/benchmarks.md.

Only `speed` is timed. The exit status is 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COVERAGE, WIDTH_RATIO, ROWS, SECONDS, MEGABYTES = 0.95, 0.5, 10_000_000, 60, 2000
STEPS = (30, 300, 3000, 30_000, 100_000)


def true_values(world, report: dict, given: dict) -> dict:
    """By the world's own arrays. The report's labels are the world's indices."""
    import numpy as np

    columns, tables = np.eye(world.rewards.shape[1])[list(map(int, report["actions"]))], dict(given)
    for each in report["policies"]:
        if each["role"] == "planned":
            tables[each["name"]] = columns[each["choices"]]
    return {name: world.value(table) for name, table in (tables | {"logging": world.logger}).items()}


def coverage(logs: int) -> bool:
    import numpy as np
    from logged import worlds

    import wmaudit

    print("World        Steps   Logs  All held  Certified  Wrongly  Median width")
    met = True
    for make in (worlds.frozen_lake, worlds.riverswim, worlds.random_mdp):
        world, outcomes = make(), {steps: [] for steps in STEPS}
        given = {"optimal": world.optimal(), "uniform": world.optimal(1.0)}
        slack = 1e-12 * world.reward_range[1]  # the rounding of the true values, where one is exactly 0
        for seed in range(logs):
            steps = STEPS[seed % len(STEPS)]
            report = wmaudit.audit_logs(
                world.log(steps, seed), **world.declarations, policies=given, independent=True, seed=seed
            ).to_dict()
            true = true_values(world, report, given)
            claims = [(each["value"], true[each["name"]]) for each in report["policies"]]
            claims += [
                (each["gain"], true[each["better"]] - true[each["worse"]]) for each in report["rankings"]
            ]
            held = all(ends["lower"] - slack <= truth <= ends["upper"] + slack for ends, truth in claims)
            certified = report["verdict"] == "certified"
            wrong = certified and true[report["recommended"]] < true["logging"]
            outcomes[steps].append(
                (held, certified, wrong, report["value"]["upper"] - report["value"]["lower"])
            )
        for steps, rows in outcomes.items():
            held, certified, wrong, _ = np.sum(rows, axis=0)
            print(
                f"{make.__name__:11} {steps:>7,} {len(rows):5} {held:9.0f} {certified:10.0f} {wrong:8.0f} "
                f"{np.median(rows, axis=0)[3]:13.4g}",
                flush=True,
            )
        met &= sum(row[0] for rows in outcomes.values() for row in rows) >= COVERAGE * logs
    return met


def width(_: int) -> bool:
    import numpy as np
    from logged import plain_ball, worlds

    import wmaudit

    world, met = worlds.large_lake(), True
    print("Seed  True    Reported          Robust alone      Plain L1          Informed L1       Ratios")
    for seed in range(5):
        log = world.log(1_000_000, seed)
        report = wmaudit.audit_logs(log, **world.declarations).to_dict()
        policy = np.array(report["policy"])
        record = next(each for each in report["policies"] if each["name"] == report["recommended"])
        intervals = [(record[key]["lower"], record[key]["upper"]) for key in ("value", "robust_bounds")]
        intervals += [plain_ball.bounds(world, log, policy, informed=informed) for informed in (False, True)]
        ours, robust, plain, informed = np.diff(intervals)[:, 0]
        ends = "  ".join(f"{low:.4f} to {high:.4f}" for low, high in intervals)
        ratios = f"{ours / plain:.3f} (robust alone {robust / plain:.3f}), {ours / informed:.3f}"
        print(f"{seed:4}  {world.value(policy):.4f}  {ends}  {ratios}  {report['verdict']}", flush=True)
        met &= ours <= WIDTH_RATIO * min(plain, informed)
    return met


def write(name: str, path: Path, flags) -> None:
    import polars
    from logged import worlds

    world = getattr(worlds, name)()
    polars.DataFrame(world.log(ROWS, 0)).write_csv(path)
    flags.put([f"--{key.replace('_', '-')}={value}" for key, value in world.declarations.items()])


def speed(_: int) -> bool:
    print("World       Seconds  CPU seconds  Megabytes  Verdict")
    met, spawn = True, multiprocessing.get_context("spawn")
    command = [sys.executable, "-m", "wmaudit", "logs"]
    for name in ("large_lake", "icu_sepsis"):
        with tempfile.TemporaryDirectory() as folder:
            # A child inherits its parent's peak memory, so the log is written by another process.
            path, flags = Path(folder, "log.csv"), spawn.SimpleQueue()
            writer = spawn.Process(target=write, args=(name, path, flags))
            writer.start()
            writer.join()
            if writer.exitcode:
                return False
            began = time.perf_counter()
            child = subprocess.Popen([*command, path, *flags.get(), "--json"], stdout=subprocess.PIPE)
            verdict = json.load(child.stdout)["verdict"]
            usage = os.wait4(child.pid, 0)[2]
            seconds = time.perf_counter() - began
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        cpu = usage.ru_utime + usage.ru_stime
        print(f"{name:11} {seconds:7.1f} {cpu:12.1f} {megabytes:10.0f}  {verdict}", flush=True)
        met &= seconds < SECONDS and megabytes < MEGABYTES
    return met


def sepsis(_: int) -> bool:
    from logged import worlds

    import wmaudit

    world, held = worlds.icu_sepsis(), True
    print(f"Clinicians {world.value(world.logger):.4f}, optimal {world.value(world.optimal()):.4f}")
    for steps in (100_000, 1_000_000, 3_000_000, 10_000_000):
        report = wmaudit.audit_logs(world.log(steps, 0), **world.declarations).to_dict()
        true = true_values(world, report, {})
        print(f"\n{steps:,} steps, {report['data']['episodes']:,} patients")
        print(f"{report['verdict']}: {report['summary']}")
        for each in report["policies"]:
            lower, upper, name = each["value"]["lower"], each["value"]["upper"], each["name"]
            print(
                f"{name:14} model {each['predicted']:.3f}  true {true[name]:.3f}  {lower:.4f} to {upper:.4f}"
            )
            held &= lower <= true[name] <= upper
    return held


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, coverage, width, sepsis)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(parts)}. Default: all.")
    parser.add_argument("--logs", type=int, default=500, help="The logs of each world, for coverage.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    missed = [
        name for name in parts if name in (arguments.parts or parts) and not parts[name](arguments.logs)
    ]
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nAll targets met.")
    sys.exit(bool(missed))
