"""`replay`: cases of a stored agent or planner audit, run again from their seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from wmaudit.agents.binding import ModelSpec
from wmaudit.agents.forms import MPC
from wmaudit.audits.agent import results as agent_results
from wmaudit.audits.planner import results as planner_results
from wmaudit.audits.planner.cases import episodes_of
from wmaudit.audits.planner.search import CaseSearch, group_size, search_group
from wmaudit.audits.planner.study import PlannerJob
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, no_exits
from wmaudit.core.stored import reading
from wmaudit.core.text import count, listing, number
from wmaudit.core.transitions import Transitions
from wmaudit.experiment import filming
from wmaudit.experiment.agent_job import AgentJob
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import ACTIONS, Record
from wmaudit.experiment.rounds import group_of
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.models.constraints import Constraints
from wmaudit.planners import PlannerSpec, planner_from
from wmaudit.planners.search import MOST_BUDGETS, Search
from wmaudit.report.layout import Table
from wmaudit.report.report import Report
from wmaudit.report.terminal import render_table
from wmaudit.results import sentences
from wmaudit.results.episodes import WorstEpisode, WorstPlan
from wmaudit.results.records import Case
from wmaudit.results.schema import AgentResult, ExperimentResult, PlannerResult
from wmaudit.simulators import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec

_NEAR = 4  # decisions shown on either side of the one that goes wrong
_ROUNDING = 1e-4  # of a return that another machine has summed in single precision


@dataclass(frozen=True)
class Replay:
    """`reproduced` says whether every case gave the report's figures again.

    `transitions` holds the real steps of the plans that those cases selected, a row each: `observations`,
    `actions`, `rewards`, `next_observations`, `terminated` and `case`. A Dict or Tuple observation has an
    array for each part, such as `observations.goal`.
    """

    reproduced: bool
    transitions: dict[str, Array] = field(repr=False)
    _shown: list[RenderableType] = field(repr=False)

    def __rich__(self) -> RenderableType:
        return Group(*self._shown)


class _Replayed(NamedTuple):
    is_same: bool
    steps: list[Transitions]
    worst: WorstEpisode | WorstPlan | None


@no_exits()
def replay(
    report: Report,
    *,
    model: ModelSpec | MPC | None = None,
    reference: ReferenceSpec,
    cases: Sequence[int] | None = None,
    planner: PlannerSpec | None = None,
    outcome: OutcomeSpec | None = None,
    agent: Any = None,
    video: str | PathLike[str] | None = None,
    constraints: Any = None,
) -> Replay:
    """Run cases of an agent or planner audit again, by default its worst ones, with the report's settings.

    `planner` is needed only for a planner of your own, or for another of the report's than the one that
    decided its verdict. `outcome` is needed only if it was a function. An `MPC` gives its model and planner.
    For the report of an agent of your own, give `agent` in place of `model`.
    `video` is a `.gif` or `.mp4` file to write the cases to.
    `constraints` are needed only if an MPC planned under them, and is not given itself.
    """
    if film := None if video is None else Path(video):
        filming.check_video(film)
    result = report._result
    if not (isinstance(result, AgentResult | PlannerResult) and result.cases):
        raise InputError(
            "Only an agent audit or a full planner audit has cases to replay, and this has none."
        )
    is_own, given = not result.settings.planner, agent if model is None else model
    if (model is None) == (agent is None) or (isinstance(given, MPC) and is_own):
        raise InputError(f"To replay this report, give its {'agent' if is_own else 'model'} alone.")
    if isinstance(given, MPC):
        constraints = given._constraints if constraints is None else constraints
        given, planner = given._model, planner or given._planner
    planned = Constraints.again(constraints, result.settings.margins)
    with reading("The report"):
        job, recorded = _job_of(result, given, planner, _task_of(result, reference, outcome))
    job = replace(job, planned=planned.only([*result.settings.margins]))
    wanted = [worst.case for worst in result.worst] if cases is None else cases
    wanted = list(dict.fromkeys(whole("case", case, 0, result.settings.cases - 1) for case in wanted))
    shown: list[RenderableType] = []
    with job() as bench:
        again = (
            _episodes(job, bench, wanted, recorded)
            if isinstance(job, AgentJob)
            else _searches(bench, wanted, recorded)
        )
        found = list(again)
        for case, (is_same, _, worst) in zip(wanted, found, strict=True):
            shown.append(_heading(case, bench.experiment.case(case).seed, is_same))
            if isinstance(worst, WorstPlan):
                shown += _of_plan(worst, with_steps=len(shown) == 1 or cases is not None)
            shown += [*(_of_episode(result, worst) if isinstance(worst, WorstEpisode) else ()), ""]
        if film and (worsts := [case.worst for case in found if case.worst]):
            scenes = [filming.scene_of(bench.experiment, result, worst) for worst in worsts]
            filming.write_video(bench.experiment, scenes, film)
    if not (steps := [part for case in found for part in case.steps]):
        raise InputError("These cases selected no plan, so there is nothing to replay.")
    return Replay(all(case.is_same for case in found), Transitions.joined(steps).named(), shown)


def _task_of(result: ExperimentResult, reference: Any, outcome: Any) -> Task:
    settings = dict(result.settings)
    if (name := result.settings.outcome).endswith("()") and not callable(outcome):
        raise InputError(f"This report's outcome is your own function, {name}. Give it again, as outcome.")
    return Task(
        reference=reference,
        constraints={},
        outcome=outcome if name.endswith("()") else name,
        starts=result.settings.starts or result.starts,
        **{name: settings[name] for name in ("discount", "seed")},
        **{
            name: settings.get(name) or None
            for name in ("episode_steps", "warm_up", "action_bounds", "feature_names")
        },
    )


def _job_of(
    result: AgentResult | PlannerResult, given: Any, asked: PlannerSpec | None, task: Task
) -> tuple[AgentJob | PlannerJob, dict[int, Case]]:
    """Return the job that measured the report's cases, and those cases."""
    settings, stored = result.settings, result.settings.stored()
    criteria, cases = Criteria(cases=settings.cases), result.cases
    prefixes = {case.case: np.array(case.prefix) for case in cases if case.prefix}
    if settings.planner and asked is None and not stored.get("planner_is_built_in", True):
        raise InputError(
            f"This report is of your own planner, {settings.planner}. Give it again, as planner or --planner."
        )
    planner = planner_from(asked or settings.planner or "shooting")
    job: AgentJob | PlannerJob
    if isinstance(result, AgentResult):
        if settings.planner:
            options = {name: stored[name] for name in ("horizon", "replan_every", "repeats")}
            given = MPC(given, planner, discount=settings.plan_discount, **options)
        job = AgentJob.of(given, settings.budgets, task, criteria)
    else:
        search = Search(**{name: stored[name] for name in Search.model_fields if name in stored})
        job = PlannerJob(model=given, task=task, search=search, criteria=criteria, planners=[planner])
        job = replace(job, baseline=stored["baseline"])
        by_planner = {settings.planner: cases} | {other.name: other.cases for other in result.planners}
        if planner.name not in by_planner:
            raise InputError(
                f"This report has no planner {planner.name}. It has {listing(list(by_planner))}."
            )
        cases = by_planner[planner.name]
    return replace(job, prefixes=prefixes), {case.case: case for case in cases}


def _episodes(
    job: AgentJob, bench: Bench[Players], cases: list[int], recorded: dict[int, Case]
) -> Iterator[_Replayed]:
    """Play each case at the largest budget, in the batch that it had in the audit."""
    (experiment,) = bench.parts.experiments
    arm = (lineup := job.lineup(experiment)).arm("model")
    played = cache(partial(arm.make(bench).play, role=arm.role))
    for case in cases:
        among = _batch_of(recorded.get(case))
        group = group_of(case, arm.together(bench, among), among)
        episode, run = played(group)[group.index(case)]
        record = Record(case, experiment.case(case).seed, episodes={arm.name: episode})
        yield _Replayed(
            case in recorded and _matches(episode.real, recorded[case].executed[-1]),
            [run.transitions(episode.trace[ACTIONS], case)],
            agent_results.worst_of(record, lineup, experiment.features.names),
        )


def _searches(bench: Bench[Players], cases: list[int], recorded: dict[int, Case]) -> Iterator[_Replayed]:
    """Search each case at every budget, in the batches that it had in the audit."""
    (experiment,) = bench.parts.experiments
    search, is_nested = experiment.search, experiment.planner.nested
    lineup = Lineup(search.budgets, search.horizon, search.horizon)
    searched = lru_cache(maxsize=MOST_BUDGETS)(partial(search_group, experiment))
    for case in cases:
        among, pools = _batch_of(then := recorded.get(case)), {}
        for budget in () if is_nested else search.budgets:
            group = group_of(case, group_size(experiment, budget), among)
            pools[budget] = searched(group, budget)[group.index(case)]
        found = CaseSearch(experiment, case, pools)
        if is_nested:
            found.execute_runners_up()
        measured, plans, worst = episodes_of(found, lineup, {}), {}, None
        episodes = [measured[lineup.name("model", budget)] for budget in search.budgets]
        for budget, episode in zip(search.budgets, episodes, strict=True):
            if episode.trace:
                plans[episode.signals["candidate"]] = episode.trace[ACTIONS]
            if "features" in episode.trace:
                worst = planner_results.worst_of(
                    case, found.origin.seed, budget, episode, experiment.features.names
                )
        now = np.transpose([(episode.predicted, episode.real) for episode in episodes])
        steps = [
            run.transitions(plan, case) for plan in plans.values() for run in found.executions.runs(plan)
        ]
        yield _Replayed(then is not None and _matches(now, [then.predicted, then.executed]), steps, worst)


def _batch_of(case: Case | None) -> range:
    """Return the cases that shared the model's batches and draws with it. One that failed runs alone."""
    return range(case.searched_from, case.searched_among) if case else range(0)


def _matches(now: object, then: object) -> bool:
    with reading("The report"):
        return np.allclose(np.array(now, float), np.array(then, float), _ROUNDING, 1e-9, equal_nan=True)


def _heading(case: int, seed: int, is_same: bool) -> Text:
    changed = "NOT as in the report: the model or the reference has changed"
    outcome = ("as in the report", "green") if is_same else (changed, "red")
    return Text.assemble((f"Case {case}, seed {seed}: ", "bold"), outcome)


def _of_episode(result: ExperimentResult, worst: WorstEpisode) -> Iterator[RenderableType]:
    yield Text(f"The agent earns {number(worst.executed, 4)} in {count(worst.steps, 'step')}.")
    if (step := sentences.marked_step(result, worst)) is not None:
        yield Text(sentences.what_happened(result, worst))
    if step is not None and (decisions := worst.decisions).steps:
        columns = zip(decisions.steps, decisions.promised, decisions.realised, strict=True)
        rows = [[str(at), number(promised, 4), number(realised, 4)] for at, promised, realised in columns]
        place = int(np.searchsorted(decisions.steps, step, "right")) - 1
        near = rows[max(place - _NEAR, 0) : place + _NEAR + 1]
        yield from ("", render_table(Table(["decision at step", "promised", "realised"], near)))


def _of_plan(worst: WorstPlan, *, with_steps: bool) -> Iterator[RenderableType]:
    chose = f"With {count(worst.budget, 'candidate')} the planner chose"
    for role, plan in (chose, worst.selected), ("Its rival is", worst.rival):
        if plan:
            name = "the baseline" if plan.candidate is None else f"candidate {plan.candidate}"
            returns = f"predicted return {number(plan.predicted, 4)}, executed {number(plan.executed, 4)}"
            yield Text(f"{role} {name}: {returns}.")
    if with_steps:
        actions = [" ".join(map(number, np.ravel(action)[:8].tolist())) for action in worst.selected.actions]
        sides = worst.trajectory.predicted, worst.trajectory.executed
        so_far = [[number(value, 4) for value in side.returns[1:]] if side else [] for side in sides]
        rows = list(zip_longest(map(str, range(1, len(actions) + 1)), actions, *so_far, fillvalue="n/a"))
        yield from ("", render_table(Table(["step", "action", "predicted so far", "executed so far"], rows)))
