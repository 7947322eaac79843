"""Scores with what is known of their precision, and each one's confidence limits."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from wmaudit.stats.inversions import Scores

# The half-width where nothing is known. It is finite so that sums and squares stay defined.
UNKNOWN = 1e150

Kind = Literal["exact", "trials", "standard-errors", "episodes"]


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
        """What no outcome lies beyond."""
        rates = min(self.sign, 0.0), max(self.sign, 0.0)
        return self.bounds or (rates if self.kind == "trials" else (-math.inf, math.inf))

    @property
    def exact(self) -> bool:
        return self.kind == "exact"

    def repeated(self, factor: float) -> Measured:
        """The same scores, as if they came from `factor` times the trials."""
        return replace(self, trials=self.trials * factor, se=self.se / factor**0.5)

    def widths(self, tail: float) -> tuple[Scores, Scores]:
        """How far below and above each score its limits lie. Each is wrong with probability `tail`."""
        if self.exact:
            return np.zeros(len(self.score)), np.zeros(len(self.score))
        if self.kind == "trials":
            below, above = ((self.ends[1] - self.ends[0]) * part for part in self._clopper_pearson(tail))
            return (below, above) if self.sign > 0 else (above, below)
        if self.extremes is not None:
            (low, high), (least, most) = self.ends, self.extremes
            below, above = self._towards(low, most, tail), self._towards(high, least, tail)
            return np.fmin(below, high - low), np.fmin(above, high - low)
        sizes, which = np.unique(self.trials, return_inverse=True)
        t = -np.where(np.isnan(sizes), special.ndtri(tail), special.stdtrit(sizes - 1, tail))[which]
        below = above = t * self.se
        if self.kind == "episodes":
            # As in `intervals.estimate`: wider towards the longer tail, and never 0 for episodes that agree.
            # The skewness counts three times, since a sample shows little of a long tail.
            shift = 3 * self.skew * (2 * t**2 + 1) / (6 * np.sqrt(self.trials)) * self.se
            least = (1 - (2 * tail) ** (1 / self.trials)) * self.reach
            below, above = (np.maximum(t * self.se + np.maximum(side * shift, 0), least) for side in (-1, 1))
        return np.fmin(below, UNKNOWN), np.fmin(above, UNKNOWN)

    @np.errstate(divide="ignore", invalid="ignore")
    def _towards(self, end: float, furthest: Scores, tail: float) -> Scores:
        """Gaffke's limit: a quantile of the sample's mean under random weights, with one more at `end`.

        The quantile is of the Beta law with those two moments. For two outcomes it is Clopper-Pearson's.
        """
        n, span = self.trials, np.abs(furthest - end)
        mean = np.abs(self.score - end) / span
        centre = mean * n / (n + 1)
        squares = (np.nan_to_num(self.se) / span) ** 2 * n * (n - 1) + mean * centre
        size = centre * (1 - centre) * (n + 1) * (n + 2) / squares - 1
        limit = special.betaincinv(centre * size, (1 - centre) * size, tail)
        return np.where(span > 0, np.maximum(mean - limit, 0) * span, 0.0)

    def _clopper_pearson(self, tail: float) -> tuple[Scores, Scores]:
        rate, trials, which = self._distinct_rates
        wins, losses = rate * trials, (1 - rate) * trials
        lower = np.where(wins > 0, special.betaincinv(wins, losses + 1, tail), 0)
        upper = np.where(losses > 0, 1 - special.betaincinv(losses, wins + 1, tail), 1)
        return (rate - lower)[which], (upper - rate)[which]

    @cached_property
    def _distinct_rates(self) -> tuple[Scores, Scores, NDArray[np.intp]]:
        """A beta quantile is slow, and a long table repeats few rates. Unknown trials count as none."""
        low, high = sorted(self.sign * end for end in self.ends)
        rates, rate = np.unique((self.sign * self.score - low) / (high - low), return_inverse=True)
        sizes, size = np.unique(np.nan_to_num(self.trials), return_inverse=True)
        both, which = np.unique(rate * len(sizes) + size, return_inverse=True)
        return rates[both // len(sizes)], sizes[both % len(sizes)], which
