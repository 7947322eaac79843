"""Choosing points that differ as much as possible, in every feature and in every set of features."""

import numpy as np
from scipy import stats

from wmaudit.core.arrays import Floats

_MOST_FEATURES = 32  # evenly spaced among those that vary, which bounds the time
_TIED = 0.25  # of the mean spacing, added to each distance so that a tie in one feature is not infinite


def varying(points: Floats) -> Floats:
    """Returns the features that vary."""
    places = np.flatnonzero(np.ptp(points, axis=0) > 0)
    return points[:, places[np.linspace(0, len(places) - 1, min(len(places), _MOST_FEATURES)).astype(int)]]


def by_rank(points: Floats) -> Floats:
    """Scales each feature that varies from 0 to 1 by rank, so that a distance is a share of the points."""
    return np.asarray(stats.rankdata(varying(points), axis=0) / len(points))


def spread_out(points: Floats, count: int) -> list[int]:
    """Picks the extremes of each feature, and then greedily by the maximum projection criterion.

    That criterion is Joseph, Gul and Ba's (2015). It keeps the points apart in every subset of the features,
    which suits a region that depends on a few of them.
    """
    count = min(count, len(points))
    if not count:
        return []
    ranks = by_rank(points)
    extremes = np.column_stack([ranks.argmax(axis=0), ranks.argmin(axis=0)]).ravel().tolist()
    first = list(dict.fromkeys(extremes))[: max(count // 3, 1)]
    chosen: list[int] = []
    crowding = np.full(len(points), -np.inf)
    while len(chosen) < count:
        chosen.append(first[len(chosen)] if len(chosen) < len(first) else int(crowding.argmin()))
        closeness = -2 * np.log(np.abs(ranks - ranks[chosen[-1]]) + _TIED / count).sum(axis=1)
        crowding = np.logaddexp(crowding, closeness)
        crowding[chosen[-1]] = np.inf
    return chosen
