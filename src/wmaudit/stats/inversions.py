"""Value inversions in a finite set of scores: as observed, or at the scores' confidence limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from wmaudit.core.arrays import Floats

Scores = NDArray[np.float64]

# The half-width where nothing is known. It is finite so that sums and squares stay defined.
UNKNOWN = 1e150

Kind = Literal["exact", "trials", "standard-errors", "episodes"]

# Up to this many candidates, every pair gets an interval of its own. Beyond it, candidates get intervals
# and a sweep compares them, which is more cautious and takes O(n log n).
PAIRWISE = 200

_OF_SKEW = 3  # times a sample's skewness, since it shows little of a long tail

# Ways to divide a normal quantile between two candidates, as (z cos θ, z sin θ). Reversed, they swap.
_SHARES = np.cos(np.radians([12, 26, 39, 51, 64, 78]))


def best_rivals(
    model: Scores, reference: Scores, rival_model: Scores, rival_reference: Scores
) -> tuple[Scores, NDArray[np.intp]]:
    """Finds each i's largest `min(model[i] - rival_model[j], rival_reference[j] - reference[i])`, and its j.

    It takes O(n log n). Along the rivals' Pareto front the first margin falls and the second rises, so the
    best rival is next to where they cross.
    """
    # A plain sort is much faster than one on two keys, and discards most rivals first.
    order = np.argsort(rival_model)
    order = np.sort(order[~(rival_reference[order] < np.maximum.accumulate(rival_reference[order]))])
    order = order[np.lexsort((-rival_reference[order], rival_model[order]))]
    record = np.maximum.accumulate(rival_reference[order])
    front = order[np.r_[True, record[1:] > record[:-1]]]
    crossing = np.searchsorted(rival_model[front] + rival_reference[front], model + reference)
    rivals = front[np.clip(crossing + np.array([[-1], [0]]), 0, len(front) - 1)]
    margins = np.minimum(model - rival_model[rivals], rival_reference[rivals] - reference)
    better, items = margins.argmax(axis=0), np.arange(len(model))
    return margins[better, items], rivals[better, items]


def worst_inversion(*, model: Scores, reference: Scores) -> tuple[float, int, int]:
    """Returns the set's gap, the item that the model prefers, and the item that the reference prefers."""
    margins, rivals = best_rivals(model, reference, model, reference)
    item = int(margins.argmax())
    return max(float(margins[item]), 0.0), item, int(rivals[item])


def same_order(*, model: Scores, reference: Scores, model_tie: float, reference_tie: float) -> bool:
    """Says whether the two agree on every comparison. Scores no further apart than `*_tie` are tied."""

    def ranks(scores: Scores, tie: float) -> NDArray[np.intp] | None:
        ordered = np.sort(scores)
        starts = np.flatnonzero(np.r_[True, np.diff(ordered) > tie])
        # A long chain of near ties is no tie.
        if (np.maximum.reduceat(ordered, starts) - ordered[starts] > tie).any():
            return None
        return np.searchsorted(ordered[starts], scores, side="right")

    first, second = ranks(model, model_tie), ranks(reference, reference_tie)
    return first is not None and second is not None and np.array_equal(first, second)


def best_lower_rivals(
    model: Scores, reference: Scores, rival_model: Scores, rival_reference: Scores
) -> Scores:
    """Finds each i's largest `rival_reference[j] - reference[i]` where `rival_model[j] < model[i]`."""
    order = np.argsort(rival_model)
    record = np.r_[-np.inf, np.maximum.accumulate(rival_reference[order])]
    return np.asarray(record[_places(rival_model[order], model, "left")] - reference)


def count_inversions(model: Scores, reference: Scores, rival_model: Scores, rival_reference: Scores) -> int:
    """Counts the pairs with `model[i] > rival_model[j]` and `rival_reference[j] > reference[i]`.

    Each i asks how many ranks in a prefix of the rivals reach a threshold. A wavelet matrix answers all of
    them together, one bit of the rank at a time, in O(n log n).
    """
    by_model, asking = np.argsort(rival_model), np.argsort(model)
    rivals = rival_reference[by_model]
    by_reference = np.argsort(rivals)
    ranks = np.empty(len(rivals), dtype=np.int32)
    ranks[by_reference] = np.arange(len(rivals))
    end = np.searchsorted(rival_model[by_model], model[asking]).astype(np.int32)
    threshold = _places(rivals[by_reference], reference[asking], "right").astype(np.int32)
    start, ones, total = np.zeros_like(end), np.zeros(len(ranks) + 1, dtype=np.int32), 0
    for bit in reversed(range(len(ranks).bit_length())):
        high, wants_high = (ranks & (1 << bit)) > 0, (threshold & (1 << bit)) > 0
        np.cumsum(high, out=ones[1:])
        before, through, zeros = ones.take(start), ones.take(end), len(ranks) - int(ones[-1])
        total += int(((through - before) * ~wants_high).sum(dtype=np.int64))
        start = np.where(wants_high, zeros + before, start - before)
        end = np.where(wants_high, zeros + through, end - through)
        ranks = np.concatenate([ranks.compress(~high), ranks.compress(high)])
    return total + int((end - start).sum(dtype=np.int64))


def _places(ordered: Scores, values: Scores, side: Literal["left", "right"]) -> NDArray[np.intp]:
    """Does as `searchsorted`, which is several times faster on a large array when it is asked in order."""
    order = np.argsort(values)
    places = np.empty(len(values), dtype=np.intp)
    places[order] = np.searchsorted(ordered, values[order], side=side)
    return places


@dataclass(frozen=True)
class Measured:
    """One score a candidate. NaN in `trials` or `se` means that it is not known.

    The kind `trials` is a success rate, stored as `sign * rate`. For `episodes`, `skew` is each sample's
    skewness, and `reach` is how far from the others an episode that was not seen might lie.
    With declared `bounds`, in the scores' own sign, `extremes` holds each sample's lowest and highest.
    """

    kind: Kind
    score: Scores
    trials: Scores
    se: Scores
    skew: Scores
    reach: Scores
    sign: float = 1.0
    bounds: tuple[float, float] | None = None
    extremes: Scores | None = None

    def __getitem__(self, index: slice | NDArray[np.intp]) -> Measured:
        parts = (self.score, self.trials, self.se, self.skew, self.reach)
        score, trials, se, skew, reach = (part[index] for part in parts)
        extremes = None if self.extremes is None else self.extremes[:, index]
        return Measured(self.kind, score, trials, se, skew, reach, self.sign, self.bounds, extremes)

    @property
    def ends(self) -> tuple[float, float]:
        """Returns the range that no outcome lies beyond."""
        rates = min(self.sign, 0.0), max(self.sign, 0.0)
        return self.bounds or (rates if self.kind == "trials" else (-math.inf, math.inf))

    @property
    def exact(self) -> bool:
        return self.kind == "exact"

    def repeated(self, factor: float) -> Measured:
        """Returns the same scores, as if they came from `factor` times the trials."""
        return replace(self, trials=self.trials * factor, se=self.se / factor**0.5)

    def widths(self, alpha: float) -> tuple[Scores, Scores]:
        """Returns how far below and above each score its limits lie. Each misses with probability `alpha`."""
        if self.exact:
            return np.zeros(len(self.score)), np.zeros(len(self.score))
        if self.kind == "trials":
            below, above = ((self.ends[1] - self.ends[0]) * part for part in self._clopper_pearson(alpha))
            return (below, above) if self.sign > 0 else (above, below)
        if self.extremes is not None:
            (low, high), (least, most) = self.ends, self.extremes
            below, above = self._towards(low, most, alpha), self._towards(high, least, alpha)
            return np.fmin(below, high - low), np.fmin(above, high - low)
        sizes, which = np.unique(self.trials, return_inverse=True)
        t = -np.where(np.isnan(sizes), special.ndtri(alpha), special.stdtrit(sizes - 1, alpha))[which]
        below = above = t * self.se
        if self.kind == "episodes":
            # As in `intervals.estimate`: wider towards the longer tail, and never 0 for episodes that agree.
            shift = _OF_SKEW * self.skew * (2 * t**2 + 1) / (6 * np.sqrt(self.trials)) * self.se
            least = (1 - (2 * alpha) ** (1 / self.trials)) * self.reach
            below, above = (np.maximum(t * self.se + np.maximum(side * shift, 0), least) for side in (-1, 1))
        return np.fmin(below, UNKNOWN), np.fmin(above, UNKNOWN)

    @np.errstate(divide="ignore", invalid="ignore")
    def _towards(self, end: float, furthest: Scores, alpha: float) -> Scores:
        """Finds Gaffke's limit: a quantile of the sample's mean under random weights, with one more at `end`.

        The quantile is of the Beta law with those two moments. For two outcomes it is Clopper-Pearson's.
        """
        n, span = self.trials, np.abs(furthest - end)
        mean = np.abs(self.score - end) / span
        centre = mean * n / (n + 1)
        squares = (np.nan_to_num(self.se) / span) ** 2 * n * (n - 1) + mean * centre
        size = centre * (1 - centre) * (n + 1) * (n + 2) / squares - 1
        limit = special.betaincinv(centre * size, (1 - centre) * size, alpha)
        return np.where(span > 0, np.maximum(mean - limit, 0) * span, 0.0)

    def _clopper_pearson(self, alpha: float) -> tuple[Scores, Scores]:
        rate, trials, which = self._distinct_rates
        wins, losses = rate * trials, (1 - rate) * trials
        lower = np.where(wins > 0, special.betaincinv(wins, losses + 1, alpha), 0)
        upper = np.where(losses > 0, 1 - special.betaincinv(losses, wins + 1, alpha), 1)
        return (rate - lower)[which], (upper - rate)[which]

    @cached_property
    def _distinct_rates(self) -> tuple[Scores, Scores, NDArray[np.intp]]:
        """Finds the distinct rates, since a beta quantile is slow. Unknown trials count as none."""
        low, high = sorted(self.sign * end for end in self.ends)
        rates, rate = np.unique((self.sign * self.score - low) / (high - low), return_inverse=True)
        sizes, size = np.unique(np.nan_to_num(self.trials), return_inverse=True)
        both, which = np.unique(rate * len(sizes) + size, return_inverse=True)
        return rates[both // len(sizes)], sizes[both % len(sizes)], which


@dataclass(frozen=True)
class Margins:
    """`score[i] - score[j]`, moved in `direction` by the half-widths `first[i]` and `second[j]`.

    Half-widths add in quadrature, which for normal errors is the worst way to divide the quantile. A rate
    near 0 or 1 is far from normal, so for rates several divisions are tried too, as `splits`.
    """

    score: Scores
    first: Scores
    second: Scores
    direction: int = 0
    pairwise: bool = True
    splits: Sequence[tuple[Scores, Scores]] = ()

    @classmethod
    def at(cls, side: Measured, direction: int, alpha: float, pairwise: bool) -> Margins:
        if not direction or side.exact:
            return cls(side.score, side.score, side.score)
        is_bounded = pairwise and np.isfinite(side.ends[0])
        parts: list[float] = special.ndtr(_SHARES * special.ndtri(alpha)).tolist() if is_bounded else []
        below, above = zip(*(side.widths(part) for part in [alpha, *parts]), strict=True)
        first, second = (above, below) if direction > 0 else (below, above)
        splits = list(zip(first[1:], second[:0:-1], strict=True))
        return cls(side.score, first[0], second[0], direction, pairwise, splits)

    def __call__(self, i: Any, j: Any) -> Scores:
        margin: Scores = self.score[i] - self.score[j]
        if not self.direction:
            return margin
        a, b = self.first[i], self.second[j]
        width: Scores = np.sqrt(a**2 + b**2) if self.pairwise else a + b
        for first, second in self.splits:
            width = np.maximum(width, first[i] + second[j])
        return margin + self.direction * width

    def ends(self) -> tuple[Scores, Scores]:
        """Returns each candidate's score where it is the first of a pair, and where it is the second."""
        return self.score + self.direction * self.first, self.score - self.direction * self.second


def size_of(by_model: Floats, by_reference: Floats, ranks: bool) -> Scores:
    """Returns the smaller of the model's margin for one candidate and the reference's margin for the other.

    With `ranks`, the model's margin has no unit: it need only be positive, and the size is the reference's.
    """
    sizes = np.where(by_model > 0, by_reference, 0) if ranks else np.minimum(by_model, by_reference)
    return np.asarray(sizes, dtype=float)


class Inversions:
    """The size of each ordered pair of a few candidates. The model prefers the first."""

    def __init__(self, sizes: Scores) -> None:
        self._sizes = np.nan_to_num(sizes)
        np.fill_diagonal(self._sizes, 0)

    def __call__(self, i: Any, j: Any) -> Scores:
        return np.asarray(self._sizes[i, j])

    def gap(self) -> float:
        return float(self._sizes.max())

    def count(self, above: float) -> int:
        return int(np.count_nonzero(self._sizes > above))

    def worst(self, most: int, above: float) -> list[tuple[int, int]]:
        return [
            divmod(place, len(self._sizes)) for place in _largest(self._sizes.ravel(), most, above).tolist()
        ]


class SweptInversions:
    """The same for many candidates, with no matrix."""

    def __init__(self, model: Margins, reference: Margins, ranks: bool) -> None:
        self._model, self._reference, self._ranks = model, reference, ranks
        (own_model, rival_model), (rival_reference, own_reference) = model.ends(), reference.ends()
        self._ends = own_model, own_reference, rival_model, rival_reference
        self._by_candidate = self._sweep(*self._ends)

    def __call__(self, i: Any, j: Any) -> Scores:
        return size_of(self._model(i, j), self._reference(j, i), self._ranks)

    def gap(self) -> float:
        """Returns the largest size. An upper limit pairs a candidate with itself too, which raises it."""
        return max(float(self._by_candidate.max()), 0.0)

    def gap_of_distinct(self) -> float:
        """Returns the gap without those pairs, at log n times the cost: two candidates differ in some bit."""
        model, reference, rival_model, rival_reference = self._ends
        bits = range((len(model) - 1).bit_length())
        halves = (np.arange(len(model)) >> bit & 1 == one for bit in bits for one in (0, 1))
        sweeps = (self._sweep(model[h], reference[h], rival_model[~h], rival_reference[~h]) for h in halves)
        return max(0.0, *(float(sizes.max()) for sizes in sweeps))

    def count(self, above: float) -> int:
        model, reference, *rivals = self._ends
        some = self._by_candidate > above
        lead = model[some] - (0 if self._ranks else above)
        return count_inversions(lead, reference[some] + above, *rivals) if len(lead) else 0

    def worst(self, most: int, above: float) -> list[tuple[int, int]]:
        """Returns the largest pairs, in order. Their first members are among the `most` worst candidates."""
        pairs: list[tuple[float, int, int]] = []
        for i in _largest(self._by_candidate, most, above).tolist():
            least = -pairs[-1][0] if len(pairs) == most else above
            if self._by_candidate[i] <= least:
                break
            sizes = self(i, slice(None))
            pairs += [(-sizes[j], i, j) for j in _largest(sizes, most, least).tolist()]
            pairs = sorted(pairs)[:most]
        return [(i, j) for _, i, j in pairs]

    def _sweep(self, *ends: Scores) -> Scores:
        return best_lower_rivals(*ends) if self._ranks else best_rivals(*ends)[0]


AnyInversions = Inversions | SweptInversions


def inversions(
    model: Measured,
    reference: Measured,
    ranks: bool,
    direction: int = 0,
    alpha: float = 0.0,
    pairwise: bool = True,
) -> AnyInversions:
    """Sizes every pair: at lower limits if `direction` is -1, upper ones if +1, and as observed if 0."""
    by_model, by_reference = (Margins.at(side, direction, alpha, pairwise) for side in (model, reference))
    if len(model.score) > PAIRWISE:
        return SweptInversions(by_model, by_reference, ranks)
    rows, columns = np.s_[:, None], np.s_[None, :]
    return Inversions(size_of(by_model(rows, columns), by_reference(columns, rows), ranks))


def _largest(sizes: Scores, most: int, above: float) -> NDArray[np.intp]:
    """Returns the places of the largest. Ties go to the first, however NumPy partitions."""
    places = np.flatnonzero(sizes > above)
    if len(places) > most:
        places = places[sizes[places] >= np.partition(sizes[places], -most)[-most]]
    return places[np.argsort(-sizes[places], kind="stable")[:most]]
