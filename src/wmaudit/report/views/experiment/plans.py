"""Where a planner's plans go wrong: its worst cases and starts, and the model's errors along them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import IN_WORDS, amount, count, number, percent, showing, with_limits
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import CONTROL, MODEL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.experiment.cells import Units
from wmaudit.report.views.experiment.films import films
from wmaudit.report.views.plots import Series, by_step
from wmaudit.results.curves import parts_after
from wmaudit.results.schema import PlannerResult

_MOST_STEPS = 200
_NAMED_FEATURES = 6
_SIDES = {"predicted": plots.PREDICTED_LINE, "executed": plots.EXECUTED_LINE}


def worst(report: PlannerResult, units: Units) -> Section:
    first = report.worst[0]
    selected, rival, step = first["selected"], first["rival"], parts_after(first, report.settings.tolerance)
    story = (
        f"In case {first['case']}, given {count(first['budget'], 'candidate')}, the planner chose a plan "
        f"with a {f'predicted {units.noun}' if report.has_unit else 'score'} of "
        f"{units.level(selected['predicted'])}. It really got {units.level(selected['executed'])}."
    )
    if rival:
        story += (
            f" It passed over a rival ({_name(rival)}) that the model put at "
            f"{units.level(rival['predicted'])} and that really got {units.level(rival['executed'])}."
        )
    if report.noisy:
        story += " Totals are means over fresh draws; the states are those of one draw."
    if step is not None:
        story += f" Prediction and reality part after step {step}, which ◆ marks."
    rows = (
        {
            "Case": str(case["case"]),
            "Inversion": number(case["inversion"]),
            **_returns("Chosen", case["selected"], units),
            **_returns("Rival", case["rival"], units),
            "Reset seed": str(case["seed"]),
            "Candidates": amount(case["budget"]),
            "Rival": _name(case["rival"]),
        }
        for case in report.worst
    )
    table = Table.of(
        rows, "The worst cases. report.json holds their actions, and `wmaudit replay` reruns them."
    )
    charts = _trajectory(first, units, report.has_unit, step)
    return Section("The worst case", story, *films(report), *charts, table, _actions(first, step))


def _name(rival: Json | None) -> str:
    if rival is None:
        return "none"
    return "baseline" if rival["candidate"] is None else f"candidate {rival['candidate']}"


def _returns(role: str, plan: Json | None, units: Units) -> dict[str, str]:
    return {f"{role}: {side}": units.level(plan[side]) if plan else "" for side in _SIDES}


def _trajectory(case: Json, units: Units, has_unit: bool, step: int | None) -> Iterator[Chart]:
    trajectory, selected, rival = case["trajectory"], case["selected"], case["rival"]
    sides = {name: trajectory[name] for name in _SIDES if trajectory[name]}
    real, end = trajectory["executed"], len(trajectory["executed"]["returns"]) - 1
    lines = [Series(name, units.values(side["returns"]), _SIDES[name]) for name, side in sides.items()]
    if has_unit and "predicted" not in sides:
        lines.append(Series("predicted total", units.values(selected["predicted"]), (MODEL, "o"), end))
    if rival:
        lines.append(Series("rival, executed total", units.values(rival["executed"]), (CONTROL, "^"), end))
    draw = by_step(f"{units.noun} so far", lines, real["returns"], step)
    yield Chart(f"worst-{units.noun}", f"The chosen plan's {units.noun}, step by step", draw)
    for at, feature in enumerate(trajectory["features"]):
        lines = [
            Series(name, side["states"][at], _SIDES[name]) for name, side in sides.items() if side["states"]
        ]
        yield Chart(
            f"worst-state-{at + 1}",
            f"Its state: {feature}",
            by_step(feature, lines, real["states"][at], step),
        )
    yield plots.actions(
        {"chosen": selected["actions"]} | ({"rival": rival["actions"]} if rival else {}), step
    )


def _actions(case: Json, parting: int | None) -> Table:
    def cell(plan: Json, at: int) -> str:
        numbers = list(map(number, np.ravel(plan["actions"][at]).tolist()))
        return numbers[0] if len(numbers) == 1 else ", ".join(numbers)

    steps, rival = len(case["selected"]["actions"]), case["rival"]
    rows = (
        {
            "Step": showing(f"{at + 1}{' (they part)' if at == parting else ''}", {"": at + 1}),
            "Chosen plan": cell(case["selected"], at),
            f"Rival ({_name(rival)})": cell(rival, at) if rival else None,
        }
        for at in range(min(steps, _MOST_STEPS))
    )
    cut = f"The first {_MOST_STEPS} steps." if steps > _MOST_STEPS else ""
    return Table.of(rows, cut, folded=f"The actions in case {case['case']}")


def hunt(found: Json, units: Units) -> Section:
    story = (
        f"A hunt tried {count(found['tried'], 'start')} that are in no other figure. In "
        f"{found['found'] or 'none'} of them, the planner's choice lost over {number(found['large'])}."
    )
    if region := found["region"]:
        story += (
            f" The worst lie {region['in_words']}. On {count(region['fresh_starts'], 'fresh start')} from "
            f"there, the loss is {with_limits(region['loss'], IN_WORDS)}, and a large "
            f"one is {'' if region['established'] else 'not '}established."
        )
    named = [condition["feature"] for condition in region["conditions"]] if region else []
    names = list(dict.fromkeys([*named, *(found["worst"][0]["state"] if found["worst"] else ())]))
    names = names[:_NAMED_FEATURES]
    # By place, since a feature may have the name of another column.
    rows = [
        [
            number(start["loss"]),
            *(number(start["state"][name]) for name in names),
            *_returns("Chosen", start["favourite"], units).values(),
            amount(len(start["prefix"])),
            str(start["seed"]),
        ]
        for start in found["worst"]
    ]
    columns = ["Loss", *names, "Chosen: predicted", "Chosen: executed", "After steps", "Reset seed"]
    return Section("The worst starts", story, Table(columns, rows, "report.json holds their actions."))


def diagnosis(report: PlannerResult, units: Units) -> Section | None:
    if not (where := report.diagnosis) or not where["parts_at_step"]:
        return None
    lines = [
        Series("mean gap", where["gap_by_step"], (REFERENCE, ".-")),
        Series("tolerance", report.settings.tolerance, plots.LEVEL),
    ]
    draw = by_step(f"gap in {units.noun} so far", lines, [row.executed.mean for row in report.budgets])
    caption = "Along the chosen plans. The model can be trusted until the line crosses the tolerance."
    charts = [Chart("gap-by-step", "When prediction and reality part", draw, caption)]
    caption = (
        "The model's one-step error from real states, by the action taken. Tall bars are where it needs work."
    )
    for place, action in enumerate(
        where["actions"][:3] if where["one_step_error"]["selected"] > 1e-3 else (), 1
    ):
        title = f"One-step error by {action['name']}"
        charts.append(Chart(f"error-by-action-{place}", title, partial(_by_action, action), caption))
    rows = (
        {
            "State": feature["name"],
            "Error along chosen plans": percent(feature["selected"]),
            "Error along other plans": percent(feature["unselected"]),
            "Share of squared error": percent(feature["share"]),
        }
        for feature in where["features"]
    )
    table = Table.of(
        rows, "One-step error from real states, as a share of that part's typical change in a step."
    )
    what = f"From {count(where['cases'], 'case')}, with {count(where['budget'], 'candidate')}."
    return Section("Where the model goes wrong", what, *charts, table)


def _by_action(action: Json, axes: Axes) -> None:
    edges, errors = np.array(action["edges"]), 100 * plots.drawable(action["error"])
    axes.bar(edges[:-1], errors, 0.9 * np.diff(edges), align="edge", color=MODEL)
    if np.all(np.diff(edges) == 1) and edges[0] % 1:
        axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=action["name"], ylabel="error, % of a typical step's change")
