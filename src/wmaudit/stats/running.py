"""Limits for a mean that may be looked at after every value, and that do not depend on the values' order."""

import math

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.stats.betting import lower_limit
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

Bounds = tuple[float, float]

UNBOUNDED = (-math.inf, math.inf)
LEAST_UNBOUNDED = 10  # values, before their own range may stand in for a declared one
STAKES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

_ROOM = 1.5  # below the lowest of the first values, in units of its distance from their mean
_TOP = 2.0


def running(values: Floats, bounds: Bounds = UNBOUNDED, tail: float = ALPHA / 2) -> Estimate:
    """Each limit misses the truth, at any look at all, with probability at most `tail`.

    That is exact for a side with a finite bound. On any other it is approximate, and at first infinite.
    """
    values = values[np.isfinite(values)]
    fixed = estimate(values)
    lower, upper = at_least(values, bounds[0], tail), -at_least(-values, -bounds[1], tail)
    return Estimate(fixed.mean, fixed.se, lower, upper, len(values))


def at_least(values: Floats, low: float, tail: float) -> float:
    if math.isfinite(low):
        return low + lower_limit(np.maximum(values - low, 0.0), tail, STAKES)
    if len(values) < LEAST_UNBOUNDED:
        return -math.inf
    # No test of a mean is valid without a floor. This one lies below all the values, and nears them as they
    # grow in number. It was chosen with hindsight, so a bet's winnings are capped.
    least, mean = float(values.min()), float(values.mean())
    room = mean - least if mean - least > 1e-9 * abs(mean) else abs(mean)
    if not room:
        return 0.0
    floor = least - _ROOM * room * math.sqrt(LEAST_UNBOUNDED / len(values))
    above = lower_limit(values - floor, tail, STAKES, _TOP)
    return floor + above if above else -math.inf
