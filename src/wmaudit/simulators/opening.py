"""A simulator of any library, as a Gymnasium environment."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import to_numpy
from wmaudit.core.environments import as_gymnasium, make_environment, name_and_options
from wmaudit.core.errors import InputError, blaming
from wmaudit.models.calls import signature_of
from wmaudit.simulators import internals
from wmaudit.simulators.episodes import with_cost_in_info
from wmaudit.simulators.starts import SetState
from wmaudit.simulators.vectors import Stepped, Vector, VectorSlot

# An id, a simulator, or a function that makes one.
EnvironmentSpec = str | Callable[[], Any] | Any

_IN_JAX = ("gymnax", "brax", "playground")  # prefixes of ids


def is_simulator(given: Any) -> bool:
    """Says whether it is a simulator, and not what makes one. gymnax's comes with its parameters."""
    given = given[0] if type(given) is tuple and len(given) == 2 else given
    return not isinstance(given, type) and all(
        callable(getattr(given, name, None)) for name in ("reset", "step")
    )


def opened(spec: EnvironmentSpec, action_space: Any = None) -> gymnasium.Env[Any, Any]:
    if isinstance(spec, str):
        return _named(spec)
    if not (is_simulator(spec) or callable(spec)):
        raise InputError(
            "reference must be a Gymnasium id, an object with reset and step, or a function that makes one, "
            f"not an instance of {type(spec).__name__}."
        )
    with blaming("Making the reference"):
        made = spec if is_simulator(spec) else spec()
        if not is_simulator(made):
            raise InputError(
                "The reference must make a gymnasium.Env, or an object with reset and step, not "
                f"{type(made).__name__}."
            )
        if made is spec and isinstance(made, gymnasium.Env) and action_space is not None:
            made = gymnasium.Wrapper(made)  # the user's own object keeps its space
        return _adapted(made, action_space)


def _named(spec: str) -> gymnasium.Env[Any, Any]:
    name, options = name_and_options(spec)
    library, _, own = name.partition("/")
    if not (own and library in _IN_JAX):
        return make_environment(spec)
    try:
        from wmaudit.simulators.jax_environments import named

        return named(library, own, options)
    except ImportError as error:
        raise InputError(f"{name} needs the package {library}: {error}.") from None
    except Exception as error:
        raise InputError(f"{library} cannot make {own!r}: {type(error).__name__}: {error}") from None


def _adapted(made: Any, action_space: Any) -> gymnasium.Env[Any, Any]:
    if isinstance(made, gymnasium.vector.VectorEnv):
        return VectorSlot(Vector(made))
    if isinstance(made, gymnasium.Env):
        if action_space is not None:
            made.action_space = action_space
        if not hasattr(made, "action_space"):
            raise InputError("The reference has no action_space.")
        return made
    if type(made) is tuple or hasattr(made, "step_env") or hasattr(type(made), "action_size"):
        from wmaudit.simulators.jax_environments import of_gymnax, of_states

        parts = made if type(made) is tuple else (made,)
        return of_gymnax(*parts) if hasattr(parts[0], "step_env") else of_states(parts[0])
    if hasattr(made, "num_envs"):
        raise InputError(
            f"The reference, a {type(made).__name__}, holds several environments. Give a single one, or one "
            "of Gymnasium's vector environments."
        )
    if type(made).__module__.startswith("dm_control."):
        try:
            wrapped: gymnasium.Env[Any, Any] = import_module("shimmy").DmControlCompatibilityV0(made)
        except ModuleNotFoundError:
            raise InputError("dm_control needs Shimmy. It is in wmaudit's extra [dm-control].") from None
        return wrapped
    return GymnasiumAdapter(made, action_space)


class Environment:
    """A simulator, as the reference or as the model.

    Args:
        make: An id, a simulator, or a function of no arguments that makes one.
        set_state: `set_state(env, start)` puts the unwrapped environment, just reset, into a state, and
            returns its observation there. A reference is passed each of the audit's `starts`, and a model
            is passed observations. Most of Gymnasium's own environments need none.
        action_space: A Gymnasium space, for a simulator that declares none.
    """

    def __init__(
        self, make: EnvironmentSpec, *, set_state: SetState | None = None, action_space: Any = None
    ) -> None:
        if set_state is not None and not callable(set_state):
            raise InputError(f"set_state must be a function, set_state(env, start), not {set_state!r}.")
        if action_space is not None:
            # An object stays one, so that it is known to be the user's, and is not closed.
            with_space = partial(opened, make, as_gymnasium(action_space))
            make = with_space() if is_simulator(make) else with_space
        self._make = make
        self._set_state = set_state


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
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
            parameter.name == "seed"
            or (parameter.kind is parameter.VAR_KEYWORD and not _has_seed_method(inner))
            for parameter in signature_of(inner.reset).parameters.values()
        )

    @property
    def held(self) -> list[Any]:
        """Lists the objects that hold its generators."""
        return [self.inner, getattr(self.inner, "unwrapped", self.inner)]

    @property
    def action_masks(self) -> Any:
        return getattr(self.inner, "action_masks", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        given: dict[str, Any] = {} if options is None else {"options": options}
        if self._takes_seed:
            given["seed"] = seed
        elif _has_seed_method(self.inner):
            self.inner.seed(seed)
        else:
            seeds.reseed([*internals.own_generators(self), *seeds.global_generators()], seed or 0)
        result = self.inner.reset(**given)
        if hasattr(result, "step_type"):
            return _plain(result.observation), {}
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
            return _plain(result[0]), dict(result[1])
        return _plain(result), {}

    def step(self, action: Any) -> Stepped:
        result = with_cost_in_info(self.inner.step(action))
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
    return observations.map_arrays(lambda part: to_numpy(part)[()], value)
