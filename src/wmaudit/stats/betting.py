"""A lower limit for the mean of values that cannot be negative. It is exact, however long their tail."""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # loads `optimize` on first use

from wmaudit.core.arrays import Floats

# Small stakes find rare, large values; large stakes find a steady excess.
FOR_RARE = (0.01, 0.03, 0.08, 0.2)
FOR_ANY = (0.003, *FOR_RARE, 0.35, 0.5, 0.7, 0.9)
_SMALLEST = 1e-15  # of the mean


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
    """The largest mean that the values refute. It is above the truth with probability at most `tail`."""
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
