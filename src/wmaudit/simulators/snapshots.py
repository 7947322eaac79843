"""Saving and restoring Gymnasium's own classic-control, toy-text and MuJoCo environments.

Copying or pickling an environment will not do: MuJoCo's and Box2D's come back new, at a zero state.
Box2D's solver keeps state that Python cannot reach, so those always replay.
"""

from __future__ import annotations

import copy
import sys
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import wrappers

from wmaudit.simulators.lanes import Lane
from wmaudit.simulators.noise import layers

_FAMILIES = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "gymnasium.envs.mujoco.")
_WRAPPERS = (
    wrappers.ClipAction,
    wrappers.FlattenObservation,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RescaleAction,
    wrappers.TimeLimit,
)


def can_save(environment: gymnasium.Env[Any, Any]) -> bool:
    """Other code may keep state anywhere, and may change it too rarely for a check to notice."""
    if isinstance(environment, Lane):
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
