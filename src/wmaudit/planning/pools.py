"""Running a planner whose pools do not nest: a search for each budget, with cases in step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.planners.base import Best
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.objective import Guarded
from wmaudit.planning.records import SAMPLED, Effort

BLOCK = 64  # cases planned before any is executed; every group's size divides it
_CHECKPOINTS = 4


@dataclass(frozen=True)
class Pool:
    """What is kept of one search: a sample of its plans, its best at a few points, and what it returned."""

    plans: Array
    scores: Floats
    returned: Array
    effort: Effort


def group_of(experiment: Experiment, case: int, budget: int, among: int) -> range:
    """A search amplifies rounding, which depends on the batch. So a case's group is always the same.

    `among` is the number of cases in the run; with 0, the case is alone.
    """
    size = _group_size(experiment, budget) if among else 1
    first = case // size * size
    return range(first, min(first + size, max(among, case + 1)))


def _group_size(experiment: Experiment, budget: int) -> int:
    width = experiment.planner.width(experiment.space, budget)
    # A random model draws for a whole batch from one generator, and each case must have its own.
    if width is None or experiment.model_draws or not experiment.model.batches_starts:
        return 1
    return min(1 << (max(experiment.model.batch_plans // width, 1).bit_length() - 1), BLOCK)


def search_group(experiment: Experiment, cases: range, budget: int) -> list[Pool]:
    starts = [experiment.start(case) for case in cases]
    first = np.repeat(experiment.baseline[None], len(cases), axis=0)
    noise = experiment.rng(cases[0], f"model noise at {budget}")
    recorder = _Recorder(first, budget, experiment.settings.oracle)
    objective = Guarded(
        experiment.planner,
        experiment.space,
        starts,
        partial(experiment.score_each, starts, rng=noise),
        partial(experiment.gradient_each, starts, rng=noise),
        recorder.watch,
    )
    returned = objective.search(
        budget, [experiment.rng(case, f"search at {budget}") for case in cases], first
    )
    plans, scores = recorder.kept()
    return [
        Pool(
            plans[row][np.isfinite(scores[row])],
            scores[row][np.isfinite(scores[row])],
            returned[row],
            Effort(
                recorder.scored,
                int(recorder.bad[row]),
                objective.clipped,
                objective.returned_outside,
                objective.returned_nan,
            ),
        )
        for row in range(len(cases))
    ]


class _Recorder:
    def __init__(self, first: Array, budget: int, everything: bool) -> None:
        self.scored = 0
        self.bad = np.zeros(len(first), dtype=int)
        self._best, self._everything = Best(first), everything
        self._sampled = np.unique(np.linspace(0, budget - 1, SAMPLED).round().astype(int))
        self._checkpoints = budget * np.arange(1, _CHECKPOINTS) / _CHECKPOINTS
        self._kept: list[tuple[Array, Floats]] = []

    def watch(self, plans: Array, scores: Floats) -> None:
        before, self.scored = self.scored, self.scored + scores.shape[1]
        self.bad += np.isinf(scores).sum(axis=1)
        self._best.update(plans, scores)
        places = self._sampled[(before <= self._sampled) & (self._sampled < self.scored)] - before
        if self._everything:
            places = np.arange(scores.shape[1])
        self._kept.append((plans[:, places], scores[:, places]))
        if np.any((before < self._checkpoints) & (self._checkpoints <= self.scored)):
            self._keep_best()

    def kept(self) -> tuple[Array, Floats]:
        self._keep_best()
        plans, scores = (np.concatenate(parts, axis=1) for parts in zip(*self._kept, strict=True))
        return plans, scores

    def _keep_best(self) -> None:
        self._kept.append((self._best.plans[:, None].copy(), self._best.scores[:, None].copy()))
