"""The time limit."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    """A moment to stop at. Every check of it also calls `tick`, which drives the progress bar."""

    moment: float = math.inf
    tick: Callable[[], None] = lambda: None

    @property
    def remaining(self) -> float:
        return max(self.moment - time.monotonic(), 0.0)

    def passed(self) -> bool:
        self.tick()
        return time.monotonic() >= self.moment

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline, after this part of the remaining time."""
        return Deadline(time.monotonic() + fraction * self.remaining, self.tick)

    def reserving(self, seconds: float) -> "Deadline":
        """Earlier by this much, but by no more than half of the remaining time."""
        return Deadline(self.moment - min(seconds, self.remaining / 2), self.tick)

    def at_least(self, seconds: float) -> "Deadline":
        return Deadline(max(self.moment, time.monotonic() + seconds), self.tick)


NEVER = Deadline()
