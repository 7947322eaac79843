"""Cases of a stored planner audit, searched again."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from wmaudit.audits.planner.measure import detail_of, record_of
from wmaudit.audits.planner.pools import group_size, search_group
from wmaudit.audits.planner.records import CaseDetail, CaseRecord
from wmaudit.audits.planner.results import worst_of
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.audits.planner.tasks import PlannerJob
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, plain, reading
from wmaudit.core.text import count, listing, number
from wmaudit.experiment import videos
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.filming import scene_of
from wmaudit.experiment.replays import Replay, cases_in, heading, matches, planner_in
from wmaudit.experiment.settings import MOST_BUDGETS
from wmaudit.experiment.study import group_of
from wmaudit.planners.base import Planner
from wmaudit.planners.naming import PlannerSpec
from wmaudit.report.layout import Table
from wmaudit.report.terminal import render_table


def replay_planner(
    stored: Json, cases: Sequence[int] | None, planner: PlannerSpec | None, video: Path | None, **sides: Any
) -> Replay:
    with reading("The report"):
        chosen, recorded = _planner_and_cases(stored, planner)
        job = PlannerJob.of_report(
            stored["settings"], stored["cases"], **sides, starts=stored.get("starts"), planners=[chosen]
        )

    reproduced, steps, scenes = True, [], []
    shown: list[RenderableType] = []
    with job() as bench:
        for search in _searches(bench.parts[0], cases_in(stored, cases), recorded):
            record = record_of(search)
            same = search.case in recorded and _matches(record, recorded[search.case])
            reproduced &= same
            steps += _transitions(search, record)
            detail = detail_of(search, record)
            shown += _show(record, detail, same, with_steps=len(shown) == 0 or cases is not None)
            if video and detail:
                scenes.append(scene_of(bench.experiment, stored, plain(worst_of(detail))))
        if video and scenes:
            videos.write(bench.experiment, scenes, video)
    return Replay.of(reproduced, steps, shown)


def _searches(experiment: Experiment, cases: list[int], recorded: dict[int, Json]) -> Iterator[CaseSearch]:
    """Each in the batches that it had in the audit. A case that failed there is searched alone."""
    budgets = () if experiment.planner.nested else experiment.settings.budgets
    searched = lru_cache(maxsize=MOST_BUDGETS)(partial(search_group, experiment))
    for case in cases:
        among = recorded[case].get("searched_among", experiment.settings.cases) if case in recorded else 0
        groups = {budget: group_of(case, group_size(experiment, budget), range(among)) for budget in budgets}
        pools = {budget: searched(group, budget)[group.index(case)] for budget, group in groups.items()}
        yield CaseSearch(experiment, case, pools)


def _planner_and_cases(stored: Json, given: PlannerSpec | None) -> tuple[Planner, dict[int, Json]]:
    name, planner = stored["settings"]["planner"], planner_in(stored, given)
    recorded = {name: stored["cases"]} | {
        entry["name"]: entry["cases"] for entry in stored.get("planners", ())
    }
    if planner.name not in recorded:
        raise InputError(f"This report has no planner {planner.name}. It has {listing(list(recorded))}.")
    return planner, {entry["case"]: entry for entry in recorded[planner.name]}


def _matches(record: CaseRecord, stored: Json) -> bool:
    sides = ("predicted", "executed")
    now = np.array([[getattr(outcome, side, math.nan) for outcome in record.outcomes] for side in sides])
    return matches(now, [stored.get(side) for side in sides])


def _transitions(search: CaseSearch, record: CaseRecord) -> list[dict[str, Array]]:
    selected = dict.fromkeys(outcome.candidate for outcome in record.outcomes if outcome)
    return [run.transitions(search.plan(each), record.case) for each in selected for run in search.runs(each)]


def _show(
    record: CaseRecord, detail: CaseDetail | None, same: bool, *, with_steps: bool
) -> list[RenderableType]:
    lines: list[RenderableType] = [heading(record.case, record.seed, same)]
    if detail is None:
        return [*lines, ""]
    for role, plan in (
        (f"With {count(detail.budget, 'candidate')} the planner chose", detail.selected),
        ("Its rival is", detail.rival),
    ):
        if plan:
            name = "the baseline" if plan.candidate is None else f"candidate {plan.candidate}"
            lines.append(
                Text(
                    f"{role} {name}: predicted return {number(plan.predicted, 4)}, executed "
                    f"{number(plan.executed, 4)}."
                )
            )
    if with_steps:
        actions = [" ".join(map(number, action.ravel()[:8].tolist())) for action in detail.selected.actions]
        returns = [
            [number(value, 4) for value in side.returns[1:]] if side else []
            for side in (detail.predicted, detail.executed)
        ]
        rows = list(zip_longest(map(str, range(1, len(actions) + 1)), actions, *returns, fillvalue="n/a"))
        lines += ["", render_table(Table(["step", "action", "predicted so far", "executed so far"], rows))]
    return [*lines, ""]
