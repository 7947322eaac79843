"""The planner audit's tables."""

from collections.abc import Iterator

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import number, with_limits
from wmaudit.report.layout import Section, Table
from wmaudit.report.views.planner.units import Units
from wmaudit.results.reports import PlannerReport, Results

_MOST_FAILED = 50
_MOST_STEPS = 200
# Figures that only some models have.
_FURTHER = {
    "terminal_value": (
        "Terminal value",
        "What the model expects after the horizon. No other figure holds it.",
    ),
    "regret_within_horizon": (
        "Regret within the horizon",
        "The regret if terminal value counts for nothing.",
    ),
    "disagreement": (
        "Disagreement",
        "The standard deviation of the members' predictions for the chosen plan.",
    ),
    "lowest_member_optimism": ("Lowest member's optimism", "The optimism of the member that promises least."),
}


def brief(report: PlannerReport, units: Units) -> Table:
    rows = [
        [
            f"{row['budget']:,}",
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


def full(report: PlannerReport, units: Units) -> Table:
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
    for name, (label, _) in _FURTHER.items():
        if rows[0].get(name, {}).get("mean") is not None:
            shown = [units.figure(row[name]) if name == "terminal_value" else row[name] for row in rows]
            figures[label] = list(map(with_limits, shown))
    if any(row.get("scored", row["budget"]) != row["budget"] for row in rows):
        figures["Plans really scored"] = [number(row["scored"]) for row in rows]
    if any(row["selection_luck"]["mean"] for row in rows):
        figures["Selection luck"] = [with_limits(row["selection_luck"]) for row in rows]
    return Table(
        ["Candidates searched", *(f"{row['budget']:,}" for row in rows)],
        [[name, *cells] for name, cells in figures.items()],
        "Means over cases, with 95% intervals. ≥ marks a lower bound: a better plan may have gone unseen.",
    )


def glossary(report: PlannerReport, units: Units) -> Table:
    rows = [
        [
            "Case",
            "One start state with its own candidate plans, among which the planner picks by score.",
        ],
        ["Reference", "The simulator that stands for reality."],
        ["Predicted, executed", f"The chosen plan's {units.noun} in the model, and in the reference."],
        ["Optimism", "How much worse the chosen plan does than predicted."],
        ["Selection optimism", "That, less the optimism of a random plan: the part that search brings."],
        [
            "Inversion",
            "The model prefers the chosen plan to a rival by at least this much, and the reference prefers "
            "the rival by at least this much.",
        ],
        ["Regret", "How much better the really best candidate is than the chosen one."],
        [
            "Gain over baseline",
            "How much better the chosen plan really is than a fixed plan that needs no search.",
        ],
        [
            "Rank agreement",
            "Whether model and reference order a case's random plans alike: 1 is the same order, 0 "
            "unrelated.",
        ],
        tolerance_term(report["settings"], "a start's good plans"),
    ]
    rows += [list(term) for name, term in _FURTHER.items() if name in report["budgets"][0]]
    if report["noisy"]:
        rows.append(
            [
                "Selection luck",
                "How far the winning score was inflated by the model's noise. All other figures use fresh "
                "draws.",
            ]
        )
    return Table(["Term", "Meaning"], rows, prose=True)


def tolerance_term(settings: Json, among: str) -> list[str]:
    source = f"a tenth of the spread among {among}" if settings["tolerance_is_default"] else "as given"
    return [
        "Tolerance",
        f"The largest difference that does not matter: {number(settings['tolerance'])}, {source}.",
    ]


def worst_pairs(report: PlannerReport, units: Units) -> Table:
    def returns(plan: Json | None) -> list[str]:
        return [units.level(plan[side]) for side in ("predicted", "executed")] if plan else ["", ""]

    rows = [
        [
            str(worst["case"]),
            str(worst["seed"]),
            f"{worst['budget']:,}",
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
    )


def actions(worst: Json) -> Table:
    plans = {"Chosen plan": worst["selected"], f"Rival ({rival_name(worst['rival'])})": worst["rival"]}
    columns = {name: plan["actions"][:_MOST_STEPS] for name, plan in plans.items() if plan}
    rows = [
        [str(step), *(", ".join(map(number, np.ravel(action).tolist())) for action in both)]
        for step, both in enumerate(zip(*columns.values(), strict=True), 1)
    ]
    cut = f"The first {_MOST_STEPS} steps." if len(worst["selected"]["actions"]) > _MOST_STEPS else ""
    return Table(["Step", *columns], rows, cut, folded=f"The actions in case {worst['case']}")


def features(where: Json) -> Table:
    rows = [
        [
            feature["name"],
            *(
                f"{number(100 * feature[key], 2)}%" if feature[key] is not None else "n/a"
                for key in ("selected", "unselected", "share")
            ),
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


def checks(report: Results) -> Table:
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
    return f"≥ {text}" if row["regret_is_lower_bound"] and row["regret"]["mean"] is not None else text
