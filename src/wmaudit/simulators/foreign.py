"""Any object with `reset` and `step`, as a Gymnasium environment, and other libraries' action spaces."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from wmaudit.core import observations
from wmaudit.core.errors import InputError
from wmaudit.simulators import noise
from wmaudit.simulators.lanes import Stepped


def as_gymnasium(space: Any) -> gymnasium.Space[Any]:
    """Of Gym or gymnax, or a spec of dm_env."""
    if isinstance(space, gymnasium.Space):
        return space
    if type(space).__name__ == "MultiBinary":
        return spaces.MultiBinary(space.n)
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(np.asarray(space.nvec))
    for name in ("n", "num_values"):
        if hasattr(space, name):
            return spaces.Discrete(int(getattr(space, name)), start=int(getattr(space, "start", 0)))
    for names in (("low", "high"), ("minimum", "maximum")):
        if all(hasattr(space, name) for name in names):
            dtype = np.dtype(getattr(space, "dtype", np.float32))
            shape = tuple(getattr(space, "shape", np.shape(getattr(space, names[0]))))
            low, high = (np.broadcast_to(getattr(space, name), shape).astype(dtype) for name in names)
            return spaces.Box(low, high, shape, dtype.type)
    raise InputError(
        f"The reference has no action_space that can be read: it is {space!r:.100}. Give one of Gymnasium's "
        "spaces, as wmaudit.simulators.Environment(make, action_space=...)."
    )


class Foreign(gymnasium.Env[Any, Any]):
    """Its step gives Gymnasium's five values, Gym's four, (obs, reward, done), or dm_env's `TimeStep`."""

    def __init__(self, inner: Any, action_space: Any = None) -> None:
        self.inner = inner
        spec = getattr(inner, "spec", None)
        self.name = getattr(spec, "id", type(inner).__name__)
        self.time_limit = getattr(spec, "max_episode_steps", None)
        if action_space is None:
            action_space = (
                inner.action_spec() if hasattr(inner, "action_spec") else getattr(inner, "action_space", None)
            )
        self.action_space = as_gymnasium(action_space)
        self._takes_seed = any(
            each.name == "seed" or (each.kind is each.VAR_KEYWORD and not _has_seed_method(inner))
            for each in inspect.signature(inner.reset).parameters.values()
        )

    @property
    def held(self) -> list[Any]:
        """Where its generators are."""
        return [self.inner, getattr(self.inner, "unwrapped", self.inner)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        given: dict[str, Any] = {} if options is None else {"options": options}
        if self._takes_seed:
            given["seed"] = seed
        elif _has_seed_method(self.inner):
            self.inner.seed(seed)
        else:
            noise.reseed([*noise.own_sources(self), *noise.global_sources()], seed or 0)
        result = self.inner.reset(**given)
        if hasattr(result, "step_type"):
            return _plain(result.observation), {}
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
            return _plain(result[0]), dict(result[1])
        return _plain(result), {}

    def step(self, action: Any) -> Stepped:
        result = self.inner.step(action)
        if hasattr(result, "step_type"):
            if result.first():
                raise InputError(
                    "The reference resets itself at its time limit, in the middle of a plan. Shorten the "
                    "horizon."
                )
            is_last, is_end = bool(result.last()), bool(result.discount == 0)
            return _plain(result.observation), result.reward, is_last and is_end, is_last and not is_end, {}
        if not (isinstance(result, tuple | list) and 3 <= len(result) <= 5):
            raise InputError(
                "The reference's step must return (obs, reward, terminated, truncated, info), (obs, reward, "
                f"done, info) or (obs, reward, done), and it returned {result!r:.100}."
            )
        seen, reward, done, *rest = result
        info = dict(rest.pop()) if rest and isinstance(rest[-1], Mapping) else {}
        is_cut = bool(rest[0] if rest else info.get("TimeLimit.truncated"))
        return _plain(seen), _plain(reward), bool(done) and bool(rest or not is_cut), is_cut, info

    def close(self) -> None:
        if callable(close := getattr(self.inner, "close", None)):
            close()


def _has_seed_method(inner: Any) -> bool:
    return callable(getattr(inner, "seed", None))


def _plain(value: Any) -> Any:
    return observations.map_arrays(
        lambda part: np.asarray(part.detach().cpu() if hasattr(part, "detach") else part)[()], value
    )
