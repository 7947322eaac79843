"""The results of a run's cases, gathered in any order. Only the worst few keep their detail."""

from __future__ import annotations

import heapq
from dataclasses import replace

from wmaudit.planning.records import CaseDetail
from wmaudit.planning.setup import Setup
from wmaudit.planning.tasks import Badness, CaseResult, Checked
from wmaudit.runs.store import Store

_WORST_CASES = 5
_CHECKS = "checks"


class Collection:
    def __init__(self, setup: Setup, store: Store | None = None) -> None:
        """It begins with whatever the store holds, and adds to the store."""
        self.setup, self._store = setup, store
        self.checked: Checked | None = None
        self.worst: list[list[CaseDetail]] = [[] for _ in setup.planners]
        self._results: dict[int, CaseResult] = {}
        if store:
            checked = store.read(_CHECKS, Checked)
            if checked and checked.tolerance_given == setup.settings.tolerance:
                self.checked = checked
            for case in range(setup.settings.cases):
                result = store.read(_name(case), CaseResult)
                if result and self._has_all_episodes(result):
                    self._keep(result)

    def add(self, result: CaseResult | Checked) -> None:
        if self._store:
            self._store.write(_CHECKS if isinstance(result, Checked) else _name(result.case), result)
        if isinstance(result, Checked):
            self.checked = result
        else:
            self._keep(result)

    @property
    def finished(self) -> list[CaseResult]:
        return [result for _, result in sorted(self._results.items()) if not result.failure]

    @property
    def failed(self) -> list[CaseResult]:
        return [result for _, result in sorted(self._results.items()) if result.failure]

    @property
    def untried(self) -> int:
        return self.setup.settings.cases - len(self._results)

    @property
    def is_trusted(self) -> bool:
        """Looking at an unfinished run again and again until it accuses would raise the error rate."""
        return self.setup.replays.starts and not self.untried

    def worse_than(self, case: int) -> list[Badness | None]:
        """Only earlier cases count, so that the first cases of a run are a whole run in themselves."""
        return [
            worst[-1].badness if sum(detail.case < case for detail in worst) == _WORST_CASES else None
            for worst in self.worst
        ]

    def _keep(self, result: CaseResult) -> None:
        for worst, measured in zip(self.worst, result.planners, strict=False):
            if measured.detail:
                worst[:] = heapq.nlargest(
                    _WORST_CASES, [*worst, measured.detail], key=lambda kept: (kept.badness, -kept.case)
                )
        slim = tuple(replace(measured, detail=None) for measured in result.planners)
        self._results[result.case] = replace(result, planners=slim)

    def _has_all_episodes(self, result: CaseResult) -> bool:
        """Whether the reference plans too depends on the number of cases, which may have changed."""
        return all(
            planner.loop is None or set(planner.loop.controllers) <= set(measured.episodes or ())
            for planner, measured in zip(self.setup.planners, result.planners, strict=False)
        )


def _name(case: int) -> str:
    return f"cases/{case:06}"
