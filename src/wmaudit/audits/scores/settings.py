"""The choices of a score audit, checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError
from wmaudit.judge.criteria import CLEAN_SHARE, Criteria


@dataclass(frozen=True)
class Settings:
    tolerance: float | None
    confidence: float
    lower_is_better: str | None
    different_scales: bool
    top: Sequence[int]
    outcome_range: tuple[float, float] | None = None
    sequential: bool = False
    pooled: bool = False
    ordered: bool = False

    def __post_init__(self) -> None:
        real("The tolerance", 0 if self.tolerance is None else self.tolerance)
        real("The confidence, such as 0.95,", self.confidence, 0.5, 1, ends="()")
        if self.lower_is_better not in (None, "model", "reference", "both"):
            raise InputError(
                f"Lower is better for 'model', 'reference' or 'both', not {self.lower_is_better!r}."
            )
        for k in self.top if len(self.top) else [None]:
            whole("The k of regret@k", k, 1)
        if self.pooled and (self.sequential or self.ordered):
            other = "sequential" if self.sequential else "ordered"
            raise InputError(f"--pooled judges all groups as one, so it cannot be used with --{other}.")

    def sign(self, side: str) -> float:
        """Scores are multiplied by this on the way in, so that higher is better, and again on the way out."""
        return -1.0 if self.lower_is_better in (side, "both") else 1.0

    def bounds(self, side: str) -> tuple[float, float] | None:
        """The declared range is the model's too, if the two share a scale."""
        return None if side == "model" and self.ranks else self.outcome_range

    @property
    def ranks(self) -> bool:
        """Whether only the model's ranks count. A cost and a return share no scale."""
        return self.different_scales or self.pooled or self.lower_is_better in ("model", "reference")

    @property
    def alpha(self) -> float:
        """The one-sided error rate of each limit of an interval that is only shown."""
        return (1 - self.confidence) / 2

    def criteria(self, ends: tuple[float, float]) -> Criteria:
        """Make the criteria. With no `ends` to the outcomes, a pass leaves under 5% of starts unseen."""
        is_bounded, error_rate = math.isfinite(ends[0]), 1 - self.confidence
        return Criteria(
            tolerance=self.tolerance,
            outcome_range=ends if is_bounded else None,
            sequential=self.sequential,
            error_rate=error_rate,
            least_to_clear=0 if is_bounded else math.ceil(math.log(error_rate, 1 - CLEAN_SHARE)),
        )
