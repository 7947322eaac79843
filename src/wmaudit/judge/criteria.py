"""What counts as evidence: the error rate, the tolerance, and the kind of interval."""

import math
from typing import Annotated, Self

import numpy as np
import pydantic

from wmaudit.core.arguments import Options, Switch, checked_by, interval, real, whole
from wmaudit.core.arrays import Floats
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, UNBOUNDED, Estimate, confidence_sequence, estimate

CLEAN_SHARE = 0.05  # of the achievable gain: the least that 60 cases can rule out
ENOUGH_CASES = 300  # to meet, 19 times in 20, an outcome that occurs on one start in 100
MOST_CASES = 100_000
MOST_SEQUENTIAL_CASES = 10_000


def unseen_share(cases: int, error_rate: float = ALPHA) -> float:
    """Return the share of starts that so many cases may all have missed: u = 1 - α^(1/n)."""
    return float(1 - error_rate ** (1 / cases)) if cases else 1.0


class Criteria(Options):
    """The first six are the user's. The others follow from the audit's plan of rounds."""

    cases: Annotated[int | None, checked_by(whole, 1, MOST_CASES, optional=True)] = None
    tolerance: Annotated[float | None, checked_by(real, optional=True)] = None
    outcome_range: Annotated[tuple[float, float] | None, checked_by(interval, optional=True)] = None
    sequential: Switch = False
    max_violations: Annotated[float, checked_by(lambda name, given: real(name, given, 0, 1, ends="[)"))] = 0.0
    error_rate: float = ALPHA
    looks: int = 1  # the times that the table may be judged. A sequential audit's intervals allow for any
    most_cases: int = MOST_CASES  # at the last of them
    least_to_clear: int = 0  # cases
    enough: int = ENOUGH_CASES  # cases, to meet a rare outcome

    @pydantic.model_validator(mode="after")
    def _within_reach(self) -> Self:
        if self.sequential and self.cases:
            whole("With sequential, cases", self.cases, 1, MOST_SEQUENTIAL_CASES)
        return self

    @property
    def width(self) -> float:
        """The largest difference that two outcomes can have, with room for rounding."""
        low, high = self.outcome_range or UNBOUNDED
        return (high - low) * (1 + 1e-8)

    @property
    def cases_to_blame_fear(self) -> int:
        """The cases before a model is blamed for a fear. A declared range bounds what it might fear."""
        return 0 if self.outcome_range else self.enough

    @property
    def shown_alpha(self) -> float:
        """The one-sided alpha of a report's limits. An upper limit may clear a model at any look."""
        return self.error_rate / max(2, self.looks)

    def level(self, outcomes: Floats, floor: float = 0.0) -> Estimate:
        """Estimate the mean of real outcomes."""
        if self.sequential:
            return confidence_sequence(outcomes, self.outcome_range or UNBOUNDED, self.error_rate / 2)
        return estimate(outcomes, scale_floor=floor, alpha=self.shown_alpha)

    def mean(
        self, sample: Floats, floor: float = 0.0, alpha: float | None = None, spans: float = 1.0
    ) -> Estimate:
        """Estimate the mean of differences that lie within `spans` times the declared range of 0.

        `floor` is how much cases that were not drawn are taken to differ, at the least.
        """
        alpha, bound = alpha or self.shown_alpha, spans * self.width
        if not self.sequential:
            return estimate(sample, scale_floor=floor, alpha=alpha, bound=bound)
        is_within = np.abs(summaries.finite(sample)).max(initial=0.0) <= bound
        return confidence_sequence(sample, (-bound, bound) if is_within else UNBOUNDED, alpha)

    def figure(self, sample: Floats, floor: float = 0.0) -> Estimate:
        """Estimate the mean of what the declared range does not bound, such as predictions."""
        return self.mean(sample, floor, spans=math.inf)
