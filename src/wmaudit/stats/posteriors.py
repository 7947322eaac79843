"""What a few episodes of many arms suggest about each one's mean. It steers trials, and establishes nothing.

    outcome[start, arm] = level + f[arm] + b[start] + noise

The effects b of the starts are independent. f is a Gaussian process over the ranks of the arms' prior scores,
whose mean rises with them. The sizes of f and b are averaged over a grid, by marginal likelihood.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from wmaudit.core.arrays import Flags, Floats
from wmaudit.stats.summaries import ranks_of

# These were chosen on the development problems of benchmarks/best_of_many.py. Variances are in units of the
# noise's, and the largest serve outcomes that hardly vary.
_OF_ARMS, _OF_STARTS = (1.0, 3.0, 10.0, 30.0, 1e4), (0.0, 3.0, 30.0, 1e3)
_EXPLAINED = (0.2, 0.7)  # the share of f that is a function of the score
_TRUST = 0.3  # the slope that is expected of that function. It may well turn out negative
_AVERAGED = 0.9  # of the grid's weight
_DRAWS = 2000


@dataclass(frozen=True)
class Posterior:
    mean: Floats
    variance: Floats
    noise: float  # the variance of one episode

    def expected_loss(self, pick: int, among: Flags) -> float:
        draws = np.random.default_rng(0).normal(self.mean, np.sqrt(self.variance), (_DRAWS, len(self.mean)))
        return float(np.mean((draws - draws[:, [pick]]).max(axis=1, where=among, initial=0.0)))


def normal_scores(scores: Floats) -> Floats:
    """Return the normal quantile of each score's rank, and 0 for one that is missing."""
    is_known, normal = np.isfinite(scores), np.zeros(len(scores))
    normal[is_known] = special.ndtri((ranks_of(scores[is_known])[0] - 0.5) / max(is_known.sum(), 1))
    return normal


def posterior(outcomes: Floats, prior: Floats) -> Posterior | None:
    """Take outcomes [start, arm] with gaps, and `normal_scores`. There is none until outcomes differ."""
    is_known = np.isfinite(outcomes)
    size, tried, met = int(is_known.sum()), is_known.any(axis=0), is_known.any(axis=1)
    if size < 3 or not 0 < (unit := float(np.ptp(outcomes[is_known]))) < 1e150:
        return None
    seen = is_known[met][:, tried] * 1.0
    values = np.where(is_known, (outcomes - outcomes[is_known].mean()) / unit, 0.0)[met][:, tried]
    within = np.square(values).sum() - (values.sum(axis=1) ** 2 / seen.sum(axis=1)).sum()
    trends, kernels = _priors(prior, np.sqrt(max(within, 0.0) / max(size - len(seen), 1)))
    cross = kernels[:, tried]  # [grid, tried arm, arm]
    fits: list[tuple[Any, ...]] = []
    for of_starts in _OF_STARTS:
        precision, pull, squares, log_det = _likelihood(values, seen, of_starts)
        rest = pull - trends[:, tried] @ precision
        systems = np.eye(len(pull)) + precision @ cross[:, :, tried]
        shifts = (np.linalg.solve(systems, rest[:, :, None]) * cross).sum(axis=1)
        squares = squares - (trends[:, tried] * (pull + rest) + shifts[:, tried] * rest).sum(axis=1)
        noises = np.maximum(squares, 1e-12) / (size - 1)
        evidence = -(log_det + np.linalg.slogdet(systems)[1] + (size - 1) * np.log(noises)) / 2
        parts = evidence, trends + shifts, noises, kernels, systems, [precision] * len(systems)
        fits += zip(*parts, strict=True)
    fits.sort(key=lambda fit: -fit[0])
    weights = special.softmax([fit[0] for fit in fits])
    weights = weights[: np.searchsorted(weights.cumsum(), _AVERAGED) + 1]
    moments = []
    for _, mean, noise, kernel, system, precision in fits[: len(weights)]:
        learned = (kernel[tried] * np.linalg.solve(system, precision @ kernel[tried])).sum(axis=0)
        moments.append([mean, mean**2 + noise * (kernel.diagonal() - learned), np.full_like(mean, noise)])
    mean, square, noise = np.average(moments, axis=0, weights=weights)
    return Posterior(unit * mean, unit**2 * np.maximum(square - mean**2, 1e-14), unit**2 * float(noise[0]))


def _priors(prior: Floats, spread: float) -> tuple[Floats, Floats]:
    """Return the mean [grid, arm] and covariance [grid, arm, arm] of f, which sums to 0 over the arms."""
    centring = np.eye(len(prior)) - 1 / len(prior)
    smooth = np.outer(prior, prior) / 2 + np.exp(-np.square(np.subtract.outer(prior, prior)) / 2)
    sizes, shares = np.transpose([*product(_OF_ARMS, _EXPLAINED if prior.any() else [0.0])])[:, :, None]
    kernels = sizes[:, None] * (shares[:, None] * (centring @ smooth @ centring - centring) + centring)
    return _TRUST * spread * np.sqrt(shares * sizes / (1 + sizes)) * prior, kernels


def _likelihood(values: Floats, seen: Floats, of_starts: float) -> tuple[Floats, Floats, Floats, float]:
    """Integrate b and the level out. Return P, h, q and d of -2 log p = d + (q - 2 h·f + f·P f) / noise."""
    sizes, totals = seen.sum(axis=1), values.sum(axis=1)
    shrink = of_starts / (1 + of_starts * sizes)
    precision = np.diag(seen.sum(axis=0)) - (seen.T * shrink) @ seen
    pull, level = values.sum(axis=0) - (shrink * totals) @ seen, precision.sum(axis=0)
    return (
        precision - np.outer(level, level) / level.sum(),
        pull - level * pull.sum() / level.sum(),
        np.square(values).sum() - shrink @ totals**2 - pull.sum() ** 2 / level.sum(),
        float(np.log1p(of_starts * sizes).sum() + np.log(level.sum())),
    )
