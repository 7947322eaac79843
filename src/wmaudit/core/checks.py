"""The outcome of one check of the audit's premises, and a wiring fault with the lines that mend it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from wmaudit.core.errors import blaming
from wmaudit.core.text import number, sentence

CONVENTIONS = ("timing", "discount", "termination", "reward", "action-repeat", "bounds", "noise")


@dataclass(frozen=True)
class Gap:
    """The root-mean-square gap between predicted and executed return, on the plans that the checks ran."""

    before: float
    after: float  # once the convention is allowed for
    after_search: float  # the same, on plans that a search chose


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    cause: str | None = None  # the rest are for failed checks; `detail` then holds all of them in words
    fix: str | None = None
    gap: Gap | None = None

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def is_mismatch(self) -> bool:
        """Other noise, or a reward that fits no convention beyond doubt, is only a finding. It has no gap."""
        is_certain = bool(self.gap) or self.name not in ("noise", "reward")
        return self.failed and self.name in CONVENTIONS and is_certain


def passed(name: str, detail: str) -> Check:
    return Check(name, "passed", detail)


def skipped(name: str, reason: str) -> Check:
    return Check(name, "skipped", reason)


def failed(name: str, cause: str, fix: str, gap: Gap | None = None) -> Check:
    """Makes a failed check. `cause` is a clause with its evidence, and `fix` is a sentence."""
    remains = f" {gap_in_words(gap)}" if gap else ""
    return Check(name, "failed", f"{sentence(cause)}{remains} {fix}", cause, fix, gap)


def mismatches(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.is_mismatch]


def gap_in_words(gap: Gap) -> str:
    # Rounding errors are no gap.
    after, after_search = (
        0.0 if value < 1e-5 * gap.before else value for value in (gap.after, gap.after_search)
    )
    return (
        f"The typical gap between predicted and executed return is {number(gap.before)}. Once this is "
        f"allowed for, {number(after)} remains on random plans and {number(after_search)} on searched ones."
    )


@dataclass(frozen=True)
class Layer:
    """The arguments of one `Rewired`, with the text of each function's result."""

    formulas: dict[str, str]
    delay: int = 0
    repeat: int = 1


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
    layers: tuple[Layer, ...] = ()  # the same as `code`, from the model outwards, if formulas can say it
    features: tuple[int, ...] = ()  # that it reorders, rescales, rotates or wraps

    @property
    def mends(self) -> bool:
        return self.error_after is not None


def repaired(model: Any, code: str) -> Any:
    """Runs the very lines that a report prints. They were written in this process or its workers."""
    names = {"model": model, "__name__": __name__}
    with blaming("The repair"):
        exec(compile(code, "<repair>", "exec"), names)
    return names["repaired"]
