"""The ratio of two means over the same cases."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from wmaudit.core.arrays import Floats
from wmaudit.stats.intervals import Estimate, estimate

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
        return float(mean + side * (brentq(excess, 0.0, far, xtol=1e-7) if math.isfinite(far) else far))

    return Estimate(mean, estimate(top - mean * bottom).se / below.mean, limit(-1), limit(1), below.cases)
