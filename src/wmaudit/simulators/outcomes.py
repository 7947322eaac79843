"""What counts of an episode: its return, its last reward, success, or whatever the user's function says."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, to_numpy
from wmaudit.core.errors import InputError
from wmaudit.models.calls import UserFunction, name_of
from wmaudit.simulators.episodes import Trajectory

OutcomeSpec = str | Callable[[Any], float]

RETURN = "return"
_BUILT_IN = (RETURN, "final", "success")
_SUCCESS = ("success", "is_success")


class Unknown(InputError):
    """The outcome asks for something that a model does not predict."""


class Seen:
    """What an outcome's function is given. Arrays have a row for each step that was taken."""

    def __init__(self, run: Trajectory, is_real: bool) -> None:
        self._run, self._is_real = run, is_real
        self.steps = int(run.terminated.argmax()) + 1 if run.terminated.any() else run.steps
        self.rewards, self.terminated = run.rewards[: self.steps].copy(), run.terminated[: self.steps].copy()

    @property
    def actions(self) -> Array:
        return np.array(self._run.actions[: self.steps])

    @property
    def observations(self) -> Any:
        """Returns the start, then one for each step: an array, or a list if they have parts."""
        seen = [observations.copy(goals.plain(obs)) for obs in self._known("observations")[: self.steps + 1]]
        return seen if isinstance(seen[0], Mapping | tuple) else np.array(seen)

    @property
    def infos(self) -> list[Mapping[str, Any]]:
        return [{}] * self.steps if self._is_real and self._run.infos is None else list(self._known("infos"))

    def _known(self, what: str) -> Sequence[Any]:
        values: Sequence[Any] | None = getattr(self._run, what)
        if not values or goals.plain(values[0]) is None:
            raise Unknown(f"The outcome reads the trajectory's {what}, which the model does not predict.")
        return values


@dataclass(frozen=True)
class Outcome:
    name: str
    discount: float
    function: UserFunction | None = None

    @classmethod
    def of(cls, given: Any, discount: float) -> "Outcome":
        name = name_for(given)
        if not callable(given):
            return cls(name, discount)
        return cls(name, discount, UserFunction(given, "outcome(trajectory)", arity=1, role="The outcome"))

    @property
    def is_return(self) -> bool:
        return self.name == RETURN

    @property
    def needs_details(self) -> bool:
        return self.name not in (RETURN, "final")

    def __call__(self, run: Trajectory, *, is_real: bool = True) -> float:
        if self.is_return:
            return run.total(self.discount)
        seen = Seen(run, is_real)
        if not np.isfinite(seen.rewards).all():
            return math.nan
        if self.function is None:
            if self.name == "final":
                return float(seen.rewards[-1])
            return float(any(np.any(info.get(key, False)) for info in seen.infos for key in _SUCCESS))
        # With the goal folded in, for a function that has such a parameter.
        value = self.function(goals.kept(run.observations[-1], seen), None)
        array = to_numpy(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            found = f"an array of shape {array.shape}" if array.size != 1 else repr(value)[:100]
            raise InputError(f"The outcome must return one number for a trajectory, and it returned {found}.")
        return float(array.item())

    def try_on(self, run: Trajectory) -> None:
        self(run)
        if self.name == "success" and not any(key in info for info in run.infos or () for key in _SUCCESS):
            raise InputError(
                "The outcome is success, but in a trial episode the reference's info never held 'success' or "
                "'is_success'. Add one to it, or give the outcome as a function of the trajectory."
            )

    def is_predicted(self, run: Trajectory, shows_states: bool) -> bool:
        """Says whether a model's own trajectories tell it. `run` is any real one."""
        seen = run.observations if shows_states else [goals.kept(obs, None) for obs in run.observations]
        try:
            self(replace(run, observations=seen, infos=None), is_real=False)
        except Unknown:
            return False
        return True


def name_for(given: Any) -> str:
    if callable(given):
        return f"{name_of(given)}()"
    if not isinstance(given, str) or given.strip().lower() not in _BUILT_IN:
        raise InputError(f"outcome must be 'return', 'final', 'success' or a function, not {given!r}.")
    return given.strip().lower()
