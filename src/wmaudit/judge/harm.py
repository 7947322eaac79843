"""What the model costs: the loss to a yardstick, its share of the achievable gain, and the tolerance."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.judge.criteria import CLEAN_SHARE, Criteria, unseen_share
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate, ratio

NO_GAIN = "The yardstick is not established to earn more than the baseline, so there is no gain to share."
_ROUNDING = 1e-10  # of an outcome: sums in another order differ, and that must not pass a tolerance of 0


@dataclass(frozen=True)
class Scale:
    """The sizes by which one task's differences are judged."""

    gain: float
    tolerance: float
    threshold: float  # the tolerance, with room for rounding

    @classmethod
    def of(cls, gains: Iterable[Floats], outcomes: Floats, tolerance: float | None) -> "Scale":
        """Take the gain as the largest of the leads over the baseline or, if none gains, the largest loss."""
        means = summaries.finite([summaries.mean(gain) for gain in gains])
        gain = float(means.max(initial=0.0) or -means.min(initial=0.0)) + 0.0
        tolerance = CLEAN_SHARE * gain if tolerance is None else tolerance
        rounding = _ROUNDING * float(np.abs(summaries.finite(outcomes)).max(initial=0.0))
        return cls(gain, tolerance, tolerance + rounding)

    @property
    def floor(self) -> float:
        """The least that undrawn cases are taken to differ, a tenth of the gain: agreement proves nothing."""
        return 2 * CLEAN_SHARE * self.gain

    def floor_of(self, sample: Floats) -> float:
        """Return the floor. Equal differences count as in a sign test: others may go as far the other way."""
        return max(self.floor, 2 * abs(summaries.mean(sample)) if summaries.deviation(sample) == 0 else 0.0)


@dataclass(frozen=True, eq=False)
class Harm:
    """From paired samples: the yardstick less the audited arm, and the yardstick less the baseline.

    Every upper limit holds even if the share u of starts that may have gone unseen lose `worst`:
    it is (1 - u) * upper + u * worst. A lower limit holds even if they lose nothing.
    """

    losses: Floats
    gains: Floats
    scale: Scale
    criteria: Criteria
    other_losses: Floats = field(default_factory=lambda: np.zeros(0))  # in cases that are not among those
    _by_alpha: dict[float | None, Estimate] = field(default_factory=dict, init=False)

    @cached_property
    def cases(self) -> int:
        return int(np.isfinite(self.losses).sum())

    @cached_property
    def worst(self) -> float:
        """The worst-case loss: the declared range, or else the whole gain or the most that any case lost."""
        if self.criteria.outcome_range:
            return self.criteria.width
        return float(summaries.finite(np.append(self.losses, self.other_losses)).max(initial=self.scale.gain))

    def loss(self, alpha: float | None = None) -> Estimate:
        if alpha not in self._by_alpha:
            self._by_alpha[alpha] = self._with_unseen(self.criteria.mean(self.losses, alpha=alpha), 1.0)
        return self._by_alpha[alpha]

    def upper_among(self, arms: int, alpha: float) -> float:
        """Return the upper limit if any of so many arms may be the one whose catastrophe went unseen."""
        loss, unseen = self.loss(alpha), unseen_share(self.cases, self.criteria.error_rate / arms)
        return float(np.maximum(loss.upper, (1 - unseen) * loss.mean + unseen * self.worst))

    @cached_property
    def share(self) -> Estimate | None:
        """The share lost, with Fieller's interval. There is none unless the gain is established."""
        found = ratio(self.losses, self.gains, lambda sample, spans: self.criteria.mean(sample, spans=spans))
        is_gain = self.criteria.mean(self.gains, self.scale.floor).lower > 0
        return self._with_unseen(found, summaries.mean(self.gains)) if found and is_gain else None

    def _with_unseen(self, seen: Estimate, unit: float) -> Estimate:
        unseen = unseen_share(self.cases, self.criteria.error_rate)
        # Limits from a declared range already allow for what was not seen.
        of_seen = seen.mean if self.criteria.outcome_range else seen.upper
        upper = (1 - unseen) * of_seen + unseen * max(self.worst / unit, of_seen)
        lower = np.minimum(seen.lower, seen.mean - unseen * (max(seen.mean, 0.0) + self.scale.floor / unit))
        return replace(seen, lower=float(lower), upper=float(np.maximum(seen.upper, upper)))
