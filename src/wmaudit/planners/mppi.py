"""Model predictive path integral control, as a search over one plan."""

from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.planners.base import Generators, Objective
from wmaudit.planners.cem import InRounds
from wmaudit.planners.sampling import Box
from wmaudit.planners.space import PlanSpace


@dataclass(frozen=True, kw_only=True)
class MPPI(InRounds):
    """Draw plans around a mean, and move it to their average weighted by exp(score / temperature).

    It returns that mean, which it has not scored.

    Args:
        population: Plans in a round. Or give `iterations`, the number of rounds: the budget sets the
            other. By default up to 8 rounds, of at least 16 plans.
        deviation: The standard deviation of every round, as a share of the box's width.
        from_prior: Start from the plan of the model's `prior`, if it has one.
        temperature: In the scores' units. By default, half the distance from a round's best score to
            the end of its best tenth, which suits scores of any scale.
    """

    kind = "mppi"

    temperature: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is not None:
            self._check_size("temperature")

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        self._need_continuous(space)

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        box, (first, sizes) = Box(space), self._opening(score, space, budget, first)
        mean = box.rows(first)
        deviation = np.tile(self.deviation * box.width, (len(first), 1))
        for size in sizes:
            rows = box.around(mean, deviation, size, rngs)
            mean = (self._weights(score(box.plans(rows))).astype(box.dtype)[:, None] @ rows)[:, 0]
        return box.plans(box.clipped(mean))

    def _weights(self, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            below = scores.max(axis=1, keepdims=True) - scores
            usable = np.isfinite(below)
            place = min(max(scores.shape[1] // 10, 1), scores.shape[1] - 1)
            reach = np.minimum(
                np.partition(below, place, axis=1)[:, place, None],
                below.max(axis=1, keepdims=True, where=usable, initial=0.0),
            )
            weights = np.where(below == 0, 1.0, np.exp(-below / (self.temperature or reach / 2)))
        # Weights too small for single precision would slow the product that follows many times over.
        weights[~usable | (weights < 1e-20)] = 0.0
        weights[~usable.any(axis=1), 0] = 1.0  # the first plan is the mean, which then stays
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))
