"""Searching a pool of points for the highest values of a signal, and estimating how rarely it passes 0."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

from wmaudit.core.arrays import Array, Floats
from wmaudit.stats.designs import varying
from wmaudit.stats.intervals import Estimate
from wmaudit.stats.summaries import ranks_of

Measure = Callable[[list[int]], Sequence[float]]  # NaN for a point that could not be measured

_OPENING = 0.4  # of the tries, spread out before anything is fitted
_ROUNDS = 8
_MOST_FITTED = 300  # points, which bounds the time of a fit
_LEAST_EXPLAINED = 0.1  # of the variance of points that are left out, for a fit to be followed
_UNIFORM = 0.2  # of an importance sample, so that no point goes without a chance


def climb(points: Floats, order: Sequence[int], tries: int, measure: Measure) -> dict[int, float]:
    """Measure points in the `order`, and then wherever a fit to the signal is highest, if it predicts any."""
    found: dict[int, float] = {}

    def add(places: Sequence[int], most: int) -> None:
        places = [place for place in places if place not in found][:most]
        found.update(zip(places, measure(places), strict=True))

    add(order, round(_OPENING * tries))
    for left in range(_ROUNDS, 0, -1):
        if size := (min(tries, len(points)) - len(found)) // left:
            ranked = ranked_by_fit(points, found)
            add(order if ranked is None else ranked.tolist(), size)
    return found


def ranked_by_fit(points: Floats, found: dict[int, float]) -> Array | None:
    """Rank the points by a Gaussian process on the signal's ranks, with a length for each feature."""
    places = np.array(sorted((place for place in found if not np.isnan(found[place])), key=found.__getitem__))
    if len({found[place] for place in places}) < 2 or not (columns := varying(points)).size:
        return None
    places = places[np.unique(np.linspace(0, len(places) - 1, _MOST_FITTED).astype(int))]
    scores = special.ndtri(ranks_of([found[place] for place in places])[0] / (len(places) + 1))
    scores, columns = scores - scores.mean(), (columns - columns.mean(axis=0)) / columns.std(axis=0)

    def kernel(these: Floats, sizes: Floats) -> Floats:
        """Matérn's, of order 3/2. `sizes` are the lengths, and then the noise."""
        apart = cdist(these / sizes[:-1], columns[places] / sizes[:-1])
        return np.asarray((1 + apart) * np.exp(-apart))

    def factor(sizes: Floats) -> tuple[Floats, bool]:
        return linalg.cho_factor(kernel(columns[places], sizes) + sizes[-1] ** 2 * np.eye(len(places)))

    def misfit(sizes: Floats) -> float:
        """The negative log likelihood, at the best amplitude."""
        root = factor(sizes)
        return float(
            len(places) / 2 * np.log(scores @ linalg.cho_solve(root, scores))
            + np.log(root[0].diagonal()).sum()
        )

    sizes = np.append(np.full(columns.shape[1], np.sqrt(columns.shape[1])), 0.1)
    for at in [*range(len(sizes))] * 3:
        sizes = min(
            (sizes * np.where(np.arange(len(sizes)) == at, by, 1) for by in (1, 1 / 3, 3)), key=misfit
        )
    inverse = linalg.cho_solve(factor(sizes), np.eye(len(places)))
    weights = inverse @ scores
    if np.mean((weights / inverse.diagonal()) ** 2) > (1 - _LEAST_EXPLAINED) * scores.var():
        return None
    fitted = [kernel(part, sizes) @ weights for part in np.array_split(columns, len(columns) // 4096 + 1)]
    return np.argsort(-np.concatenate(fitted), kind="stable")


def chances(points: Floats, found: dict[int, float], size: int) -> Floats:
    """Return each point's chance of being in an importance sample of the rest. It falls as 1 / rank."""
    ranked, shares = ranked_by_fit(points, found), np.zeros(len(points))
    rest = np.array(
        [place for place in (range(len(points)) if ranked is None else ranked) if place not in found], int
    )
    if ranked is None or size >= len(rest):
        shares[rest] = min(size / max(len(rest), 1), 1.0)
        return shares

    def by_rank(scale: float) -> Floats:
        return np.minimum(scale / np.arange(1, len(rest) + 1) + _UNIFORM * size / len(rest), 1.0)

    shares[rest] = by_rank(optimize.brentq(lambda scale: by_rank(scale).sum() - size, 0, len(rest)))
    return shares


def weighted_rate(weights: Floats, heaviest: float, cases: int, alpha: float) -> Estimate:
    """Estimate a rate as the sum of the violations' weights, with Fay and Feuer's (1997) gamma limits.

    The upper one allows for one more violation, of the `heaviest` weight that any point could have had.
    """

    def quantile(weights: Floats, level: float) -> float:
        mean, variance = weights.sum(), weights @ weights
        return float(special.gammaincinv(mean**2 / variance, level) * variance / mean) if mean else 0.0

    limits = quantile(weights, alpha), min(quantile(np.append(weights, heaviest), 1 - alpha), 1.0)
    return Estimate(min(float(weights.sum()), 1.0), float(np.sqrt(weights @ weights)), *limits, cases)
