"""Intervals for the mean of independent cases, and for the ratio of two means. Every `alpha` is one-sided."""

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
_SMALLEST = 1e-15  # of the mean: a lower limit under this is given as 0
ROUNDING = 1e-12  # of a mean of doubles, which keep 16 digits, with room for a long sum
_ALIKE = 1e-9  # of the mean: values that are nearer give no scale for a floor

ALPHA = 0.05

Bounds = tuple[float, float]

UNBOUNDED = (-math.inf, math.inf)
LEAST_UNBOUNDED = 10  # values, before their own range may stand in for a declared one
STAKES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # an even mixture, at a cost of log 9 in wealth

_ROOM = 1.5  # below the lowest of the first values, in units of its distance from their mean
_TOP = 2.0  # times its stake: the most that a bet wins when the floor is only assumed

_UNFAIR = 3.3  # standard errors, which a fair draw of starts passes once in 1,000
LEAST_TRIALS = 6  # with fewer, a fitted slope adds more noise than it can remove


def log_wealth(
    values: Floats, mean: float, stakes: Sequence[float] = FOR_ANY, top: float = math.inf
) -> float:
    """Returns the log of the wealth from betting that each value x is above `mean`, m.

    It is the mean over the stakes λ of ∏ (1 + λ min(x / m - 1, top)). If the true mean is at most m, it ever
    passes 1/α with probability at most α (Ville's inequality).
    """
    by_stake = np.log1p(np.outer(stakes, np.minimum(values / mean - 1, top))).sum(axis=1)
    return float(np.logaddexp.reduce(by_stake)) - math.log(len(stakes))


def lower_limit(
    values: Floats, alpha: float, stakes: Sequence[float] = FOR_ANY, top: float = math.inf
) -> float:
    """Returns an exact lower limit for the mean of values that cannot be negative, however long their tail.

    It is the largest mean at which `log_wealth` reaches log(1 / alpha), and is above the truth with
    probability at most `alpha`.
    """
    values = values[np.isfinite(values)]
    if not (unit := float(values.max(initial=0.0))) > 0:
        return 0.0
    scaled = values / unit

    def excess(log_mean: float) -> float:
        return log_wealth(scaled, math.exp(log_mean), stakes, top) + math.log(alpha)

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
    values: Floats, *, scale_floor: float = 0.0, alpha: float = ALPHA / 2, bound: float = math.inf
) -> Estimate:
    """Returns the mean of the finite values, with limits that each miss with probability about `alpha`.

    A limit is mean ± t se, by Student. On the side of the longer tail, t gains the first Cornish-Fisher term,
    |skew| (2t² + 1) / (6√n): regrets are mostly 0 with a few large values, and Student's alone covers too
    little.

    Cases that agree do not prove that all would. A share 1 - (2 alpha)^(1/n) of starts could still differ, by
    something like `scale_floor`, so no half-width is less than their product.

    If no value can be further from 0 than `bound`, the limits come from betting instead, and are exact.
    """
    values = values[np.isfinite(values)]
    n = len(values)
    if n < 2:
        return Estimate(float(values[0]) if n else math.nan, math.nan, math.nan, math.nan, n)

    unit = float(np.abs(values).max()) or 1.0  # a wild score must not overflow when it is cubed
    scaled = values / unit
    deviation = float(scaled.std(ddof=1))
    skew = float(np.mean(((scaled - scaled.mean()) / deviation) ** 3)) if deviation > ROUNDING else 0.0
    mean, se = float(scaled.mean()) * unit, deviation / math.sqrt(n) * unit

    if math.isfinite(bound) and np.abs(values).max() <= bound:
        lower, upper = (side * (lower_limit(bound + side * values, alpha) - bound) for side in (1, -1))
        return Estimate(mean, se, min(lower, mean), max(upper, mean), n)

    t = -float(special.stdtrit(n - 1, alpha))
    shift = skew * (2 * t**2 + 1) / (6 * math.sqrt(n))
    least = (1 - (2 * alpha) ** (1 / n)) * scale_floor
    below, above = (max((t + max(side * shift, 0.0)) * se, least) for side in (-1, 1))
    return Estimate(mean, se, mean - below, mean + above, n)


def binomial(outcomes: Floats, alpha: float) -> Estimate:
    """Returns the share of ones among the finite outcomes, with Clopper and Pearson's exact limits."""
    found = estimate(outcomes)
    ones = int(np.sum(outcomes == 1))
    lower = special.betaincinv(ones, found.cases - ones + 1, alpha) if ones else 0.0
    upper = special.betaincinv(ones + 1, found.cases - ones, 1 - alpha) if ones < found.cases else 1.0
    return Estimate(found.mean, float(np.nan_to_num(found.se)), float(lower), float(upper), found.cases)


def smaller_of(a: Estimate, b: Estimate) -> Estimate:
    """Returns limits for the smaller of two means, which is above a threshold only if both are."""
    lower, upper = np.minimum([a.lower, a.upper], [b.lower, b.upper]).tolist()
    least = a if a.mean <= b.mean else b
    return Estimate(least.mean, least.se, lower, upper, least.cases)


def confidence_sequence(values: Floats, bounds: Bounds = UNBOUNDED, alpha: float = ALPHA / 2) -> Estimate:
    """Returns limits for a mean that may be looked at after every value, whatever the values' order.

    Each limit misses the truth, at any look at all, with probability at most `alpha`.

    That is exact for a side with a finite bound. On any other it is approximate, and at first infinite.
    """
    values = values[np.isfinite(values)]
    fixed = estimate(values)
    lower, upper = at_least(values, bounds[0], alpha), -at_least(-values, -bounds[1], alpha)
    return Estimate(fixed.mean, fixed.se, lower, upper, len(values))


def at_least(values: Floats, low: float, alpha: float) -> float:
    if math.isfinite(low):
        return low + lower_limit(np.maximum(values - low, 0.0), alpha, STAKES)
    if len(values) < LEAST_UNBOUNDED:
        return -math.inf
    # No test of a mean is valid without a floor. This one lies below all the values, and nears them as they
    # grow in number. It was chosen with hindsight, so a bet's winnings are capped.
    least, mean = float(values.min()), float(values.mean())
    room = mean - least if mean - least > _ALIKE * abs(mean) else abs(mean)
    if not room:
        return 0.0
    floor = least - _ROOM * room * math.sqrt(LEAST_UNBOUNDED / len(values))
    above = lower_limit(values - floor, alpha, STAKES, _TOP)
    return floor + above if above else -math.inf


Mean = Callable[[Floats, float], Estimate]  # (a sample, how many times it can span the range of outcomes)


def ratio(top: Floats, bottom: Floats, mean_of: Mean = lambda sample, _: estimate(sample)) -> Estimate | None:
    """Returns Fieller's interval: every r for which the mean of `top - r * bottom` could be 0.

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
            spans = (
                (abs(1 - share) + abs(share) + 1) / 2 * (1 + ROUNDING)
            )  # rounding must not leave the range
            rest = mean_of(top - share * bottom, spans)
            return min(rest.upper if side > 0 else -rest.lower, 1e300)

        if excess(0.0) <= 0:
            return mean
        far = next((far for far in 0.01 * 4.0 ** np.arange(40) if excess(far) < 0), math.inf)
        return float(
            mean + side * (scipy.optimize.brentq(excess, 0.0, far, xtol=1e-7) if math.isfinite(far) else far)
        )

    return Estimate(mean, estimate(top - mean * bottom).se / below.mean, limit(-1), limit(1), below.cases)


@dataclass(frozen=True)
class PredictionPowered:
    real: Estimate
    worth: float  # the further real trials that would give the same standard error
    is_drawn_fairly: bool  # the model scores the starts that were tried as it does the rest


def prediction_powered_mean(
    model: Floats, real: Floats, ends: tuple[float, float], alpha: float
) -> PredictionPowered | None:
    """Estimates the real mean with the model's help, from a value for each start or NaN; or gives None.

    This is the regression estimator, mean(real) + b (the model's mean on all starts - its mean on those
    tried), with b the fitted slope. It is PPI++ with its best weight (Angelopoulos, Duchi and Zrnic).
    """
    scored, tried = np.isfinite(model), np.isfinite(real)
    both, outcomes = scored & tried, real[tried]
    n, trials = int(both.sum()), len(outcomes)
    if n < LEAST_TRIALS or n == scored.sum() or not (span := float(np.ptp(model[both]))):
        return None
    if not (variance := float(outcomes.var(ddof=1))) > 0:
        return None
    # One wild score, on a start that was never tried, must not carry the estimate away.
    scores = (np.clip(model, model[both].min() - span, model[both].max() + span) - model[both].mean()) / span
    own, shift = scores[both], float(scores[scored].mean())
    slope = max(float(own @ real[both] / (own @ own)), 0.0)
    residuals = real[both] - slope * own - real[both].mean()
    is_rate = bool(np.isin(outcomes, ends).all())
    # A few trials that the model all called rightly do not show that it always would.
    unseen = (ends[1] - ends[0]) ** 2 / 2 if is_rate else variance / 2
    noise = min(float(residuals @ residuals + unseen) / (n - 2), variance * (n - 1) / (n - 2))
    of_fit = noise * (1 / n + bool(slope) * shift**2 / float(own @ own))
    of_scores = slope**2 * float(scores[scored].var(ddof=1)) / int(scored.sum())
    se = math.sqrt(n**2 * (of_fit + of_scores) + (trials - n) * variance) / trials
    mean = float(np.clip(outcomes.mean() + n / trials * slope * shift, *ends))
    size, t = variance / se**2, -float(special.stdtrit(trials - 2, alpha))
    if is_rate:
        lower, upper = _wilson(mean, size, t, ends)
    else:
        widths = [_widths(values, alpha) for values in (residuals, outcomes)]
        below, above = np.maximum(np.max(widths, axis=0), t) * se
        lower, upper = max(mean - below, ends[0]), min(mean + above, ends[1])
    rest = scores[scored & ~tried]
    apart = abs(float(rest.mean())) / (float(scores[scored].std()) * math.sqrt(1 / n + 1 / len(rest)))
    return PredictionPowered(
        Estimate(mean, se, lower, upper, trials), max(size - trials, 0.0), apart < _UNFAIR
    )


def _widths(values: Floats, alpha: float) -> tuple[float, float]:
    """Returns the two half-widths in standard errors, with the allowance for a long tail."""
    found = estimate(values, alpha=alpha)
    se = found.se or math.inf
    return (found.mean - found.lower) / se, (found.upper - found.mean) / se


def _wilson(mean: float, size: float, t: float, ends: tuple[float, float]) -> tuple[float, float]:
    width, weight = ends[1] - ends[0], t**2 / size
    rate = (mean - ends[0]) / width
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * (rate * (1 - rate) + weight / 4)) / (1 + weight)
    return ends[0] + width * max(centre - half, 0.0), ends[0] + width * min(centre + half, 1.0)
