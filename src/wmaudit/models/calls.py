"""Calling the user's model, and checking what comes back."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming


class UserFunction:
    """A function of two arguments, which is also given a generator if it has a parameter named `rng`."""

    def __init__(self, function: Callable[..., Any], usage: str) -> None:
        if not callable(function) or inspect.isclass(function):
            raise InputError(f"The model must be a function, {usage}, not {function!r}.")
        self._function = function
        self._takes_rng = False
        self.name: str = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # compiled functions may have none
            return
        self._takes_rng = "rng" in signature.parameters
        try:
            signature.bind(None, None, **({"rng": None} if self._takes_rng else {}))
        except TypeError:
            raise InputError(f"The model is called as {usage}, but it is {self.name}{signature}.") from None

    def __call__(self, first: Any, second: Array, rng: np.random.Generator) -> Any:
        with blaming("The model"):
            return (
                self._function(first, second, rng=rng) if self._takes_rng else self._function(first, second)
            )


def checked(value: Any, what: str, shape: tuple[int, ...]) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The model's {what} cannot be read as a NumPy array: {error}") from None
    if array.shape != shape:
        hint = " Drop the last axis, with [:, 0]." if array.shape == (*shape, 1) else ""
        found = "is None" if value is None else f"has shape {array.shape}"
        raise InputError(
            f"The model's {what} {found}; for a batch of {shape[0]} it must have shape {shape}.{hint}"
        )
    return array


def checked_numbers(value: Any, what: str, rows: int) -> Array:
    array = checked(value, what, (rows,))
    if array.dtype.kind not in "biuf":
        raise InputError(f"The model's {what} must hold real numbers, not {array.dtype}.")
    return array.astype(float)
