"""Start states or logged episodes that the user gives, and putting Gymnasium's environments into them.

A logged episode is the seed of its reset and its actions, and so can be run again.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import observations
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.sizes import read_arrays
from wmaudit.core.text import listing

# (the unwrapped environment, a start) -> its observation there
SetState = Callable[[Any, Any], Observation]

MOST_STARTS = 100_000
_TYPED = 1e-3  # a start may be typed to three decimals, so that its sine and cosine miss the circle

Log = dict[str, Any]  # `seed` and `actions`; and `observations` (before each action) and `rewards`, if known

_NAMES = {
    "seed": ("seed", "seeds", "episode_seed", "episode_seeds", "reset_seed"),
    "actions": ("actions", "action"),
    "episode": ("episode", "ep_index", "episode_index", "episode_id"),
    "step": ("step", "step_index", "t"),
    "observations": ("observations", "observation", "obs"),
    "rewards": ("rewards", "reward"),
}
_BY_STEP = ("actions", "observations", "rewards")


def checked_starts(given: Any) -> list[Any]:
    """Returns them as plain numbers in double precision, which a report can hold and give back."""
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
        self._own_reset = vars(inner).get("reset")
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
        try:
            for number in range(len(starts)) if set_state is None else ():
                self.reset(number)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Gives the environment its own `reset` back, since it may be the user's object."""
        attributes = vars(self._environment.unwrapped)
        attributes.pop("reset", None)
        if self._own_reset:
            attributes["reset"] = self._own_reset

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
    """Returns a `set_state` for Gymnasium's environments. With `checking` it refuses impossible starts."""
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
        if not np.allclose(np.ravel(found)[kept], np.ravel(start)[kept], rtol=_TYPED, atol=2 * _TYPED):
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
    """Returns how many positions the observation leaves out, and how many of its entries are state."""
    hidden = inner.observation_structure.get("skipped_qpos", 0)
    return hidden, inner.model.nq + inner.model.nv - hidden


def _mujoco(inner: Any, obs: Array) -> Observation:
    """Sets the state. The positions that an observation leaves out are along the floor, and do not matter."""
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


def are_logs(starts: Any) -> bool:
    first = starts[0] if isinstance(starts, list | tuple) and starts else None
    return isinstance(first, Mapping) and "seed" in first and "actions" in first


def read_logs(given: Any) -> list[Log] | None:
    """Reads an `.npz` file, a dict of its arrays, or a dict for each episode. For all else it gives None."""
    if isinstance(given, str | PathLike) and Path(given).suffix.lower() == ".npz":
        known = {name for names in _NAMES.values() for name in names}
        held, arrays = read_arrays(str(Path(given).expanduser()), lambda name: name.strip().lower() in known)
        return _episodes(dict.fromkeys(held) | arrays, str(given))
    if isinstance(given, Mapping):
        return _episodes(given, "The log")
    if are_logs(given):
        return [
            _checked(_by_role(episode, f"Episode {number}"), number) for number, episode in enumerate(given)
        ]
    return None


def _by_role(given: Any, source: str) -> Log:
    keys = {str(key).strip().lower(): key for key in given} if isinstance(given, Mapping) else {}
    found = {
        role: given[keys[name]] for role, names in _NAMES.items() for name in names[::-1] if name in keys
    }
    for role in ("seed", "actions"):
        if role not in found:
            raise InputError(
                f"{source} must hold each episode's {role}, under one of the names {listing(_NAMES[role])}. "
                f"It holds {listing(list(keys)) or 'nothing'}. Other starts must be a list of start states."
            )
    return found


def _episodes(arrays: Mapping[str, Any], source: str) -> list[Log]:
    """Splits arrays that have a row for each step, or else for each episode, into episodes."""
    columns = _by_role(arrays, source)
    seeds = np.ravel(columns.pop("seed"))
    if not ("episode" in columns or "step" in columns or np.any(seeds[1:] == seeds[:-1])):
        _require_rows(columns, len(seeds), source)
        rows = [{role: column[row] for role, column in columns.items()} for row in range(len(seeds))]
        return [
            _checked(row | {"seed": seed}, number)
            for number, (row, seed) in enumerate(zip(rows, seeds, strict=True))
        ]
    columns = {role: np.asarray(column) for role, column in columns.items()}
    _require_rows(columns, len(np.atleast_1d(columns["actions"])), source)
    episodes = _rows_by_episode(columns, seeds)
    if len(seeds) not in (len(columns["actions"]), len(episodes)):
        raise InputError(
            f"{source} has {len(seeds):,} seeds, which is neither one a step nor one an episode."
        )
    logs = []
    for number, steps in enumerate(episodes):
        if "step" in columns and (
            np.any(np.diff(order := columns["step"][steps].ravel()) != 1) or order[0] > 1
        ):
            raise InputError(f"{source}: episode {number} lacks some steps, so it cannot be run again.")
        seed = seeds[steps[0] if len(seeds) == len(columns["actions"]) else number]
        logs.append(_checked({role: columns[role][steps] for role in columns} | {"seed": seed}, number))
    return logs


def _require_rows(columns: Log, rows: int, source: str) -> None:
    for role, column in columns.items():
        if not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0 or len(column) != rows:
            raise InputError(f"{source}: its {role} must have {rows:,} rows, one for each step or episode.")


def _rows_by_episode(columns: Log, seeds: Array) -> list[Array]:
    if "episode" in columns:
        labels = columns["episode"].ravel()
    else:
        is_first = (
            np.diff(columns["step"].ravel().astype(float)) <= 0 if "step" in columns else np.diff(seeds) != 0
        )
        labels = np.concatenate([[0], np.cumsum(is_first)])
    order = np.lexsort((columns.get("step", np.zeros(len(labels))).ravel(), labels))
    return np.split(order, np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1)


def _checked(episode: Log, number: int) -> Log:
    try:
        log: Log = {role: np.asarray(episode[role], dtype=float) for role in _BY_STEP if role in episode}
        seed = int(episode["seed"])
        if seed == episode["seed"] >= 0 and len(log["actions"]) and np.isfinite(log["actions"]).all():
            return log | {"seed": seed}
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"Logged episode {number} needs a whole seed, 0 or more, and one or more finite actions."
    )
