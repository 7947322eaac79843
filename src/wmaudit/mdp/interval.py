"""What is known about the gap so far. Each end only ever moves inward."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from wmaudit.mdp.witness import Witness

CLOSED = 1e-3  # of the lower end
CLOSED_RANGE = 1e-6  # of the smaller of the two sides' ranges of value


@dataclass
class Interval:
    tolerance: float
    value_range: float
    show: Callable[[float, float], None]
    witness: Witness | None = None
    lower: float = 0.0
    bounds: dict[str, float] = field(default_factory=dict)

    def offer(self, witness: Witness | None) -> None:
        if witness is not None and witness.lower > self.lower:
            self.witness, self.lower = witness, witness.lower
            self.show(self.lower, self.upper)

    def bound(self, name: str, upper: float) -> None:
        self.bounds[name] = upper
        self.show(self.lower, self.upper)

    @property
    def in_force(self) -> str:
        return min(self.bounds, key=self.bounds.__getitem__)

    @property
    def upper(self) -> float:
        return min(self.bounds.values(), default=np.inf)

    @property
    def target(self) -> float:
        """An upper end that would do: close to the lower one, and on its side of the tolerance."""
        close = self.lower + 0.99 * max(CLOSED * self.lower, CLOSED_RANGE * self.value_range)
        return self.tolerance if self.lower < self.tolerance < close else close

    @property
    def closed(self) -> bool:
        return self.upper <= self.target
