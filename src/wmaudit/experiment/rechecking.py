"""Do stored cases still hold? Code and weights cannot tell, since a side may read a file. Running can.

Every case's chosen actions are run again on both sides. That can miss a plan which has since become
tempting, so some cases, the worst among them, are also searched again in full.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from wmaudit.core import seeds
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Record, Records, Route, worst_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.routes import traced
from wmaudit.experiment.schedule import Schedule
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

    def __add__(self, other: "Reuse") -> "Reuse":
        again = (*other.measured_again, *self.measured_again)
        return Reuse(
            self.cases + other.cases, self.replayed + other.replayed, again, self.repeats and other.repeats
        )


Stored = Callable[[int], Record | None]  # a case's record, whole


def rechecked(
    work: Round, bench: Bench[Any], records: Records, cases: list[int], stored: Stored, executor: Executor
) -> Reuse:
    answers = list(_replayed(work, cases, stored, executor))
    sample = _sample([records[case] for case in cases], records, bench.experiment.task.seed)
    repeats = all(answers) & _measured_again(work, bench, executor, sample)
    return Reuse(len(cases), len(answers), tuple(record.case for record in sample), repeats)


@dataclass(frozen=True)
class _Replaying:
    """Gives the side that has changed, if any, and whether both repeat themselves."""

    beliefs: Callable[[Bench[Any]], Any]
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


def _replayed(work: Round, cases: list[int], stored: Stored, executor: Executor) -> Iterator[bool]:
    for first in range(0, len(cases), _AT_ONCE):
        whole = filter(None, map(stored, cases[first : first + _AT_ONCE]))
        queue = deque(
            _Replaying(work.beliefs, record.case, record.routes) for record in whole if record.routes
        )
        for task, result in executor.results(queue):
            if isinstance(result, Failure):
                raise Changed(f"a case, {task.case}, that now fails")
            if result[0]:
                raise Changed(
                    f"another {result[0]}, which gives other returns for the plans of case {task.case}"
                )
            yield result[1]


def _sample(stored: list[Record], records: Records, root: int) -> list[Record]:
    """The others are drawn anew as the run grows."""
    ranked = worst_of(stored, records.badness, len(stored))
    others = seeds.generator(root, len(ranked), "recheck").permutation(range(_WORST, len(ranked)))
    size = max(_LEAST_SAMPLE, math.ceil(_SAMPLE_SHARE * len(ranked)))
    return sorted(
        [*ranked[:_WORST], *(ranked[at] for at in others[: size - _WORST])], key=lambda record: record.case
    )


def _measured_again(work: Round, bench: Bench[Any], executor: Executor, sample: list[Record]) -> bool:
    """Whether cases repeat. Alone is cheaper; but a batch sets its cases' rounding and draws."""

    def measure(records: list[Record], *, alone: bool) -> list[Record]:
        found: dict[int, Record] = {}
        ordered = sorted(records, key=lambda record: record.batch)
        for batch, group in groupby(ordered, lambda record: (0, 0) if alone else record.batch):
            schedule = Schedule(replace(work, cases=range(*batch)), bench, [record.case for record in group])
            found |= {record.case: record for record in schedule.records(executor)}
        return [found[record.case] for record in records]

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


def _agree(first: Any, second: Any) -> bool:
    """To rounding, which is relative to a typical figure too, since many are differences."""
    numbers: list[tuple[float, float]] = []

    def alike(a: Any, b: Any) -> bool:
        a, b = (part.tolist() if isinstance(part, np.ndarray | np.generic) else part for part in (a, b))
        if type(a) is type(b) and dataclasses.is_dataclass(a):
            names = [field.name for field in dataclasses.fields(a) if field.compare]
            return all(alike(getattr(a, name), getattr(b, name)) for name in names)
        if isinstance(a, Mapping) and isinstance(b, Mapping):  # a stored case may hold more arms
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
