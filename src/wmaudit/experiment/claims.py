"""Several things measured on the same cases. Differences are formed within a case, where luck cancels."""

import math
from collections.abc import Sequence

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

_TOLERANCE_SHARE = 0.1


class Differences:
    """Column i less column j of `values[case, column]`, for every ordered pair, as [i, j] arrays.

    Each limit misses the truth with probability about `tail`. A pair uses the cases where both are finite.
    """

    def __init__(
        self, values: Floats, spread: float, tail: float = ALPHA / 2, reach: float = math.inf
    ) -> None:
        size = values.shape[1]
        self.mean, self.se, self.lower, self.upper = np.zeros((4, size, size))
        self.cases = np.diag(np.isfinite(values).sum(axis=0))
        for i, j in zip(*np.triu_indices(size, 1), strict=True):
            found = estimate(difference(values[:, i], values[:, j]), spread=spread, tail=tail, reach=reach)
            self.mean[i, j], self.lower[i, j], self.upper[i, j] = found.mean, found.lower, found.upper
            self.mean[j, i], self.lower[j, i], self.upper[j, i] = -found.mean, -found.upper, -found.lower
            self.se[i, j] = self.se[j, i] = found.se
            self.cases[i, j] = self.cases[j, i] = found.cases

    def __getitem__(self, pair: tuple[int, int]) -> Estimate:
        mean, se, lower, upper = (float(part[pair]) for part in (self.mean, self.se, self.lower, self.upper))
        return Estimate(mean, se, lower, upper, int(self.cases[pair]))


def difference(a: Floats, b: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(a - b)


def first_best(means: Floats) -> int:
    """The place of the highest mean. Ties go to the first, and an undefined mean never wins."""
    return int(np.where(np.isfinite(means), means, -np.inf).argmax())


def past_rounding(tolerance: float, returns: Floats) -> float:
    """Sums in another order differ by rounding, and that must not pass a tolerance of 0."""
    return max(tolerance, 1e-12 * float(np.abs(returns[np.isfinite(returns)]).max(initial=0.0)))


def spread_of(*deviations: Sequence[float]) -> float:
    """The first pooled within-case standard deviation that is not 0.

    Good plans come first: the spread of all plans is set by the worst, which no planner would pick.
    """
    return next((pooled for pooled in map(summaries.rms, deviations) if pooled > 0), 0.0)


def tolerance_for(given: float | None, spread: float) -> float:
    return _TOLERANCE_SHARE * spread if given is None else given


def deviations_of(probes: Floats) -> tuple[float, float]:
    """Among the best quarter of a case's random plans, and among all."""
    ordered = np.sort(summaries.finite(probes))
    return summaries.deviation(ordered[len(ordered) * 3 // 4 :]), summaries.deviation(ordered)
