"""A planner audit as a study: what each process prepares, and what it does for a case."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from wmaudit.agents.base import Agent
from wmaudit.audits.planner import diagnosis
from wmaudit.audits.planner.closed_loop import Episodes, episodes_of
from wmaudit.audits.planner.finals import finals_of, on_reference, shot_on_reference
from wmaudit.audits.planner.follow_ups import FollowUp, FollowUps
from wmaudit.audits.planner.measure import detail_of, record_of
from wmaudit.audits.planner.pools import Pool, group_size, search_group
from wmaudit.audits.planner.records import CaseDetail, CaseRecord, Finals
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.audits.planner.setup import PlannerFacts, Setup
from wmaudit.checks.premises import examined
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.lookahead import is_batched
from wmaudit.experiment.records import ADDED, Record, Records, Route
from wmaudit.experiment.resuming import digest
from wmaudit.experiment.study import Pieces, Study
from wmaudit.planners.base import Planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.runs.store import Store
from wmaudit.simulators.roles import renaming

_WORST_CASES = 5
_FOLLOW_UPS = "follow-ups"

Badness = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class PlannerJob(Job[list[Experiment]]):
    planners: Sequence[Planner]

    def parts(self, experiment: Experiment) -> list[Experiment]:
        return [experiment.by_outcome().with_planner(planner) for planner in self.planners]

    def own_control(self, parts: list[Experiment], root: int) -> Agent:
        return replace(parts[0].replanning(0), root=root, stops_at_end=False)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {
            "model": (self.model,),
            "planner": tuple(each for each in self.planners if isinstance(each, OwnPlanner)),
        }


@dataclass(frozen=True)
class Measured:
    """One case under one planner."""

    record: CaseRecord
    detail: CaseDetail | None = field(compare=False)
    steps: diagnosis.StepRecord | None
    episodes: Episodes | None
    finals: Finals | None = field(default=None, metadata=ADDED)


@dataclass(frozen=True)
class CaseResult(Record):
    planners: tuple[Measured, ...] = ()
    cache_reused: int = field(default=0, compare=False)
    cache_stored: int = field(default=0, compare=False)


class Collection(Records[CaseResult]):
    """Only the worst few cases keep their detail."""

    def __init__(self, setup: Setup, store: Store | None) -> None:
        self.setup = setup
        self.worst: list[list[CaseDetail]] = [[] for _ in setup.planners]
        super().__init__(CaseResult, range(setup.settings.cases), store)
        if self.checked and self.checked.tolerance_given != setup.settings.tolerance:
            self.checked = None
        self._settings = digest(setup.settings)
        stored = store.read(_FOLLOW_UPS, FollowUps) if store else None
        self.follow_ups = [FollowUp()] * len(setup.planners)
        if stored and stored.settings == self._settings:
            self.follow_ups = list(stored.planners)
        self.is_pending = False  # every case has been tried, but a follow-up that is due has not

    def keep(self, follow_ups: list[FollowUp]) -> None:
        self.follow_ups = follow_ups
        if self.store:
            self.store.write(_FOLLOW_UPS, FollowUps(self._settings, tuple(follow_ups)))

    @property
    def is_trusted(self) -> bool:
        """Looking at an unfinished run again and again until it accuses would raise the error rate."""
        return self.setup.replays.starts and not (self.untried or self.is_pending)

    def hint(self, case: int) -> list[Badness | None]:
        """What a case must be worse than to need its detail.

        Only earlier cases count, so that the first cases of a run are a whole run in themselves.
        """
        return [
            worst[-1].badness if sum(detail.case < case for detail in worst) == _WORST_CASES else None
            for worst in self.worst
        ]

    def _slimmed(self, record: CaseResult) -> CaseResult:
        for worst, measured in zip(self.worst, record.planners, strict=False):
            if measured.detail:
                worst[:] = heapq.nlargest(
                    _WORST_CASES, [*worst, measured.detail], key=lambda kept: (kept.badness, -kept.case)
                )
        return replace(record, planners=tuple(replace(measured, detail=None) for measured in record.planners))

    def _is_whole(self, record: CaseResult) -> bool:
        """Whether the reference plans too depends on the number of cases, which may have changed."""
        return all(
            planner.loop is None or set(planner.loop.controllers) <= set(measured.episodes or ())
            for planner, measured in zip(self.setup.planners, record.planners, strict=False)
        )


@dataclass(frozen=True)
class _Searching:
    planner: int
    budget: int
    is_ideal: bool = False

    def __call__(self, bench: Bench[list[Experiment]], cases: range) -> list[Pool]:
        if not self.is_ideal:
            return search_group(bench.parts[self.planner], cases, self.budget)
        with renaming("The model", "The reference"):
            return search_group(on_reference(bench.parts[self.planner]), cases, self.budget)


def study_of(collection: Collection, experiments: list[Experiment]) -> Study:
    searches = {
        _Searching(place, budget): group_size(experiment, budget)
        for place, experiment in enumerate(experiments)
        for budget in (() if experiment.planner.nested else experiment.settings.budgets)
    }
    for place, (experiment, planner) in enumerate(zip(experiments, collection.setup.planners, strict=True)):
        if not (planner.why_no_ideal or planner.nested):
            budget = experiment.settings.budgets[-1]
            shares = is_batched(experiment, experiment.outcome) and not experiment.reference_varies
            searches[_Searching(place, budget, True)] = group_size(experiment, budget) if shares else 1
    parts = "Planning and executing", collection, partial(_measure, collection.setup.planners), searches
    return Study(*parts, examined, survives_failures=True, outcomes=_outcomes, badness=_badness)


def _outcomes(result: CaseResult) -> Iterator[float]:
    for each in result.planners:
        yield each.record.baseline_executed
        for outcome in filter(None, each.record.outcomes):
            yield from (outcome.executed, outcome.best_executed)


def _badness(result: CaseResult) -> float:
    """The largest inversion, as for the report's worst cases. With none, the largest optimism ranks."""
    outcomes = [outcome for each in result.planners for outcome in each.record.outcomes if outcome]
    inversion = max((each.inversion for each in outcomes), default=math.inf)
    return (
        inversion
        if inversion > 0
        else math.atan(max(each.predicted - each.executed for each in outcomes)) - 2
    )


def _measure(
    planners: Sequence[PlannerFacts],
    bench: Bench[list[Experiment]],
    case: int,
    pools: Pieces,
    worse_than: Any,
) -> dict[str, Any]:
    experiments, cache, measured = bench.parts, bench.experiment.cache, []
    routes: dict[bytes, Route] = {}
    if len(experiments) > 1 and bench.experiment.replays.runs and bench.experiment.reference.caches:
        shared: dict[bytes, Any] = {}
        experiments = [replace(each, shared_returns=shared) for each in experiments]
    if cache:
        cache.reused = cache.stored = 0
    for place, (experiment, planner) in enumerate(zip(experiments, planners, strict=True)):
        own = {work.budget: pool for work, pool in pools.items() if work == _Searching(place, work.budget)}
        search = CaseSearch(experiment, case, own)
        record = record_of(search)
        detail = detail_of(search, record, worse_than and worse_than[place])
        chosen = [search.plan(outcome.candidate) for outcome in record.outcomes if outcome]
        ideal = None
        if not planner.why_no_ideal:
            pool = pools.get(_Searching(place, experiment.settings.budgets[-1], True))
            chosen.append(ideal := pool.returned if pool else shot_on_reference(search))
        routes |= {plan.tobytes(): Route(plan) for plan in chosen}
        steps = (
            diagnosis.step_record(search) if case < diagnosis.CASES and experiment.outcome.is_return else None
        )
        episodes = episodes_of(experiment, planner.loop, case) if planner.loop else None
        measured.append(Measured(record, detail, steps, episodes, finals_of(search, record, ideal)))
    counts = {"cache_reused": cache.reused, "cache_stored": cache.stored} if cache else {}
    return {"planners": tuple(measured), "routes": tuple(routes.values()), **counts}
