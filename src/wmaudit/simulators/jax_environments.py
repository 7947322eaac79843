"""Environments that are pure JAX functions: gymnax's, and those with Brax's `State`, as Playground's are.

Their own Gymnasium wrappers reset by themselves and hold one state, so they can neither branch nor batch.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, Self

import gymnasium
import jax
import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.environments import as_gymnasium
from wmaudit.core.errors import InputError
from wmaudit.models.jax_backend import Jax
from wmaudit.simulators.vectors import Slot, Stepped

_SHOWN = (
    "success",
    "is_success",
    "goal",
    "desired_goal",
    "cost",
)  # of an info, which can hold a whole simulator
# These put the next episode's start in place of the last step, or make a batch of their own.
_LEFT_OUT = ("AutoResetWrapper", "VmapWrapper", "EvalWrapper")
_NEVER = 2**31 - 1  # steps

_row_of = jax.jit(lambda batch, row: jax.tree.map(lambda part: part[row], batch))
_rows_of = jax.jit(lambda batch, rows: jax.tree.map(lambda part: part[rows], batch))
_as_batch = jax.jit(lambda state: jax.tree.map(lambda part: part[None], state))


class JaxSlot(Slot):
    """Its `reset(key)` gives (state, obs, info). Its `step(key, state, action)` gives the next state, and
    (obs, reward, ended, info).
    """

    forks = True

    def __init__(
        self,
        name: str,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        action_space: gymnasium.Space[Any],
        time_limit: int | None,
        *,
        draws: bool,
    ) -> None:
        self.name, self.action_space, self.time_limit, self._draws = name, action_space, time_limit, draws

        def from_seed(seed: Any, state: Any, action: Any) -> Any:
            return step(jax.random.PRNGKey(seed), state, action)

        self._reset = jax.jit(lambda seed: _typed(reset(jax.random.PRNGKey(seed))))
        self._step, self._step_batch = jax.jit(from_seed), jax.jit(jax.vmap(from_seed))
        self._state: Any = None  # after a step together, that of the whole batch
        self._row: int | None = None
        self._steps = 0

    def another(self) -> Self:
        """Returns a slot in the same state, with noise of its own."""
        slot = copy.copy(self)
        slot.np_random = np.random.default_rng(0)
        return slot

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, *shown = self._reset(np.uint32((seed or 0) % 2**32))
        self._row, self._steps, self._ahead = None, 0, None
        seen, info = jax.tree.map(np.asarray, shown)
        return seen, info

    def stepped(self, slots: Sequence[Self], actions: Sequence[Any] | Array) -> list[Stepped]:
        seeds = np.array([slot.np_random.integers(2**31) if self._draws else 0 for slot in slots], np.uint32)
        if len(slots) == 1:
            self.meter.spend(1)
            state, shown = self._step(seeds[0], slots[0]._alone(), np.asarray(actions[0]))
            return [slots[0]._moved(state, None, *jax.tree.map(np.asarray, shown))]
        batch, rows, size = self._joined(slots)
        self.meter.spend(size)
        places = np.zeros(size, int)  # rows that have ended, or only pad, copy the first
        places[rows] = range(len(rows))
        batch, shown = self._step_batch(seeds[places], batch, np.asarray(actions)[places])
        seen, rewards, ended, info = jax.tree.map(np.asarray, shown)
        return [
            slot._moved(batch, row, _part(seen, row), rewards[row], ended[row], _part(info, row))
            for slot, row in zip(slots, rows, strict=True)
        ]

    def _alone(self) -> Any:
        return self._state if self._row is None else _row_of(self._state, self._row)

    def _joined(self, slots: Sequence[Self]) -> tuple[Any, list[int], int]:
        first, rows, size = slots[0], [slot._row or 0 for slot in slots], Jax().padded(len(slots))
        if all(slot._state is first._state for slot in slots):
            if first._row is not None and len(set(rows)) == len(rows):
                return first._state, rows, len(jax.tree.leaves(first._state)[0])
            batch = _as_batch(first._state) if first._row is None else first._state
        else:
            batch = jax.tree.map(lambda *parts: jax.numpy.stack(parts), *(slot._alone() for slot in slots))
            rows = list(range(len(slots)))
        return _rows_of(batch, np.resize(rows, size)), list(range(len(slots))), size

    def _moved(self, state: Any, row: int | None, seen: Any, reward: Any, ended: Any, info: Any) -> Stepped:
        self._state, self._row, self._steps = state, row, self._steps + 1
        return seen, float(reward), bool(ended), self._steps == self.time_limit, info


def named(library: str, name: str, options: dict[str, Any]) -> Slot:
    """Makes an environment from its id. A gymnax option is a parameter, or else an argument of `make`."""
    if library == "brax":
        made = import_module("brax.envs").create(name, auto_reset=False, **options)
        return of_states(made, f"brax/{name}")
    if library == "playground":
        registry = import_module("mujoco_playground").registry
        return of_states(registry.load(name, config_overrides=options or None), f"playground/{name}")
    make = import_module("gymnax").make
    settable = {key: options.pop(key) for key in [*options] if hasattr(make(name)[1], key)}
    environment, params = make(name, **options)
    return of_gymnax(environment, params.replace(**settable))


def of_gymnax(environment: Any, params: Any = None) -> Slot:
    params = environment.default_params if params is None else params
    limit = int(params.max_steps_in_episode)
    if not hasattr(environment, "is_truncated"):
        raise InputError("This gymnax cannot tell a time limit from an ending. Install version 1 or later.")
    if hasattr(environment, "_env"):
        raise InputError("Give the gymnax environment without its wrappers, which reset by themselves.")

    def reset(key: Any) -> Any:
        seen, state = environment.reset_env(key, params)
        return state, seen, {}

    def step(key: Any, state: Any, action: Any) -> Any:
        seen, state, reward, ended, info = environment.step_env(key, state, action, params)
        return state, (seen, reward, ended, _shown(info))

    space = as_gymnasium(environment.action_space(params))
    return JaxSlot(f"gymnax/{environment.name}", reset, step, space, limit, draws=True)


def of_states(environment: Any, name: str | None = None) -> Slot:
    """Adapts an environment of Brax or Playground. Its noise is in its state, so part of the start."""
    limits: list[int] = []
    inner = _single(environment, limits)
    # Playground's environments leave it to their trainer's wrapper to apply these two settings.
    config: Any = getattr(inner, "_config", None)
    if not limits and hasattr(config, "episode_length"):
        episodic = import_module("brax.envs.wrappers.training").EpisodeWrapper
        inner = _single(episodic(inner, config.episode_length, getattr(config, "action_repeat", 1)), limits)

    def reset(key: Any) -> Any:
        state = inner.reset(key)
        return state, state.obs, _shown(state.info)

    def step(_: Any, state: Any, action: Any) -> Any:
        state = inner.step(state, action)
        return state, (state.obs, state.reward, state.done, _shown({**state.metrics, **state.info}))

    space = gymnasium.spaces.Box(-1, 1, (int(environment.action_size),), np.float32)
    name = name or type(getattr(environment, "unwrapped", environment)).__name__
    return JaxSlot(name, reset, step, space, min(limits, default=None), draws=False)


def _single(environment: Any, limits: list[int]) -> Any:
    """Returns a copy of the wrappers that plays one episode, past any time limit. Those go into `limits`."""
    if "env" not in vars(environment):
        return environment
    kinds, inner = [kind.__name__ for kind in type(environment).__mro__], _single(environment.env, limits)
    if hasattr(type(environment), "v_env_fn"):
        return _Randomised(environment)
    if any(kind.endswith(_LEFT_OUT) for kind in kinds):
        return inner
    wrapper = object.__new__(type(environment))
    vars(wrapper).update(vars(environment), env=inner)
    if "EpisodeWrapper" in kinds:
        limits.append(-(-int(wrapper.episode_length) // wrapper.action_repeat))
        wrapper.episode_length = _NEVER
    return wrapper


class _Randomised:
    """Domain randomisation gives each row of a batch its own physics. Here, a reset's seed picks the row."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper, own = wrapper, vars(wrapper)
        self._physics, self._axes = own.get("_sys_v", own.get("_mjx_model_v")), own["_in_axes"]
        self._rows = len(jax.vmap(lambda _: 0, in_axes=[self._axes])(self._physics))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapper"), name)

    def reset(self, key: Any) -> Any:
        row = jax.random.key_data(key)[-1] % self._rows
        with self._with_physics(row) as environment:
            state = environment.reset(key)
        return state.replace(info={**state.info, "physics_row": row})

    def step(self, state: Any, action: Any) -> Any:
        with self._with_physics(state.info["physics_row"]) as environment:
            return environment.step(state, action)

    def _with_physics(self, row: Any) -> Any:
        def of_row(axis: int | None, part: Any) -> Any:
            return part if axis is None else jax.numpy.take(part, row, axis)

        return self._wrapper.v_env_fn(
            jax.tree.map(of_row, self._axes, self._physics, is_leaf=lambda axis: axis is None)
        )


def _shown(info: Mapping[str, Any]) -> dict[str, Any]:
    return {key: info[key] for key in _SHOWN if key in info}


def _typed(tree: Any) -> Any:
    """Turns Python's numbers into arrays, for which the first step would otherwise be compiled apart."""
    return jax.tree.map(lambda part: jax.numpy.asarray(part, jax.numpy.result_type(part)), tree)


def _part(batch: Any, row: int) -> Any:
    return batch[row] if type(batch) is np.ndarray else observations.take(batch, row)
