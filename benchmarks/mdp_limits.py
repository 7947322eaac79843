"""How well `mdp` keeps its time limit, how long `verify` takes, and what the first run spends compiling.

.venv/bin/python benchmarks/mdp_limits.py
"""

import os
import subprocess
import sys
import tempfile
import time
from unittest import mock

import numpy as np
from scipy import sparse

import wmaudit
from wmaudit.mdp import read_mdp
from wmaudit.mdp.gap import audit, verify

FIRST_RUN = (
    "mdp --model FrozenLake-v1,is_slippery=False --reference FrozenLake-v1 --discount 0.9 --time-limit 3"
)


def hill():
    """Climbing is slow and pays in the end. The model holds that it never succeeds."""
    rewards = np.array([[0.001, 0], [0.004, 0.004]])
    moves = (np.array([[[1, 0], [1 - up, up]], [[1e-4, 1 - 1e-4]] * 2]) for up in (0, 0.001))
    return [read_mdp((each, rewards), layout="quantecon") for each in moves]


def grid(side):
    cell = np.arange(side**2)
    ends = [
        np.clip(cell // side + down, 0, side - 1) * side + np.clip(cell % side + right, 0, side - 1)
        for down, right in ((0, 1), (1, 0), (0, -1), (-1, 0))
    ]
    moves = [sparse.csr_matrix((np.ones(len(cell)), (cell, end)), shape=(len(cell),) * 2) for end in ends]
    goal = 1.0 * (cell == (side**2 + side) // 2)
    return [
        read_mdp(([(1 - slip) * move + slip * sum(moves) / 4 for move in moves], goal)) for slip in (0.1, 0.4)
    ]


def random_graph(states):
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(states), 5)
    targets, rewards = rng.integers(states, size=(4, len(rows))), rng.random((states, 4))
    real, other = rng.dirichlet(np.ones(5), (2, 4, states)).reshape(2, 4, -1)
    return [
        read_mdp(
            (
                [
                    sparse.csr_matrix((p, (rows, to)), (states,) * 2)
                    for p, to in zip(side, targets, strict=True)
                ],
                rewards,
            )
        )
        for side in (0.8 * real + 0.2 * other, real)
    ]


def timing(owner, name, seconds):
    original = getattr(owner, name)

    def timed(*arguments):
        began = time.perf_counter()
        try:
            return original(*arguments)
        finally:
            seconds[name] = time.perf_counter() - began

    return mock.patch.object(owner, name, timed)


def row(name, sides, limit, **options):
    pair, seconds = dict(zip(("model", "reference"), sides, strict=True)), {}
    with timing(audit, "_decide_all", seconds), timing(verify._Verifier, "_certified", seconds):
        try:
            report = wmaudit.audit_mdp(**pair, time_limit=limit, **options)
        except wmaudit.InputError:
            return f"| {name} | {limit} s | {seconds['_decide_all']:.2f} s | refused | | | |"
        cells = [
            f"{seconds['_decide_all']:.2f} s",
            report.verdict,
            report.to_dict()["certificate"]["bound"],
            "",
            "",
        ]
        if "horizon" not in options:
            began = time.perf_counter()
            assert verify.verify_witness(report, **pair)
            cells[3:] = f"{seconds['_certified']:.2f} s", f"{time.perf_counter() - began:.2f} s"
    return f"| {name} | {limit} s | {' | '.join(cells)} |"


def first_run():
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first", "second"):
            began, command = time.perf_counter(), [sys.executable, "-m", "wmaudit", *FIRST_RUN.split()]
            subprocess.run(
                command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, capture_output=True, check=True
            )
            print(f"The {run} run takes {time.perf_counter() - began:.1f} s.", flush=True)


if __name__ == "__main__":
    first_run()
    for sides in random_graph(3000), grid(5):  # loads the kernels
        row("", sides, 1, discount=0.9)
    print(
        "| Pair | Limit | Used | Verdict | Certificate | Its recheck | All of `verify` |\n"
        "|---|---:|---:|---|---|---:|---:|"
    )
    for steps, limit in ((50_000, 1), (400_000, 1), (400_000, 3), (400_000, 10)):
        print(row(f"2 states, {steps:,} steps", hill(), limit, horizon=steps), flush=True)
    for side, steps, limit in ((10, 500, 2), (20, 1000, 5)):
        print(row(f"{side}x{side} grid, {steps:,} steps", grid(side), limit, horizon=steps), flush=True)
    for side, discount, limit in ((120, 0.999, 0.5), (120, 0.999, 3), (100, 0.95, 5)):
        print(row(f"{side}x{side} grid, γ {discount}", grid(side), limit, discount=discount), flush=True)
    for states, limit in ((10_000, 1), (10_000, 6), (100_000, 2), (100_000, 10)):
        print(row(f"Random, {states:,} states", random_graph(states), limit, discount=0.9), flush=True)
