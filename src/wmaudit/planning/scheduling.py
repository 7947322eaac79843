"""Getting a run's missing cases measured: which tasks that takes, and what to do when one fails."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

from rich.progress import Progress

from wmaudit.core.errors import UserCodeError
from wmaudit.planning.collection import Collection
from wmaudit.planning.conventions import trials
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.pools import BLOCK, Pool, group_of
from wmaudit.planning.tasks import CaseResult, Checked, Checking, Job, Measuring, Searching
from wmaudit.runs.executors import Executor, Placement, executor_for
from wmaudit.runs.tasks import Failure

_HOPELESS = 10  # failures with no success


def complete(
    collection: Collection, job: Job, experiments: list[Experiment], placement: Placement, bar: Progress
) -> None:
    """Cases that failed in an earlier run are tried again."""
    total, done = job.settings.cases, {result.case for result in collection.finished}
    missing = [case for case in range(total) if case not in done]
    shown = bar.add_task("Planning and executing", total=total, completed=len(done))
    schedule = _Schedule(collection, experiments, missing, lambda: bar.advance(shown))
    with executor_for(placement, job, experiments, len(missing) + (collection.checked is None)) as executor:
        schedule.run(executor)


class _Schedule:
    def __init__(
        self,
        collection: Collection,
        experiments: list[Experiment],
        missing: list[int],
        advance: Callable[[], None],
    ) -> None:
        self._collection, self._experiments, self._advance = collection, experiments, advance
        self._total = experiments[0].settings.cases
        self._successes, self._failures = self._total - len(missing), 0
        self._awaited: Counter[int] = Counter()  # by case: the searches of its groups that have not ended
        self._pools: dict[int, list[dict[int, Pool]] | None] = {}  # None once one of those has failed
        self._queue: deque[Any] = deque([] if collection.checked else [Checking()])
        for _, block in groupby(missing, key=lambda case: case // BLOCK):
            self._queue += self._first_tasks(list(block))

    def run(self, executor: Executor) -> None:
        self._drain(executor)
        if not self._successes:
            raise _fatal("Every case failed.", self._collection.failed[0].failure, executor)
        if self._collection.checked is None:
            self._queue.append(
                Checking(tuple(each.case for each in self._collection.finished[: trials.CASES]))
            )
            self._drain(executor)

    def _first_tasks(self, cases: list[int]) -> list[Searching | Measuring]:
        searches: dict[Searching, None] = {}
        for place, experiment in enumerate(self._experiments):
            for budget in () if experiment.planner.nested else experiment.settings.budgets:
                for case in cases:
                    if len(members := group_of(experiment, case, budget, self._total)) > 1:
                        searches[Searching(place, budget, members)] = None
                        self._awaited[case] += 1
        # By first case, so that cases finish, and are stored, while later groups wait.
        ordered = sorted(searches, key=lambda search: search.members.start)
        return [*ordered, *(self._measuring(case) for case in cases if not self._awaited[case])]

    def _drain(self, executor: Executor) -> None:
        for task, result in executor.results(self._queue, self._with_hint):
            if isinstance(task, Searching):
                self._searched(task, result)
            elif isinstance(task, Measuring):
                self._measured(task, result, executor)
            elif isinstance(result, Checked):
                self._collection.add(result)
            elif task.starts:
                raise _fatal("The convention checks failed.", result, executor)

    def _with_hint(self, task: Any) -> Any:
        if isinstance(task, Measuring):
            return replace(task, worse_than=self._collection.worse_than(task.case))
        return task

    def _searched(self, task: Searching, result: list[Pool] | Failure) -> None:
        for row, case in reversed(list(enumerate(task.members))):
            if not self._awaited[case]:
                continue  # it was stored already, and was searched again only to keep the batch the same
            pools = self._pools.setdefault(case, [{} for _ in self._experiments])
            if isinstance(result, Failure):
                self._pools[case] = None  # each is searched alone, which shows whose fault it was
            elif pools:
                pools[task.planner][task.budget] = result[row]
            self._awaited[case] -= 1
            if not self._awaited[case]:
                self._queue.appendleft(self._measuring(case))

    def _measuring(self, case: int) -> Measuring:
        empty: list[dict[int, Pool]] = [{} for _ in self._experiments]
        pools = self._pools.pop(case, empty)
        return Measuring(case, pools or empty, self._total if pools else 0, [None] * len(empty))

    def _measured(self, task: Measuring, result: CaseResult | Failure, executor: Executor) -> None:
        if isinstance(result, Failure):
            self._failures += 1
            result = CaseResult(task.case, self._experiments[0].seed(task.case, "start"), failure=result)
        else:
            self._successes += 1
        self._collection.add(result)
        self._advance()
        if self._failures >= _HOPELESS and not self._successes:
            raise _fatal(f"The first {_HOPELESS} cases all failed.", result.failure, executor)


def _fatal(what: str, failure: Failure | None, executor: Executor) -> UserCodeError:
    assert failure
    if executor.last_error:
        return executor.last_error
    return UserCodeError(f"{what} {failure.message}\n{failure.traceback}".strip())
