"""A model is, to a planner, a scorer of a batch of plans from a start."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.models.calls import Framework, UserFunction, checked_numbers
from wmaudit.models.constraints import Constraints
from wmaudit.models.stepping import Stepping
from wmaudit.stats.summaries import mean_of


class Unpredicted(InputError):
    """A constraint reads something that the model does not predict."""


class Rollout(NamedTuple):
    """An ensemble's members, where they are kept apart, add a first axis to every array."""

    rewards: Floats  # [plans, horizon]
    terminated: Flags
    observations: list[Observation]  # a batch for the start and each step taken, if asked for and known


class Costed(Rollout):
    """The rollout of a model that predicts a cost too."""

    costs: Floats  # as the rewards

    @classmethod
    def of(cls, rollout: Rollout, costs: Floats) -> Costed:
        costed = cls(*rollout)
        costed.costs = costs
        return costed


class Scorer(ABC):
    """Only `score` is required. In the `_each` methods, plans are [case, plan, step, ...]."""

    name: str
    has_unit = True  # scores are returns, in the reference's units
    has_value = False  # scores include a terminal value, which no horizon-limited return does
    batches_starts = False  # `score_each` is faster than a loop over the starts
    batch_plans = Framework.batch_rows  # the most that a planner should give it in one call
    few_plans = Framework.few_rows
    differentiable = False
    shows_rewards = shows_states = False  # step by step
    takes_goal = False
    filters = False  # it follows the real episode, and so knows its history
    filter_draws = False
    stepping: Stepping | None = None  # if it can be taken a step at a time

    @abstractmethod
    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        """Returns what a planner maximises: one draw for each plan."""

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        return np.array([self.score(start, own, rng) for start, own in zip(starts, plans, strict=True)])

    def gradient_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Returns the scores, and their gradients with respect to the plans. Only if `differentiable`."""
        raise NotImplementedError

    def terminal_value(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        """Returns the part of the score that stands for what follows the horizon, discounted."""
        return np.zeros(len(plans))

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Returns the scores, and the values [case, plan, step, constraint], which are -inf past an end."""
        raise Unpredicted(f"The model {self.name} scores whole plans, so it cannot predict a constraint.")

    def without_value(self) -> Scorer:
        return self

    def course(self, start: Start, plans: Array, rng: np.random.Generator) -> Rollout | None:
        """Returns the predictions step by step, if the model shows them."""
        return None


class PlanScorer:
    """A model that scores whole plans: `fn(obs, plans[N, H, ...]) -> returns[N]`, higher being better.

    `obs` is one observation, with no batch axis. `fn` applies the discount itself. It is also passed a
    NumPy generator if it has a parameter named `rng`, and the case's goal if it has one named `goal`. With
    `unit=False` the scores only rank plans, as a negated latent distance does: inversion and regret are
    measured, and optimism is not.
    """

    def __init__(self, fn: Callable[..., Any], *, unit: bool = True) -> None:
        self._fn = fn
        self._call = UserFunction(fn, "fn(obs, plans)")
        self._unit = bool(unit)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Calls `fn`, so that the class also serves as a decorator."""
        return self._fn(*arguments, **options)


class WholePlans(Scorer):
    """The scorer behind a `PlanScorer`."""

    def __init__(self, model: PlanScorer) -> None:
        self._call = model._call
        self.name = model._call.name
        self.has_unit = model._unit
        self.takes_goal = model._call.takes_goal

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        if len(plans) == 1:  # many networks squeeze a batch of one away
            return self.score(start, np.repeat(plans, 2, axis=0), rng)[:1]
        scores = self._call(observations.copy(start.observation), plans.copy(), rng)
        return checked_numbers(scores, "array of returns", len(plans))


class Averaged(Scorer):
    """A random model as a planner sees it: the mean of several draws."""

    def __init__(self, model: Scorer, draws: int) -> None:
        self._model, self._draws, self.stepping = model, range(draws), model.stepping

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of([self._model.score(start, plans, rng) for _ in self._draws])

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        parts = self._batches(plans)
        return np.hstack(
            [mean_of([self._model.score_each(starts, part, rng) for _ in self._draws]) for part in parts]
        )

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        found = [
            in_all([self._model.under(constraints, starts, part, rng) for _ in self._draws])
            for part in self._batches(plans)
        ]
        return np.hstack([scores for scores, _ in found]), np.hstack([values for _, values in found])

    def _batches(self, plans: Array) -> list[Array]:
        return np.array_split(plans, -(-plans.shape[1] // self._model.batch_plans), axis=1)

    def gradient_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Any:
        draws = [self._model.gradient_each(starts, plans, rng) for _ in self._draws]
        return tuple(map(mean_of, zip(*draws, strict=True)))

    def terminal_value(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of([self._model.terminal_value(start, plans, rng) for _ in self._draws])


def in_all(draws: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """Joins draws or members. A plan has their mean score, and keeps a constraint only if it does in all."""
    scores, values = zip(*draws, strict=True)
    return draws[0] if len(draws) == 1 else (mean_of(scores), np.max(values, axis=0))


class Unseen(Scorer):
    """The model inside a black box, which the engine cannot call."""

    has_unit = False

    def __init__(self, name: str) -> None:
        self.name = name

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return np.zeros(len(plans))
