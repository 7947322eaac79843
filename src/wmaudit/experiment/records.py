"""The records of a study's cases, gathered in any order, and kept in the store if there is one."""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from wmaudit.core.checks import Check
from wmaudit.core.repairs import Proof, Repair
from wmaudit.core.stored import Json
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.runs.store import CASES, Store
from wmaudit.runs.tasks import Failure

_CHECKS = "checks"
ADDED = {"added": True}  # marks a field that older records hold as None, which a recheck lets pass


@dataclass(frozen=True)
class Route:
    """Actions that a search chose, from the case's start."""

    actions: StoredArray
    by: int = 0  # the place of the model that chose them
    predicted: tuple[float, ...] = ()
    executed: tuple[float, ...] = ()


@dataclass(frozen=True)
class Record:
    """Each audit adds fields. They are the run's format, so each has a default.

    A case that is measured again must agree with its record on every field that is compared.
    """

    case: int
    seed: int
    failure: Failure | None = None  # of any of its parts, so that all of them keep the same cases
    # The cases of the run at the time, which settle its batches; 0 if it was alone.
    searched_among: int = field(default=0, compare=False)
    prefix: StoredArray | None = None  # the actions of its warm-up
    routes: tuple[Route, ...] = field(default=(), compare=False)  # kept on disk alone


@dataclass(frozen=True)
class Checked:
    checks: tuple[Check, ...]
    tolerance_given: float | None
    repair: Repair | None = None
    tolerance: float | None = None  # that the checks used


Kind = TypeVar("Kind", bound=Record)


class Records(Generic[Kind]):
    def __init__(self, kind: type[Kind], cases: range, store: Store | None, folder: str = CASES) -> None:
        """It begins with whatever the store holds."""
        self.kind, self.cases, self.store, self.folder = kind, cases, store, folder
        self._kept: dict[int, Kind] = {}
        self.checked = store.read(_CHECKS, Checked) if store else None
        self.proof: Proof | None = None
        for case in cases:
            if (record := self.stored(case)) and self._is_whole(record):
                self._keep(record)

    def stored(self, case: int) -> Kind | None:
        return self.store.read(f"{self.folder}/{case:06}", self.kind) if self.store else None

    def add(self, record: Kind | Checked) -> None:
        if self.store:
            name = _CHECKS if isinstance(record, Checked) else f"{self.folder}/{record.case:06}"
            self.store.write(name, record)
        if isinstance(record, Checked):
            self.checked = record
        else:
            self._keep(record)

    @property
    def repair(self) -> Repair | None:
        return self.checked.repair if self.checked else None

    @property
    def finished(self) -> list[Kind]:
        return [record for _, record in sorted(self._kept.items()) if not record.failure]

    @property
    def failed(self) -> list[Kind]:
        return [record for _, record in sorted(self._kept.items()) if record.failure]

    @property
    def untried(self) -> int:
        return len(self.cases) - len(self._kept)

    def failures(self) -> list[Json]:
        return [{"case": each.case, "seed": each.seed, **vars(each.failure)} for each in self.failed]

    def hint(self, case: int) -> object:
        """What the records so far can save a case that is about to be measured."""
        return None

    def _keep(self, record: Kind) -> None:
        self._kept[record.case] = self._slimmed(replace(record, routes=()))

    def _slimmed(self, record: Kind) -> Kind:
        return record

    def _is_whole(self, record: Kind) -> bool:
        return True
