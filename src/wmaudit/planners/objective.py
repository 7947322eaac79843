"""What stands between a planner and the scores: plans stay inside the box, and no NaN ever wins."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.core import goals
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.seeds import global_generators_from
from wmaudit.models.stepping import Cursor, Stepping
from wmaudit.planners.base import Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

_USAGE = "planner(score, space, budget, rng)"

Differentiate = Callable[[Array], tuple[Floats, Floats]]


class OwnPlanner(Planner):
    """The user's own planner, a function, held to the same rules as the built-in ones.

    Its plans may leave the box, or hold NaN. Whoever gives it an objective deals with those.
    """

    kind = "own"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = str(getattr(function, "__name__", type(function).__name__))
        try:
            signature = inspect.signature(function)
            self._extras = [name for name in ("obs", "first") if name in signature.parameters]
            signature.bind(None, None, None, None, **dict.fromkeys(self._extras))
        except (TypeError, ValueError):
            raise InputError(f"A planner is called as {_USAGE}, and {self._name} cannot be.") from None

    @property
    def name(self) -> str:
        return self._name

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        def score_one_case(plans: Any) -> Floats:
            batch = _as_plans(plans, space, "asked for the scores of", batch=True)
            return np.asarray(score(batch[None])[0]) if len(batch) else np.zeros(0)

        function = self._function
        # Each search gets its own copy of an object, so that what it remembers ends with the search.
        with suppress(Exception):
            function = copy.deepcopy(function)
        extras = {"obs": goals.plain(score.starts[0].observation), "first": first[0]}
        given = copy.deepcopy({name: extras[name] for name in self._extras})
        with global_generators_from(int(rngs[0].integers(2**31))), blaming("The planner"):
            plan = function(score_one_case, copy.deepcopy(space), budget, rngs[0], **given)
        return _as_plans(plan, space, "returned", batch=False)[None]


def _as_plans(given: Any, space: PlanSpace, what: str, *, batch: bool) -> Array:
    if hasattr(given, "detach"):  # a PyTorch tensor, perhaps on another device
        given = given.detach().cpu()
    plans = np.asarray(given)
    expected = (*plans.shape[:1], *space.shape) if batch else space.shape
    fits = plans.shape == expected or (space.low.size == 1 and plans.shape == expected[: 1 + batch])
    if not fits or plans.dtype.kind not in "biuf":
        found = "None" if given is None else f"an array of {plans.dtype} with shape {plans.shape}"
        wanted = (
            f"[N, {', '.join(map(str, space.shape))}]" if batch else f"a whole plan, of shape {space.shape}"
        )
        raise InputError(f"The planner {what} {found}. It must be {wanted}.")
    return np.array(plans).reshape(expected)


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
