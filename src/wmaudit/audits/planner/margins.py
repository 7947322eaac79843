"""A duel in each case, into the mean inversion and the mean loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.audits.planner.records import Duel
from wmaudit.core.arrays import Flags, Floats
from wmaudit.experiment.claims import difference
from wmaudit.stats import betting, summaries
from wmaudit.stats.intervals import ALPHA, Estimate, estimate, smaller_of

_BETTING_TAIL = ALPHA / 10  # at most, beside Student's


def smaller_margin(model: ArrayLike, reference: ArrayLike, has_unit: bool) -> Floats:
    """A margin with no unit need only be positive."""
    if has_unit:
        return np.asarray(np.minimum(model, reference))
    return np.where(np.less_equal(model, 0), 0.0, reference)


@dataclass(frozen=True)
class Scale:
    """What all of an audit's figures share. If `signed`, a single case may be inverted by luck."""

    signed: bool
    has_unit: bool
    spread: float
    reach: float

    def mean(self, values: Floats, tail: float, widths: float = 1.0) -> Estimate:
        """`widths` is how many times a value can span the range of outcomes."""
        return estimate(values, spread=self.spread, tail=tail, reach=widths * self.reach)


@dataclass(frozen=True)
class Margins:
    model: Floats  # for the favourite
    reference: Floats  # for the rival
    is_sure: Flags
    scale: Scale

    @classmethod
    def of(cls, duels: Sequence[Duel], scale: Scale, weights: ArrayLike = 1.0) -> Self:
        model, reference = np.reshape(
            [(each.model_margin, each.reference_margin) for each in duels], (-1, 2)
        ).T
        is_sure = np.array([each.is_sure for each in duels], bool)
        return cls(model * np.asarray(weights), reference * np.asarray(weights), is_sure, scale)

    @property
    def unforeseen(self) -> Floats:
        """The part of the rival's lead that the model did not predict. For an exact one its mean is 0."""
        return difference(self.reference, -self.model) if self.scale.has_unit else self.reference

    @property
    def inversions(self) -> Floats:
        return np.maximum(smaller_margin(self.model, self.reference, self.scale.has_unit), 0.0)

    @property
    def sure_inversions(self) -> Floats:
        return np.asarray(self.inversions * self.is_sure)

    def inversion(self, tail: float = ALPHA / 2) -> Estimate:
        scale = self.scale
        if not scale.signed:
            figure = scale.mean(self.inversions, tail)
        elif scale.has_unit:
            # The smaller of two noisy margins is biased within a case; their means are not.
            figure = smaller_of(scale.mean(self.model, tail), scale.mean(self.reference, tail))
        else:
            figure = scale.mean(self.reference, tail)
            if not estimate(self.model, tail=tail).lower > 0:
                figure = replace(figure, lower=min(figure.lower, 0.0))
        return self._with_bet(figure, self.sure_inversions, tail).clipped(0.0)

    def loss(self, tail: float = ALPHA / 2) -> Estimate:
        """What the rival earns over the favourite, as far as the model's error accounts for it."""
        lead = self.scale.mean(self.reference, tail)
        if self.scale.signed:
            lead = smaller_of(lead, self.scale.mean(self.unforeseen, tail, 2))
        return self._with_bet(lead, np.maximum(self.reference, 0.0) * self.is_sure, tail)

    def _with_bet(self, figure: Estimate, sure: Floats, tail: float) -> Estimate:
        """A few catastrophes widen Student's interval as fast as they raise the mean. Betting finds them."""
        if not math.isfinite(figure.lower):
            return figure
        least = betting.lower_limit(sure, min(tail, _BETTING_TAIL), betting.FOR_RARE)
        if self.scale.signed:  # the other cases must not make up for these
            least = min(least, summaries.mean(self.reference), summaries.mean(self.unforeseen))
        if not least > max(figure.lower, 0.0):
            return figure
        return replace(figure, mean=max(figure.mean, least), lower=least, upper=max(figure.upper, least))
