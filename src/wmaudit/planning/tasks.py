"""The work of a planner audit, in pieces that give the same result in any order and in any process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.planners.base import Planner
from wmaudit.planning import diagnosis
from wmaudit.planning.behaviour import Behaviour, behaviour_of
from wmaudit.planning.caching import Folder
from wmaudit.planning.checks import Check
from wmaudit.planning.closed_loop import ClosedLoop, Episodes
from wmaudit.planning.conventions import check_conventions, trials
from wmaudit.planning.experiment import Experiment, prepared
from wmaudit.planning.measure import detail_of, record_of
from wmaudit.planning.pools import Pool, search_group
from wmaudit.planning.records import CaseDetail, CaseRecord
from wmaudit.planning.search import CaseSearch
from wmaudit.planning.settings import Settings
from wmaudit.runs.tasks import Failure

Badness = tuple[float, float]


@dataclass(frozen=True)
class Job:
    """The user's own objects, from which any process can prepare the experiments."""

    model: Any
    reference: Any
    planners: Sequence[Planner]
    settings: Settings
    baseline: Any
    action_bounds: Any
    starts: Sequence[Any] | None
    cache: Folder | None
    expected: Behaviour | None = None  # in the process that leads the run

    @contextmanager
    def __call__(self, *, identify: bool = False) -> Iterator[list[Experiment]]:
        sides = self.model, self.reference, self.settings, self.baseline, self.action_bounds
        with prepared(*sides, starts=self.starts, cache=self.cache, identify=identify) as shared:
            experiments = [shared.with_planner(planner) for planner in self.planners]
            if self.expected and (side := self.expected.other_side(behaviour_of(shared), loosely=True)):
                raise InputError(
                    f"the {side} behaves otherwise than in the main process. It may read a file that differs "
                    "there, or rely on a setting that your script makes as it starts."
                )
            yield experiments


@dataclass(frozen=True)
class Checked:
    checks: tuple[Check, ...]
    tolerance_given: float | None


@dataclass(frozen=True)
class Checking:
    starts: tuple[int, ...] = ()  # cases known to run, if the first ones do not
    cases: int = trials.CASES

    def __call__(self, experiments: list[Experiment]) -> Checked:
        experiment = replace(experiments[0], only_starts=self.starts)
        return Checked(tuple(check_conventions(experiment, iter)[0]), experiment.settings.tolerance)


@dataclass(frozen=True)
class Searching:
    """Neighbouring cases under one planner and budget, which share the model's batches."""

    planner: int
    budget: int
    members: range

    @property
    def cases(self) -> int:
        return len(self.members)

    def __call__(self, experiments: list[Experiment]) -> list[Pool]:
        return search_group(experiments[self.planner], self.members, self.budget)


@dataclass(frozen=True)
class Measured:
    """One case under one planner."""

    record: CaseRecord
    detail: CaseDetail | None
    steps: diagnosis.StepRecord | None
    episodes: Episodes | None


@dataclass(frozen=True)
class CaseResult:
    case: int
    seed: int
    planners: tuple[Measured, ...] = ()
    failure: Failure | None = None  # under any planner, so that all of them keep the same cases
    searched_among: int = 0  # the cases of the run at the time, which settle its batches; 0 if it was alone
    cache_reused: int = 0
    cache_stored: int = 0


@dataclass(frozen=True)
class Measuring:
    """`pools` holds, by planner and budget, whatever was searched in a group."""

    case: int
    pools: Sequence[dict[int, Pool]]
    searched_among: int
    worse_than: Sequence[Badness | None]  # a milder case cannot be among the worst, and needs no detail
    cases: int = 1

    def __call__(self, experiments: list[Experiment]) -> CaseResult:
        first = experiments[0]
        if len(experiments) > 1 and first.replays.runs and first.reference.caches:
            shared: dict[bytes, Any] = {}
            experiments = [replace(each, shared_returns=shared) for each in experiments]
        if first.cache:
            first.cache.reused = first.cache.stored = 0
        measured = tuple(map(self._measure, experiments, self.pools, self.worse_than))
        counts = (first.cache.reused, first.cache.stored) if first.cache else (0, 0)
        return CaseResult(self.case, measured[0].record.seed, measured, None, self.searched_among, *counts)

    def _measure(
        self, experiment: Experiment, pools: dict[int, Pool], worse_than: Badness | None
    ) -> Measured:
        search, every = CaseSearch(experiment, self.case, pools), experiment.settings.replan_every
        record = record_of(search)
        return Measured(
            record,
            detail_of(search, record, worse_than),
            diagnosis.step_record(search) if self.case < diagnosis.CASES else None,
            ClosedLoop(experiment, every).measure(self.case) if every else None,
        )
