"""A way of planning, and what it really earns over an episode."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.models.scorers import Scorer
from wmaudit.planning.experiment import Experiment
from wmaudit.simulators.reference import Trajectory


@dataclass(frozen=True)
class Episode:
    """With a random reference, returns are means over the repeats, and the run is the first of them."""

    predicted: float
    executed: float
    searches: float
    run: Trajectory
    actions: Array  # [steps, ...]; past the run's end, the baseline's


@dataclass(frozen=True)
class Controller:
    """It searches `search.model` in `search.space`, takes `every` steps of the plan, and searches again.

    `belief` holds the model as it predicts returns, over the whole horizon. `ranking` holds it as the
    planner ranks plans, which may be with a penalty; `search` is that in the planner's own space.
    """

    belief: Experiment
    ranking: Experiment
    search: Experiment
    budget: int
    every: int
    steps: int
    # Plans stop at the episode's end. Looking past it would trade steps that count for steps that do not.
    stops_at_end: bool = True

    @classmethod
    def plain(cls, experiment: Experiment, budget: int, every: int, steps: int) -> Controller:
        return cls(experiment, experiment, experiment, budget, every, steps)

    def on(self, experiment: Experiment) -> Controller:
        return replace(self, belief=experiment, ranking=experiment, search=experiment)

    def takes_shorter_plans(self) -> bool:
        """A scorer of whole plans, or the user's own planner, may be built for one horizon."""
        search = shortened(self.search, max(self.search.space.horizon - 1, 1))
        rng = search.rng(0, "shorter plans")
        try:
            search.plan(search.start(0), self.budget, rng, search.baseline, rng)
        except InputError:
            return False
        return True

    def ranking_by(self, scorer: Scorer) -> Controller:
        """The scorer averages its own draws, so that it can keep members and noise apart."""
        ranking = replace(self.belief, model=scorer, model_draws=False)
        ranking.planner.check(ranking.space, scorer.differentiable)
        return replace(self, ranking=ranking, search=ranking)

    def episode(self, case: int) -> Episode:
        """Every controller meets the same start, noise and planner's draws, so that luck cancels."""
        first_plan = self._plan(case, 0, self.search.start(case), self.search.baseline[:0])
        runs = [
            self._run(case, first_plan, noise) for noise in self.belief.noise_seeds(case, "episode noise")
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            predicted, executed, searches = np.mean(
                [(run.predicted, run.executed, run.searches) for run in runs], axis=0
            ).tolist()
        return Episode(predicted, executed, searches, runs[0].run, runs[0].actions)

    def _plan(self, case: int, t: int, observation: Observation, rest: Array) -> tuple[Array, float]:
        """The plan, and what the model expects of those of its steps that will be taken."""
        search = shortened(self.search, self.steps - t) if self.stops_at_end else self.search
        warm = np.concatenate([rest, search.baseline[len(rest) :]])
        rng, noise = search.rng(case, f"episode pool {t}"), search.rng(case, f"episode model noise {t}")
        plan = search.plan(observation, self.budget, rng, warm, noise)
        taken = plan[None, : min(self.every, self.steps - t)]
        return plan, self._expected(observation, taken, search.rng(case, f"fresh model noise {t}"), t)

    def _expected(self, observation: Observation, taken: Array, rng: np.random.Generator, t: int) -> float:
        if not self.belief.model.has_unit:
            return math.nan
        try:
            return float(self._predictor.score(observation, taken, rng)[0]) * self.belief.settings.discount**t
        except InputError:
            if self.stops_at_end or taken.shape[1] == self.search.space.horizon:
                raise
            return math.nan

    def _run(self, case: int, first_plan: tuple[Array, float], noise: int) -> Episode:
        (plan, predicted), searches = first_plan, 1
        experiment = self.belief
        actions = experiment.baseline[np.arange(self.steps) % len(experiment.baseline)]

        def act(t: int, observation: Observation) -> Any:
            nonlocal plan, predicted, searches
            if t and t % self.every == 0:
                plan, expected = self._plan(case, t, observation, plan[self.every :])
                predicted, searches = predicted + expected, searches + 1
            actions[t] = plan[t % self.every]
            return actions[t].copy()

        run = experiment.reference.control(experiment.seed(case, "start"), act, self.steps, {0: noise})
        return Episode(predicted, run.total(experiment.settings.discount), searches, run, actions)

    @cached_property
    def _predictor(self) -> Experiment:
        return replace(self.belief, model=self.belief.model.without_value())


def shortened(experiment: Experiment, most: int) -> Experiment:
    if most >= experiment.space.horizon:
        return experiment
    space = replace(experiment.space, horizon=most)
    return replace(experiment, space=space, baseline=experiment.baseline[:most])
