"""Small pieces of work that follow an audit's cases, as a study whose cases are the items of a list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Record, Records
from wmaudit.experiment.study import Pieces

Errand = Callable[[Bench[Any], int, Pieces, Any], Any]


@dataclass(frozen=True)
class _Done(Record):
    result: Any = None


class Errands(Records[_Done]):
    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items
        super().__init__(_Done, range(len(items)), None)

    def hint(self, case: int) -> object:
        return self._items[case]

    @property
    def results(self) -> dict[int, Any]:
        """By the item's place. Those that failed are missing."""
        return {record.case: record.result for record in self.finished}


def only_piece(bench: Bench[Any], place: int, pieces: Pieces, item: Any) -> Any:
    """The errand for a single shared work."""
    return next(iter(pieces.values()))


def done(errand: Errand, bench: Bench[Any], place: int, pieces: Pieces, item: Any) -> dict[str, Any]:
    return {"result": errand(bench, place, pieces, item)}
