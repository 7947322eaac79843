"""The benchmark's runs: which there are, in what order, and what is kept of each."""

import math
import signal
import time
import traceback
from typing import NamedTuple
from zlib import crc32

import numpy as np

from zoo.audits import AUDITS
from zoo.subjects import EXACT, WORLDS, subject_of

TIMED_OUT, RAISED = "timed out", "raised"
_KEPT = ("verdict", "summary", "choice", "real_steps")


class Run(NamedTuple):
    audit: str
    world: str
    model: str
    seed: int

    @property
    def truth_key(self):
        return " / ".join((self.world, self.model, AUDITS[self.audit].truth))


def scheduled(audits, worlds, seeds, first_seed):
    """Each audit's runs in each world are spread evenly over the list, so any prefix is a fair mixture."""
    placed = []
    for audit in audits:
        for world in worlds:
            rng = np.random.default_rng(crc32(f"{audit} {world}".encode()))
            offset, runs = rng.random(), _runs_in(audit, WORLDS[world], seeds, first_seed, rng)
            placed += [((place + offset) / len(runs), run) for place, run in enumerate(runs)]
    return [run for _, run in sorted(placed)]


def _runs_in(audit, world, seeds, first_seed, rng):
    """Exact models get two seeds in three: their targets need fewer runs, and each run takes longest."""
    models = [name for name in world.model_names if AUDITS[audit].applies(world, name)]
    rng.shuffle(models)
    turns = seeds * world.rate
    runs = [
        Run(audit, world.name, model, first_seed + turn)
        for turn in range(math.ceil(turns))
        for model in models
        if model not in EXACT or turn % 3 < 2
    ]
    return runs[: math.ceil(turns * len(models))]


class _OutOfTime(BaseException):
    """Not an Exception, which an audit would record as one failed case."""


def _stop(*_):
    raise _OutOfTime


def record_of(run, most_seconds):
    subject = subject_of(run.world, run.model)
    seed = crc32(repr(tuple(run)).encode())  # or one unlucky draw of starts would count for every model
    signal.signal(signal.SIGALRM, _stop)
    began = time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, most_seconds)
        result = result_of(AUDITS[run.audit].run(subject, seed).to_dict())
    except _OutOfTime:
        result = {"verdict": TIMED_OUT}
    except Exception:
        result = {"verdict": RAISED, "summary": traceback.format_exc(limit=-3)}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return run._asdict() | result | {"seconds": time.perf_counter() - began}


def result_of(report):
    harm = report.get("harm") or {}
    cases = report.get("cases")
    return (
        {key: report.get(key) for key in _KEPT}
        | {key: harm.get(key) for key in ("share", "is_lower_bound", "against")}
        | {"cases": len(cases) if isinstance(cases, list) else report["settings"].get("cases")}
    )
