"""A wiring fault with the lines that mend it."""

from dataclasses import dataclass
from typing import Any

from wmaudit.core.errors import blaming


@dataclass(frozen=True)
class Repair:
    kinds: tuple[str, ...]
    detail: str
    code: str  # it defines `repaired` from `model`; or is comments alone, if no wrapper can mend the fault
    error_of: str  # "states", "rewards", "states and rewards" or "returns"
    error_before: float
    error_after: float | None
    alternatives: tuple[tuple[str, ...], ...] = ()  # the kinds of other faults that fit the same data
    is_slow: bool = False  # the mended model takes a row at a time

    @property
    def mends(self) -> bool:
        return self.error_after is not None


def repaired(model: Any, code: str) -> Any:
    """The very lines that a report prints, run. Only code written in this process or its workers is."""
    names = {"model": model, "__name__": __name__}
    with blaming("The repair"):
        exec(compile(code, "<repair>", "exec"), names)
    return names["repaired"]
