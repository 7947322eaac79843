"""Stored figures as they are shown: in returns, or in costs where the user asked for those."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.core.text import number

_NOUNS = {"return": "return", "final": "last reward", "success": "success rate"}


@dataclass(frozen=True)
class Units:
    """Only levels change sign. Optimism, regret and the other differences mean the same either way."""

    costs: bool
    outcome: str = "return"

    @property
    def noun(self) -> str:
        return "cost" if self.costs else _NOUNS.get(self.outcome, "outcome")

    @property
    def axis(self) -> str:
        return f"{self.noun} ({'lower' if self.costs else 'higher'} is better)"

    def values(self, returns: Any) -> Floats:
        return np.asarray(np.array(returns, dtype=float) * (-1 if self.costs else 1))

    def level(self, value: float | None) -> str:
        return number(float(self.values(value)), 4)

    def figure(self, figure: Json) -> Json:
        if not self.costs:
            return figure
        mean, lower, upper = self.values([figure["mean"], figure["upper"], figure["lower"]]).tolist()
        return {"mean": mean, "lower": lower, "upper": upper}
