"""What an audit asks of the engine: its cases, and the work that measures one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Checked, Records
from wmaudit.runs.tasks import Failure

CHECKED_CASES = 10

Work = Callable[[Bench[Any], range], Sequence[Any]]  # gives a piece for each case; hashable
Pieces = dict[Any, Any]  # by the work that gave them
Beliefs = Callable[[Bench[Any]], Sequence[Experiment]]  # one for each model that chooses actions


def _one_model(bench: Bench[Any]) -> list[Experiment]:
    return [bench.experiment]


@dataclass(frozen=True)
class Study:
    """Neighbouring cases do each of the `shared` works in groups of its size, and so share batches.

    `measure(bench, case, pieces, hint)` then gives the record's own fields. It is pickled, like the works.
    """

    doing: str
    records: Records[Any]
    measure: Callable[[Bench[Any], int, Pieces, Any], dict[str, Any]]
    shared: Mapping[Any, int] = field(default_factory=dict)
    check: Callable[[Experiment], Checked] | None = None
    survives_failures: bool = False  # a case that fails is recorded, and the others go on
    outcomes: Callable[[Any], Iterable[float]] = lambda record: ()  # real ones, for the declared range
    # These three serve the recheck of stored cases.
    badness: Callable[[Any], float] = lambda record: 0.0
    beliefs: Beliefs = _one_model
    shared_among: Callable[[int], Mapping[Any, int]] | None = None  # if it depends on the number of cases
    lost: Mapping[int, Failure] = field(default_factory=dict)  # cases that failed before it began
    # If given, cases run one by one, each knowing the last, until this says to stop. None is run twice.
    is_settled: Callable[[], bool] | None = None


def group_of(case: int, size: int, cases: range) -> range:
    """A search amplifies rounding, which depends on the batch. So a case's group is always the same."""
    first = case - (case - cases.start) % size
    return range(first, min(first + size, cases.stop)) if case in cases else range(case, case + 1)
