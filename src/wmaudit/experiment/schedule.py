"""Getting some of a study's cases measured, in pieces that may run in any order and process."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wmaudit.core.errors import UserCodeError
from wmaudit.experiment.error_rates import check_range
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Checked, Record
from wmaudit.experiment.routes import traced
from wmaudit.experiment.study import CHECKED_CASES, Beliefs, Pieces, Study, Work, group_of
from wmaudit.runs.executors import Executor
from wmaudit.runs.tasks import Failure

_HOPELESS = 10  # failures with no success


@dataclass(frozen=True)
class _Checking:
    check: Callable[[Experiment], Checked]
    starts: tuple[int, ...] = ()  # cases known to run, if the first ones do not
    cases: int = CHECKED_CASES

    def __call__(self, bench: Bench[Any]) -> Checked:
        experiment = replace(bench.experiment, only_starts=self.starts)
        return replace(self.check(experiment), tolerance_given=experiment.settings.tolerance)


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
    among: int
    beliefs: Beliefs | None  # if the case is stored, and so keeps its routes
    hint: object = None
    cases: int = 1

    def __call__(self, bench: Bench[Any]) -> dict[str, Any]:
        alone = range(self.case, self.case + 1)
        pieces = {
            work: work(bench, alone)[0] if piece is None else piece for work, piece in self.pieces.items()
        }
        found = self.measure(bench, self.case, pieces, self.hint)
        routes = found.pop("routes", ())
        return found | {"routes": traced(self.beliefs(bench), self.case, routes) if self.beliefs else ()}


class Schedule:
    def __init__(
        self,
        study: Study,
        experiment: Experiment,
        missing: list[int],
        is_here: bool,
        advance: Callable[[float], None],
    ):
        self._study, self._records = study, study.records
        self._experiment, self._advance = experiment, advance
        self._successes, self._failures = len(study.records.cases) - len(missing), 0
        self._awaited: Counter[int] = Counter()  # by case: the works of its groups that have not ended
        self._shown: defaultdict[int, float] = defaultdict(float)  # by case: its share of the progress bar
        self._pieces: dict[int, Pieces | None] = {}  # None once one of those has failed
        groups: dict[_Sharing, None] = {}
        for work, size in study.shared.items():
            for case in missing:
                if len(members := group_of(case, size, study.records.cases)) > 1:
                    groups[_Sharing(work, members)] = None
                    self._awaited[case] += 1
        self.queue: deque[Any] = deque(
            [_Checking(study.check)] if study.check and not study.records.checked else []
        )
        # By first case, so that cases finish, and are stored, while later groups wait. Workers take each
        # block of cases in the study's order instead, so that none is left with a long task at the end.
        block = 1 if is_here else max(study.shared.values(), default=1)
        self.queue += sorted(
            groups, key=lambda group: (group.members.start - study.records.cases.start) // block
        )
        self._in_turn = missing if study.is_settled else []
        if not study.is_settled:
            self.queue += [self._measuring(case) for case in missing if not self._awaited[case]]

    def run(self, executor: Executor) -> None:
        for case in self._in_turn:
            if self._study.is_settled and self._study.is_settled():
                break
            self.queue.append(self._measuring(case))
            self.drain(executor)
        self.drain(executor)
        if not self._successes:
            raise _fatal("Every case failed.", self._records.failed[0].failure, executor)
        if self._study.check and self._records.checked is None:
            working = tuple(record.case for record in self._records.finished[:CHECKED_CASES])
            self.queue.append(_Checking(self._study.check, working))
            self.drain(executor)

    def drain(self, executor: Executor) -> None:
        for task, result in executor.results(self.queue, self._with_hint):
            if isinstance(result, Failure) and not self._study.survives_failures:
                raise _fatal("A case failed.", result, executor)
            if isinstance(task, _Sharing):
                self._shared(task, result)
            elif isinstance(task, _Measuring):
                self._measured(task, result, executor)
            elif isinstance(result, Checked):
                self._records.add(result)
            elif task.starts:
                raise _fatal("The convention checks failed.", result, executor)

    def _progress(self, case: int, share: float) -> None:
        share = round(share * 1024) / 1024  # such shares add up exactly
        self._shown[case] += share
        self._advance(share)

    def _with_hint(self, task: Any) -> Any:
        return replace(task, hint=self._records.hint(task.case)) if isinstance(task, _Measuring) else task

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
            self._progress(case, 1 / (len(self._study.shared) + 1))
            if not self._awaited[case]:
                self.queue.appendleft(self._measuring(case))

    def _measuring(self, case: int) -> _Measuring:
        pieces = self._pieces.pop(case, {})
        among = 0 if pieces is None else len(self._records.cases)
        study, pieces = self._study, dict.fromkeys(self._study.shared) | (pieces or {})
        keeps_routes = self._records.store and not study.is_settled
        return _Measuring(study.measure, case, pieces, among, study.beliefs if keeps_routes else None)

    def _measured(self, task: _Measuring, result: dict[str, Any] | Failure, executor: Executor) -> None:
        found: dict[str, Any] = (
            {"failure": result} if isinstance(result, Failure) else result | {"searched_among": task.among}
        )
        found = {"prefix": self._experiment.prefixes.get(task.case)} | found
        record: Record = self._records.kind(task.case, self._experiment.case(task.case).seed, **found)
        self._failures += bool(record.failure)
        self._successes += not record.failure
        self._records.add(record)
        if not record.failure:
            check_range(self._experiment.settings, record.case, self._study.outcomes(record))
        self._progress(task.case, 1.0 - self._shown[task.case])
        if self._failures >= _HOPELESS and not self._successes:
            raise _fatal(f"The first {_HOPELESS} cases all failed.", record.failure, executor)


def _fatal(what: str, failure: Failure | None, executor: Executor) -> UserCodeError:
    assert failure
    return executor.last_error or UserCodeError(f"{what} {failure.message}\n{failure.traceback}".strip())
