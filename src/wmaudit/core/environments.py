"""Gymnasium environments from ids with options, such as `FrozenLake-v1,is_slippery=False`."""

import ast
import math
import re
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from wmaudit.core.errors import InputError, UserCodeError

_REGISTERED_BY = {"dm_control/": "shimmy", r"ALE/|\w+NoFrameskip-v\d": "ale_py"}  # as they are imported


def name_and_options(spec: str) -> tuple[str, dict[str, Any]]:
    # A comma starts a new option only before `name=`, so values may be lists.
    name, *pairs = (part.strip() for part in re.split(r",(?=\s*\w+\s*=)", spec))
    return name, {key.strip(): _value(text.strip()) for key, text in (pair.split("=", 1) for pair in pairs)}


def make_environment(spec: str) -> gymnasium.Env[Any, Any]:
    name, options = name_and_options(spec)
    try:
        with warnings.catch_warnings():
            for pattern, module in _REGISTERED_BY.items():
                if name not in gymnasium.registry and re.match(pattern, name):
                    import_module(module)
            # For a retired version Gymnasium warns and then raises; one message is enough.
            warnings.filterwarnings("ignore", message=".*is out of date", category=DeprecationWarning)
            return gymnasium.make(name, **{"disable_env_checker": True, **options})
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {name!r}: {error}") from None
    except Exception as error:
        if options:
            raise InputError(f"Gymnasium cannot make {name!r} with {options}: {error}") from None
        raise UserCodeError(f"Making {name!r} raised {type(error).__name__}: {error}") from error


def _value(text: str) -> Any:
    # As a string, "false" would be true.
    if text.lower() in ("true", "false", "none"):
        text = text.capitalize()
    if text.lower() == "nan":
        return math.nan
    # Python has no literal for infinity, but a number too large for a float reads as one.
    for literal in (
        text,
        re.sub(r"\b(?:(?:np|numpy|math)\.)?inf(?:inity)?\b", "1e999", text, flags=re.IGNORECASE),
    ):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(literal)
    return text


def as_gymnasium(space: Any) -> gymnasium.Space[Any]:
    """Converts a space of Gym or gymnax, or a spec of dm_env."""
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
