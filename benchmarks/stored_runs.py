"""Runs that are killed, starved of disk and given other models, against unbroken ones.

    .venv/bin/python benchmarks/stored_runs.py [FIRST_SEED RUNS]

Each attempt runs in a forked process, and a kill is a real SIGKILL in the middle of a write.
"""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import wmaudit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from runs.storms import AUDITS, FURTHER, PLACES, figures, storm

WEIGHTS = 50_000_000


def forked(attempt):
    process = multiprocessing.get_context("fork").Process(
        target=attempt, args=(lambda: os.kill(os.getpid(), signal.SIGKILL),)
    )
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)


def storms(seeds):
    audits = AUDITS + FURTHER
    tallies = {audit: Counter() for audit in audits}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            final, fresh, events = storm(seed, Path(folder), forked)
        tally, is_equal = tallies[audits[seed % len(audits)]], figures(final) == figures(fresh)
        tally.update(events)
        tally.update({"runs": 1, "reused cases": "resumed" in final.to_dict(), "equal": is_equal})
        if not is_equal:
            print(f"Seed {seed} differs, after: {', '.join(events)}", flush=True)
    columns = [
        "runs",
        "kill",
        "full disk",
        *(f"changed {place}" for place in PLACES),
        "reused cases",
        "equal",
    ]
    print(f"| Audit | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for audit, tally in tallies.items():
        print(f"| {audit} | {' | '.join(str(tally[column] + 0) for column in columns)} |")


def peak_memory(stores):
    import torch

    from wmaudit.demos.laboratory import Laboratory

    class Heavy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.ones(WEIGHTS))

        def forward(self, obs, action):
            return obs + action * self.weights[0], -obs[:, 0]

    with tempfile.TemporaryDirectory() as folder:
        out = folder if stores else None
        wmaudit.audit_planner(
            model=Heavy(), reference=Laboratory, horizon=4, cases=4, out=out, progress=False
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"With {4 * WEIGHTS / 2**20:.0f} MB of weights, {'stored' if stores else 'not stored'}: {peak:.0f} MB"
    )


if __name__ == "__main__":
    for stores in (False, True):
        process = multiprocessing.get_context("spawn").Process(target=peak_memory, args=(stores,))
        process.start()
        process.join()
    # Drawing the page would take most of the time.
    with mock.patch("wmaudit.report.html.render", return_value=""):
        first, runs = map(int, sys.argv[1:] or (0, 200))
        storms(range(first, first + runs))
