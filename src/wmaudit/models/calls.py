"""Calling the user's functions in their own array library, and checking what comes back."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming

Native = Any  # an array of the framework's own type, or a tree of them
# (state, action, noise) -> (state, outputs). Outputs are "rewards", and perhaps "terminated" and "seen".
Advance = Callable[[Native, Native, Any], tuple[Native, dict[str, Native]]]
Pullback = Callable[[dict[str, Array]], Array]


class UserFunction:
    """A function of `arity` arguments. It is also given its noise and a goal, if it has such parameters."""

    # Set on an instance only if true, since a stored run's fingerprint holds every attribute.
    takes_goal = False
    _needs_goal = False
    _is_ours = False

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
            signature = signature_of(getattr(function, "forward", function))
        except (TypeError, ValueError):  # compiled functions may have none
            return
        self.takes_noise = noise in signature.parameters
        goal = dict(list(signature.parameters.items())[arity:]).get("goal")
        # Any other default is the user's own choice of goal.
        if goal and (goal.default is None or goal.default is goal.empty):
            self.takes_goal, self._needs_goal = True, goal.default is goal.empty
        named = [
            name for name, is_taken in ((noise, self.takes_noise), ("goal", self.takes_goal)) if is_taken
        ]
        if getattr(function, "passes_goal_on", False) is True:
            self.takes_goal = self._is_ours = True
        try:
            signature.bind(*[None] * arity, **dict.fromkeys(named))
        except TypeError:
            raise InputError(f"{role} is called as {usage}, but it is {self.name}{signature}.") from None

    def __call__(self, *arguments: Any) -> Any:
        """Calls it. The last argument is the noise, and a goal comes folded into the others."""
        options = {self._noise: arguments[-1]} if self.takes_noise else {}
        given = arguments[:-1] if self._is_ours else map(goals.plain, arguments[:-1])
        if self.takes_goal and not self._is_ours:
            options |= self._goal_in(arguments[:-1])
        with blaming(self._role):
            return self._function(*given, **options)

    def _goal_in(self, arguments: Sequence[Any]) -> dict[str, Any]:
        found = [goal for goal in map(goals.of, arguments) if goal is not None]
        if self._needs_goal and not found:
            raise InputError(
                f"{self._role} takes a goal, and the reference gives none. Put it under 'goal' or "
                "'desired_goal', in the observation or in the info that reset returns."
            )
        return {"goal": found[-1]} if found else {}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Returns the signature without evaluating annotations, whose names may exist for type checkers only."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return inspect.signature(function)


def needs_one_argument(function: Any) -> bool:
    """Says whether it needs just one argument, besides its noise, as `score(designs)` does."""
    try:
        parameters = signature_of(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = (own for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD))
    return sum(own.default is own.empty and own.name not in ("rng", "key") for own in positional) == 1


def name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2])


def check_shape(value: Any, found: tuple[int, ...], what: str, shape: tuple[int, ...]) -> None:
    if found != shape:
        hint = (
            f" Drop the last axis, with [{':' if len(shape) == 1 else '...'}, 0]."
            if found == (*shape, 1)
            else ""
        )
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


class Framework:
    noise = "rng"  # the parameter through which the user's functions take their noise
    differentiable = False
    traces = False  # a `compiled` function's Python runs only as it is compiled
    xp: Any = np  # its functions, which all three libraries name alike
    batch_rows = 4096  # enough to hide a call's overhead
    few_rows = 0  # a batch of fewer is known to be mostly overhead

    def padded(self, rows: int) -> int:
        """Returns the batch size to use for so many rows. Many networks squeeze a batch of one away."""
        return max(rows, 2)

    def padded_rows(self, count: int) -> Array:
        """Returns the row that fills each place of a padded batch. The padding repeats the last."""
        return np.minimum(np.arange(self.padded(count)), count - 1)

    @contextmanager
    def session(self, rng: np.random.Generator, takes_noise: bool) -> Iterator[Any]:
        """Surrounds every use of the model, and gives its noise. `rng` advances only if the model draws."""
        yield rng

    def put(self, array: Array) -> Native:
        return array

    def argument(self, array: Array) -> Native:
        """Does as `put`, for an array that goes straight into a `compiled` function."""
        return self.put(array)

    def get(self, array: Native) -> Array:
        return np.asarray(array)

    def cast(self, array: Native, dtype: Any) -> Native:
        return array if array.dtype == dtype else array.astype(dtype)

    def place_of(self, array: Native) -> object:
        """Returns all that `beside` reads of an array."""
        return array.dtype

    def beside(self, constant: Array, like: Native) -> Native:
        """Returns a constant that can be computed with `like`, and is no more precise."""
        return constant.astype(like.dtype) if constant.dtype == float else constant

    def joined(self, arrays: Sequence[Native]) -> Native:
        """Returns a copy of them all, along the first axis."""
        return np.concatenate(arrays)

    def checked(self, value: Any, what: str, shape: tuple[int, ...]) -> Native:
        return checked(value, what, shape)

    def split(self, noise: Any) -> tuple[Any, Any]:
        """Returns noise for two separate calls."""
        return noise, noise

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def scan(
        self, advance: Advance, state: Native, actions: Native, noise: Any
    ) -> tuple[Native, dict[str, Native]]:
        """Returns the last state, and the outputs stacked by step. It may stop once all have ended."""
        steps, ended = [], np.False_
        for action in actions:
            state, outputs = advance(state, action, noise)
            steps.append(observations.copy(outputs))
            if "terminated" in outputs:
                ended = ended | (outputs["terminated"] != 0)
                if ended.all():
                    break
        if any("terminated" in outputs for outputs in steps):
            for outputs in steps:
                outputs.setdefault("terminated", np.zeros(ended.shape, dtype=bool))
        return state, observations.stack(steps)

    def with_pullback(
        self, function: Callable[..., dict[str, Native]], actions: Native, *others: Any
    ) -> tuple[dict[str, Native], Pullback]:
        """Returns the outputs of `function(actions, *others)`, and their vector-Jacobian product."""
        raise NotImplementedError


def is_torch_module(value: object) -> bool:
    """Says whether it is one, without importing PyTorch: whoever has a module has done that."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)
