"""How far the ranking metrics could move: scores redrawn within their limits, or candidates left out."""

import math

import numpy as np
import scipy  # loads `stats` on first use, which spares a large table half a second
from scipy import special

from wmaudit.stats.inversions import Scores
from wmaudit.stats.pairs import UNKNOWN, Measured

DRAWS = 1000
METRICS = ("mmrv", "pearson", "spearman", "kendall")

# Of a correlation's Fisher transform: its variance is the first over n less the second (Fieller et al.).
_FISHER = {"pearson": (1.0, 3), "spearman": (1.06, 3), "kendall": (0.437, 4)}


def redrawn(
    side: Measured, by_start: Scores | None, tail: float, own: np.random.Generator, of_starts: int
) -> Scores | None:
    """[draw, candidate], each spread so as to pass its limits with probability `tail`. None if it has none.

    With `by_start` [start, candidate], sides that are given the same seed `of_starts` move together.
    """
    below, above = side.widths(tail)
    if not np.maximum(below, above).max() < UNKNOWN:
        return None
    normal = own.standard_normal((DRAWS, len(side.score)))
    if by_start is not None:
        residuals = np.nan_to_num(by_start.T - side.score[:, None])
        sizes = np.linalg.norm(residuals, axis=1)
        varies = sizes > 1e-9 * np.abs(side.score)
        # Past a thousand starts, a smaller matrix with the same products serves.
        factors = residuals.T if residuals.shape[1] <= DRAWS else np.linalg.qr(residuals.T, mode="r")
        shared = np.random.default_rng(of_starts).standard_normal((DRAWS, len(factors))) @ factors
        normal[:, varies] = shared[:, varies] / sizes[varies]
    steps = np.where(normal > 0, above, below) / -special.ndtri(tail)
    return np.asarray(np.clip(side.score + normal * steps, *side.ends))


@np.errstate(divide="ignore", invalid="ignore")
def metrics(model: Scores, real: Scores) -> Scores:
    """[metric, row], for rows of a few candidates each."""
    violations, (agreed, by_model, by_real) = np.zeros(model.shape), np.zeros((3, len(model)))
    for at in range(model.shape[1]):
        ahead, lead = np.sign(model[:, at, None] - model), real[:, at, None] - real
        violations[:, at] = (np.abs(lead) * ((ahead > 0) != (lead > 0))).max(axis=1)
        agreed += (ahead * np.sign(lead)).sum(axis=1)
        by_model += np.count_nonzero(ahead, axis=1)
        by_real += np.count_nonzero(lead, axis=1)
    ranks = scipy.stats.rankdata(model, axis=1), scipy.stats.rankdata(real, axis=1)
    kendall = agreed / np.sqrt(by_model * by_real)
    return np.array([violations.mean(axis=1), _pearson(model, real), _pearson(*ranks), kendall])


def _pearson(a: Scores, b: Scores) -> Scores:
    a, b = ((side - side.mean(axis=1)[:, None]) / np.ptp(side, axis=1)[:, None] for side in (a, b))
    return np.asarray((a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1)))


def limits(observed: float, draws: Scores, tail: float) -> tuple[float, float]:
    """Noise biases these metrics, either way. So the draws' quantiles are joined with their mirror image."""
    kept = draws[np.isfinite(draws)]
    if not (math.isfinite(observed) and len(kept)):
        return math.nan, math.nan
    half = float(np.abs(np.quantile(kept, [tail, 1 - tail]) - observed).max())
    return observed - half, observed + half


def fisher(name: str, observed: float, size: int, tail: float) -> tuple[float, float]:
    """Limits of a correlation among all the candidates of which these are a sample."""
    variance, lost = _FISHER[name]
    if size <= lost or not abs(observed) < 1 - 1e-12:
        return math.nan, math.nan
    half = -float(special.ndtri(tail)) * math.sqrt(variance / (size - lost))
    return math.tanh(math.atanh(observed) - half), math.tanh(math.atanh(observed) + half)


def mmrv_error(model: Scores, real: Scores) -> float:
    """Its standard error over candidates, by the jackknife."""
    size = len(model)
    others = np.nonzero(~np.eye(size, dtype=bool))[1].reshape(size, size - 1)
    return float(metrics(model[others], real[others])[0].std()) * math.sqrt(size - 1)


def gain(model: Scores, real: Scores) -> Scores:
    """What the model's pick of two random candidates really earns over a pick by lot. Rows are draws."""
    size = model.shape[-1]
    weights = (2 * scipy.stats.rankdata(model, axis=-1) - size - 1) / (size * (size - 1))
    return np.asarray((weights * (real - real.mean(axis=-1, keepdims=True))).sum(axis=-1))


def gain_by_candidate(model: Scores, real: Scores) -> Scores:
    """The same, over the pairs that hold each candidate. Their mean is the gain."""
    order = np.argsort(model)
    below, up_to = (np.searchsorted(model[order], model, side) for side in ("left", "right"))
    sums = np.append(0.0, np.cumsum(real[order]))
    leads = (below + up_to - len(model)) * real - sums[below] + sums[-1] - sums[up_to]
    return np.asarray(leads / (2 * (len(model) - 1)))
