"""The count of the steps that the reference takes, and the cap on them."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self


class OutOfSteps(BaseException):
    """The next step would pass the cap. It is no `Exception`, so that nothing takes it for a failed case."""


@dataclass(eq=False, slots=True)
class Meter:
    """A reference keeps the one that was current when it was opened. A batch counts a step for each row."""

    most: float = math.inf
    steps: int = 0

    @property
    def left(self) -> float:
        return max(self.most - self.steps, 0)

    def spend(self, steps: int) -> None:
        """Counts steps before they are taken, and refuses those that would pass the cap."""
        if self.steps + steps > self.most:
            raise OutOfSteps
        self.steps += steps

    @contextmanager
    def as_current(self) -> Iterator[Self]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_current: ContextVar[Meter | None] = ContextVar("meter", default=None)


def metering(most: int | None = None) -> AbstractContextManager[Meter]:
    return Meter(math.inf if most is None else most).as_current()


def current() -> Meter:
    """Returns the current meter or, outside `metering`, one that nobody reads."""
    return _current.get() or Meter()
