"""Start states that the user gives, and putting Gymnasium's own environments into them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import observations
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.simulators.logged import read_logs

# (the unwrapped environment, a start) -> its observation there
SetState = Callable[[Any, Any], Observation]

MOST_STARTS = 100_000


def checked_starts(given: Any) -> list[Any]:
    """As plain numbers in double precision, so that a report can hold them and give the same ones back."""
    if logs := read_logs(given):
        whole("The number of logged episodes", len(logs), 1, MOST_STARTS)
        return logs
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise InputError(
            "starts must be a list of start states, an array with one in each row, or logged episodes."
        )
    starts = list(np.asarray(given) if hasattr(given, "__array__") else given)
    if not 1 <= len(starts) <= MOST_STARTS:
        raise InputError(f"Give from 1 to {MOST_STARTS:,} starts, not {len(starts):,}.")
    return [_plain(start, number) for number, start in enumerate(starts)]


def _plain(start: Any, number: int) -> Any:
    if isinstance(start, Mapping):
        return {
            str(key): value if isinstance(value, str) else _plain(value, number)
            for key, value in start.items()
        }
    try:
        array = np.asarray(start)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"Start {number} must be finite numbers, or a dict of them, not {start!r:.200}.")
    wide = array.astype({"f": float, "b": bool}.get(array.dtype.kind, np.int64))
    return wide if wide.ndim else wide.item()


class GivenStarts:
    """Resets into the start that a seed names."""

    def __init__(
        self, environment: gymnasium.Env[Any, Any], starts: Sequence[Any], set_state: SetState | None
    ) -> None:
        self._environment, self._starts = environment, starts
        self._number = 0
        inner: Any = environment.unwrapped
        self._as_options = set_state is None and all(isinstance(start, Mapping) for start in starts)
        if self._as_options:
            self._refuse_ignored_options()
            return
        place = set_state or built_in_setter(inner, checking=True)
        if place is None:
            raise InputError(
                f"wmaudit does not know how to put {type(inner).__name__} into a given state. Give each "
                "start as a dict of reset options, or wrap the reference in wmaudit.simulators.Environment "
                "with set_state."
            )
        own_reset = inner.reset

        def reset(*, seed: int | None = None, options: Any = None) -> tuple[Observation, Any]:
            _, info = own_reset(seed=seed, options=options)
            try:
                first = place(inner, observations.copy(self._starts[self._number]))
            except InputError as error:
                raise InputError(f"Start {self._number}: {error}") from None
            if first is None:
                raise InputError("set_state must return the observation of the state that it has set.")
            return first, info

        inner.reset = reset  # beneath the wrappers, so that they see the start as any other
        if set_state is None:
            for number in range(len(starts)):
                self.reset(number)

    def seed_for(self, seed: int, case: int) -> int:
        count = len(self._starts)
        return seed % (2**31 - count) // count * count + case % count

    def reset(self, seed: int) -> Any:
        self._number = seed % len(self._starts)
        if self._as_options:
            return self._environment.reset(seed=seed, options=observations.copy(self._starts[self._number]))
        return self._environment.reset(seed=seed)

    def _refuse_ignored_options(self) -> None:
        for seed in range(4 * min(len(self._starts), 16)):
            try:
                given = observations.digest(self.reset(seed)[0])
            except Exception as error:
                raise InputError(
                    f"The reference's reset refuses start {self._number} as options: {error}"
                ) from error
            if given != observations.digest(self._environment.reset(seed=seed)[0]):
                return
        raise InputError("The starts were passed to the reference's reset as options, and it ignores them.")


def built_in_setter(inner: gymnasium.Env[Any, Any], *, checking: bool = False) -> SetState | None:
    """For Gymnasium's environments whose observation holds their state. `checking` refuses other starts."""
    for kind in type(inner).__mro__:
        if kind.__module__.startswith("gymnasium.envs.") and kind.__name__ in _SETTERS:
            setter = _SETTERS[kind.__name__]
            if setter is _mujoco and not hasattr(inner, "observation_structure"):
                return None  # versions before 5 do not say what their observations leave out
            return _checking(setter) if checking else setter
    return None


def _checking(setter: SetState) -> SetState:
    def place(inner: Any, start: Any) -> Observation:
        space, name = inner.observation_space, type(inner).__name__
        fits = not isinstance(start, Mapping) and np.shape(start) == space.shape
        if not fits or (isinstance(space, gymnasium.spaces.Discrete) and start not in range(space.n)):
            raise InputError(f"it must be an observation of {name}, in {space}, not {start!r:.200}.")
        found = setter(inner, start)
        # MuJoCo's later entries, such as contact forces, follow from the state and are no part of it.
        kept = slice(_mujoco_sizes(inner)[1] if setter is _mujoco else None)
        if not np.allclose(np.ravel(found)[kept], np.ravel(start)[kept], rtol=1e-3, atol=2e-3):
            raise InputError(f"no state of {name} has the observation {start}. The nearest has {found}.")
        return found

    return place


def _itself(inner: Any, obs: Array) -> Observation:
    inner.state = np.array(obs, dtype=float)
    return inner.state.astype(np.float32)


def _pendulum(inner: Any, obs: Array) -> Observation:
    inner.state = np.array([np.arctan2(obs[1], obs[0], dtype=float), obs[2]])
    return inner._get_obs()


def _acrobot(inner: Any, obs: Array) -> Observation:
    inner.state = np.array([*np.arctan2(obs[1:4:2], obs[0:4:2], dtype=float), *obs[4:]])
    return inner._get_ob()


def _cell(inner: Any, obs: Array) -> Observation:
    inner.s = int(obs)
    return inner.s


def _mujoco_sizes(inner: Any) -> tuple[int, int]:
    """How many positions the observation leaves out, and how many of its entries are state."""
    hidden = inner.observation_structure.get("skipped_qpos", 0)
    return hidden, inner.model.nq + inner.model.nv - hidden


def _mujoco(inner: Any, obs: Array) -> Observation:
    """The positions left out are those along the floor, on which nothing depends."""
    hidden, size = _mujoco_sizes(inner)
    state = np.concatenate([np.zeros(hidden), obs[:size]])
    inner.set_state(state[: inner.model.nq], state[inner.model.nq :])
    return inner._get_obs()


_SETTERS: dict[str, SetState] = {
    "PendulumEnv": _pendulum,
    "AcrobotEnv": _acrobot,
    **dict.fromkeys(("CartPoleEnv", "MountainCarEnv", "Continuous_MountainCarEnv"), _itself),
    **dict.fromkeys(("FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv"), _cell),
    **dict.fromkeys(
        ("HalfCheetahEnv", "HopperEnv", "Walker2dEnv", "AntEnv", "SwimmerEnv", "InvertedPendulumEnv"), _mujoco
    ),
}
