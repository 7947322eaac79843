"""A model is, to a planner, a scorer of a batch of plans from a start."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.observations import Observation
from wmaudit.models.calls import UserFunction, checked_numbers


class Scorer(Protocol):
    @property
    def name(self) -> str: ...

    def score(self, start: Observation, plans: Array, rng: np.random.Generator) -> Floats: ...


class PlanScorer:
    """A model that scores whole plans: `fn(obs, plans[N, H, ...]) -> returns[N]`, higher being better.

    `obs` is one observation, with no batch axis. `fn` applies the discount itself. It is also passed a
    NumPy generator if it has a parameter named `rng`.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._call = UserFunction(fn, "fn(obs, plans)")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Call `fn`, so that the class also serves as a decorator."""
        return self._fn(*arguments, **options)


class WholePlans:
    """The scorer behind a `PlanScorer`."""

    def __init__(self, model: PlanScorer) -> None:
        self._call = model._call
        self.name = model._call.name

    def score(self, start: Observation, plans: Array, rng: np.random.Generator) -> Floats:
        if len(plans) == 1:  # many networks squeeze a batch of one away
            return self.score(start, np.repeat(plans, 2, axis=0), rng)[:1]
        scores = self._call(observations.copy(start), plans.copy(), rng)
        return checked_numbers(scores, "array of returns", len(plans))
