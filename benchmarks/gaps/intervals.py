"""How narrow the interval gets and how soon, beside SCIP and HiGHS."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from gaps import peers
from gaps.suite import random_case, suite

SECONDS = 10  # the default time limit, and a third of what the witness's target allows
RACED = ("random-4x2", "panel-b", "hiv")
# Pairs whose deterministic policies are searched: of the suite by name, and random ones by their states.
LISTED, LISTED_STATES = ("random-8x2", "random-10x3"), (16, 20)
CLOSED_STATES = (3, 4, 5, 6, 8, 10)


def table(columns, rows):
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def timed(case, **options):
    began = time.perf_counter()
    return {**case.audit(**options), "seconds": time.perf_counter() - began}


def span(lower, upper):
    return f"{lower:.6g} to {upper:.6g}" if upper < 1e19 else f"{lower:.6g}, no bound"


def suite_row(case, runs, peer):
    lower, worst = min(run["lower"] for run in runs), max(runs, key=lambda run: run["upper"] / run["lower"])
    assert max(run["upper"] for run in runs) <= case.overlap * (1 + 1e-4)
    assert min(run["upper"] for run in runs) >= peer[0] * (1 - 1e-4)
    return [
        case.name,
        f"{100 * lower / case.best_known:.2f}%",
        span(worst["lower"], worst["upper"]),
        f"{worst['upper'] / worst['lower']:.3f}",
        f"{worst['bound']}, {worst['stopped']}",
        f"{max(run['seconds'] for run in runs):.2f} s",
        span(*peer[:2]),
    ]


def closing_row(states, seeds):
    runs = [timed(random_case(states, 2, seed), time_limit=60 if states <= 8 else SECONDS) for seed in seeds]
    times = sorted(run["seconds"] for run in runs)
    closed = sum(run["stopped"] == "closed" for run in runs)
    return [
        f"{states}x2",
        f"{closed} of {len(runs)}",
        f"{times[len(times) // 2]:.2f} s",
        f"{times[-1]:.2f} s",
    ]


def main(data, quick: bool) -> None:
    cases, seeds = suite(data), range(1 if quick else 5)
    named, long = {case.name: case for case in cases}, 20 if quick else 600
    listed = [*(named[name] for name in LISTED), *(random_case(states, 2, 0) for states in LISTED_STATES)]
    for case in cases:  # loads or compiles every kernel
        case.audit(time_limit=0.5)

    # Each peer uses one core, so two run at a time.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        raced = [pool.submit(peers.scip, named[name], long, 0.01) for name in RACED]
        equal = [pool.submit(peers.scip, case, SECONDS, 0.001) for case in cases]
        mixed = [pool.submit(peers.highs, case, min(long, 60)) for case in listed]

    runs = {case.name: [timed(case, time_limit=SECONDS, seed=seed) for seed in seeds] for case in cases}
    table(
        ["Pair", "Witness", "Interval", "Upper / lower", "Bound, and why it stopped", "Time", "SCIP"],
        (suite_row(case, runs[case.name], peer.result()) for case, peer in zip(cases, equal, strict=True)),
    )
    rows = []
    for name, peer in zip(RACED, raced, strict=True):
        (lower, upper, seconds), ours = peer.result(), max(run["seconds"] for run in runs[name])
        over = "over " if upper > 1.0101 * lower else ""
        rows.append(
            [
                name,
                f"{ours:.3f} s",
                f"{over}{seconds:.2f} s",
                span(lower, upper),
                f"{over}{seconds / ours:,.0f}",
            ]
        )
    table(["Pair", "wmaudit, to 0.1%", "SCIP, to 1%", "SCIP's interval", "Times sooner"], rows)
    sizes = [states for states in CLOSED_STATES if states < 10 or not quick]
    table(
        ["Random pairs", "Closed", "Median", "Slowest"],
        (closing_row(size, range(2 * len(seeds) if size < 10 else 5)) for size in sizes),
    )
    rows = []
    for case, peer in zip(listed, mixed, strict=True):
        ours, (lower, upper, seconds) = timed(case, policies="deterministic", time_limit=60), peer.result()
        assert lower - 1e-5 <= ours["lower"] <= upper + 1e-5
        rows.append(
            [
                case.name,
                span(ours["lower"], ours["upper"]),
                f"{ours['seconds']:.2f} s",
                span(lower, upper),
                f"{seconds:.1f} s",
            ]
        )
    table(["Deterministic policies", "wmaudit", "Time", "HiGHS", "Time"], rows)
