"""`replay`: cases of a stored planner audit, run again from their seeds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import zip_longest

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from wmaudit.audits.planner.measure import detail_of, record_of
from wmaudit.audits.planner.pools import group_size, search_group
from wmaudit.audits.planner.records import CaseDetail, CaseRecord
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.audits.planner.tasks import PlannerJob
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import count, listing, number
from wmaudit.experiment.binding import ModelSpec
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.settings import MOST_BUDGETS
from wmaudit.experiment.study import group_of
from wmaudit.planners.base import Planner
from wmaudit.planners.naming import PlannerSpec, planner_from
from wmaudit.report.layout import Table
from wmaudit.report.report import Report
from wmaudit.report.terminal import render_table
from wmaudit.simulators.forms import ReferenceSpec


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


def replay(
    report: Report,
    *,
    model: ModelSpec,
    reference: ReferenceSpec,
    cases: Sequence[int] | None = None,
    planner: PlannerSpec | None = None,
) -> Replay:
    """Run cases of a planner audit again, by default its worst ones, with the report's own settings.

    `planner` is needed only for a planner of your own, or for another of the report's than the one that
    decided its verdict.
    """
    stored = report.to_dict()
    if stored["audit"] != "planner" or not stored.get("cases"):
        raise InputError("Only a full planner audit has cases to replay, and this report has none.")
    with reading("The report"):
        worst = [entry["case"] for entry in stored["worst"]]
        chosen, recorded = _planner_and_cases(stored, planner)
        sides = {"model": model, "reference": reference, "starts": stored.get("starts"), "planners": [chosen]}
        job = PlannerJob.checked(stored["settings"], **sides)
    wanted = worst if cases is None else cases
    wanted = list(dict.fromkeys(whole("case", case, 0, job.settings.cases - 1) for case in wanted))

    reproduced, steps = True, []
    shown: list[RenderableType] = []
    with job() as bench:
        for search in _searches(bench.parts[0], wanted, recorded):
            record = record_of(search)
            same = search.case in recorded and _matches(record, recorded[search.case])
            reproduced &= same
            steps += _transitions(search, record)
            shown += _show(
                record, detail_of(search, record), same, with_steps=len(shown) == 0 or cases is not None
            )
    if not steps:
        raise InputError("These cases selected no plan, so there is nothing to replay.")
    return Replay(
        reproduced, {name: np.concatenate([part[name] for part in steps]) for name in steps[0]}, shown
    )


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
    name = stored["settings"]["planner"]
    if given is None and not stored["settings"].get("planner_is_built_in", True):
        raise InputError(
            f"This report is of your own planner, {name}. Give it again, as planner or --planner."
        )
    planner = planner_from(name if given is None else given)
    recorded = {name: stored["cases"]} | {
        entry["name"]: entry["cases"] for entry in stored.get("planners", ())
    }
    if planner.name not in recorded:
        raise InputError(f"This report has no planner {planner.name}. It has {listing(list(recorded))}.")
    return planner, {entry["case"]: entry for entry in recorded[planner.name]}


def _matches(record: CaseRecord, stored: Json) -> bool:
    sides = ("predicted", "executed")
    now = np.array([[getattr(outcome, side, math.nan) for outcome in record.outcomes] for side in sides])
    with reading("The report"):
        then = np.array([stored[side] for side in sides], dtype=float)
        return bool(np.allclose(now, then, rtol=1e-4, atol=1e-9, equal_nan=True))


def _transitions(search: CaseSearch, record: CaseRecord) -> list[dict[str, Array]]:
    selected = dict.fromkeys(outcome.candidate for outcome in record.outcomes if outcome)
    return [run.transitions(search.plan(each), record.case) for each in selected for run in search.runs(each)]


def _show(
    record: CaseRecord, detail: CaseDetail | None, same: bool, *, with_steps: bool
) -> list[RenderableType]:
    outcome = (
        ("as in the report", "green")
        if same
        else ("NOT as in the report: the model or the reference has changed", "red")
    )
    lines: list[RenderableType] = [
        Text.assemble((f"Case {record.case}, seed {record.seed}: ", "bold"), outcome)
    ]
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
