"""Running a planner whose pools do not nest: a search for each budget, with cases in step."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.settings import Search
from wmaudit.planners.base import Best, Objective

# Of a search, one plan is run for so many probes: those evenly spaced through it, and its best so far.
PROBES_A_SAMPLE, _PROBES_A_CHECKPOINT = 8, 16


@dataclass(frozen=True)
class Effort:
    scored: int
    bad_scores: int
    clipped: int  # plans that it wanted scored outside the box
    returned_outside: bool
    returned_nan: bool


@dataclass(frozen=True)
class Pool:
    """What is kept of one search: a sample of its plans, its best at a few points, and what it returned."""

    plans: Array
    scores: Floats
    returned: Array
    effort: Effort


def plans_kept(search: Search) -> int:
    """Of one budget's search, at the most."""
    return search.probes // PROBES_A_SAMPLE + search.probes // _PROBES_A_CHECKPOINT + 2


def group_size(experiment: Experiment, budget: int) -> int:
    # A random model draws for a whole batch from one generator, and each case must have its own.
    return 1 if experiment.model_draws else experiment.cases_in_a_batch(budget)


def search_group(experiment: Experiment, cases: range, budget: int) -> list[Pool]:
    starts = [experiment.start(case) for case in cases]
    first = np.repeat(experiment.baseline[None], len(cases), axis=0)
    noise = experiment.rng(cases[0], f"model noise at {budget}")
    recorder = _Recorder(first, budget, experiment.search)
    objective = Objective(
        experiment.planner,
        experiment.space,
        starts,
        partial(experiment.averaged.score_each, starts, rng=noise),
        partial(experiment.averaged.gradient_each, starts, rng=noise),
        recorder.watch,
        experiment.guide or experiment.model.stepping,
        noise,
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
    def __init__(self, first: Array, budget: int, search: Search) -> None:
        self.scored = 0
        self.bad = np.zeros(len(first), dtype=int)
        self._best, self._everything = Best(first), search.oracle
        self._sampled = np.unique(
            np.linspace(0, budget - 1, search.probes // PROBES_A_SAMPLE).round().astype(int)
        )
        self._checkpoints = np.linspace(0, budget, search.probes // _PROBES_A_CHECKPOINT + 1)[1:-1]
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
