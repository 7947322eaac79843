"""One case: the planner searches at each budget, and each distinct plan that matters is executed once."""

import math
from collections.abc import Mapping
from itertools import chain, islice

import numpy as np

from wmaudit.audits.planner.candidates import Candidates
from wmaudit.audits.planner.pools import Pool
from wmaudit.core.arrays import Array
from wmaudit.experiment.experiment import Experiment
from wmaudit.planners.shooting import candidate_batches, takes_the_lead

BASELINE = -1


class CaseSearch(Candidates):
    """Candidates are numbered, and `BASELINE` indexes the last place of each array.

    Under shooting the number is the place in the pool. Under other planners the same probes come first,
    and then what was kept of each budget's search.
    """

    def __init__(self, experiment: Experiment, case: int, pools: Mapping[int, Pool]) -> None:
        """`pools` holds each budget's search, unless they nest."""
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
        """The candidates that the search at this budget scored itself, and that have a real return."""
        pool = range(budget) if self.experiment.planner.nested else self._pools[budget]
        return pool.start + np.flatnonzero(np.isfinite(self.returns[pool.start : pool.stop]))

    def unseen(self, budget: int) -> Array:
        """Others to be had for this budget: as many probes, and what the smaller budgets chose."""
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
        """A plan that the search never met is held against the model only if it would have refused it."""
        unseen = self.unseen(budget)
        return np.append(self.seen(budget), unseen[self.scores[unseen] <= self.scores[winner]])

    def execute_runners_up(self) -> None:
        """Under shooting, the plans nearest in score, which need the smallest error to be better."""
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
        """How many plans of a nested pool: itself alone, unless only the draw of probes had it executed."""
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
    """The score for which a random model's plan was chosen, luck and all. `prediction` draws afresh."""
    scores = pool.scores[
        (pool.plans == pool.returned).reshape(len(pool.plans), pool.returned.size).all(axis=1)
    ]
    return float(scores.max()) if scores.size else otherwise
