"""The ratio of two means over the same cases."""

import math

import numpy as np
from scipy.optimize import brentq

from wmaudit.core.arrays import Floats
from wmaudit.stats.intervals import Estimate, estimate


def ratio(top: Floats, bottom: Floats, *, spread: float = 0.0, reach: float = math.inf) -> Estimate | None:
    """Fieller's interval: every r for which the mean of `top - r * bottom` could be 0.

    It inverts `estimate`, and so keeps that allowance for long tails and unseen starts. It is bounded only if
    the mean of `bottom` is established above 0, and otherwise there is no figure.

    With a finite `reach`, the two are one outcome's leads over two others, all in a range that wide.
    """
    kept = np.isfinite(top) & np.isfinite(bottom)
    top, bottom = top[kept], bottom[kept]
    below = estimate(bottom, spread=spread, reach=reach)
    if not below.lower > 0:
        return None
    mean = estimate(top).mean / below.mean

    def limit(side: int) -> float:
        def excess(distance: float) -> float:
            share = mean + side * distance
            widths = (abs(1 - share) + abs(share) + 1) / 2 * (1 + 1e-12)  # rounding must not leave the range
            rest = estimate(top - share * bottom, spread=spread, reach=widths * reach)
            return rest.upper if side > 0 else -rest.lower

        if excess(0.0) <= 0:
            return mean
        far = next((far for far in 0.01 * 2.0 ** np.arange(80) if excess(far) < 0), math.inf)
        return float(mean + side * (brentq(excess, 0.0, far, xtol=1e-12) if math.isfinite(far) else far))

    return Estimate(mean, estimate(top - mean * bottom).se / below.mean, limit(-1), limit(1), below.cases)
