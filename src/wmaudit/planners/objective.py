"""What stands between a planner and the scores: plans stay inside the box, and no NaN ever wins."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.models.stepping import Cursor, Stepping
from wmaudit.planners.base import Generators, Planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.space import PlanSpace

Differentiate = Callable[[Array], tuple[Floats, Floats]]


@dataclass
class Guarded:
    """An `Objective` for a group of cases. Only the user's own planner, a case at a time, needs clipping."""

    planner: Planner
    space: PlanSpace
    starts: Sequence[Start]
    evaluate: Callable[[Array], Floats]
    differentiate: Differentiate | None = None
    watch: Callable[[Array, Floats], None] | None = None  # sees the plans and scores as the model did
    stepping: Stepping | None = None  # with the prior and the value that guide the search
    noise: np.random.Generator | None = None  # for that
    clipped: int = 0
    returned_outside: bool = False
    returned_nan: bool = False

    def search(self, budget: int, rngs: Generators, first: Array) -> Array:
        """Each case's plan, inside the space. If the planner's holds a NaN, `first` stands in for it."""
        if not self.planner.nested:
            first = self.space.nearest(first)
        plans = self.planner.search(self, self.space, budget, rngs, first)
        if not isinstance(self.planner, OwnPlanner):
            return plans
        self.returned_nan = bool(np.isnan(plans).any())
        self.returned_outside = not self.returned_nan and self._outside(plans) > 0
        return first if self.returned_nan else self.space.nearest(plans)

    def __call__(self, plans: Array) -> Floats:
        if not isinstance(self.planner, OwnPlanner):
            return self._usable(plans, self.evaluate(plans))
        scores = np.full(plans.shape[:2], -np.inf)
        defined = ~np.isnan(plans[0]).reshape(plans.shape[1], -1).any(axis=1)
        if defined.any():
            self.clipped += self._outside(plans[0, defined])
            inside = self.space.nearest(plans[:, defined])
            scores[:, defined] = self._usable(inside, self.evaluate(inside))
        return scores

    def begun(self) -> AbstractContextManager[Cursor]:
        assert self.stepping
        assert self.noise
        return self.stepping.begun(self.starts, self.noise)

    def gradient(self, plans: Array) -> tuple[Floats, Floats]:
        assert self.differentiate
        scores, gradients = self.differentiate(plans)
        return self._usable(plans, scores), gradients

    def _usable(self, plans: Array, scores: Floats) -> Floats:
        usable = np.where(np.isfinite(scores), scores, -np.inf)
        if self.watch:
            self.watch(plans, usable)
        return usable

    def _outside(self, plans: Array) -> int:
        """By more than the rounding of a mean, or of single precision."""
        slack = 1e-5 * np.maximum(np.abs(self.space.low), np.abs(self.space.high))
        outside = (plans < self.space.low - slack) | (plans > self.space.high + slack)
        return int(outside.reshape(len(plans), -1).any(axis=1).sum())


def try_own_planner(planner: Planner, space: PlanSpace, start: Start, budget: int, first: Array) -> bool:
    """Refuses a planner whose searches affect each other. Returns whether it uses the scores it is given."""

    def search(seed: int) -> list[Array]:
        """The plan returned, after the first that were scored: a memory may not change the winner."""
        rng = np.random.default_rng(seed)
        target = space.sample(rng, 1).astype(float)
        opening: list[Array] = []

        def closeness(plans: Array) -> Floats:
            opening[:] = opening or [plans.copy()]
            return np.asarray(-np.square(plans - target).reshape(*plans.shape[:2], -1).mean(axis=-1))

        plan = Guarded(planner, space, [start], closeness).search(budget, [rng], first[None])
        return [*opening, plan]

    before, _, after = search(0), search(1), search(0)
    if not all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True)
        for a, b in zip(before, after, strict=False)
    ):
        raise InputError(
            f"The planner {planner.name} tried other plans when the same search was run again, so results "
            "would depend on the order of cases and budgets. Build what it remembers, such as elites or a "
            "warm start, inside the function, and draw from rng or from a global generator."
        )
    return len(before) > 1
