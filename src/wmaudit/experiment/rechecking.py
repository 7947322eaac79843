"""Do stored cases still hold? Code and weights cannot tell, since a side may read a file. Running can.

Every case's chosen actions are run again on both sides. That can miss a plan which has since become
tempting, so some cases, the worst among them, are also searched again in full.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from wmaudit.core import seeds
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import ADDED, Record, Records, Route
from wmaudit.experiment.routes import traced
from wmaudit.experiment.schedule import Schedule
from wmaudit.experiment.study import Beliefs, Study
from wmaudit.runs.executors import Executor
from wmaudit.runs.tasks import Failure

_WORST = 2
_LEAST_SAMPLE = 5
_SAMPLE_SHARE = 0.1
_AT_ONCE = 256  # cases whose routes are held in memory
_ROUNDING = 1e-5
_SIDES = {"reference": "executed", "model": "predicted"}


class Changed(Exception):
    """The stored cases are not those of this audit. The text completes "it holds a run with"."""


@dataclass(frozen=True)
class Reuse:
    cases: int
    replayed: int  # on their chosen actions
    measured_again: tuple[int, ...]
    repeats: bool  # if not, even an unchanged case comes out otherwise, and a change can hide in that


def rechecked(study: Study, experiment: Experiment, executor: Executor) -> Reuse:
    stored = study.records.finished
    answers = list(_replayed(study, executor))
    sample = _sample(study, experiment.settings.seed)
    repeats = all(answers) & _measured_again(study, experiment, executor, sample)
    return Reuse(len(stored), len(answers), tuple(record.case for record in sample), repeats)


@dataclass(frozen=True)
class _Replaying:
    """Gives the side that has changed, if any, and whether both repeat themselves."""

    beliefs: Beliefs
    case: int
    routes: tuple[Route, ...]
    cases: int = 1

    def __call__(self, bench: Bench[Any]) -> tuple[str | None, bool]:
        now = traced(self.beliefs(bench), self.case, self.routes)
        if not (differing := _differing(self.routes, now)):
            return None, True
        random = _differing(now, traced(self.beliefs(bench), self.case, self.routes))
        # The model is scored at the reference's states, and so varies with it.
        return None if differing[0] in random or "reference" in random else differing[0], False


def _differing(first: Sequence[Route], second: Sequence[Route]) -> list[str]:
    return [
        side
        for side, name in _SIDES.items()
        if not all(_agree(getattr(a, name), getattr(b, name)) for a, b in zip(first, second, strict=True))
    ]


def _replayed(study: Study, executor: Executor) -> Iterator[bool]:
    cases = [record.case for record in study.records.finished]
    for first in range(0, len(cases), _AT_ONCE):
        whole = filter(None, map(study.records.stored, cases[first : first + _AT_ONCE]))
        queue = deque(_Replaying(study.beliefs, each.case, each.routes) for each in whole if each.routes)
        for task, result in executor.results(queue):
            if isinstance(result, Failure):
                raise Changed(f"a case, {task.case}, that now fails")
            if result[0]:
                raise Changed(
                    f"another {result[0]}, which gives other returns for the plans of case {task.case}"
                )
            yield result[1]


def _sample(study: Study, root: int) -> list[Record]:
    """The others are drawn anew as the run grows."""
    stored = sorted(
        study.records.finished, key=lambda each: -np.nan_to_num(study.badness(each), nan=math.inf)
    )
    others = seeds.generator(root, len(stored), "recheck").permutation(range(_WORST, len(stored)))
    size = max(_LEAST_SAMPLE, math.ceil(_SAMPLE_SHARE * len(stored)))
    return sorted(
        [*stored[:_WORST], *(stored[at] for at in others[: size - _WORST])], key=lambda each: each.case
    )


def _measured_again(study: Study, experiment: Experiment, executor: Executor, sample: list[Record]) -> bool:
    """Whether cases repeat. Alone is cheaper; but a batch sets its cases' rounding and draws."""

    def measure(records: list[Record], *, alone: bool) -> list[Record]:
        found: dict[int, Record] = {}
        for among, group in groupby(sorted(records, key=_among), lambda each: 0 if alone else _among(each)):
            cases = study.records.cases
            fresh = Records(study.records.kind, range(cases.start, cases.start + among), None)
            shared = study.shared_among(among) if study.shared_among and among else study.shared
            again = replace(study, records=fresh, shared=shared, check=None, survives_failures=True)
            Schedule(again, experiment, [each.case for each in group], False, lambda _: None).drain(executor)
            found |= {each.case: each for each in (*fresh.finished, *fresh.failed)}
        return [found[each.case] for each in records]

    def unlike(records: list[Record], *, alone: bool) -> list[tuple[Record, Record]]:
        pairs = zip(records, measure(records, alone=alone), strict=True)
        return [(then, now) for then, now in pairs if not _agree(then, now)]

    doubted = [then for then, _ in unlike(sample, alone=True)]
    differing = [now for _, now in unlike(doubted, alone=False)]
    if differing and not unlike(differing[:1], alone=False):
        raise Changed(
            f"another model, planner or reference, with which case {differing[0].case} came out otherwise"
        )
    return not differing


def _among(record: Record) -> int:
    return record.searched_among


def _agree(first: Any, second: Any) -> bool:
    """To rounding, which is relative to a typical figure too, since many are differences."""
    numbers: list[tuple[float, float]] = []

    def alike(a: Any, b: Any) -> bool:
        a, b = (part.tolist() if isinstance(part, np.ndarray | np.generic) else part for part in (a, b))
        if type(a) is type(b) and dataclasses.is_dataclass(a):
            fields = [field for field in dataclasses.fields(a) if field.compare]
            names = [
                each.name for each in fields if getattr(a, each.name) is not None or each.metadata != ADDED
            ]
            return all(alike(getattr(a, name), getattr(b, name)) for name in names)
        if isinstance(a, Mapping) and isinstance(b, Mapping):  # a stored case may hold more agents
            return all(alike(a[key], b[key]) for key in a.keys() & b.keys())
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return len(a) == len(b) and all(map(alike, a, b))
        if float in (type(a), type(b)) and None not in (a, b):
            numbers.append((a, b))
            return True
        return bool(a == b)

    if not alike(first, second):
        return False
    then, now = np.reshape(numbers, (-1, 2)).T
    sizes = np.abs(then[np.isfinite(then) & (then != 0)])
    typical = float(np.median(sizes)) if len(sizes) else 0.0
    return np.allclose(now, then, rtol=_ROUNDING, atol=_ROUNDING * typical, equal_nan=True)
