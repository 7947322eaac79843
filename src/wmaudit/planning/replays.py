"""`replay`: cases of a stored planner audit, run again from their seeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.core.text import count, number
from wmaudit.models.scorers import PlanScorer
from wmaudit.planning.experiment import prepared
from wmaudit.planning.measure import detail_of, record_of
from wmaudit.planning.records import CaseDetail, CaseRecord
from wmaudit.planning.search import CaseSearch
from wmaudit.planning.settings import Settings, whole
from wmaudit.report.layout import Table
from wmaudit.report.report import Report
from wmaudit.report.terminal import render_table
from wmaudit.simulators.reference import ReferenceSpec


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
    model: Callable[..., Any] | PlanScorer,
    reference: ReferenceSpec,
    cases: Sequence[int] | None = None,
) -> Replay:
    """Run cases of a planner audit again, by default its worst ones, with the report's own settings."""
    stored = report.to_dict()
    if stored["audit"] != "planner" or not stored.get("cases"):
        raise InputError("Only a full planner audit has cases to replay, and this report has none.")
    settings = Settings.checked(**stored["settings"])
    wanted = [entry["case"] for entry in stored["worst"]] if cases is None else cases
    wanted = list(dict.fromkeys(whole("case", case, 0, settings.cases - 1) for case in wanted))
    baseline, bounds = stored["settings"]["baseline"], stored["settings"]["action_bounds"]

    reproduced, steps = True, []
    shown: list[RenderableType] = []
    with prepared(model, reference, settings, baseline, bounds) as experiment:
        for case in wanted:
            search = CaseSearch(experiment, case)
            record = record_of(search)
            same = _matches(record, stored["cases"][case])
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


def _matches(record: CaseRecord, stored: Json) -> bool:
    sides = ("predicted", "executed")
    now = np.array([[getattr(outcome, side, math.nan) for outcome in record.outcomes] for side in sides])
    then = np.array([stored[side] for side in sides], dtype=float)
    return bool(np.allclose(now, then, rtol=1e-4, atol=1e-9, equal_nan=True))


def _transitions(search: CaseSearch, record: CaseRecord) -> list[dict[str, Array]]:
    parts = []
    for candidate in dict.fromkeys(outcome.candidate for outcome in record.outcomes if outcome):
        for run in search.runs(candidate):
            before, after = (
                observations.stack(run.observations[:-1]),
                observations.stack(run.observations[1:]),
            )
            parts.append({
                **dict(observations.named_arrays(before, "observations")),
                "actions": search.plan(candidate)[: run.steps],
                "rewards": run.rewards[: run.steps],
                **dict(observations.named_arrays(after, "next_observations")),
                "terminated": run.terminated[: run.steps],
                "case": np.full(run.steps, record.case),
            })  # fmt: skip
    return parts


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
