"""A sample of real transitions, each with the actions that came before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.observations import Observation
from wmaudit.models.delays import waiting
from wmaudit.simulators.episodes import Trajectory

LAGS = 5  # a row's own action, and those before it
_ROWS = 1000
_MOST_NUMBERS = 2**23


class Transitions(NamedTuple):
    before: Observation
    actions: Array  # [row, steps ago, ...]
    after: Observation
    rewards: Floats
    ended: Flags
    runs: Array  # the number of each row's run. Rows of one run are not independent

    def taken(self, rows: Array | Flags) -> Transitions:
        taken: Transitions = observations.take(self, np.arange(len(self.rewards))[rows])
        return taken


def most_rows(example: Observation, is_random: bool) -> int:
    if (
        is_random and observations.size(example) == 1
    ):  # a cell of a slippery grid tells little, and costs little
        return 8 * _ROWS
    return max(min(_ROWS, _MOST_NUMBERS // max(observations.size(example), 1)), 40)


def sample_of(
    start: Start,
    runs: Sequence[Trajectory],
    plans: Array,
    numbers: Array,
    most: int,
    *,
    rng: np.random.Generator,
) -> Transitions:
    """From runs that share a start. `numbers` tells them from other runs."""
    run, step = np.nonzero(np.arange(plans.shape[1]) < [[each.steps] for each in runs])
    kept = rng.permutation(len(run))[:most]
    run, step = run[kept], step[kept]
    earlier = waiting(start, np.asarray(plans[0, 0]), LAGS - 1)
    actions = np.concatenate([np.array([earlier] * len(plans)), plans], axis=1)
    before, after = (
        observations.stack(
            [runs[row].observations[t + ahead] for row, t in zip(run.tolist(), step.tolist(), strict=True)]
        )
        for ahead in (0, 1)
    )
    rewards = np.array([each.rewards[: plans.shape[1]] for each in runs])[run, step]
    ended = np.array([each.terminated[: plans.shape[1]] for each in runs])[run, step]
    recent = actions[run[:, None], step[:, None] + np.arange(LAGS)[::-1]]
    return Transitions(before, recent, after, rewards, ended, numbers[run])


def joined(samples: Sequence[Transitions]) -> Transitions:
    """Without the rows where the reference blew up."""
    whole: Transitions = observations.map_arrays(lambda *parts: np.concatenate(parts), *samples)
    return whole.taken(observations.finite_rows(whole))
