"""One case: the planner searches at each budget, and each distinct plan that matters is executed once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.judge.outcomes import difference
from wmaudit.planners.base import Best, Objective
from wmaudit.planners.search import Search
from wmaudit.planners.shooting import candidate_batches, takes_the_lead
from wmaudit.stats.summaries import mean_of

# Of a search, one plan is run for so many probes: those evenly spaced through it, and its best so far.
PROBES_A_SAMPLE, _PROBES_A_CHECKPOINT = 8, 16
BASELINE = -1


class Margins(NamedTuple):
    """Between a chosen plan and a rival, on fresh draws. Giving up return for terminal value is no error."""

    model: float = 0.0  # for the chosen plan
    reference: float = 0.0  # for the rival


class Candidates:
    """Plans are numbered. `scores` and `returns` are for choosing among them.

    Whatever is chosen on noisy draws has luck in it, so `prediction` and `execution` measure it again on
    fresh ones.
    """

    def __init__(self, experiment: Experiment, origin: Case, size: int) -> None:
        self.experiment, self.origin = experiment, origin
        self.start = experiment.reference.start(origin)
        self.executions = Executions(experiment, origin)
        self.scores, self.returns = np.full((2, size), math.nan)
        self.values: Floats = np.zeros(size)  # the part of an executed plan's score that is terminal value
        self.was_executed = np.zeros(size, dtype=bool)
        self.violates = np.zeros(size, dtype=bool)  # and so is no rival
        self._plans: dict[int, Array] = {}
        self._noise = experiment.rng(origin.number, "model noise")
        self._predictions: dict[int, float] = {}

    def plan(self, candidate: int) -> Array:
        return self._plans[candidate]

    def scored(self, plans: Array) -> Floats:
        return self.experiment.averaged.score(self.start, plans, self._noise)

    def execute(self, places: Array, plans: Array, keep: Array) -> None:
        """Run the plans in the reference. `keep` says whose trajectories may be asked for later."""
        if not len(places):
            return
        self.returns[places] = self.executions.returns(plans, keep.tolist())
        self.was_executed[places] = True
        self.violates[places] = self.executions.is_constrained and [*map(self.executions.violates, plans)]
        self._plans.update(zip(places[keep].tolist(), plans[keep], strict=True))
        if self.experiment.model.has_value:
            rng = self.experiment.rng(self.origin.number, f"terminal value {places[0]}")
            self.values[places] = self.experiment.averaged.terminal_value(self.start, plans, rng)

    def prediction(self, candidate: int) -> float:
        """Return the model's return within the horizon, without any terminal value."""
        experiment = self.experiment
        if not experiment.model_draws:
            return float(self.scores[candidate]) - float(self.values[candidate])
        if candidate not in self._predictions:
            # Every plan meets the same fresh draws, as in the reference.
            rng = experiment.rng(self.origin.number, "fresh model noise")
            plans = np.repeat(self.plan(candidate)[None], experiment.search.repeats, axis=0)
            self._predictions[candidate] = float(
                mean_of(experiment.model.without_value().score(self.start, plans, rng))
            )
        return self._predictions[candidate]

    def execution(self, candidate: int) -> float:
        return self.executions.fresh_return(self.plan(candidate))

    def credit(self, chosen: int) -> Floats:
        """Return what the chosen plan has in terminal value over each candidate."""
        return np.asarray(np.maximum(difference(self.values[chosen], self.values), 0.0))

    def margins(self, chosen: int, rival: int | None) -> Margins:
        if rival is None:
            return Margins()
        ahead = float(self.values[chosen] - self.values[rival])
        return Margins(
            self.prediction(chosen) - self.prediction(rival) + ahead,
            self.execution(rival) - self.execution(chosen) - max(ahead, 0.0),
        )

    def best_of(self, candidates: Array, chosen: int, less: Floats | None = None) -> int | None:
        """Return the candidate whose return, net of `less` or the credit, most beats the chosen plan's."""
        candidates = candidates[~self.violates[candidates]]
        net = difference(self.returns, self.credit(chosen) if less is None else less)[candidates]
        return int(candidates[np.nanargmax(net)]) if np.any(net > self.returns[chosen]) else None

    def best_refused(self, candidates: Array, chosen: int) -> int | None:
        """Return the really best candidate among those that the model scores no higher."""
        scores = self.scores[candidates]
        return self.best_of(candidates[np.isfinite(scores) & (scores <= self.scores[chosen])], chosen)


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
    """Return the most plans that are kept of one budget's search."""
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


class CaseSearch(Candidates):
    """Candidates are numbered, and `BASELINE` indexes the last place of each array.

    Under shooting the number is the place in the pool. Under other planners the same probes come first,
    and then what was kept of each budget's search.
    """

    def __init__(self, experiment: Experiment, case: int, pools: Mapping[int, Pool]) -> None:
        """Score and run the case's candidates. `pools` holds each budget's search, unless they nest."""
        budgets, nested = experiment.search.budgets, experiment.planner.nested
        self.probes = experiment.search.probes
        self.size = (
            max(budgets[-1], self.probes)
            if nested
            else self.probes + sum(len(pool.plans) + 1 for pool in pools.values())
        )
        super().__init__(experiment, experiment.case(case), self.size + 1)
        self.case = case
        self.leaders: list[int] = []  # under shooting, each candidate that beat all before it
        self.efforts = {budget: pool.effort for budget, pool in pools.items()}
        self._runners_up: list[int] = []
        self._winners: dict[int, int | None] = {}
        self._pools: dict[int, range] = {}
        self._shoot(self.size if nested else self.probes)
        self._add(pools)

    def winner(self, budget: int) -> int | None:
        if self.experiment.planner.nested:
            return max((leader for leader in self.leaders if leader < budget), default=None)
        return self._winners[budget]

    def seen(self, budget: int) -> Array:
        """Return the candidates that the search at this budget scored itself, and that have a real return."""
        pool = range(budget) if self.experiment.planner.nested else self._pools[budget]
        return pool.start + np.flatnonzero(np.isfinite(self.returns[pool.start : pool.stop]))

    def unseen(self, budget: int) -> Array:
        """Return this budget's other rivals: as many random plans, and what the smaller budgets chose."""
        if self.experiment.planner.nested:
            return np.zeros(0, dtype=int)
        chosen = [
            winner for smaller, winner in self._winners.items() if smaller < budget and winner is not None
        ]
        others = np.array([*range(min(budget, self.probes)), *chosen])
        return np.asarray(others[np.isfinite(self.returns[others])])

    def plan(self, candidate: int) -> Array:
        if candidate not in self._plans:  # drawing the pool again is cheaper than holding it
            pool = candidate_batches(
                self.experiment.space, candidate + 1, self.experiment.rng(self.case, "pool")
            )
            self._plans[candidate] = next(islice(chain.from_iterable(pool), candidate, None)).copy()
        return self._plans[candidate]

    def within(self, budget: int, winner: int) -> Array:
        """Return the rivals that count: those that were searched, and others that the model would refuse."""
        unseen = self.unseen(budget)
        return np.append(self.seen(budget), unseen[self.scores[unseen] <= self.scores[winner]])

    def execute_runners_up(self) -> None:
        """Run the plans nearest in score, which need the smallest error to be better."""
        scores = np.nan_to_num(self.scores[: self.experiment.search.budgets[-1]], nan=-np.inf)
        self._runners_up = np.argsort(-scores, kind="stable")[: self.probes // 4].tolist()
        if left := sorted(place for place in self._runners_up if not self.was_executed[place]):
            pool = candidate_batches(
                self.experiment.space, left[-1] + 1, self.experiment.rng(self.case, "pool")
            )
            plans = np.array(
                [plan.copy() for place, plan in enumerate(chain.from_iterable(pool)) if place in left]
            )
            self.execute(np.array(left), plans, np.ones(len(left), bool))

    def stands_for(self, candidate: int, budget: int) -> float:
        """Return how many plans of a nested pool it represents: 1, unless only the sample had it run."""
        is_sampled = (
            candidate not in (*self.leaders, *self._runners_up) and not self.was_executed[:budget].all()
        )
        return budget / self.probes if is_sampled else 1.0

    def _shoot(self, size: int) -> None:
        experiment = self.experiment
        self.scores[BASELINE] = self.scored(experiment.baseline[None])[0]
        self.execute(np.array([BASELINE]), experiment.baseline[None], np.array([True]))
        done = 0
        for plans in candidate_batches(experiment.space, size, experiment.rng(self.case, "pool")):
            places = np.arange(done, done + len(plans))
            self.scores[places] = self.scored(plans)
            leads = takes_the_lead(
                self.scores[places], self.scores[self.leaders[-1]] if self.leaders else -math.inf
            )
            self.leaders += places[leads].tolist()
            kept = leads | (places < self.probes)
            rows = np.flatnonzero(kept | experiment.search.oracle)
            self.execute(places[rows], plans[rows], kept[rows])
            done += len(plans)

    def _add(self, pools: Mapping[int, Pool]) -> None:
        if not pools:
            return
        # The returned plan is always scored again: the mean of elites, say, need not score as they did.
        returned = np.array([pool.returned for pool in pools.values()])
        rescored = self.scored(returned)
        done = self.probes
        for (budget, pool), score in zip(pools.items(), rescored, strict=True):
            plans = np.concatenate([pool.plans, pool.returned[None]])
            places = np.arange(done, done + len(plans))
            self.scores[places] = [
                *pool.scores,
                _won_with(pool, score) if self.experiment.model_draws else score,
            ]
            self.execute(places, plans, places == places[-1])
            self._plans.update(zip(places.tolist(), plans, strict=True))
            usable = math.isfinite(self.scores[places[-1]]) and not pool.effort.returned_nan
            self._winners[budget] = int(places[-1]) if usable else None
            self._pools[budget] = range(done, done + len(plans))
            done += len(plans)


def _won_with(pool: Pool, otherwise: float) -> float:
    """Return the score that a random model's plan won with, luck and all. `prediction` draws afresh."""
    scores = pool.scores[
        (pool.plans == pool.returned).reshape(len(pool.plans), pool.returned.size).all(axis=1)
    ]
    return float(scores.max()) if scores.size else otherwise
