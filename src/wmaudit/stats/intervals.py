"""Intervals for the mean of independent cases, and for the ratio of two means."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # loads `optimize` on first use
from scipy import special

from wmaudit.core.arrays import Floats

# Small stakes find rare, large values; large stakes find a steady excess.
FOR_RARE = (0.01, 0.03, 0.08, 0.2)
FOR_ANY = (0.003, *FOR_RARE, 0.35, 0.5, 0.7, 0.9)
_SMALLEST = 1e-15  # of the mean

ALPHA = 0.05

Bounds = tuple[float, float]

UNBOUNDED = (-math.inf, math.inf)
LEAST_UNBOUNDED = 10  # values, before their own range may stand in for a declared one
STAKES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

_ROOM = 1.5  # below the lowest of the first values, in units of its distance from their mean
_TOP = 2.0


def log_wealth(
    values: Floats, mean: float, stakes: Sequence[float] = FOR_ANY, top: float = math.inf
) -> float:
    """Of a gambler who stakes a share of it on each value's being above `mean`.

    If the true mean is no larger, the wealth passes 1/α with probability at most α (Ville's inequality).
    No bet wins more than `top` times its stake.
    """
    by_stake = np.log1p(np.outer(stakes, np.minimum(values / mean - 1, top))).sum(axis=1)
    return float(np.logaddexp.reduce(by_stake)) - math.log(len(stakes))


def lower_limit(
    values: Floats, tail: float, stakes: Sequence[float] = FOR_ANY, top: float = math.inf
) -> float:
    """A lower limit for the mean of values that cannot be negative. It is exact, however long their tail.

    The largest mean that the values refute. It is above the truth with probability at most `tail`.
    """
    values = values[np.isfinite(values)]
    if not (unit := float(values.max(initial=0.0))) > 0:
        return 0.0
    scaled = values / unit

    def excess(log_mean: float) -> float:
        return log_wealth(scaled, math.exp(log_mean), stakes, top) + math.log(tail)

    least, most = math.log(_SMALLEST * scaled.mean()), math.log(scaled.mean())
    return (
        unit * math.exp(scipy.optimize.brentq(excess, least, most, xtol=1e-9)) if excess(least) > 0 else 0.0
    )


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


def running(values: Floats, bounds: Bounds = UNBOUNDED, tail: float = ALPHA / 2) -> Estimate:
    """Limits for a mean that may be looked at after every value, and that do not depend on the values' order.

    Each limit misses the truth, at any look at all, with probability at most `tail`.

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


Mean = Callable[[Floats, float], Estimate]  # (a sample, how many times it can span the range of outcomes)


def ratio(top: Floats, bottom: Floats, mean_of: Mean = lambda sample, _: estimate(sample)) -> Estimate | None:
    """Fieller's interval: every r for which the mean of `top - r * bottom` could be 0.

    It inverts `mean_of`, and so is of that kind. It is bounded only if the mean of `bottom` is established
    above 0, and otherwise there is no figure.
    """
    kept = np.isfinite(top) & np.isfinite(bottom)
    top, bottom = top[kept], bottom[kept]
    below = mean_of(bottom, 1.0)
    if not below.lower > 0:
        return None
    mean = estimate(top).mean / below.mean

    def limit(side: int) -> float:
        def excess(distance: float) -> float:
            share = mean + side * distance
            spans = (abs(1 - share) + abs(share) + 1) / 2 * (1 + 1e-12)  # rounding must not leave the range
            rest = mean_of(top - share * bottom, spans)
            return min(rest.upper if side > 0 else -rest.lower, 1e300)

        if excess(0.0) <= 0:
            return mean
        far = next((far for far in 0.01 * 4.0 ** np.arange(40) if excess(far) < 0), math.inf)
        return float(
            mean + side * (scipy.optimize.brentq(excess, 0.0, far, xtol=1e-7) if math.isfinite(far) else far)
        )

    return Estimate(mean, estimate(top - mean * bottom).se / below.mean, limit(-1), limit(1), below.cases)
