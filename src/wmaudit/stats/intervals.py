"""The mean of independent cases, with its interval."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from wmaudit.core.arrays import Floats
from wmaudit.stats.betting import lower_limit

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """Undefined parts are NaN, and so compare false with any threshold."""

    mean: float
    se: float
    lower: float
    upper: float
    cases: int

    def __neg__(self) -> Estimate:
        return Estimate(-self.mean, self.se, -self.upper, -self.lower, self.cases)

    def clipped(self, low: float, high: float = math.inf) -> Estimate:
        mean, lower, upper = np.clip([self.mean, self.lower, self.upper], low, high).tolist()
        return Estimate(mean, self.se, lower, upper, self.cases)


def estimate(
    values: Floats, *, spread: float = 0.0, tail: float = ALPHA / 2, reach: float = math.inf
) -> Estimate:
    """The mean of the finite values, with limits that each miss the truth with probability about `tail`.

    The limits are Student's, widened on the side of the longer tail by the first Cornish-Fisher term:
    inversions and regrets are mostly 0 with a few large values, and Student's alone covers too little.

    Cases that agree do not prove that all would. A share 1 - α^(1/n) of starts could still differ, by
    something like `spread`, so no half-width is less than their product.

    If no value can be further from 0 than `reach`, the limits come from betting instead, and are exact.
    """
    values = values[np.isfinite(values)]
    n = len(values)
    if n < 2:
        return Estimate(float(values[0]) if n else math.nan, math.nan, math.nan, math.nan, n)

    unit = float(np.abs(values).max()) or 1.0  # a wild score must not overflow when it is cubed
    scaled = values / unit
    deviation = float(scaled.std(ddof=1))
    skew = float(np.mean(((scaled - scaled.mean()) / deviation) ** 3)) if deviation > 1e-12 else 0.0
    mean, se = float(scaled.mean()) * unit, deviation / math.sqrt(n) * unit

    if math.isfinite(reach) and np.abs(values).max() <= reach:
        lower, upper = (side * (lower_limit(reach + side * values, tail) - reach) for side in (1, -1))
        return Estimate(mean, se, min(lower, mean), max(upper, mean), n)

    t = -float(special.stdtrit(n - 1, tail))
    shift = skew * (2 * t**2 + 1) / (6 * math.sqrt(n))
    least = (1 - (2 * tail) ** (1 / n)) * spread
    below, above = (max((t + max(side * shift, 0.0)) * se, least) for side in (-1, 1))
    return Estimate(mean, se, mean - below, mean + above, n)


def smaller_of(a: Estimate, b: Estimate) -> Estimate:
    """For the smaller of two means. It is above a threshold only if both are."""
    lower, upper = np.minimum([a.lower, a.upper], [b.lower, b.upper]).tolist()
    least = a if a.mean <= b.mean else b
    return Estimate(least.mean, least.se, lower, upper, least.cases)
