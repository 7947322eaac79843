"""Real steps as arrays, a row each: what a model is tested on, and what a correction is learned from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.observations import Observation


class Transitions(NamedTuple):
    """Unless rows were picked out, those of a run stand together, and each begins where the last ended."""

    before: Observation
    actions: Array
    after: Observation
    rewards: Floats  # NaN where it is not known
    ended: Flags  # the task ended, which a time limit or a gap in a log does not
    runs: Array  # the number of each row's run. Rows of one run are not independent

    @staticmethod
    def joined(parts: Sequence[Transitions]) -> Transitions:
        whole: Transitions = observations.concatenate(parts)
        return whole

    def taken(self, rows: Array | Flags) -> Transitions:
        taken: Transitions = observations.take(self, np.arange(len(self.rewards))[rows])
        return taken

    @property
    def ages(self) -> Array:
        """The steps that each row's run has taken before it."""
        rows = np.arange(len(self.runs))
        is_first = np.append(True, self.runs[1:] != self.runs[:-1])[: len(rows)]
        return np.asarray(rows - np.maximum.accumulate(rows * is_first))

    def actions_ago(self, steps: int) -> Array:
        """Return each row's action of so many steps earlier. Before a run's first, that is 0."""
        earlier = np.roll(self.actions, steps, axis=0)
        earlier[self.ages < steps] = 0
        return earlier

    def named(self) -> dict[str, Array]:
        """Return it as training data. An observation with parts has an array for each."""
        return {
            **dict(observations.named_arrays(self.before, "observations")),
            "actions": self.actions,
            "rewards": self.rewards,
            **dict(observations.named_arrays(self.after, "next_observations")),
            "terminated": self.ended,
            "case": self.runs,
        }
