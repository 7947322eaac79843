"""Calling the user's model, and checking what comes back."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming


class UserFunction:
    """A function of `arity` arguments, which is also given its noise if it has a parameter named for it."""

    def __init__(
        self,
        function: Callable[..., Any],
        usage: str,
        *,
        arity: int = 2,
        noise: str = "rng",
        role: str = "The model",
    ) -> None:
        if not callable(function) or inspect.isclass(function):
            raise InputError(f"{role} must be a function, {usage}, not {function!r}.")
        self._function = function
        self._noise = noise
        self._role = role
        self.takes_noise = False
        self.name = name_of(function)
        try:
            # A PyTorch module's own signature is (*args, **kwargs).
            signature = inspect.signature(getattr(function, "forward", function))
        except (TypeError, ValueError):  # compiled functions may have none
            return
        self.takes_noise = noise in signature.parameters
        try:
            signature.bind(*[None] * arity, **({noise: None} if self.takes_noise else {}))
        except TypeError:
            raise InputError(f"{role} is called as {usage}, but it is {self.name}{signature}.") from None

    def __call__(self, *arguments: Any) -> Any:
        """The last argument is the noise."""
        with blaming(self._role):
            if self.takes_noise:
                return self._function(*arguments[:-1], **{self._noise: arguments[-1]})
            return self._function(*arguments[:-1])


def name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2])


def check_shape(value: Any, found: tuple[int, ...], what: str, shape: tuple[int, ...]) -> None:
    if found != shape:
        hint = f" Drop the last axis, with [{':' if len(shape) == 1 else '...'}, 0]." * (found == (*shape, 1))
        state = "is None" if value is None else f"has shape {tuple(found)}"
        raise InputError(
            f"The model's {what} {state}; for a batch of {shape[0]} it must have shape {tuple(shape)}.{hint}"
        )


def checked(value: Any, what: str, shape: tuple[int, ...]) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The model's {what} cannot be read as a NumPy array: {error}") from None
    check_shape(value, array.shape, what, shape)
    return array


def as_numbers(array: Array, what: str) -> Array:
    if array.dtype.kind not in "biuf":
        raise InputError(f"The model's {what} must hold real numbers, not {array.dtype}.")
    return array.astype(float, order="C")


def checked_numbers(value: Any, what: str, rows: int) -> Array:
    return as_numbers(checked(value, what, (rows,)), what)


def as_flags(array: Array) -> Array:
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(
            "The model's terminated must be true or false. Threshold a probability, or sample from it."
        )
    return array.astype(bool, order="C")
