"""Gaussian plans around a mean. With a small network, drawing them is most of a planner's own work."""

import math
from functools import cache

import numpy as np
from scipy import fft, special

from wmaudit.core.arrays import Array, Floats
from wmaudit.planners.base import Generators
from wmaudit.planners.space import PlanSpace

_BLOCK = 2**15  # numbers worked on at a time, so that they stay in the processor's cache
_TABLE_BITS = 14
_RUN = 4


class Box:
    """Plans as flat rows of numbers, in single precision unless the actions are double."""

    def __init__(self, space: PlanSpace) -> None:
        self.space = space
        self.dtype = np.promote_types(space.low.dtype, np.float32)
        self.low, self.high = (
            np.broadcast_to(limit, space.shape).astype(self.dtype).ravel()
            for limit in (space.low, space.high)
        )
        self.width = self.high - self.low
        self._drawn: Floats = np.empty(0, self.dtype)
        is_cube = np.ptp(self.low) == 0 and np.ptp(self.high) == 0
        self._limits = (self.low[0], self.high[0]) if is_cube else (self.low, self.high)

    def rows(self, plans: Array) -> Floats:
        return plans.reshape(len(plans), -1).astype(self.dtype)

    def plans(self, rows: Floats) -> Array:
        return rows.reshape(*rows.shape[:-1], *self.space.shape).astype(self.space.low.dtype, copy=False)

    def clipped(self, rows: Floats) -> Floats:
        return np.asarray(rows.clip(*self._limits, out=rows))

    def around(
        self, mean: Floats, deviation: Floats, count: int, rngs: Generators, colour: float = 0.0
    ) -> Floats:
        """[case, plan, number], inside the box. A case's first plan is its mean. The next call reuses it."""
        size = mean.shape[1]
        if self._drawn.shape != (len(rngs), count, size):
            self._drawn = np.empty((len(rngs), count, size), self.dtype)
        rows = self._drawn
        each = max(1, _BLOCK // size)
        for case, rng in enumerate(rngs):
            for done in range(0, count, each):
                block = rows[case, done : done + each]
                fill_normal(block, rng)
                if colour:
                    block[:] = coloured(block.reshape(len(block), self.space.horizon, -1), colour).reshape(
                        block.shape
                    )
                block *= deviation[case]
                block += mean[case]
                self.clipped(block)
        rows[:, 0] = self.clipped(mean.copy())
        return rows


def fill_normal(block: Floats, rng: np.random.Generator) -> None:
    """Four numbers at a time from a table: ten times faster than exact draws, and as good for a search."""
    whole, rest = divmod(block.size, _RUN)
    picks = rng.bit_generator.random_raw(whole // 4 + 1).view(np.uint16) >> (16 - _TABLE_BITS)
    table, flat = _table(block.dtype), block.reshape(-1)
    table.take(picks[:whole], axis=0, out=flat[: block.size - rest].reshape(whole, _RUN), mode="wrap")
    flat[block.size - rest :] = table[picks[whole], :rest]


def coloured(white: Floats, exponent: float) -> Floats:
    """Unit noise [plan, step, action] whose power along the steps falls as frequency ** -exponent."""
    horizon = white.shape[1]
    if horizon > 128:
        return _filtered(white, exponent)
    return np.asarray(_filter_matrix(horizon, exponent, white.dtype) @ white)


def _filtered(white: Floats, exponent: float) -> Floats:
    horizon = white.shape[1]
    gain = np.maximum(np.abs(fft.fftfreq(horizon)), 1 / horizon) ** (-exponent / 2)
    gain = gain[: horizon // 2 + 1, None] / math.sqrt(np.mean(gain**2))
    return np.asarray(fft.irfft(fft.rfft(white, axis=1) * gain, horizon, axis=1))


@cache
def _filter_matrix(horizon: int, exponent: float, dtype: np.dtype[np.floating]) -> Floats:
    return np.asarray(_filtered(np.eye(horizon)[None], exponent)[0], dtype)


@cache
def _table(dtype: np.dtype[np.floating]) -> Floats:
    """Each column holds every quantile of the normal distribution once, in an order of its own."""
    quantiles = special.ndtri((np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS)
    shuffled = np.random.default_rng(0).permuted(np.tile(quantiles[:, None], _RUN), axis=0)
    return np.ascontiguousarray(shuffled, dtype)
