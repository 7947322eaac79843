"""JAX: the whole rollout is compiled, and noise comes from keys."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming
from wmaudit.models import calls
from wmaudit.models.calls import Advance, Framework, Native, Pullback

_LEAST_ROWS = 16  # so that all small batches share one compilation

# Compiled, these take microseconds; called plainly, they take longer than a small model's step.
_key = jax.jit(jax.random.key)
_identity = jax.jit(lambda array: array)


class Jax(Framework):
    noise, xp = "key", jnp
    differentiable = traces = True

    def __init__(self) -> None:
        self._differentiated: dict[object, tuple[Any, Any]] = {}

    def padded(self, rows: int) -> int:
        """Rounds up to one of two sizes a doubling, since each new batch size is compiled anew."""
        power = max(1 << (rows - 1).bit_length(), _LEAST_ROWS)
        return power * 3 // 4 if 256 < rows <= power * 3 // 4 else power

    @contextmanager
    def session(self, rng: np.random.Generator, takes_noise: bool) -> Iterator[Any]:
        with blaming("The model"):  # tracing and compiling raise outside the user's own frames too
            yield _key(rng.integers(2**31, dtype=np.int32)) if takes_noise else None

    def put(self, array: Array) -> Native:
        return _identity(self.argument(array))

    def argument(self, array: Array) -> Native:
        """Turns each text, such as MiniGrid's mission, into a number of its own: JAX has no type for text."""
        if array.dtype.kind not in "USO":
            return array
        texts, places = np.unique(array.astype(str), return_inverse=True)
        return np.array([crc32(text.encode()) >> 1 for text in texts], np.int32)[places].reshape(array.shape)

    def get(self, array: Native) -> Array:
        return np.array(array, dtype=np.float32 if array.dtype == jnp.bfloat16 else None)

    def checked(self, value: Any, what: str, shape: tuple[int, ...]) -> Native:
        if value is None:
            raise InputError(f"The model's {what} is None; it must have shape {shape}.")
        array = jnp.asarray(value)
        calls.check_shape(value, array.shape, what, shape)
        return array

    def split(self, noise: Any) -> tuple[Any, Any]:
        first, second = (None, None) if noise is None else jax.random.split(noise)
        return first, second

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        jitted: Callable[..., Any] = jax.jit(function)
        return jitted

    def scan(
        self, advance: Advance, state: Native, actions: Native, noise: Any
    ) -> tuple[Native, dict[str, Native]]:
        keys = None if noise is None else jax.random.split(noise, len(actions))
        return _scanned(advance, state, (actions, keys))

    def with_pullback(
        self, function: Callable[..., dict[str, Native]], actions: Native, *others: Any
    ) -> tuple[dict[str, Native], Pullback]:
        if function not in self._differentiated:
            self._differentiated[function] = jax.jit(partial(_forward, function)), jax.jit(_backward)
        forward, backward = self._differentiated[function]
        smooth, back, outputs = forward(actions, *others)
        return outputs, lambda weights: self.get(backward(back, smooth, weights))


class _Widens(BaseException):
    """A step gives a state that the last one's type cannot hold, as when integers become fractions."""


def _scanned(advance: Advance, state: Native, inputs: tuple[Native, Any]) -> tuple[Native, dict[str, Native]]:
    """Runs `lax.scan`, whose state must keep its type, after any steps that change that type."""

    def held(new: Native, old: Native) -> Native:
        if getattr(new, "dtype", None) != old.dtype and jnp.result_type(new, old.dtype) != old.dtype:
            raise _Widens
        return _like(new, old)

    def body(state: Native, inputs: tuple[Native, Any]) -> tuple[Native, dict[str, Native]]:
        following, outputs = advance(state, *inputs)
        return jax.tree.map(held, following, state), outputs

    try:
        last, outputs = jax.lax.scan(body, state, inputs)
        return last, outputs
    except _Widens:
        state, first = advance(state, *jax.tree.map(lambda part: part[0], inputs))
    state, rest = _scanned(advance, state, jax.tree.map(lambda part: part[1:], inputs))
    return state, jax.tree.map(lambda one, others: jnp.concatenate([one[None], others]), first, rest)


def _forward(function: Callable[..., dict[str, Native]], actions: Native, *others: Any) -> Any:
    def parts(actions: Native) -> tuple[dict[str, Native], dict[str, Native]]:
        outputs = function(actions, *others)
        return {name: outputs[name] * 1.0 for name in ("rewards", "value") if name in outputs}, outputs

    return jax.vjp(parts, actions, has_aux=True)


def _backward(back: Callable[..., Any], smooth: dict[str, Native], weights: dict[str, Array]) -> Native:
    return back(jax.tree.map(_like, weights, smooth))[0]


def _like(new: Native, old: Native) -> Native:
    return new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype)
