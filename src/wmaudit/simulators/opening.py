"""A simulator of any library, as a Gymnasium environment."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import gymnasium

from wmaudit.core.environments import make_environment, name_and_options
from wmaudit.core.errors import InputError, blaming
from wmaudit.simulators.foreign import Foreign
from wmaudit.simulators.lanes import Vector, VectorLane

# An id, a simulator, or a function that makes one.
EnvironmentSpec = str | Callable[[], Any] | Any

_IN_JAX = ("gymnax", "brax", "playground")  # prefixes of ids


def is_simulator(given: Any) -> bool:
    """And not what makes one. gymnax's comes with its parameters."""
    given = given[0] if type(given) is tuple and len(given) == 2 else given
    return not isinstance(given, type) and all(
        callable(getattr(given, each, None)) for each in ("reset", "step")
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
        return VectorLane(Vector(made))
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
    return Foreign(made, action_space)
