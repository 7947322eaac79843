"""Named explanations of the model's rewards in terms of the reference's, and how well each fits.

The same fits serve single rewards, for a step model, and whole returns, for a plan scorer.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from wmaudit.checks.margins import ROUNDING, STRICTER
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.text import number
from wmaudit.stats import summaries

MOST_LEFT = 0.1  # of the squared gap, or a third of the gap: room for a learned model's own error
EXACT_FIT = 1e-3  # of the squared gap, or about 3% of the gap: too close to be chance
_LEAST_CORRELATION = 0.99  # a true convention gives 1 but for noise, which is allowed for
_MOSTLY_NOISE = 0.5  # of the variance: past it, the allowance for noise would pass a weak correlation
_NOTHING_LEFT = 1e-7  # of the squared gap: closer fits differ by rounding, so fewer parameters win
_GRID = 0.05  # between the discounts that are tried first, since the misfit may have several minima

Reduce = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Explanation:
    check: str
    cause: str
    fix: str
    parameters: int
    fitted: Floats  # what the model would say if this were so; NaN where it implies nothing
    is_tracked: bool = False  # it has been seen to follow the model's ups and downs, on plans of its own


@dataclass(frozen=True)
class Fit:
    explanation: Explanation
    left: float  # the share of the squared gap that it leaves

    @property
    def is_exact(self) -> bool:
        return self.left <= EXACT_FIT


def timing(lag: int, fitted: Floats, parameters: int = 0) -> Explanation:
    when, state = ("later", "after") if lag > 0 else ("earlier", "before")
    cause = f"the model pays each reward one step {when} than the reference"
    fix = (
        f"Compute the model's reward from the state {state} the action, or shift its training targets by a "
        "step."
    )
    return Explanation("timing", cause, fix, parameters, fitted)


def shifted(values: Floats, steps: int, fill: float) -> Floats:
    """Moves values later by `steps` along the last axis, or earlier if that is negative."""
    moved = np.roll(values, steps, axis=-1)
    moved[..., slice(steps) if steps > 0 else slice(steps, None)] = fill
    return moved


def flipped(fitted: Floats) -> Explanation:
    cause = "the model's rewards fit the reference's with the sign flipped"
    return Explanation("reward", cause, "Return rewards, not costs: higher is better.", 0, fitted)


def rescaled(scale: float | None, offset: float | None, fitted: Floats) -> Explanation:
    how = [] if scale is None else [f"at a scale of {number(scale)}"]
    how += [] if offset is None else [f"with an offset of {number(offset)} a step"]
    fix = "Give both the same reward: undo any scaling or normalisation, and check for a bonus per step."
    return Explanation(
        "reward", f"the model's rewards fit the reference's {' '.join(how)}", fix, len(how), fitted
    )


def rescalings(
    predicted: Floats, rewards: Floats, reduce: Reduce, train: Flags, discount: float
) -> list[Explanation]:
    """Fits another discount, sign, scale and offset. `reduce` turns rewards into the model's scores."""
    actual, steps = reduce(rewards), reduce(np.ones_like(rewards))
    train = train & np.isfinite(predicted) & np.isfinite(actual)
    if not train.any():
        return []

    def coefficients(target: Floats, *columns: Floats) -> list[float]:
        design = np.stack([column[train] for column in columns], axis=1)
        return list(np.linalg.lstsq(design, target[train])[0])

    (scale,), (offset,) = coefficients(predicted, actual), coefficients(predicted - actual, steps)
    slope, intercept = coefficients(predicted, actual, steps)
    return [
        flipped(-actual),
        _another_discount(predicted, rewards, reduce, train, discount),
        rescaled(scale, None, scale * actual),
        rescaled(None, offset, actual + offset * steps),
        rescaled(slope, intercept, slope * actual + intercept * steps),
    ]


def _another_discount(
    predicted: Floats, rewards: Floats, reduce: Reduce, train: Flags, discount: float
) -> Explanation:
    def fitted(other: float) -> Floats:
        return reduce(rewards * (other / max(discount, 1e-9)) ** np.arange(rewards.shape[-1]))

    def misfit(other: float) -> float:
        residual = summaries.rms((predicted - fitted(other))[train])
        return residual if math.isfinite(residual) else math.inf

    grid = np.linspace(0.0, 1.0, round(1 / _GRID) + 1)
    near = float(min(grid, key=misfit))
    bounds = (max(near - _GRID, 0.0), min(near + _GRID, 1.0))
    refined = minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": 1e-8}).x
    other = min(near, float(refined), key=misfit)
    return discounted(other, discount, fitted(other))


def discounted(other: float, discount: float, fitted: Floats) -> Explanation:
    shown = round(other, 4 if other > 0.998 else 3)
    return Explanation(
        "discount",
        f"the scores fit discount {shown:g}; the reference uses {discount:g}",
        f"Audit with discount={shown:g} if that is your objective, or score with {discount:g} in the model.",
        1,
        fitted,
    )


def left_by(
    fitted: Floats, predicted: Floats, actual: Floats, rows: Flags, noise_var: Floats | None = None
) -> float:
    """Returns the share of the squared gap that a fit leaves on these rows, or infinity with no gap.

    That is Σ(predicted - fitted)² / Σ(predicted - actual)². `noise_var` is the variance of a row's
    difference that comes from noise, and is taken off both.
    """
    rows = rows & np.isfinite(fitted) & np.isfinite(predicted) & np.isfinite(actual)
    gap = summaries.rms((predicted - actual)[rows])
    if not gap > ROUNDING * summaries.rms(actual[rows]):
        return math.inf
    left = min(summaries.rms((predicted - fitted)[rows]) / gap, 1e100) ** 2
    if noise_var is None:
        return left
    floor = summaries.mean(noise_var[rows]) / gap / gap
    doubt = (
        math.sqrt(2 / rows.sum()) * summaries.rms(noise_var[rows]) / gap / gap
    )  # the floor's standard error
    return (max(left - floor, 0.0) + doubt) / (1 - floor) if floor < 1 else math.inf


def tracks(fitted: Floats, predicted: Floats, actual: Floats, size: float, noise_var: float = 0.0) -> bool:
    """Says whether the fit follows the model's ups and downs. A level also fits one that knows nothing."""
    known = np.isfinite(fitted) & np.isfinite(predicted) & np.isfinite(actual)
    deviations = [summaries.deviation(values[known]) for values in (fitted, predicted, actual)]
    varies = [deviation > ROUNDING * size for deviation in deviations]
    if not (varies[0] and varies[1]):
        return not any(varies)
    by_noise = noise_var / deviations[1] / deviations[1]
    correlation = np.corrcoef(fitted[known], predicted[known])[0, 1]
    return bool(by_noise < _MOSTLY_NOISE and correlation >= _LEAST_CORRELATION - by_noise)


def best_of(fits: Sequence[Fit]) -> Fit | None:
    """Returns the closest fit. Each parameter must halve what is left, and the earlier fit wins a tie."""
    good = [fit for fit in fits if fit.left <= MOST_LEFT]
    return min(
        good, key=lambda fit: max(fit.left, _NOTHING_LEFT) * 2**fit.explanation.parameters, default=None
    )


def matters(fit: Fit, effect: float, tolerance: float) -> bool:
    """Says whether to blame it. Any decent learned model gives a loose fit to a small gap by chance."""
    return effect > (tolerance / STRICTER if fit.is_exact else tolerance)
