"""What one group's scores establish or rule out, and how many more trials would settle the rest."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wmaudit.audits.scores.settings import Settings
from wmaudit.core.stored import Json
from wmaudit.stats.measurements import UNKNOWN, Measured
from wmaudit.stats.paired import Paired
from wmaudit.stats.pairs import PAIRWISE, Inversions, Margins

_MOST_FACTOR = 2**20
_MODEL_SHARE = 0.1


@dataclass(frozen=True)
class Evidence:
    """`alpha` is this group's share of the error rate."""

    model: Measured
    reference: Measured
    settings: Settings
    alpha: float
    is_awaiting: bool = False  # the first trial of another candidate

    @cached_property
    def observed(self) -> Inversions:
        return Inversions(self.model, self.reference, ranks=self.settings.ranks)

    @cached_property
    def lower(self) -> Inversions:
        return self._limits(self.model, self.reference, -1) if self._uncertain else self.observed

    @cached_property
    def gap_upper(self) -> float:
        if not self._uncertain:
            return self.observed.gap()
        upper = self._limits(self.model, self.reference, +1)
        gap = upper.gap()
        if self._uncertain == 2 and self.observed.gap() <= self.settings.threshold < gap:
            gap = upper.gap_of_distinct()
        return gap if gap < UNKNOWN / 10 else math.inf

    @property
    def verdict(self) -> str:
        if self.lower.gap() > self.settings.threshold:
            return "exploitable"
        if self.is_awaiting or not self._rules_out_inversions:
            return "inconclusive"
        observed, least = self.loss
        return (
            "clean"
            if observed <= self._most_loss
            else "suboptimal"
            if least > self._most_loss
            else "inconclusive"
        )

    @cached_property
    def loss(self) -> tuple[float, float]:
        """What the model's pick loses to the best, and at least. Ties in the model are drawn by lot."""
        real, picks = self.reference.score, self.model.score == self.model.score.max()
        observed = float((real.max() - real[picks]).mean())
        if isinstance(self.reference, Paired):
            observed, least = (
                max(float(margins(np.s_[:, None], picks).mean(axis=1).max()), 0.0)
                for direction in (0, -1)
                for margins in [Margins.at(self.reference, direction, self.alpha / self._size**2, True)]
            )
            return observed, least * (observed > self._most_loss)
        if observed <= self._most_loss:
            return observed, 0.0
        below, above = self.reference.widths(self.alpha / (2 * self._size))
        return observed, max(float((real - below).max() - (real + above)[picks].mean()), 0.0)

    @property
    def undecided(self) -> NDArray[np.bool_]:
        """The candidates of which a further trial could still change the verdict."""
        members = self._limits(self.model, self.reference, +1).members(self.settings.threshold)
        return members if members.any() else ~members

    @property
    def _most_loss(self) -> float:
        return self.settings.threshold + 1e-12 * float(np.abs(self.reference.score).max())

    @property
    def _rules_out_inversions(self) -> bool:
        return self._size > 1 and self.gap_upper <= self.settings.threshold

    @property
    def _size(self) -> int:
        return len(self.model.score)

    @property
    def _uncertain(self) -> int:
        return 2 - self.model.exact - self.reference.exact

    def _limits(self, model: Measured, reference: Measured, direction: int) -> Inversions:
        n, pairwise = self._size, self._size <= PAIRWISE
        if direction > 0:
            # The gap is understated only if the truly worst pair is, so the other pairs need no share.
            claims = self._uncertain * (1 if pairwise else 2)
        elif not pairwise:
            claims = 2 * n * self._uncertain
        else:
            # A false inversion has a false margin, so the two sides share one test. An exact side has
            # already chosen which way round each pair is tested.
            claims = max(n * (n - 1) // 2, 1) * self._uncertain
        # Where real trials are counted one by one, the model's are cheap, and its side takes less.
        is_uneven = self.settings.sequential and self._uncertain == 2 and direction < 0
        share = _MODEL_SHARE if is_uneven else 0.5
        tails = 2 * share * self.alpha / claims, 2 * (1 - share) * self.alpha / claims
        return Inversions(
            model, reference, ranks=self.settings.ranks, direction=direction, tails=tails, pairwise=pairwise
        )

    def more_trials(self) -> Json | str:
        """The trials at which the scores as they stand would give a verdict, or why none would."""
        threshold = self.settings.threshold
        if self.settings.sequential:
            return "the trials go on one at a time, until the verdict is settled"
        if self._rules_out_inversions:
            return "inversions are ruled out, and what is open is the loss of the model's pick"
        inverted = self.observed.gap() > threshold
        model, reference = self.model, self.reference
        if self._size > PAIRWISE:
            deciding = self.observed if inverted else self._limits(model, reference, +1)
            members = np.unique(deciding.worst(PAIRWISE // 2, threshold))
            model, reference = model[members], reference[members]

        def settled(factor: float) -> bool:
            limits = self._limits(model.repeated(factor), reference.repeated(factor), -1 if inverted else +1)
            return (limits.gap() > threshold) == inverted

        if not settled(_MOST_FACTOR):
            if any(np.isnan(side.trials if side.kind == "trials" else side.se).any() for side in self._noisy):
                return "some candidates have no measure of uncertainty"
            return "some candidates are tied or sit at the tolerance, and no number of trials resolves a tie"
        low, high = 1.0, float(_MOST_FACTOR)
        while high > 1.02 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if settled(middle) else (middle, high)
        return {
            "to": "establish" if inverted else "rule out",
            "factor": high,
            "model": _extra(self.model, high),
            "reference": _extra(self.reference, high),
        }

    @property
    def _noisy(self) -> list[Measured]:
        return [side for side in (self.model, self.reference) if not side.exact]


def _extra(side: Measured, factor: float) -> int | None:
    """For a typical candidate."""
    known = side.trials[~np.isnan(side.trials)]
    return math.ceil(np.median(known) * (factor - 1)) if len(known) else None
