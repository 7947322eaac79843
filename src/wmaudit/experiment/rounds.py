"""A round is some cases and the work that measures each. Its pieces may run in any order and process."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from wmaudit.core.files_read import File
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Record
from wmaudit.experiment.signatures import SignerIn
from wmaudit.judge.criteria import ENOUGH_CASES
from wmaudit.runs.executors import Executor
from wmaudit.runs.store import CASES
from wmaudit.runs.tasks import Failure

CHECKED_CASES = 10  # a convention differs in every case or in none
CHEAP = 1_500_000  # effort that an audit spends to be thorough: under a minute of a simple simulator
MOST_EFFORT = 5_000_000  # that it spends unasked to reach a verdict
# They double, so an audit runs at most twice the cases that it needs. At 300, unseen starts are under 1%.
_LOOKS = (16, 32, 64, 128, 300, 600, 1200)
SEQUENTIAL_CASES = 60  # by default, where a real episode may be a robot's

Pieces = dict[Any, Any]  # by the work that gave them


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
        """Return how many neighbours among a round's cases share the model's batches."""


def gathered(bench: Bench[Any], case: int, pieces: Pieces) -> dict[str, Any]:
    """Return a record's fields, where each work is an arm."""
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
    start: int | None = None  # the case whose start to take, if the round is one turn of one arm

    def start_of(self, case: int) -> int:
        return case if self.start is None else self.start


def group_of(case: int, size: int, cases: Sequence[int]) -> range:
    """Return the cases of a case's batch. It is always the same, since a search amplifies its rounding."""
    if not isinstance(cases, range) or case not in cases:
        return range(case, case + 1)
    first = case - (case - cases.start) % size
    return range(first, min(first + size, cases.stop))


def looks_from(first: int, effort: float, starts: int) -> list[int]:
    """Return the numbers of cases at which to judge, such that every given start counts equally."""
    later = [size for size in _LOOKS if size > 1.5 * first and size * effort <= _most_effort(size)]
    return sorted({math.ceil(size / starts) * starts for size in (first, *later)})


def _most_effort(cases: int) -> float:
    """Return what so many cases may cost. Under 59 clear nobody, and twice that allows a little noise."""
    return math.inf if cases <= 64 else MOST_EFFORT if cases <= 128 else CHEAP


def enough_cases(draws_noise: bool) -> int:
    """Return the cases that meet a rare outcome. Under noise it may hide at any step, so they double."""
    return 2 * ENOUGH_CASES if draws_noise else ENOUGH_CASES


@dataclass(frozen=True)
class _Sharing:
    work: Work
    members: range

    @property
    def cases(self) -> int:
        return len(self.members)

    def __call__(self, bench: Bench[Any]) -> Sequence[Any]:
        return self.work(bench, self.members)


@dataclass(frozen=True)
class _Measuring:
    measure: Callable[..., dict[str, Any]]
    case: int
    pieces: Pieces  # None for the works that it must do alone
    batch: tuple[int, int]
    start: int
    cases: int = 1

    def __call__(self, bench: Bench[Any]) -> dict[str, Any]:
        alone = range(self.start, self.start + 1)
        pieces = {
            work: work(bench, alone)[0] if piece is None else piece for work, piece in self.pieces.items()
        }
        found = self.measure(bench, self.start, pieces)
        reference = bench.experiment.reference
        spent, reference.episodes = reference.episodes, 0
        return found | {"batch": self.batch, "spent": spent}


@dataclass(frozen=True)
class _Watched:
    """A task that also gives the files which the user's code read, since it may run in a worker."""

    task: _Sharing | _Measuring
    signs: bool

    @property
    def cases(self) -> int:
        return self.task.cases

    def __call__(self, bench: Bench[Any]) -> tuple[Any, set[File]]:
        with bench.read.watching():
            return self.task(replace(bench, signs=self.signs)), bench.read.news()


class Schedule:
    def __init__(
        self,
        work: Round,
        bench: Bench[Any],
        missing: Sequence[int],
        *,
        is_here: bool = False,
        signs: bool = False,
        advance: Callable[[float], None] = lambda share: None,
    ):
        self._round, self._experiment, self._advance = work, bench.experiment, advance
        self._read, self._watched = bench.read, partial(_Watched, signs=signs)
        self._awaited: Counter[int] = Counter()  # by case: the works of its groups that have not ended
        self._shown: defaultdict[int, float] = defaultdict(float)  # by case: its share of the progress bar
        self._pieces: dict[int, Pieces | None] = {}  # None once one of those has failed
        groups: dict[_Sharing, None] = {}
        among = work.cases if isinstance(work.cases, range) else range(0)
        sizes = {part: part.together(bench, among) for part in work.works if len(among) > 1}
        for part, size in sizes.items():
            for case in missing:
                if len(members := group_of(case, size, work.cases)) > 1:
                    groups[_Sharing(part, members)] = None
                    self._awaited[case] += 1
        # By first case, so that cases finish, and are stored, while later groups wait. Workers take each
        # block of cases in the round's order instead, so that none is left with a long task at the end.
        block = 1 if is_here else max(sizes.values(), default=1)
        shared = sorted(groups, key=lambda group: (group.members[0] - work.cases[0]) // block)
        alone = [self._measuring(case) for case in missing if not self._awaited[case]]
        self._queue = deque(map(self._watched, [*shared, *alone]))

    def records(self, executor: Executor) -> Iterator[Record]:
        """Yield each case's record as it ends."""
        for watched, outcome in executor.results(self._queue, self._round.cost.real_steps):
            task, (result, files) = (
                watched.task,
                (outcome, set()) if isinstance(outcome, Failure) else outcome,
            )
            self._read.files |= files
            if isinstance(task, _Sharing):
                self._shared(task, result)
                continue
            found = {"failure": result} if isinstance(result, Failure) else result
            found = {"prefix": self._experiment.prefixes.get(task.start), "start": self._round.start} | found
            yield Record(task.case, self._experiment.case(task.start).seed, **found)
            self._progress(task.case, 1.0 - self._shown[task.case])

    def _progress(self, case: int, share: float) -> None:
        share = round(share * 1024) / 1024  # such shares add up exactly
        self._shown[case] += share
        self._advance(share)

    def _shared(self, task: _Sharing, result: Sequence[Any] | Failure) -> None:
        for row, case in reversed(list(enumerate(task.members))):
            if not self._awaited[case]:
                continue  # it was stored already, and ran again only to keep the batch the same
            pieces = self._pieces.setdefault(case, {})
            if isinstance(result, Failure):
                self._pieces[case] = None  # each runs alone, which shows whose fault it was
            elif pieces is not None:
                pieces[task.work] = result[row]
            self._awaited[case] -= 1
            self._progress(case, 1 / (len(self._round.works) + 1))
            if not self._awaited[case]:
                self._queue.appendleft(self._watched(self._measuring(case)))

    def _measuring(self, case: int) -> _Measuring:
        pieces, cases = self._pieces.pop(case, {}), self._round.cases
        batch = (cases.start, cases.stop) if pieces is not None and isinstance(cases, range) else (0, 0)
        pieces = dict.fromkeys(self._round.works) | (pieces or {})
        measure, items = self._round.measure, self._round.items
        measure = partial(measure, items[case - cases[0]]) if items else measure
        return _Measuring(measure, case, pieces, batch, self._round.start_of(case))
