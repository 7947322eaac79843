"""What wmaudit knows of environments' insides: their wrappers, generators, time limits and saved states.

Copying or pickling an environment does not save it: MuJoCo's and Box2D's come back new, at a zero state.
Box2D's solver keeps state that Python cannot reach, so those always replay.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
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


def layers(environment: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    """Yields Gymnasium's wrappers from the outermost in, and then the environment."""
    yield environment
    if isinstance(environment, gymnasium.Wrapper):
        yield from layers(environment.env)


def parts(environment: gymnasium.Env[Any, Any]) -> list[Any]:
    """Returns the `layers`, and then every simulator that those hold, through wrappers of any library."""
    found: dict[int, Any] = {id(layer): layer for layer in layers(environment)}
    if _is_adapter(environment):
        found |= {id(part): part for part in getattr(environment, "held", ())}
    for part in (listed := list(found.values())):
        for name, value in getattr(part, "__dict__", {}).items():
            is_inner = name == "_task" or _is_simulator_class(value.__class__)  # dm_control draws in its task
            if is_inner and id(value) not in found:
                listed.append(found.setdefault(id(value), value))
    return listed


def _is_adapter(environment: object) -> bool:
    return type(environment).__module__.startswith("wmaudit.")


@cache
def _is_simulator_class(kind: Any) -> bool:
    return all(callable(getattr(kind, name, None)) for name in ("reset", "step"))


def generators_in(holders: Iterable[Any]) -> list[AnyGenerator]:
    held = [value for holder in holders for value in getattr(holder, "__dict__", {}).values()]
    return list(dict.fromkeys(filter(seeds.is_generator, held)))


def own_generators(environment: gymnasium.Env[Any, Any]) -> list[AnyGenerator]:
    return generators_in(parts(environment))


def time_limits(environment: gymnasium.Env[Any, Any]) -> list[Any]:
    """Returns its `TimeLimit` wrappers, of Gym or Gymnasium, or a stand-in for those of a vector's rows."""
    if isinstance(environment, Slot):
        return environment.time_limits()
    # An environment may run on past the limit of one that it holds, unless it declares a limit itself.
    declares = _is_adapter(environment) and vars(environment).get("time_limit")
    holders = parts(environment) if declares else layers(environment)
    counting = [holder for holder in holders if "_elapsed_steps" in getattr(holder, "__dict__", ())]
    return [holder for holder in counting if vars(holder).get("_max_episode_steps")]


def may_repeat_actions(environment: gymnasium.Env[Any, Any]) -> bool:
    """Says whether one step may be several to a `TimeLimit`, since a wrapper outside it defines `step`."""
    for layer in layers(environment):
        if isinstance(layer, wrappers.TimeLimit) and not time_limits(layer.env):
            return False
        if type(layer).step.__module__ not in ("gymnasium.core", "gymnasium.wrappers.common"):
            break
    return True


def carry_on(environment: gymnasium.Env[Any, Any]) -> None:
    """Lets a plan go on past a time limit, where SB3's Monitor would raise and dm_control would reset."""
    for monitor in monitors(environment):
        monitor.needs_reset = False
    for limit in () if isinstance(environment, Slot) else time_limits(environment):
        limit._elapsed_steps = -sys.maxsize  # or an action repeat would break off at each later step
    for part in parts(environment):
        if "_reset_next_step" in getattr(part, "__dict__", {}):
            part._reset_next_step = False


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


def global_generators_seeded_by(reset: Callable[[int], object]) -> list[AnyGenerator]:
    """Returns the global generators that this reset seeds, as those of older environments do."""
    candidates, seen = seeds.global_generators(), []
    for seed in (0, 1, 0):
        reset(seed)
        seen.append([seeds.position(source) for source in candidates])
    return [source for source, a, b, c in zip(candidates, *seen, strict=True) if a == c != b]


def can_save(environment: gymnasium.Env[Any, Any]) -> bool:
    """Says whether it is all Gymnasium's own. Other code may keep state where no check would notice it."""
    if isinstance(environment, Slot):
        return environment.forks
    *outer, inner = layers(environment)
    return type(inner).__module__.startswith(_FAMILIES) and all(type(layer) in _WRAPPERS for layer in outer)


def forget_earlier_episodes(environment: gymnasium.Env[Any, Any]) -> None:
    """Renews BipedalWalker's Box2D world, whose past decides the order in which contacts are solved."""
    inner: Any = environment.unwrapped
    if any(kind.__module__ == "gymnasium.envs.box2d.bipedal_walker" for kind in type(inner).__mro__):
        inner._destroy()
        inner.world = type(inner.world)(gravity=tuple(inner.world.gravity))


class Snapshot:
    def __init__(self, environment: gymnasium.Env[Any, Any], replacing: Snapshot | None = None) -> None:
        """Saves the state, in the memory of `replacing` if that is given."""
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
