"""What wmaudit knows of environments' insides: their wrappers, generators, time limits and saved states.

Copying or pickling an environment does not save it: MuJoCo's and Box2D's come back new, at a zero state.
Box2D's solver keeps state that Python cannot reach, so those always replay.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import wrappers

from wmaudit.core import seeds
from wmaudit.core.seeds import AnyGenerator
from wmaudit.simulators.vectors import Slot

_MUJOCO_INSTABILITIES = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC")


_FAMILIES = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "gymnasium.envs.mujoco.")
_WRAPPERS = (
    wrappers.ClipAction,
    wrappers.FlattenObservation,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RescaleAction,
    wrappers.TimeLimit,
)


def carry_on(environment: gymnasium.Env[Any, Any]) -> None:
    """A time limit is no ending, so a plan may go on past it. Some environments take that for a mistake.

    After a time limit, Stable-Baselines3's Monitor would raise, and dm_control would reset by itself.
    """
    for monitor in monitors(environment):
        monitor.needs_reset = False
    inner: Any = environment.unwrapped
    if any(kind.__module__.startswith("shimmy.") for kind in type(inner).__mro__):
        while inner := getattr(inner, "__dict__", {}).get("_env"):
            if "_reset_next_step" in vars(inner):
                inner._reset_next_step = False


def monitors(environment: gymnasium.Env[Any, Any]) -> list[Any]:
    return [layer for layer in layers(environment) if "allow_early_resets" in vars(layer)]


def mujoco_instabilities(environment: gymnasium.Env[Any, Any]) -> Callable[[], int]:
    """Counts the blow-ups since the last reset; always 0 for other simulators."""
    data: Any = getattr(environment.unwrapped, "data", None)
    if type(data).__name__ != "MjData":
        return lambda: 0
    import mujoco

    kinds = [int(getattr(mujoco.mjtWarning, name)) for name in _MUJOCO_INSTABILITIES]
    warnings = [data.warning[kind] for kind in kinds]
    return lambda: sum([warning.number for warning in warnings])


def layers(environment: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    yield environment
    if isinstance(environment, gymnasium.Wrapper):
        yield from layers(environment.env)


def own_generators(environment: gymnasium.Env[Any, Any]) -> list[AnyGenerator]:
    """The generators that the environment and its wrappers hold, `np_random` among them."""
    # Our own adapters say where the simulator behind them keeps its generators.
    behind = getattr(environment, "held", ()) if type(environment).__module__.startswith("wmaudit.") else ()
    held = [
        value
        for layer in (*layers(environment), *behind)
        for value in getattr(layer, "__dict__", {}).values()
    ]
    found = list(filter(seeds.is_generator, held))
    inner = environment.unwrapped
    if type(inner).np_random is not gymnasium.Env.np_random and seeds.is_generator(inner.np_random):
        found.append(inner.np_random)  # Shimmy's stands for the wrapped simulator's own
    return list(dict.fromkeys(found))


def global_generators_seeded_by(reset: Callable[[int], object]) -> list[AnyGenerator]:
    """Older environments seed NumPy's, Python's or PyTorch's global generator in `reset`."""
    candidates, seen = seeds.global_generators(), []
    for seed in (0, 1, 0):
        reset(seed)
        seen.append([seeds.position(source) for source in candidates])
    return [source for source, a, b, c in zip(candidates, *seen, strict=True) if a == c != b]


def can_save(environment: gymnasium.Env[Any, Any]) -> bool:
    """Other code may keep state anywhere, and may change it too rarely for a check to notice."""
    if isinstance(environment, Slot):
        return environment.forks
    *outer, inner = layers(environment)
    return type(inner).__module__.startswith(_FAMILIES) and all(type(layer) in _WRAPPERS for layer in outer)


def forget_earlier_episodes(environment: gymnasium.Env[Any, Any]) -> None:
    """BipedalWalker's reset keeps its Box2D world, whose past decides in which order contacts are solved."""
    inner: Any = environment.unwrapped
    if any(kind.__module__ == "gymnasium.envs.box2d.bipedal_walker" for kind in type(inner).__mro__):
        inner._destroy()
        inner.world = type(inner.world)(gravity=tuple(inner.world.gravity))


class Snapshot:
    def __init__(self, environment: gymnasium.Env[Any, Any], replacing: Snapshot | None = None) -> None:
        """`replacing` is one that is no longer needed, whose memory is used again."""
        # Every attribute is bound again, such as TimeLimit's count; arrays and lists may also be written to.
        self._layers = [(vars(layer), dict(vars(layer))) for layer in layers(environment)]
        self._mutable = [
            (live, name, value.copy())
            for live, saved in self._layers
            for name, value in saved.items()
            if isinstance(value, np.ndarray | list)
        ]
        self._inner = inner = cast(Any, environment.unwrapped)
        self._noise = self._inner.np_random.bit_generator.state
        # Positions and velocities, or mj_getState, miss the solver's warm start and the last step's frames.
        is_mujoco = type(getattr(inner, "data", None)).__name__ == "MjData"
        self._data: Any = None
        if is_mujoco:
            self._data = copy.copy(inner.data) if replacing is None else replacing._data
            _copy_data(self._data, inner.model, inner.data)

    def restore(self) -> None:
        for live, saved in self._layers:
            live.update(saved)
        for live, name, value in self._mutable:
            live[name] = value.copy()
        self._inner.np_random.bit_generator.state = self._noise
        if self._data is not None:
            _copy_data(self._inner.data, self._inner.model, self._data)


def _copy_data(target: Any, model: Any, source: Any) -> None:
    sys.modules["mujoco"].mj_copyData(target, model, source)
