"""Confidence sequences: limits that hold at every sample size at once, so counts may depend on the data.

Each is Ville's inequality for one martingale, which never depends on `alpha`: a smaller one only widens it.
"""

import math

import numpy as np
from scipy import special

from wmaudit.core.arrays import Array
from wmaudit.core.kernels import kernel
from wmaudit.mdp.model import Floats

# The shares of its capital that each bettor stakes, and the capital that each starts with. Any fixed
# choice of these and of the prior is valid: it only decides at which sample sizes the limits are tightest.
_STAKES = np.r_[1.0, 0.97, 0.8, 0.5 ** np.arange(1, 20)]
_CAPITAL = 1 / np.arange(2, len(_STAKES) + 2) / np.sum(1 / np.arange(2, len(_STAKES) + 2))
_PRIOR_DRAWS = 8.0
# Each bisection below returns its outer end, so its number of steps can only widen a limit.


def probability_limits(hits: Array, draws: Array, alpha: Floats) -> tuple[Floats, Floats]:
    """Bounds the chance of each seen outcome. All its outcomes together are covered at `alpha`.

    An outcome of probability p is tested at the level alpha * p, against Jeffreys' mixture. Those levels sum
    to alpha however many outcomes there are.
    """
    misses = draws - hits
    level = np.log(alpha) + special.betaln(hits + 0.5, misses + 0.5) - np.log(np.pi)
    hits, misses = hits.astype(float), misses.astype(float)
    return _likelihood_limits(hits, misses, level)


def unseen_limit(distinct: Array, draws: Array, alpha: Floats) -> Floats:
    """Bounds the probability that all the outcomes not yet seen can have together.

    Each draw after the first is new with the probability M that is still unseen, and M only falls. So
    c^new / (1 - (1 - c) M)^draws is at most a martingale. Each number of new outcomes has its own c.
    """
    new, trials = np.maximum(distinct - 1, 0), np.maximum(draws - 1, 1)
    c = new / (new + 12 + np.sqrt(24 * new))
    level = np.log(alpha / ((new + 1.0) * (new + 2.0))) + special.xlogy(new, c)
    return np.where(draws > 1, np.minimum(-np.expm1(level / trials) / (1 - c), 1.0), 1.0)


def variation_limit(outcomes: Array | int, draws: Array, alpha: Floats) -> Floats:
    """Bounds the total-variation distance to the frequencies, by Hoeffding's mixture on every subset."""
    surprise = 2 * ((outcomes - 1) * np.log(2) - np.log(alpha)) + np.log1p(draws / _PRIOR_DRAWS)
    radius = np.sqrt((draws + _PRIOR_DRAWS) * surprise) / (2 * np.maximum(draws, 1))
    return np.asarray(np.minimum(radius, 1.0))


def mean_floors(values: Floats, group: Array, floor: float, alpha: Floats, knots: int) -> Floats:
    """Bounds the mean of each group from below, for values that can never be below `floor`.

    A mean μ is refuted when bettors on "the values are above μ" have multiplied their capital by 1 / alpha.
    That capital only grows with each value, so the values may be replaced by lower bounds on them.
    """
    above = np.maximum(values - floor, 0.0)
    return floor + _betting_floors(above, group, -np.log(alpha), knots, _STAKES, np.log(_CAPITAL))


def mean_floor(values: Floats, floor: float, alpha: float) -> float:
    return float(mean_floors(values, np.zeros(len(values), np.int32), floor, np.array([alpha]), 128)[0])


@kernel()
def _likelihood_limits(hits: Floats, misses: Floats, level: Floats) -> tuple[Floats, Floats]:
    """Finds the ends of {p: (hits - 1) ln p + misses ln(1 - p) > level}, each found from outside."""
    ends = np.empty((2, len(hits)))
    for entry in range(len(hits)):
        for side in range(2):
            outside, inside = float(side), hits[entry] / (hits[entry] + misses[entry])
            for _ in range(0 if (misses[entry] if side else hits[entry] - 1) == 0 else 36):
                p = (outside + inside) / 2
                if (hits[entry] - 1) * math.log(p) + misses[entry] * math.log1p(-p) > level[entry]:
                    inside = p
                else:
                    outside = p
            ends[side, entry] = outside
    return ends[0], ends[1]


@kernel()
def _betting_floors(
    values: Floats, group: Array, goal: Floats, knots: int, stakes: Floats, log_capital: Floats
) -> Floats:
    """Finds for each group of values ≥ 0 a μ with Σ capital Π (1 - stake + stake · value / μ) ≥ e^goal."""
    least, most = np.full(len(goal), np.inf), np.zeros(len(goal))
    for row in range(len(values)):
        least[group[row]] = min(least[group[row]], values[row])
        most[group[row]] = max(most[group[row]], values[row])
    # Sharing a value between the two nearest knots keeps its mean, and by Jensen can only lower the capital.
    weights = np.zeros((len(goal), knots))
    for row in range(len(values)):
        at = group[row]
        place = (
            (values[row] - least[at]) / (most[at] - least[at]) * (knots - 1) if most[at] > least[at] else 0
        )
        below = min(int(place), knots - 2)
        weights[at, below] += below + 1 - place
        weights[at, below + 1] += place - below
    floors = np.zeros(len(goal))
    for at in range(len(goal)):
        if most[at] == least[at]:  # the bettor who stakes everything needs no search
            floors[at] = most[at] * math.exp((log_capital[0] - goal[at]) / weights[at, 0])
            continue
        kept, step = most[at], (most[at] - least[at]) / (knots - 1)
        for _ in range(30 if kept > 0 else 0):
            mean, capital = (floors[at] + kept) / 2, 0.0
            for bettor in range(len(stakes)):
                gain = log_capital[bettor] - goal[at]
                for knot in range(knots):
                    if weights[at, knot] > 0:
                        factor = 1 - stakes[bettor] + stakes[bettor] * (least[at] + knot * step) / mean
                        gain += weights[at, knot] * math.log(factor) if factor > 0 else -np.inf
                capital += math.exp(min(gain, 1.0))
                if capital >= 1:
                    break
            if capital >= 1:
                floors[at] = mean
            else:
                kept = mean
    return floors
