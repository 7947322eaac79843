"""The choices of a score audit, checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from wmaudit.core.errors import InputError


@dataclass(frozen=True)
class Settings:
    tolerance: float
    confidence: float
    lower_is_better: str | None
    different_scales: bool
    top: Sequence[int]

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < math.inf:
            raise InputError(f"The tolerance must be a finite number, 0 or more, not {self.tolerance!r}.")
        if not isinstance(self.confidence, Real) or not 0.5 < self.confidence < 1:
            raise InputError(f"The confidence must lie between 0.5 and 1, as 0.95, not {self.confidence!r}.")
        if self.lower_is_better not in (None, "model", "reference", "both"):
            raise InputError(
                f"Lower is better for 'model', 'reference' or 'both', not {self.lower_is_better!r}."
            )
        if not len(self.top) or not all(isinstance(k, Integral) and int(k) > 0 for k in self.top):
            raise InputError(f"The k of regret@k must be whole numbers, 1 or more, not {self.top!r}.")

    def sign(self, side: str) -> float:
        """Scores are multiplied by this on the way in, so that higher is better, and again on the way out."""
        return -1.0 if self.lower_is_better in (side, "both") else 1.0

    @property
    def ranks(self) -> bool:
        """A cost and a return share no scale."""
        return self.different_scales or self.lower_is_better in ("model", "reference")

    @property
    def threshold(self) -> float:
        """In binary, 0.8 - 0.7 is above 0.1. It must not pass a tolerance of 0.1."""
        return self.tolerance * (1 + 1e-9)

    @property
    def alpha(self) -> float:
        return 1 - self.confidence
