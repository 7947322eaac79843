"""A prediction-powered mean: a few real outcomes, corrected by the model's scores on many more starts."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from wmaudit.core.arrays import Floats
from wmaudit.stats.intervals import Estimate, estimate

LEAST_TRIALS = 6  # with fewer, a fitted slope adds more noise than it can remove


@dataclass(frozen=True)
class Powered:
    real: Estimate
    worth: float  # the further real trials that would give the same standard error
    is_drawn_fairly: bool  # the model scores the starts that were tried as it does the rest


def powered(model: Floats, real: Floats, ends: tuple[float, float], tail: float) -> Powered | None:
    """A value for each start, or NaN. None if the model's scores cannot be of use.

    This is the regression estimator, which is PPI++ with its best weight (Angelopoulos, Duchi and Zrnic).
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
    size, t = variance / se**2, -float(special.stdtrit(trials - 2, tail))
    if is_rate:
        lower, upper = _wilson(mean, size, t, ends)
    else:
        widths = [_widths(values, tail) for values in (residuals, outcomes)]
        below, above = np.maximum(np.max(widths, axis=0), t) * se
        lower, upper = max(mean - below, ends[0]), min(mean + above, ends[1])
    rest = scores[scored & ~tried]
    apart = abs(float(rest.mean())) / (float(scores[scored].std()) * math.sqrt(1 / n + 1 / len(rest)))
    return Powered(Estimate(mean, se, lower, upper, trials), max(size - trials, 0.0), apart < 3.3)


def _widths(values: Floats, tail: float) -> tuple[float, float]:
    """In standard errors, with the allowance for a long tail."""
    found = estimate(values, tail=tail)
    se = found.se or math.inf
    return (found.mean - found.lower) / se, (found.upper - found.mean) / se


def _wilson(mean: float, size: float, t: float, ends: tuple[float, float]) -> tuple[float, float]:
    width, weight = ends[1] - ends[0], t**2 / size
    rate = (mean - ends[0]) / width
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * (rate * (1 - rate) + weight / 4)) / (1 + weight)
    return ends[0] + width * max(centre - half, 0.0), ends[0] + width * min(centre + half, 1.0)
