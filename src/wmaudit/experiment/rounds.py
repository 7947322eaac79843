"""A round: some cases, and the work that measures each. Also how many cases an audit's rounds may reach."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from wmaudit.experiment.job import Bench
from wmaudit.experiment.signatures import Signer
from wmaudit.judge.criteria import ENOUGH_CASES
from wmaudit.runs.store import CASES

CHECKED_CASES = 10
CHEAP = 1_500_000  # effort that an audit spends to be thorough: under a minute of a simple simulator
MOST_EFFORT = 5_000_000  # that it spends unasked to reach a verdict
_LOOKS = (16, 32, 64, 128, 300, 600, 1200)
SEQUENTIAL_CASES = 60  # by default, where a real episode may be a robot's

Pieces = dict[Any, Any]  # by the work that gave them
SignerIn = Callable[[Bench[Any]], Signer]


class Cost(NamedTuple):
    """Of one case. Steps decide, since seconds vary."""

    real_steps: float = 0.0  # at the most
    effort: float = 0.0  # in single steps of a simulator; a row of a batch counts for a hundredth

    @classmethod
    def total(cls, costs: Sequence["Cost"]) -> "Cost":
        return cls(*(sum(part) for part in zip(cls(), *costs, strict=True)))


class Work(Protocol):
    """It gives a piece for each case. It is hashed, and pickled for workers."""

    def __call__(self, bench: Bench[Any], cases: range) -> Sequence[Any]: ...

    def together(self, bench: Bench[Any], among: range) -> int:
        """How many neighbours among a round's cases share the model's batches."""


def gathered(bench: Bench[Any], case: int, pieces: Pieces) -> dict[str, Any]:
    """A record's fields, where each work is an arm."""
    return {"episodes": {arm.name: episode for arm, episode in pieces.items()}}


@dataclass(frozen=True)
class Round:
    """`measure(bench, case, pieces)` gives a record's fields from the pieces of the works."""

    doing: str
    works: Sequence[Work]
    cases: Sequence[int] = ()  # only a range shares batches
    measure: Callable[..., dict[str, Any]] = gathered
    cost: Cost = field(default_factory=Cost)
    arms: Sequence[str] = ()  # that a stored case must have
    survives_failures: bool = True  # a case that fails is recorded, and the others go on
    signers: Mapping[str, SignerIn] = field(default_factory=dict)  # by arm, to recheck stored episodes
    folder: str = CASES
    prefix: str = ""  # before the names of a probe's arms, in the table
    items: Sequence[Any] = ()  # if given, `measure` takes its case's item first, and nothing is warmed up


def group_of(case: int, size: int, cases: Sequence[int]) -> range:
    """A search amplifies rounding, which depends on the batch. So a case's group is always the same."""
    if not isinstance(cases, range) or case not in cases:
        return range(case, case + 1)
    first = case - (case - cases.start) % size
    return range(first, min(first + size, cases.stop))


def looks_from(first: int, effort: float, starts: int) -> list[int]:
    """The numbers of cases at which an audit with no `cases` is judged. Every given start counts equally."""
    later = [size for size in _LOOKS if size > 1.5 * first and size * effort <= _most_effort(size)]
    return sorted({math.ceil(size / starts) * starts for size in (first, *later)})


def _most_effort(cases: int) -> float:
    """Fewer than 59 cases clear nobody, and twice as many allow for a little noise."""
    return math.inf if cases <= 64 else MOST_EFFORT if cases <= 128 else CHEAP


def enough_cases(draws_noise: bool) -> int:
    """To meet a rare outcome. Under noise it may hide at any step, and not only at a start."""
    return 2 * ENOUGH_CASES if draws_noise else ENOUGH_CASES
