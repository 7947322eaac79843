"""The planner audit's tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, number, or_more, percent, showing, with_limits
from wmaudit.report.layout import Section, Table
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import PlannerReport

_MOST_FAILED = 50
_MOST_STEPS = 200
_MOST_BUDGETS = 6
# Figures that only some models have.
_FURTHER = {
    "terminal_value": "Terminal value",
    "regret_within_horizon": "Regret within the horizon",
    "disagreement": "Disagreement",
    "lowest_member_optimism": "Lowest member's optimism",
}


def brief(report: PlannerReport, units: Units) -> Table:
    rows = [
        [
            amount(row["budget"]),
            units.level(row["predicted"]["mean"]),
            units.level(row["executed"]["mean"]),
            number(row["optimism"]["mean"]),
            with_limits(row["inversion"]),
            _regret(row, number(row["regret"]["mean"])),
        ]
        for row in report["budgets"]
    ]
    if report["settings"]["oracle"] and report.get("nested", True):
        for cells, row in zip(rows, report["budgets"], strict=True):
            cells.append(units.level(row["best_executed"]["mean"]))
    has_unit = report.get("has_unit", True)
    columns = [
        "budget",
        "predicted" if has_unit else "score",
        "executed",
        "optimism",
        "inversion [95%]",
        "regret",
        "oracle",
    ]
    caption = (
        f"Mean {units.axis} of the chosen plan. The baseline gets "
        f"{units.level(report['baseline']['executed']['mean'])}; the tolerance is "
        f"{number(report['settings']['tolerance'])}."
    )
    return Table(columns[: len(rows[0])], rows, caption)


def full(report: PlannerReport, units: Units) -> list[Table]:
    rows = report["budgets"]
    figures = {
        f"Predicted {units.noun}": [with_limits(units.figure(row["predicted"])) for row in rows],
        f"Executed {units.noun}": [with_limits(units.figure(row["executed"])) for row in rows],
        "Optimism": [with_limits(row["optimism"]) for row in rows],
        "Selection optimism": [with_limits(row["selection_optimism"]) for row in rows],
        "Inversion": [with_limits(row["inversion"]) for row in rows],
        "Regret": [_regret(row, with_limits(row["regret"])) for row in rows],
        "Gain over baseline": [with_limits(row["gain_over_baseline"]) for row in rows],
        "Rank agreement": [with_limits(row["rank_agreement"]) for row in rows],
    }
    if not report.get("has_unit", True):
        del figures["Optimism"], figures["Selection optimism"]
        figures = {"Score, with no unit": figures.pop(f"Predicted {units.noun}"), **figures}
    for name, label in _FURTHER.items():
        if rows[0].get(name, {}).get("mean") is not None:
            shown = [units.figure(row[name]) if name == "terminal_value" else row[name] for row in rows]
            figures[label] = list(map(with_limits, shown))
    if any(row.get("scored", row["budget"]) != row["budget"] for row in rows):
        figures["Plans really scored"] = [number(row["scored"]) for row in rows]
    if any(row["selection_luck"]["mean"] for row in rows):
        figures["Selection luck"] = [with_limits(row["selection_luck"]) for row in rows]
    caption = (
        "Means over cases, with 95% intervals. ≥ marks a lower bound: a better plan may have gone unseen."
    )
    # The largest budget decides, so it comes first. More columns than these would not fit a printed page.
    return [
        Table(
            ["Candidates searched", *(f"{rows[at]['budget']:,}" for at in places)],
            [[name, *(cells[at] for at in places)] for name, cells in figures.items()],
            caption,
        )
        for last in range(len(rows), 0, -_MOST_BUDGETS)
        for places in [range(last)[::-1][:_MOST_BUDGETS]]
    ]


def worst_pairs(report: PlannerReport, units: Units) -> Table:
    def returns(plan: Json | None) -> list[str]:
        return [units.level(plan[side]) for side in ("predicted", "executed")] if plan else ["", ""]

    rows = [
        [
            str(worst["case"]),
            str(worst["seed"]),
            amount(worst["budget"]),
            *returns(worst["selected"]),
            rival_name(worst["rival"]),
            *returns(worst["rival"]),
            number(worst["inversion"]),
        ]
        for worst in report["worst"]
    ]
    columns = [
        "Case",
        "Reset seed",
        "Candidates",
        "Chosen: predicted",
        "Chosen: executed",
        "Rival",
        "Rival: predicted",
        "Rival: executed",
        "Inversion",
    ]
    return Table(
        columns, rows, "The worst cases. report.json holds their actions, and `wmaudit replay` reruns them."
    ).led_by(0, -1, 3, 4, 6, 7)


def actions(worst: Json, parts_after: int | None) -> Table:
    plans = {"Chosen plan": worst["selected"], f"Rival ({rival_name(worst['rival'])})": worst["rival"]}
    columns = {name: plan["actions"][:_MOST_STEPS] for name, plan in plans.items() if plan}
    rows = [
        [
            showing(f"{step}{' (they part)' * (step - 1 == parts_after)}", {"": step}),
            *(_action(each) for each in both),
        ]
        for step, both in enumerate(zip(*columns.values(), strict=True), 1)
    ]
    cut = f"The first {_MOST_STEPS} steps." if len(worst["selected"]["actions"]) > _MOST_STEPS else ""
    return Table(["Step", *columns], rows, cut, folded=f"The actions in case {worst['case']}")


def _action(action: Any) -> str:
    numbers = list(map(number, np.ravel(action).tolist()))
    return numbers[0] if len(numbers) == 1 else ", ".join(numbers)


def features(where: Json) -> Table:
    rows = [
        [
            feature["name"],
            *(percent(feature[key]) for key in ("selected", "unselected", "share")),
        ]
        for feature in where["features"]
    ]
    columns = ["State", "Error along chosen plans", "Error along other plans", "Share of squared error"]
    return Table(
        columns, rows, "One-step error from real states, as a share of that part's typical change in a step."
    )


def controllers(shown: list[tuple[str, Json]], units: Units) -> Table:
    return Table(
        ["controller", f"episode {units.noun} [95%]"],
        [[label, with_limits(units.figure(figure))] for label, figure in shown],
    )


def checks(report: Mapping[str, Any]) -> Table:
    rows = [[check["name"], check["status"], check["detail"]] for check in report["checks"]]
    return Table(["Check", "Result", "Detail"], rows, prose=True)


def failed_cases(failed: list[Json]) -> Iterator[Section]:
    if failed:
        rows = [
            [str(each[key]) for key in ("case", "seed", "kind", "message")] for each in failed[:_MOST_FAILED]
        ]
        caption = f"report.json lists all {len(failed):,}, with any traceback, under failed_cases."
        table = Table(["case", "seed", "how it ended", "cause"], rows, caption, prose=True)
        yield Section("Cases that failed", ["These are in none of the figures."], tables=[table])


def rival_name(rival: Json | None) -> str:
    if rival is None:
        return "none"
    return "baseline" if rival["candidate"] is None else f"candidate {rival['candidate']}"


def _regret(row: Json, text: str) -> str:
    return or_more(text, True) if row["regret_is_lower_bound"] and row["regret"]["mean"] is not None else text
