"""A planner is given a score function, a plan space, a budget and a generator, and returns a plan."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

import numpy as np

from wmaudit.core.arguments import real, whole
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.models.stepping import Cursor, Stepping
from wmaudit.planners.space import PlanSpace

Generators = Sequence[np.random.Generator]

_MOST_NUMBERS = 2**23  # of one case's population


class Objective(Protocol):
    """The scores of several cases at once. Plans are [case, plan, step, ...], in the space's own type."""

    @property
    def starts(self) -> Sequence[Start]: ...

    @property
    def stepping(self) -> Stepping | None: ...

    def begun(self) -> AbstractContextManager[Cursor]:
        """At the starts. Only with `stepping`."""

    def __call__(self, plans: Array) -> Floats:
        """[case, plan]. Whatever is not finite comes as -inf, so that it cannot win."""

    def gradient(self, plans: Array) -> tuple[Floats, Floats]: ...


class Planner(ABC):
    """It keeps nothing between searches. Cases advance in step, so that the model gets large batches."""

    kind: ClassVar[str]
    nested: ClassVar[bool] = False  # a budget's pool holds every smaller one's

    @abstractmethod
    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        """A plan for each case, after scoring `budget` for each. `first` is where each search begins."""

    def width(self, space: PlanSpace, budget: int) -> int | None:
        """The most plans that a case scores at once; None if cases must come one by one."""
        return None

    def check(self, space: PlanSpace, differentiable: bool) -> None:  # noqa: B027
        """Refuse what it cannot search."""

    @property
    def options(self) -> dict[str, Any]:
        """Those that differ from the defaults."""
        given = {name: getattr(self, name) for name in self.defaults()}
        return {name: value for name, value in given.items() if value != self.defaults()[name]}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        fields: tuple[Any, ...] = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        return {field.name: field.default for field in fields}

    @property
    def name(self) -> str:
        """As the command line takes it: `cem,population=64`."""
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
    """Rounds of `population` plans, and one for the rest. Memory sets a limit on a round."""
    population = max(1, min(population, budget, _MOST_NUMBERS // math.prod(space.shape)))
    return [population] * (budget // population) + [budget % population] * bool(budget % population)
