"""The outcome of one check of the audit's premises."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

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


def passed(name: str, detail: str) -> Check:
    return Check(name, "passed", detail)


def skipped(name: str, reason: str) -> Check:
    return Check(name, "skipped", reason)


def failed(name: str, cause: str, fix: str, gap: Gap | None = None) -> Check:
    """`cause` is a clause with its evidence; `fix` is a sentence."""
    remains = f" {gap_in_words(gap)}" if gap else ""
    return Check(name, "failed", f"{sentence(cause)}{remains} {fix}", cause, fix, gap)


def mismatches(checks: Sequence[Check]) -> list[Check]:
    """Other noise, or a reward that fits no convention beyond doubt, is a finding. Those come with no gap."""
    conventions = [check for check in checks if check.failed and check.name in CONVENTIONS]
    return [check for check in conventions if check.gap or check.name not in ("noise", "reward")]


def gap_in_words(gap: Gap) -> str:
    # Rounding errors are no gap.
    after, after_search = (
        0.0 if value < 1e-5 * gap.before else value for value in (gap.after, gap.after_search)
    )
    return (
        f"The typical gap between predicted and executed return is {number(gap.before)}. Once this is "
        f"allowed for, {number(after)} remains on random plans and {number(after_search)} on searched ones."
    )
