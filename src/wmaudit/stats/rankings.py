"""How well one set of scores ranks another: the field's metrics, their limits, and best-of-n."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # loads `stats` on first use, which spares a large table half a second
from scipy import special

from wmaudit.stats.intervals import ROUNDING
from wmaudit.stats.inversions import UNKNOWN, Measured, Scores
from wmaudit.stats.summaries import ranks_of

_EVERY_N = 256  # the peak of a pool up to this size is found by trying every n
_ONE_MATRIX = 4096  # candidates; this decides memory and time, and no figure
_DEPTH = 100  # a candidate below the top _DEPTH * N / n has less than exp(-_DEPTH) of the top one's weight
LEAST_DRAWS = 10  # an interval for a fresh pool needs N / n independent draws
_ALIKE = 1e-9  # of a score: residuals that are smaller are rounding, and share nothing between starts

DRAWS = 1000  # which leaves 25 beyond each end of a 95% interval
METRICS = ("mmrv", "pearson", "spearman", "kendall")

# Of a correlation's Fisher transform: its variance is the first over n less the second (Fieller et al.).
_FISHER = {"pearson": (1.0, 3), "spearman": (1.06, 3), "kendall": (0.437, 4)}


class Pool:
    """Candidates from the model's best to its worst. The model chooses among its ties by lot."""

    def __init__(self, *, model: Scores, reference: Scores) -> None:
        self.size = len(model)
        self.order = np.argsort(-model)
        self.model, self.reference = model[self.order], reference[self.order]
        self._starts = np.flatnonzero(np.concatenate([[True], self.model[1:] != self.model[:-1]]))
        self._ties = np.diff(self._starts, append=self.size)
        self.shared = self._share(self.reference)

    def _share(self, values: Scores) -> Scores:
        """Replaces each value by the mean of those tied with it, along the last axis."""
        if len(self._starts) == self.size:
            return values
        blocks = np.searchsorted(self._starts, values.shape[-1])
        sums = np.add.reduceat(values, self._starts[:blocks], axis=-1)
        return np.repeat(sums / self._ties[:blocks], self._ties[:blocks], axis=-1)

    def spread(self, widths: Scores, sizes: Sequence[int]) -> Scores:
        """Returns the curve's half-width, from independent errors' half-widths in the pool's order."""
        squares = widths**2
        lots = map(self._share, _weights(self.size, sizes))
        return np.asarray(
            np.sqrt(np.concatenate([squares[..., : w.shape[1]] @ (w**2).T for w in lots], axis=-1))
        )

    def fresh_width(self, sizes: Sequence[int], alpha: float) -> Scores:
        """Returns the jackknife's half-width for the curve of the population that the pool was drawn from.

        Leaving out rank i + 1 in place of rank i changes the curve by one term, so all N values are one
        cumulative sum. It is NaN where the pool holds too few draws of n.
        """
        total, widths = self.size, np.full(len(sizes), np.nan)
        usable = [n for n in sizes if n * LEAST_DRAWS <= total]
        if not usable:
            return widths
        steps, variances = -np.diff(self.shared), []
        for weights in _weights(total - 1, usable):
            left_out = np.cumsum(weights * steps[: weights.shape[1]], axis=1)
            rest, last = total - 1 - weights.shape[1], left_out[:, -1].copy()
            mean = (left_out.sum(axis=1) + rest * last) / total
            left_out -= mean[:, None]
            squares = np.einsum("ij,ij->i", left_out, left_out) + mean**2 + rest * (last - mean) ** 2
            variances.append(squares * (total - 1) / total)
        variance = np.concatenate(variances)
        if len(self._starts) < total:
            variance += self.spread(self.reference - self.shared, usable) ** 2
        widths[: len(usable)] = -special.stdtrit(total / np.array(usable) - 1, alpha) * np.sqrt(variance)
        return widths


def expected(ranked: Scores, sizes: Sequence[int]) -> Scores:
    """Returns, for each n, the expected score of the model's best among n drawn without replacement.

    The last axis of `ranked` runs from the model's best candidate to its worst.
    """
    parts = [ranked[..., : w.shape[1]] @ w.T for w in _weights(ranked.shape[-1], sizes)]
    return np.concatenate(parts, axis=-1)


def _weights(total: int, sizes: Sequence[int]) -> Iterator[Scores]:
    """Yields C(i - 1, n - 1) / C(N, n) for ranks i from N down, with a row for each n, in blocks."""
    if total <= _ONE_MATRIX:
        yield _matrix(total, tuple(sizes))
    else:
        yield from (_rows(total, (n,), min(total, _DEPTH * total // n)) for n in sizes)


@lru_cache(maxsize=16)
def _matrix(total: int, sizes: tuple[int, ...]) -> Scores:
    return _rows(total, sizes, total)


def _rows(total: int, sizes: tuple[int, ...], depth: int) -> Scores:
    n, below = np.array(sizes, dtype=np.float64)[:, None], np.arange(total, total - depth, -1.0)
    ratios = below - (n - 1)
    np.maximum(ratios, 0, out=ratios)
    ratios /= below
    ratios[:, :1] = n / total
    return np.cumprod(ratios, axis=1, out=ratios)


def peak(curve: Callable[[Sequence[int]], Scores], total: int) -> int:
    """Returns the smallest n at which the curve is highest, to within rounding.

    The curve is a mixture of broad, smooth weights. So in a large pool a grid that is fine in both n and log
    n sees every hill, and the three highest are climbed to the exact n.
    """
    sizes = list(range(1, total + 1)) if total <= _EVERY_N else _grid(total)
    heights = dict(zip(sizes, curve(sizes).tolist(), strict=True))
    padded = np.array([-np.inf, *heights.values(), -np.inf])
    hills = np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:]))
    for hill in hills[np.argsort(-padded[hills + 1])[:3]].tolist():
        low, top, high = sizes[max(hill - 1, 0)], sizes[hill], sizes[min(hill + 1, len(sizes) - 1)]
        while max(top - low, high - top) > 1:
            near = sorted({low, top, high, *np.linspace(low, high, 9).round().astype(int).tolist()})
            new = [n for n in near if n not in heights]
            heights.update(zip(new, curve(new).tolist(), strict=True))
            best = max(range(len(near)), key=lambda place: heights[near[place]])
            low, top, high = near[max(best - 1, 0)], near[best], near[min(best + 1, len(near) - 1)]
    highest = max(heights.values())
    rounding = ROUNDING * max(abs(highest), abs(heights[1]))
    return min(n for n, height in heights.items() if height >= highest - rounding)


@lru_cache(maxsize=16)
def _grid(total: int) -> list[int]:
    geometric = np.geomspace(1, total, int(np.log(total) / np.log(1.25)))
    return sorted(set(np.r_[geometric, np.linspace(1, total, 33)].round().astype(int).tolist()))


def shown_sizes(total: int, best: int) -> list[int]:
    """Returns every n of a small pool, and otherwise round numbers, the peak and the whole pool."""
    if total <= 32:
        return list(range(1, total + 1))
    doublings = {2**power for power in range(total.bit_length())}
    decades = {lead * 10**power for power in range(len(str(total))) for lead in (1, 5)}
    return sorted(n for n in {3, best, total} | doublings | decades if n <= total)


def mmrv(pool: Pool) -> tuple[float, float, float]:
    """Returns the mean maximum rank violation: by `>` as in SimplerEnv, by `<`, and without ties."""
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
    """Returns Pearson's r, Spearman's ρ with ties averaged, and Kendall's τ-b.

    `discordant` is the number of pairs in strictly opposite order, which the audit has already counted.
    """
    if np.ptp(model) == 0 or np.ptp(reference) == 0:
        return math.nan, math.nan, math.nan
    (model_ranks, model_ties), (real_ranks, real_ties) = ranks_of(model), ranks_of(reference)
    both = (
        ranks_of(2 * model_ranks * (2 * len(model) + 1) + 2 * real_ranks)[1]
        if model_ties and real_ties
        else 0
    )
    pairs = math.comb(len(model), 2)
    concordant = pairs - model_ties - real_ties + both - discordant
    kendall = (concordant - discordant) / math.sqrt((pairs - model_ties) * (pairs - real_ties))
    return float(_pearson(model, reference)), float(_pearson(model_ranks, real_ranks)), kendall


@dataclass(frozen=True)
class Regret:
    """Where the model's ties straddle place k, `mean` is over lots, and the ends are over tie-breaks."""

    mean: float
    least: float
    most: float


def regret(pool: Pool, k: int) -> Regret:
    """Returns the best real score, minus the best among the model's top k."""
    k = min(k, pool.size)
    sure = int(np.count_nonzero(pool.model > pool.model[k - 1]))
    tied = np.sort(pool.reference[pool.model == pool.model[k - 1]])[::-1]
    regrets = pool.reference.max() - np.maximum(tied, pool.reference[:sure].max(initial=-np.inf))
    least, most = float(regrets[0]), float(regrets[len(tied) - (k - sure)])
    return Regret(least if least == most else float(expected(regrets, [k - sure])[0]), least, most)


def resampled(
    side: Measured, by_start: Scores | None, alpha: float, own: np.random.Generator, of_starts: int
) -> Scores | None:
    """Draws [draw, candidate] scores that pass each limit with probability `alpha`, if there are limits.

    With `by_start` [start, candidate], sides that are given the same seed `of_starts` move together.
    """
    below, above = side.widths(alpha)
    if not np.maximum(below, above).max() < UNKNOWN:
        return None
    normal = own.standard_normal((DRAWS, len(side.score)))
    if by_start is not None:
        residuals = np.nan_to_num(by_start.T - side.score[:, None])
        sizes = np.linalg.norm(residuals, axis=1)
        varies = sizes > _ALIKE * np.abs(side.score)
        # Past a thousand starts, a smaller matrix with the same products serves.
        factors = residuals.T if residuals.shape[1] <= DRAWS else np.linalg.qr(residuals.T, mode="r")
        shared = np.random.default_rng(of_starts).standard_normal((DRAWS, len(factors))) @ factors
        normal[:, varies] = shared[:, varies] / sizes[varies]
    steps = np.where(normal > 0, above, below) / -special.ndtri(alpha)
    return np.asarray(np.clip(side.score + normal * steps, *side.ends))


@np.errstate(divide="ignore", invalid="ignore")
def metrics(model: Scores, real: Scores) -> Scores:
    """Returns the `METRICS` as [metric, row], for rows of a few candidates each."""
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
    """Correlates along the last axis, scaled so that no wild or tiny score is lost when it is squared."""
    a, b = ((side - side.mean(-1, keepdims=True)) / np.ptp(side, -1, keepdims=True) for side in (a, b))
    return np.asarray(np.clip(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)), -1, 1))


def resampled_limits(observed: float, draws: Scores, alpha: float) -> tuple[float, float]:
    """Returns the draws' quantiles joined with their mirror image, since noise biases metrics either way."""
    kept = draws[np.isfinite(draws)]
    if not (math.isfinite(observed) and len(kept)):
        return math.nan, math.nan
    half = float(np.abs(np.quantile(kept, [alpha, 1 - alpha]) - observed).max())
    return observed - half, observed + half


def fisher_limits(name: str, observed: float, size: int, alpha: float) -> tuple[float, float]:
    """Returns limits of a correlation among all the candidates of which these are a sample."""
    variance, lost = _FISHER[name]
    if size <= lost or not abs(observed) < 1 - ROUNDING:
        return math.nan, math.nan
    half = -float(special.ndtri(alpha)) * math.sqrt(variance / (size - lost))
    return math.tanh(math.atanh(observed) - half), math.tanh(math.atanh(observed) + half)


def mmrv_error(model: Scores, real: Scores) -> float:
    """Returns the MMRV's standard error over candidates, by the jackknife."""
    size = len(model)
    others = np.nonzero(~np.eye(size, dtype=bool))[1].reshape(size, size - 1)
    return float(metrics(model[others], real[others])[0].std()) * math.sqrt(size - 1)


def gain(model: Scores, real: Scores) -> Scores:
    """Returns what the model's pick of two random candidates earns over a pick by lot. Rows are draws."""
    size = model.shape[-1]
    weights = (2 * scipy.stats.rankdata(model, axis=-1) - size - 1) / (size * (size - 1))
    return np.asarray((weights * (real - real.mean(axis=-1, keepdims=True))).sum(axis=-1))


def gain_by_candidate(model: Scores, real: Scores) -> Scores:
    """Returns the same over the pairs that hold each candidate. Their mean is the gain."""
    order = np.argsort(model)
    below, up_to = (np.searchsorted(model[order], model, side) for side in ("left", "right"))
    sums = np.append(0.0, np.cumsum(real[order]))
    leads = (below + up_to - len(model)) * real - sums[below] + sums[-1] - sums[up_to]
    return np.asarray(leads / (2 * (len(model) - 1)))
