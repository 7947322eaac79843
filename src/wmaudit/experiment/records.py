"""The record of a case, and the records of a round: gathered in any order, and stored if there is a store."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, StoredArray
from wmaudit.core.checks import Check, Repair
from wmaudit.core.observations import Observation
from wmaudit.core.stored import Json
from wmaudit.core.transitions import Transitions
from wmaudit.judge.outcomes import Episode
from wmaudit.judge.safety import EXCESS, PREDICTED
from wmaudit.runs.tasks import Failure
from wmaudit.simulators.episodes import Trajectory

WORST_CASES = 5
TRACED_CASES = 64  # the first ones keep their whole traces. More would cost memory, and show the same
ACTIONS = "actions"  # a part of a trace that every case keeps
SIGNATURE = "signature"  # and so are those whose names begin with this
_STEPS = "steps"  # or with this, which a correction is learned from


@dataclass(frozen=True)
class Record:
    case: int
    seed: int
    failure: Failure | None = None  # of any of its arms, so that all of them keep the same cases
    episodes: dict[str, Episode] = field(default_factory=dict)  # in the order of play
    prefix: StoredArray | None = None  # the actions of its warm-up
    batch: tuple[int, int] = (0, 0)  # its round, unless it ran alone
    cached: tuple[int, int] = (0, 0)  # real returns: reused, and stored
    spent: int = 0  # real episodes that its process ran since its last record
    result: Any = None  # of work that gives no episodes, and is never stored
    start: int | None = None  # the case whose start it took, if that is not its own

    @property
    def row(self) -> int:
        """Its row in the table of outcomes."""
        return self.case if self.start is None else self.start


@dataclass(frozen=True)
class Proof:
    """What a repair really gained."""

    gain: Json  # a figure, which may be undefined
    cases: int = 0


@dataclass(frozen=True)
class Checked:
    checks: tuple[Check, ...]
    repair: Repair | None = None
    tolerance: float | None = None  # that the checks used
    proof: Proof | None = None


Badness = Callable[[Record], float]


def worst_of(records: Iterable[Record], badness: Badness, most: int = WORST_CASES) -> list[Record]:
    finished = (record for record in records if not record.failure)
    return heapq.nlargest(most, finished, key=lambda record: (badness(record), -record.case))


class Records(dict[int, Record]):
    """By case. Only the first cases and the worst few keep more of their traces than the actions."""

    def __init__(self, badness: Badness = lambda record: 0.0, first: int = 0) -> None:
        self.badness, self._first = badness, first
        self._worst: list[Record] = []

    def keep(self, record: Record) -> None:
        self[record.case] = record
        if record.episodes and record.case - self._first >= TRACED_CASES:
            rivals = [*(kept for kept in self._worst if kept.case in self), self[record.case]]
            self._worst = worst_of(rivals, self.badness)
            for dropped in {rival.case for rival in rivals} - {kept.case for kept in self._worst}:
                self[dropped] = _slimmed(self[dropped])

    @property
    def finished(self) -> list[Record]:
        return [record for _, record in sorted(self.items()) if not record.failure]

    @property
    def failed(self) -> list[Record]:
        return [record for _, record in sorted(self.items()) if record.failure]

    @property
    def worst(self) -> list[Record]:
        return worst_of(self.values(), self.badness)

    @property
    def results(self) -> dict[int, Any]:
        return {record.case: record.result for record in self.finished}


def _slimmed(record: Record) -> Record:
    def slim(episode: Episode) -> Episode:
        names = [
            name
            for name in episode.trace
            if name == ACTIONS or name.startswith((SIGNATURE, _STEPS, EXCESS, PREDICTED))
        ]
        return replace(episode, trace={name: episode.trace[name] for name in names})

    return replace(record, episodes={arm: slim(episode) for arm, episode in record.episodes.items()})


def as_trace(batch: Observation, name: str) -> dict[str, Array]:
    """Return those parts of a batch that are numbers."""
    parts: list[Array] = []
    observations.map_arrays(parts.append, batch)
    return {f"{name} {at}": part for at, part in enumerate(parts) if part.dtype.kind in "biuf"}


def from_trace(trace: dict[str, Array], name: str, example: Observation, rows: int) -> Observation:
    """Rebuild a batch. The `example` lends its structure, and any part that is not numbers."""
    places = count()
    return observations.map_arrays(
        lambda part: trace.get(f"{name} {next(places)}", part), observations.tile(example, rows)
    )


def steps_as_trace(run: Trajectory) -> dict[str, Array]:
    paid = np.column_stack([run.rewards, run.terminated])[: run.steps]
    return {_STEPS: paid, **as_trace(observations.stack(run.observations), _STEPS)}


def steps_in(episodes: Iterable[Episode], example: Observation) -> Transitions | None:
    """Return the real steps that the episodes have kept. A run's number is its episode's place."""

    def run(number: int, trace: dict[str, Array]) -> Transitions:
        (rewards, ended), rows = trace[_STEPS].T, np.arange(len(trace[_STEPS]))
        seen = from_trace(trace, _STEPS, example, len(rows) + 1)
        before, after = observations.take(seen, rows), observations.take(seen, rows + 1)
        return Transitions(before, trace[ACTIONS], after, rewards, ended > 0, np.full(len(rows), number))

    runs = [run(number, episode.trace) for number, episode in enumerate(episodes) if _STEPS in episode.trace]
    return Transitions.joined(runs) if runs else None
