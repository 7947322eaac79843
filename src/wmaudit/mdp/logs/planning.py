"""Ways to plan in an estimated model that resist exploiting it. Their settings are chosen from the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wmaudit.core.seeds import generator
from wmaudit.mdp.logs.log import Counts
from wmaudit.mdp.logs.problem import Problem
from wmaudit.mdp.model import Floats, Mask, ending_at
from wmaudit.mdp.process import Process, distances
from wmaudit.mdp.solving import Evaluation, Optimum, maximise

# These decide which policies are proposed. The bounds hold for any policy, so no guarantee rests on them.
FOLDS = 3
THRESHOLDS = (1.0, 0.5, 0.25, 0.125, 0.0625)
PENALTIES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
HELD_OUT_PENALTIES = (0.5, 2.0, 8.0, 32.0)


@dataclass(frozen=True, eq=False)
class Planner:
    """It plans in a model, and knows how much data stands behind each of its rows."""

    model: Process
    allowed: Mask
    visits: Floats
    misfit: Floats | float  # the distance from the model's rows to the log's frequencies
    floor: float

    @staticmethod
    def fitted_to(counts: Counts, problem: Problem) -> "Planner":
        model = counts.fitted(problem.start, problem.settings.discount)
        return Planner(model, counts.allowed, counts.visits, 0.0, problem.value_range[0])

    @cached_property
    def naive(self) -> Optimum:
        return maximise(self.model, self.model.rewards, allowed=self.allowed)

    @cached_property
    def uncertainty(self) -> Floats:
        return np.where(self.visits > 0, np.minimum(self.misfit + np.maximum(self.visits, 1) ** -0.5, 1), 1.0)

    @cached_property
    def noise(self) -> float:
        """Gives the typical standard deviation of the next state's value, or else of the mean rewards."""
        model, values = self.model, self.naive.values
        variance = model.transitions @ values**2 - (model.transitions @ values) ** 2
        weights = self.visits.ravel() / max(self.visits.sum(), 1)
        rewards = model.rewards.ravel() - weights @ model.rewards.ravel()
        return float(np.sqrt(max(weights @ variance, weights @ rewards**2)))

    def morel(self, threshold: float) -> Floats:
        """Plans as if a pair whose uncertainty reaches the threshold halted, at the lowest return."""
        known = self.uncertainty < threshold
        return self._plan(ending_at(self.model, ~known), np.where(known, self.model.rewards, self.floor))

    def mopo(self, penalty: float) -> Floats:
        return self._plan(self.model, self.model.rewards - penalty * self.noise * self.uncertainty)

    def shortened(self, discount: float) -> Floats:
        if discount >= self.model.discount:
            return self.naive.policy
        return self._plan(
            replace(self.model, discount=discount, duration=1 / (1 - discount)), self.model.rewards
        )

    def count_penalised(self, penalty: float) -> Floats:
        """Plans with MOPO's penalty less the state's smallest, so that it never pays to end early."""
        excess = self.uncertainty - self.uncertainty.min(axis=1, keepdims=True)
        return self._plan(self.model, self.model.rewards - penalty * self.noise * excess)

    def _plan(self, model: Process, rewards: Floats) -> Floats:
        return maximise(model, rewards, allowed=self.allowed, first=self.naive.policy).policy


def main_planner(problem: Problem) -> Planner:
    if problem.model is None:
        return Planner.fitted_to(problem.counts, problem)
    model, known = problem.model.process, problem.model.known & problem.available
    allowed = np.where(known.any(axis=1, keepdims=True), known, problem.counts.allowed)
    return Planner(
        model, allowed, problem.counts.visits, distances(model, problem.fitted), problem.value_range[0]
    )


def planning_discounts(discount: float) -> list[float]:
    """Lists discounts from the task's own down to 0, about halving the horizon each time."""
    shorter = (0.999, 0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.0)
    return [discount, *(value for value in shorter if value < discount)]


class Validation:
    """It judges a setting by its policy's value in a model fitted to rows that it was not planned on."""

    def __init__(self, problem: Problem, planner: Planner) -> None:
        start, discount, floor = problem.start, problem.settings.discount, problem.value_range[0]
        if problem.model is not None:  # the user's model cannot be refitted, so the whole log judges it
            self._folds = [(planner, problem.counts.fitted(start, discount, floor))]
            return
        rng = generator(problem.settings.seed, 0, "folds")
        fold = rng.integers(FOLDS, size=problem.log.rows, dtype=np.int8)
        parts = [Counts.of(problem.log, problem.available, fold == number) for number in range(FOLDS)]
        self._folds = [
            (Planner.fitted_to(problem.counts.without(part), problem), part.fitted(start, discount, floor))
            for part in parts
        ]

    def scores(self, plan: Callable[[Planner, float], Floats], settings: Sequence[float]) -> list[float]:
        values = [
            [Evaluation(judge, plan(planner, setting)).value for planner, judge in self._folds]
            for setting in settings
        ]
        return list(map(float, np.mean(values, axis=1)))


def best_setting(settings: Sequence[float], scores: Sequence[float]) -> float:
    """Picks the setting with the best score. Ties go to the first, which is the mildest."""
    enough = max(scores) - 1e-9 * max(map(abs, scores))
    return next(setting for setting, score in zip(settings, scores, strict=True) if score >= enough)
