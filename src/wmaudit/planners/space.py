"""The plans that a planner may propose."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from wmaudit.core import seeds
from wmaudit.core.arrays import Array, Flags, StoredArray
from wmaudit.core.errors import InputError

_UNBOUNDED = 1e30  # environments write "no limit" as the largest float32

_TRIAL_PLANS, _TRIAL_STEPS = 8, 40


@dataclass(frozen=True)
class PlanSpace:
    """`horizon` actions, each between `low` and `high` inclusive and of their shape and type."""

    horizon: int
    low: StoredArray
    high: StoredArray
    unordered: bool  # actions are choices, so there is no middle one

    @classmethod
    def declared_by(cls, space: spaces.Space[Any], horizon: int) -> PlanSpace:
        low: Any
        high: Any
        match space:
            case spaces.Box():
                low, high = space.low, space.high
            case spaces.Discrete():
                low, high = space.start, space.start + space.n - 1
            case spaces.MultiDiscrete():
                low, high = space.start, space.start + space.nvec - 1
            case spaces.MultiBinary():
                low, high = np.zeros(space.shape), np.ones(space.shape)
            case _:
                raise InputError(
                    f"The reference's action space is {space}. Plans need a Box, Discrete, MultiDiscrete "
                    "or MultiBinary space: wrap the environment in an ActionWrapper that gives one."
                )
        unordered = not isinstance(space, spaces.Box)
        return cls(horizon, np.array(low, space.dtype), np.array(high, space.dtype), unordered)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.horizon, *self.low.shape)

    @property
    def is_continuous(self) -> bool:
        return self.low.dtype.kind == "f"

    def searched(self, bounds: tuple[ArrayLike, ArrayLike] | None) -> PlanSpace:
        """Returns the box to search: the user's `action_bounds`, or else this one, which must be finite."""
        if bounds is None:
            if max(np.abs(limit.astype(float)).max() for limit in (self.low, self.high)) > _UNBOUNDED:
                raise InputError(
                    f"The reference's action box is unbounded ({self}), so plans cannot be drawn from it. "
                    "Give action_bounds=(low, high), or --action-bounds LOW,HIGH."
                )
            return self
        if not self.is_continuous:
            raise InputError("action_bounds is for continuous actions, and the reference's are discrete.")
        try:
            low, high = (np.broadcast_to(np.asarray(limit, float), self.low.shape) for limit in bounds)
        except (TypeError, ValueError):
            raise InputError(
                f"action_bounds must be (low, high), each a number or of the action's shape {self.low.shape}."
            ) from None
        if not np.all((np.abs(low) < _UNBOUNDED) & (np.abs(high) < _UNBOUNDED) & (low <= high)):
            raise InputError(f"action_bounds must be finite, with low at most high, not {bounds}.")
        if np.any((low > self.high) | (high < self.low)):
            raise InputError(f"action_bounds {bounds} lie wholly outside the reference's box ({self}).")
        return replace(self, low=low.astype(self.low.dtype), high=high.astype(self.low.dtype))

    def bounds_for_trials(self) -> tuple[Array, Array] | None:
        """Returns finite limits for an unbounded box, with a width of 2 wherever a limit is missing."""
        has_low, has_high = (np.abs(limit.astype(float)) <= _UNBOUNDED for limit in (self.low, self.high))
        if np.all(has_low & has_high):
            return None
        low = np.where(has_low, self.low, np.where(has_high, self.high - 2.0, -1.0))
        return low, np.where(has_high, self.high, low + 2)

    def within(self, other: PlanSpace) -> PlanSpace:
        return replace(self, low=np.maximum(self.low, other.low), high=np.minimum(self.high, other.high))

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Draws uniform plans. Two calls give the same plans as one for their total, so pools nest."""
        # As flat rows and in place: NumPy is slow to broadcast over a short last axis.
        low, high = (np.tile(limit.astype(float).ravel(), self.horizon) for limit in (self.low, self.high))
        plans = rng.random((count, len(low)))
        plans *= high - low if self.is_continuous else high - low + 1
        if not self.is_continuous:
            np.floor(plans, out=plans)
        plans += low
        # Model and reference both get the space's own type: float32 and float64 actions lead apart.
        np.minimum(plans, high, out=plans)
        return plans.astype(self.low.dtype).reshape(count, *self.shape)

    def contains(self, plans: Array) -> Flags:
        inside = (plans >= self.low) & (plans <= self.high)
        return np.asarray(inside.reshape(len(plans), -1).all(axis=1))

    def nearest(self, plans: Array) -> Array:
        """Returns the closest plans inside the space, in its own type."""
        whole = plans if self.is_continuous or plans.dtype.kind != "f" else np.round(plans)
        return np.asarray(np.clip(whole, self.low, self.high).astype(self.low.dtype))

    def default_plan(self) -> Array:
        middle = (self.low.astype(float) + self.high.astype(float)) / 2
        action = np.clip(0, self.low, self.high) if self.unordered else middle
        return np.broadcast_to(action, self.shape).astype(self.low.dtype)

    def as_plan(self, given: ArrayLike) -> Array:
        """Checks the user's baseline: a whole plan, or one action to hold."""
        try:
            values = np.asarray(given, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"baseline must be an array of numbers of shape {self.shape}.") from None
        if values.shape == (self.horizon,) and self.low.size == 1:
            values = values.reshape(self.shape)
        if values.shape not in ((), self.low.shape, self.shape):
            raise InputError(
                f"baseline has shape {values.shape}. Give a plan of shape {self.shape}, or one action to "
                "hold."
            )
        if not np.isfinite(values).all():
            raise InputError("baseline holds a value that is not finite.")
        if not self.is_continuous and np.any(values != np.round(values)):
            raise InputError("baseline must hold whole numbers, since the actions are discrete.")
        values = np.broadcast_to(values, self.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            plan = values.astype(self.low.dtype)
        # A float is judged after rounding to the box's type; an integer before it can wrap around.
        if not self.contains((plan if self.is_continuous else values)[None])[0]:
            raise InputError(f"baseline leaves the reference's action space ({self}).")
        return plan

    def __str__(self) -> str:
        def limit(values: Array) -> str:
            numbers = [f"{value:g}" for value in values.ravel().tolist()]
            return numbers[0] if len(set(numbers)) == 1 else f"[{', '.join(numbers)}]"

        return f"{limit(self.low)} to {limit(self.high)}"


def trial_plans(space: PlanSpace, root: int) -> Array:
    return trial_space(space).sample(seeds.generator(root, 0, "trial plans"), _TRIAL_PLANS)


def trial_space(space: PlanSpace) -> PlanSpace:
    return replace(space, horizon=min(space.horizon, _TRIAL_STEPS))
