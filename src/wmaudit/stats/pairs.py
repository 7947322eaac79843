"""The inversion of every ordered pair of candidates: as observed, or at a confidence limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from wmaudit.stats.inversions import Scores, best_lower_rivals, best_rivals, count_inversions
from wmaudit.stats.measurements import Measured

# Up to this many candidates, every pair gets an interval of its own. Beyond it, candidates get intervals
# and a sweep compares them, which is more cautious and takes O(n log n).
PAIRWISE = 200

# Ways to divide a normal quantile between two candidates, as (z cos θ, z sin θ). Reversed, they swap.
_SHARES = np.cos(np.radians([12, 26, 39, 51, 64, 78]))


@dataclass(frozen=True)
class Margins:
    """`score[i] - score[j]`, moved in `direction` by the half-widths `first[i]` and `second[j]`.

    Half-widths add in quadrature, which for normal errors is the worst way to divide the quantile. A rate
    near 0 or 1 is far from normal, so for rates several divisions are tried too, as `splits`.
    Wherever `paired` is not NaN, it holds the margin instead.
    """

    score: Scores
    first: Scores
    second: Scores
    direction: int = 0
    pairwise: bool = True
    splits: Sequence[tuple[Scores, Scores]] = ()
    paired: Scores | None = None

    @classmethod
    def at(cls, side: Measured, direction: int, tail: float, pairwise: bool) -> Margins:
        if not direction or side.exact:
            return cls(side.score, side.score, side.score, paired=side.margins(0, tail))
        if (paired := side.margins(direction, tail)) is not None and not np.isnan(paired).any():
            return cls(side.score, side.score, side.score, paired=paired)
        is_bounded = pairwise and np.isfinite(side.ends[0])
        parts: list[float] = special.ndtr(_SHARES * special.ndtri(tail)).tolist() if is_bounded else []
        below, above = zip(*(side.widths(part) for part in [tail, *parts]), strict=True)
        first, second = (above, below) if direction > 0 else (below, above)
        splits = list(zip(first[1:], second[:0:-1], strict=True))
        return cls(side.score, first[0], second[0], direction, pairwise, splits, paired)

    def __call__(self, i: Any, j: Any) -> Scores:
        if self.paired is None:
            return self._unpaired(i, j)
        places = np.arange(len(self.score))
        margin = self.paired[places[i], places[j]]
        return np.where(np.isnan(margin), self._unpaired(i, j), margin)

    def _unpaired(self, i: Any, j: Any) -> Scores:
        margin: Scores = self.score[i] - self.score[j]
        if not self.direction:
            return margin
        a, b = self.first[i], self.second[j]
        width: Scores = np.sqrt(a**2 + b**2) if self.pairwise else a + b
        for first, second in self.splits:
            width = np.maximum(width, first[i] + second[j])
        return margin + self.direction * width

    def ends(self) -> tuple[Scores, Scores]:
        """Each candidate's score where it is the first of a pair, and where it is the second."""
        return self.score + self.direction * self.first, self.score - self.direction * self.second


class Inversions:
    """For each pair (i, j), the smaller of the model's margin for i and the reference's margin for j.

    With `ranks`, the model's margin has no unit: it need only be positive, and the size is the reference's.
    `direction` is -1 for lower limits, +1 for upper ones, and 0 for what was observed.
    """

    def __init__(
        self,
        model: Measured,
        reference: Measured,
        *,
        ranks: bool,
        direction: int = 0,
        tails: tuple[float, float] = (0.0, 0.0),
        pairwise: bool = True,
    ) -> None:
        self._model, self._reference = (
            Margins.at(side, direction, tail, pairwise)
            for side, tail in zip((model, reference), tails, strict=True)
        )
        self._ranks, self._n = ranks, len(model.score)

    def __call__(self, i: Any, j: Any) -> Scores:
        by_model, by_reference = self._model(i, j), self._reference(j, i)
        sizes = np.where(by_model > 0, by_reference, 0) if self._ranks else np.minimum(by_model, by_reference)
        return np.asarray(sizes)

    def gap(self) -> float:
        """Beyond `PAIRWISE`, an upper limit also pairs each candidate with itself, which only raises it."""
        return max(float(self._by_candidate.max()), 0.0)

    def gap_of_distinct(self) -> float:
        """The gap without those pairs, at log n times the cost: two candidates differ in some bit."""
        if self._n <= PAIRWISE:
            return self.gap()
        model, reference, rival_model, rival_reference = self._ends
        halves = (
            np.arange(self._n) >> bit & 1 == one
            for bit in range((self._n - 1).bit_length())
            for one in (0, 1)
        )
        sweeps = (self._sweep(model[h], reference[h], rival_model[~h], rival_reference[~h]) for h in halves)
        return max(0.0, *(float(sizes.max()) for sizes in sweeps))

    def members(self, above: float) -> NDArray[np.bool_]:
        """Which of a few candidates are in a pair that is larger."""
        larger = self._matrix > above
        return np.asarray(larger.any(axis=0) | larger.any(axis=1))

    def count(self, above: float) -> int:
        if self._n <= PAIRWISE:
            return int(np.count_nonzero(self._matrix > above))
        model, reference, rival_model, rival_reference = self._ends
        some = self._by_candidate > above
        lead = model[some] - (0 if self._ranks else above)
        return (
            count_inversions(lead, reference[some] + above, rival_model, rival_reference) if len(lead) else 0
        )

    def worst(self, most: int, above: float) -> list[tuple[int, int]]:
        """The largest pairs, in order. Their first members are among the `most` worst candidates."""
        firsts = _largest(self._by_candidate, most, above)
        if self._n <= PAIRWISE:
            places = _largest(self._matrix[firsts].ravel(), most, above).tolist()
            return [(int(firsts[place // self._n]), place % self._n) for place in places]
        pairs: list[tuple[float, int, int]] = []
        for i in firsts.tolist():
            least = -pairs[-1][0] if len(pairs) == most else above
            if self._by_candidate[i] <= least:
                break
            sizes = self(i, slice(None))
            pairs = sorted([*pairs, *((-sizes[j], i, j) for j in _largest(sizes, most, least).tolist())])[
                :most
            ]
        return [(i, j) for _, i, j in pairs]

    @cached_property
    def _matrix(self) -> Scores:
        sizes = self(np.s_[:, None], np.s_[None, :])
        np.fill_diagonal(sizes, 0)
        return sizes

    @cached_property
    def _ends(self) -> tuple[Scores, Scores, Scores, Scores]:
        (model, rival_model), (rival_reference, reference) = self._model.ends(), self._reference.ends()
        return model, reference, rival_model, rival_reference

    @cached_property
    def _by_candidate(self) -> Scores:
        return np.asarray(self._matrix.max(axis=1)) if self._n <= PAIRWISE else self._sweep(*self._ends)

    def _sweep(self, *ends: Scores) -> Scores:
        return best_lower_rivals(*ends) if self._ranks else best_rivals(*ends)[0]


def _largest(sizes: Scores, most: int, above: float) -> NDArray[np.intp]:
    """Ties go to the first, so that the result does not depend on how NumPy partitions."""
    places = np.flatnonzero(sizes > above)
    if len(places) > most:
        places = places[sizes[places] >= np.partition(sizes[places], -most)[-most]]
    return places[np.argsort(-sizes[places], kind="stable")[:most]]
