"""Gradient ascent on the plan, through a differentiable model."""

from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.planners.base import Best, Generators, Objective, Planner, round_sizes
from wmaudit.planners.sampling import Box
from wmaudit.planners.space import PlanSpace

_STEPS = 32
_MOST_RESTARTS = 32
_MOMENTUM = 0.7
_MEMORY = 0.9  # of the squared gradient; short, as there are few steps


@dataclass(frozen=True, kw_only=True)
class GradientAscent(Planner):
    """Adam, kept inside the box, from several plans at once. It returns the best plan that it scored.

    A plan's score with its gradient counts as one of the budget.

    Args:
        restarts: Plans that climb side by side: the baseline, and uniform ones. By default one for
            every 32 of the budget, up to 32.
        step_size: The first step, as a share of the box's width. Later ones shrink in a line towards 0.
    """

    kind = "gradient"

    restarts: int | None = None
    step_size: float = 0.15

    def __post_init__(self) -> None:
        self._check_count("restarts")
        self._check_size("step_size")

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        self._need_continuous(space)
        if not differentiable:
            raise InputError(
                "The gradient planner needs a step-wise model in PyTorch or JAX, scored by its return."
            )

    def width(self, space: PlanSpace, budget: int) -> int:
        restarts = self.restarts or min(max(budget // _STEPS, 1), _MOST_RESTARTS)
        return round_sizes(space, budget, restarts)[0]

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        box, best = Box(space), Best(first)
        sizes = round_sizes(space, budget, self.width(space, budget))
        rows = np.array([box.rows(space.sample(rng, sizes[0])) for rng in rngs])
        rows[:, 0] = box.rows(first)
        drift, power = np.zeros((2, *rows.shape))
        for step, size in enumerate(sizes, 1):
            rows, drift, power = rows[:, :size], drift[:, :size], power[:, :size]
            scores, gradient = score.gradient(plans := box.plans(rows))
            best.update(plans, scores)
            gradient = np.where(np.isfinite(gradient), gradient, 0.0).reshape(rows.shape).astype(float)
            drift += (1 - _MOMENTUM) * (gradient.clip(-1e100, 1e100) - drift)
            power += (1 - _MEMORY) * (gradient.clip(-1e100, 1e100) ** 2 - power)
            direction = drift / (1 - _MOMENTUM**step) / (np.sqrt(power / (1 - _MEMORY**step)) + 1e-30)
            length = self.step_size * (1 - (step - 1) / len(sizes))
            rows = box.clipped((rows + length * box.width * direction).astype(box.dtype))
        return best.plans
