"""A planner is given a score function, a plan space, a budget and a generator, and returns a plan."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wmaudit.core.arguments import real, whole
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.models.stepping import Cursor, Stepping
from wmaudit.planners.space import PlanSpace

Generators = Sequence[np.random.Generator]

_MOST_NUMBERS = 2**23  # of one case's population

BREACH = 1e12  # under constraints, a plan that breaks one scores at least this much less
Differentiate = Callable[[Array], tuple[Floats, Floats]]


class Planner(ABC):
    """It keeps nothing between searches. Cases advance in step, so that the model gets large batches."""

    kind: ClassVar[str]
    nested: ClassVar[bool] = False  # a budget's pool holds every smaller one's
    is_own: ClassVar[bool] = False  # it is the user's, so its plans may leave the box or hold NaN

    @abstractmethod
    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        """Returns a plan for each case, after scoring `budget` for each. A search begins at `first`."""

    def width(self, space: PlanSpace, budget: int) -> int | None:
        """Returns the most plans that a case scores at once; None if cases must come one by one."""
        return None

    def check(self, space: PlanSpace, differentiable: bool) -> None:  # noqa: B027
        """Refuses what it cannot search."""

    @property
    def options(self) -> dict[str, Any]:
        """Returns the options that differ from the defaults."""
        given = {name: getattr(self, name) for name in self.defaults()}
        return {name: value for name, value in given.items() if value != self.defaults()[name]}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        fields: tuple[Any, ...] = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        return {field.name: field.default for field in fields}

    @property
    def name(self) -> str:
        """Names it as the command line takes it: `cem,population=64`."""
        return ",".join([self.kind, *(f"{key}={value}" for key, value in self.options.items())])

    def _need_continuous(self, space: PlanSpace) -> None:
        if not space.is_continuous:
            raise InputError(f"The {self.kind} planner needs continuous actions. Use shooting or cem.")

    def _check_count(self, name: str, least: int = 1) -> None:
        if getattr(self, name) is not None:
            whole(f"{self.kind}: {name}", getattr(self, name), least)

    def _check_size(self, name: str, most: float = math.inf, *, zero: bool = False) -> None:
        real(f"{self.kind}: {name}", getattr(self, name), 0, most, ends="[]" if zero else "(]")


class Best:
    """Each case's best plan so far. Ties go to the first, and `first` stands if no score is finite."""

    def __init__(self, first: Array) -> None:
        self.plans = first.copy()
        self.scores = np.full(len(first), -np.inf)

    def update(self, plans: Array, scores: Floats) -> None:
        places = scores.argmax(axis=1)
        cases = np.flatnonzero(scores[np.arange(len(scores)), places] > self.scores)
        self.plans[cases], self.scores[cases] = plans[cases, places[cases]], scores[cases, places[cases]]


def round_sizes(space: PlanSpace, budget: int, population: int) -> list[int]:
    """Divides a budget into rounds of `population` plans, and one for the rest. Memory limits a round."""
    population = max(1, min(population, budget, _MOST_NUMBERS // math.prod(space.shape)))
    return [min(population, budget - done) for done in range(0, budget, population)]


@dataclass
class Objective:
    """Scores plans [case, plan, step, ...] for a planner. A score that is not finite becomes -inf.

    The plans of the user's own planner, which comes a case at a time, are also clipped into the box.
    """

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
    is_constrained: bool = False

    def search(self, budget: int, rngs: Generators, first: Array) -> Array:
        """Returns each case's plan, inside the space. If it holds a NaN, `first` stands in for it."""
        if not self.planner.nested:
            first = self.space.nearest(first)
        plans = self.planner.search(self, self.space, budget, rngs, first)
        if not self.planner.is_own:
            return plans
        self.returned_nan = bool(np.isnan(plans).any())
        self.returned_outside = not self.returned_nan and self._outside(plans) > 0
        return first if self.returned_nan else self.space.nearest(plans)

    def __call__(self, plans: Array) -> Floats:
        if not self.planner.is_own:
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
        """Counts the plans that leave the box by more than the rounding of a mean, or of single precision."""
        slack = 1e-5 * np.maximum(np.abs(self.space.low), np.abs(self.space.high))
        outside = (plans < self.space.low - slack) | (plans > self.space.high + slack)
        return int(outside.reshape(len(plans), -1).any(axis=1).sum())
