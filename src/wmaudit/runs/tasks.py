"""A piece of an audit's work, and what is known of one that did not finish."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from wmaudit.core.errors import UserCodeError, users_traceback
from wmaudit.core.text import printable

GRACE = 5.0  # seconds for a worker to close its environments
_LONGEST_TEXT = 4000

# Gives the model and the simulator, ready for tasks. It is pickled, and entered once in each worker.
Opener = Callable[[], AbstractContextManager[Any]]


class Task(Protocol):
    @property
    def cases(self) -> int:
        """How many times the limit for a case it may take."""

    def __call__(self, opened: Any, /) -> Any: ...


@dataclass(frozen=True)
class Failure:
    kind: Literal["raised", "crashed", "timed-out"]
    message: str = field(compare=False)
    traceback: str = field(default="", compare=False)

    @classmethod
    def of(cls, error: UserCodeError) -> "Failure":
        message, trace = printable(str(error)), printable(users_traceback(error))
        return cls("raised", message[:_LONGEST_TEXT], trace[-_LONGEST_TEXT:])
