"""Stretches of steps that were taken, as plans for a model to predict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.transitions import Transitions
from wmaudit.simulators.episodes import Trajectory

_LONG_PAST, _SHORT_PAST = 50, 5  # steps of history, for a recurrent model and for one whose actions act late


@dataclass(frozen=True, eq=False)
class Stretches:
    """Arrays are [stretch, step]. Past the end of its run, a stretch holds its last action."""

    steps: Transitions
    firsts: Array
    horizon: int

    @cached_property
    def rows(self) -> Array:
        lasts = np.flatnonzero(np.append(np.diff(self.steps.runs) != 0, True))
        last = lasts[np.searchsorted(lasts, self.firsts)]
        return np.asarray(np.minimum(self.firsts[:, None] + np.arange(self.horizon), last[:, None]))

    @cached_property
    def is_taken(self) -> Flags:
        return np.asarray(self.rows - self.firsts[:, None] == np.arange(self.horizon))

    @cached_property
    def is_known(self) -> Flags:
        """Where the reward is known. After the task has ended, it is 0."""
        return np.asarray((self.is_taken | self.steps.ended[self.rows]) & np.isfinite(self.rewards))

    @property
    def plans(self) -> Array:
        return np.asarray(self.steps.actions[self.rows])

    @cached_property
    def rewards(self) -> Floats:
        return np.where(self.is_taken, self.steps.rewards[self.rows], 0.0)

    @property
    def ended(self) -> Flags:
        return np.asarray(self.is_taken & self.steps.ended[self.rows])

    def starts(self, remembers: bool, past: int = _SHORT_PAST) -> list[Start]:
        ages = self.steps.ages[self.firsts].clip(max=_LONG_PAST if remembers else past)
        histories = (range(first - age, first + 1) for first, age in zip(self.firsts, ages, strict=True))
        before, actions = self.steps.before, self.steps.actions
        return [
            Start([observations.take(before, row) for row in rows], list(actions[rows[:-1]]))
            for rows in histories
        ]

    def runs(self) -> list[Trajectory]:
        before, after, take = self.steps.before, self.steps.after, observations.take
        return [
            Trajectory(
                [take(before, rows[0]), *(take(after, row) for row in rows[kept])], paid, ended, False, None
            )
            for rows, kept, paid, ended in zip(
                self.rows, self.is_taken, self.rewards, self.ended, strict=True
            )
        ]
