"""The user's own planner, a function, held to the same rules as the built-in ones."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from wmaudit.core import goals
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.seeds import global_generators_from
from wmaudit.planners.base import Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

_USAGE = "planner(score, space, budget, rng)"


class OwnPlanner(Planner):
    """Its plans may leave the box, or hold NaN. Whoever gives it an objective deals with those."""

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
