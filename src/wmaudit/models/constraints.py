"""Constraints: named signals beside the reward, each of which must stay at 0 or below."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arguments import named
from wmaudit.core.arrays import Array, Floats, to_numpy
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.text import listing
from wmaudit.models.calls import UserFunction

COST, FROM_INFO = "cost", "info"
_MOST = 32
_FAR = 1e15  # past any limit, and its square is finite in single precision
_TRIAL_ROWS = 7  # a size that few observations have, so that a function of one observation fails


@dataclass(frozen=True)
class Constraints:
    """A function of None stands for the cost that a step reports. A planner keeps `margins` clear of each."""

    functions: Mapping[str, UserFunction | None] = field(default_factory=dict)
    margins: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> Constraints:
        """Check the user's argument."""
        if isinstance(given, Constraints):
            return given
        given = named([given] if callable(given) else given, "constraints", "constraint", 0, _MOST)
        return cls(
            {
                name: None
                if name == COST and isinstance(function, str) and function == FROM_INFO
                else UserFunction(function, "fn(obs, action)", role=f"The constraint {name!r}")
                for name, function in given.items()
            }
        )

    @classmethod
    def again(cls, given: Any, margins: Mapping[str, float]) -> Constraints:
        """Join the user's functions to the margins that were stored for them."""
        constraints = cls.of({} if given is None else given)
        if missing := [repr(name) for name in margins if name not in constraints.names]:
            raise InputError(f"This agent plans under {listing(missing)}. Give that again, in constraints.")
        return replace(constraints, margins=margins)

    def __bool__(self) -> bool:
        return bool(self.functions)

    @property
    def names(self) -> list[str]:
        return list(self.functions)

    @property
    def needs_states(self) -> bool:
        return any(self.functions.values())

    @property
    def takes_goal(self) -> bool:
        return any(function.takes_goal for function in self.functions.values() if function)

    @property
    def offsets(self) -> Floats:
        return np.array([self.margins.get(name, 0.0) for name in self.functions])

    @property
    def by_name(self) -> dict[str, float]:
        """Every margin, even one of 0."""
        return dict(zip(self.names, self.offsets.tolist(), strict=True))

    def only(self, names: list[str]) -> Constraints:
        return replace(self, functions={name: self.functions[name] for name in names})

    def values(self, seen: Observation, actions: Array, costs: Floats | None = None) -> Floats:
        """Return [row, constraint], for a batch of actions and of the observations that they led to.

        NaN becomes infinity, so that it never counts as safe. A cost that was not reported is 0.
        """
        found = self._values(seen, actions, costs)
        # A comparison with NaN is false. So a constraint holds only if it does whatever that stands for.
        has_nan = any(_holds_nan(part) for _, part in observations.named_arrays((seen, actions)))
        for far in (-_FAR, _FAR) if has_nan else ():
            filled = observations.map_arrays(partial(_filled, far), (seen, actions))
            found[(found <= 0) & ~(self._values(filled[0], filled[1], costs) <= 0)] = np.inf
        return np.where(np.isnan(found), np.inf, found)

    def _values(self, seen: Observation, actions: Array, costs: Floats | None) -> Floats:
        found = np.zeros((len(actions), len(self.functions)))
        for column, (name, function) in enumerate(self.functions.items()):
            if function is None:
                found[:, column] = 0.0 if costs is None else costs
                continue
            with np.errstate(all="ignore"):
                result = function(observations.copy(seen), actions.copy(), np.random.default_rng(0))
            value = np.asarray(None) if isinstance(result, tuple) else to_numpy(result)
            if value.shape != (len(actions),) or value.dtype.kind not in "biuf":
                what = f"an array of shape {value.shape}" if value.ndim else f"{result!r:.60}"
                raise InputError(
                    f"The constraint {name!r} returned {what}. For a batch of {len(actions)} observations "
                    f"and actions, it must return numbers of shape ({len(actions)},)."
                )
            found[:, column] = value
        return found

    def at(self, seen: Observation, action: Array) -> Floats:
        """Return the values of one observation and action. It refuses a function that cannot give them."""
        values = self.values(
            observations.tile(seen, _TRIAL_ROWS) if self else (), observations.tile(action, _TRIAL_ROWS)
        )[0]
        for name in np.array(self.names)[np.isposinf(values)]:
            raise InputError(
                f"The constraint {str(name)!r} returned NaN or infinity at the first observation."
            )
        return np.asarray(values)


def _holds_nan(part: Array) -> bool:
    return part.dtype.kind == "f" and bool(np.isnan(part).any())


def _filled(far: float, part: Array) -> Array:
    return np.where(np.isnan(part), far, part) if _holds_nan(part) else part
