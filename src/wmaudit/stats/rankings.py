"""The field's measures of how well one set of scores ranks another. NaN is undefined."""

import math
from dataclasses import dataclass

import numpy as np

from wmaudit.stats.best_of_n import Pool, expected
from wmaudit.stats.inversions import Scores


def mmrv(pool: Pool) -> tuple[float, float, float]:
    """Mean maximum rank violation: comparing with `>` as SimplerEnv does, with `<`, and without ties."""
    real, falling = pool.reference, -pool.model
    first, after = np.searchsorted(falling, falling, "left"), np.searchsorted(falling, falling, "right")
    best_from = np.append(np.maximum.accumulate(real[::-1])[::-1], -np.inf)
    worst_before = np.append(np.inf, np.minimum.accumulate(real))

    def violation(better_below: Scores, worse_above: Scores) -> float:
        return float(np.maximum(np.maximum(better_below - real, real - worse_above), 0).mean())

    return (
        violation(best_from[after], worst_before[after]),
        violation(best_from[first], worst_before[first]),
        violation(best_from[after], worst_before[first]),
    )


def correlations(model: Scores, reference: Scores, *, discordant: int) -> tuple[float, float, float]:
    """Pearson's r, Spearman's ρ with ties averaged, and Kendall's τ-b.

    `discordant` is the number of pairs in strictly opposite order, which the audit has already counted.
    """
    if np.ptp(model) == 0 or np.ptp(reference) == 0:
        return math.nan, math.nan, math.nan
    (model_ranks, model_ties), (real_ranks, real_ties) = _ranks(model), _ranks(reference)
    both = (
        _ranks(2 * model_ranks * (2 * len(model) + 1) + 2 * real_ranks)[1] if model_ties and real_ties else 0
    )
    pairs = math.comb(len(model), 2)
    concordant = pairs - model_ties - real_ties + both - discordant
    kendall = (concordant - discordant) / math.sqrt((pairs - model_ties) * (pairs - real_ties))
    return _pearson(model, reference), _pearson(model_ranks, real_ranks), kendall


def _ranks(scores: Scores) -> tuple[Scores, int]:
    """The ranks with ties averaged, and the number of tied pairs."""
    _, which, ties = np.unique(scores, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[which], int((ties * (ties - 1) // 2).sum())


def _pearson(a: Scores, b: Scores) -> float:
    # Scaled, so that neither a wild score nor a tiny one is lost when it is squared.
    a, b = ((side - side.mean()) / np.ptp(side) for side in (a, b))
    return max(-1.0, min(1.0, float(a @ b) / math.sqrt((a @ a) * (b @ b))))


@dataclass(frozen=True)
class Regret:
    """Where the model's ties straddle place k, `mean` is over lots, and the ends are over tie-breaks."""

    mean: float
    least: float
    most: float


def regret(pool: Pool, k: int) -> Regret:
    """The best real score, minus the best among the model's top k."""
    k = min(k, pool.size)
    sure = int(np.count_nonzero(pool.model > pool.model[k - 1]))
    tied = np.sort(pool.reference[pool.model == pool.model[k - 1]])[::-1]
    regrets = pool.reference.max() - np.maximum(tied, pool.reference[:sure].max(initial=-np.inf))
    least, most = float(regrets[0]), float(regrets[len(tied) - (k - sure)])
    return Regret(least if least == most else float(expected(regrets, [k - sure])[0]), least, most)
