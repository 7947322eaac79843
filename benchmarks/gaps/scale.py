"""`wmaudit mdp` on large random pairs, from the CSV files to the saved report.

    python benchmarks/gaps/scale.py [--quick]

Each run is the whole command in a fresh process. The reference has 4 actions a state and 5 random successors
an action. The model is what 20 samples of each of its rows would estimate. Unix only.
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

import duckdb
import numpy as np

ACTIONS, SUCCESSORS, SAMPLES, DISCOUNT = 4, 5, 20, 0.9
# States, the time limits to run with, and the targets in seconds and gigabytes.
SIZES = [(10**5, (2, 10, 30), 60, 1.5), (10**6, (100, 400), 600, 10)]

# The command, with a note of how long it spends under its time limit.
TIMED_COMMAND = """
import sys, time
from wmaudit.cli.app import main
from wmaudit.mdp.gap import audit

def timed(*arguments, decide=audit._decide_all, **options):
    began = time.monotonic()
    decided = decide(*arguments, **options)
    print(f"limited {time.monotonic() - began}", file=sys.stderr)
    return decided

audit._decide_all = timed
main(sys.argv[1:])
"""


def write_pair(folder, states):
    rng, pairs = np.random.default_rng(states), states * ACTIONS
    chances = rng.dirichlet(np.ones(SUCCESSORS), pairs)
    state, action = np.divmod(np.repeat(np.arange(pairs), SUCCESSORS), ACTIONS)
    shared = {"state": state, "action": action, "next_state": rng.integers(states, size=len(state))}
    reward = np.repeat(rng.random(pairs), SUCCESSORS)
    for name, probability in (("reference", chances), ("model", rng.multinomial(SAMPLES, chances) / SAMPLES)):
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            database.register("list", shared | {"probability": probability.ravel(), "reward": reward})
            database.table("list").write_csv(str(folder / f"{name}.csv"))


def run(folder, time_limit):
    """The seconds in all and under the limit, the peak gigabytes, and the gap."""
    flags = [f"--{name}={folder / name}.csv" for name in ("model", "reference")]
    flags += [f"--discount={DISCOUNT}", f"--time-limit={time_limit}", f"--out={folder / 'out'}"]
    command, began = [sys.executable, "-c", TIMED_COMMAND, "mdp", *flags], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        messages = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - began
    if status:
        raise RuntimeError(messages)
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    limited = float(messages.split("limited ")[1].split()[0])
    return seconds, limited, gigabytes, json.loads((folder / "out/report.json").read_text())["gap"]


def measure(states, time_limits, target_seconds, target_gigabytes):
    with tempfile.TemporaryDirectory() as scratch:
        # A child starts with its parent's peak memory, so the files are made in a process of their own.
        writer = multiprocessing.get_context("spawn").Process(target=write_pair, args=(Path(scratch), states))
        writer.start()
        writer.join()
        for limit in time_limits:
            seconds, limited, gigabytes, gap = run(Path(scratch), limit)
            kept = limited <= 1.1 * limit + 1
            met = kept and gap["lower"] > 0 and seconds <= target_seconds and gigabytes <= target_gigabytes
            print(
                f"| {states:,} | {limit} s | {limited:.1f} s | {seconds:.1f} s | {gigabytes:.2f} GB "
                f"| {gap['lower']:.4f} | {gap['upper']:.4f} | {target_seconds} s, {target_gigabytes} GB "
                f"| {'yes' if met else 'no'} |",
                flush=True,
            )


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_pair(Path(scratch), 2000)
        run(Path(scratch), 1)  # so that the kernels are compiled and cached
    print("| States | Time limit | Under it | In all | Peak memory | Witness | Upper end | Target | Met |")
    print("|---|---|---|---|---|---|---|---|---|")
    for size in SIZES[: 1 if quick else None]:
        measure(*size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="leave out a million states")
    main(parser.parse_args().quick)
