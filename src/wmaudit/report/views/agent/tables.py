"""The agent audit's tables."""

from wmaudit.core.stored import Json
from wmaudit.core.text import action_text, amount, budget_text, count, number, percent, with_limits
from wmaudit.report.layout import Table
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import AgentReport


def brief(report: AgentReport, units: Units) -> Table:
    rows = [
        [
            budget_text(row["budget"]),
            units.level(row["executed"]["mean"]),
            with_limits(row["gain_over_baseline"]),
            units.level(row["promised"]["mean"]),
            units.level(row["realised"]["mean"]),
            with_limits(row["optimism"]),
        ]
        for row in report["budgets"]
    ]
    columns = ["budget", "executed", "gain over baseline [95%]", "promised", "realised", "optimism [95%]"]
    baseline = units.level(report["baseline"]["executed"]["mean"])
    if all(row["promised"]["mean"] is None for row in report["budgets"]):
        columns, rows = columns[:3], [row[:3] for row in rows]
    return Table(columns, rows, f"Mean {units.axis} of an episode. The baseline gets {baseline}.")


def full(report: AgentReport, units: Units) -> Table:
    rows = report["budgets"]
    columns = {"Budget": [budget_text(row["budget"]) for row in rows]}
    for name, label, is_level in (
        ("executed", f"Executed {units.noun}", True),
        ("gain_over_baseline", "Gain over baseline", False),
        ("on_reference", "Planning on the reference", True),
        ("promised", "Promised", True),
        ("realised", "Realised", True),
        ("optimism", "Optimism", False),
    ):
        if any(row[name] and row[name]["mean"] is not None for row in rows):
            columns[label] = [with_limits(units.figure(row[name]) if is_level else row[name]) for row in rows]
    return Table.of_figures(columns | {"Steps": [number(row["episode_steps"]) for row in rows]})


def worst(report: AgentReport, units: Units) -> Table:
    rows = [
        [
            *(str(each[key]) for key in ("case", "seed")),
            units.level(each["executed"]),
            number(each["shortfall"]),
            amount(each["steps"]),
            amount(each["parting"]["step"]) if each["parting"] and report["parting"] else "",
        ]
        for each in report["worst"]
    ]
    columns = ["Case", "Reset seed", "Executed", "Behind the best other", "Steps", "Parts after step"]
    return Table(
        columns,
        rows,
        "The worst episodes. report.json holds their actions, and `wmaudit replay` reruns them.",
    ).led_by(0, 3, 2, 5, 4)


def parting(report: AgentReport) -> Table:
    found = report["parting"]
    assert found
    own = report["worst"][0]["parting"] or {"step": None, "state": {}}
    figures = [("step", found["step"], own["step"])]
    figures += [(each["name"], each, own["state"].get(each["name"])) for each in found["state"]]
    rows = [
        [name, *(number(each[key]) for key in ("median", "low", "high")), number(value)]
        for name, each, value in figures
    ]
    caption = f"The last state before promise and reality part, over {count(found['episodes'], 'episode')}."
    return Table(
        ["Where they part", "Median", "Lowest tenth", "Highest tenth", "In the worst"], rows, caption
    )


def parts(found: Json) -> Table:
    rows = [
        [
            each["name"] + " (at fault)" * (each["name"] == found["at_fault"]),
            with_limits(each["won_back"]) if each["won_back"] else "not swapped",
            with_limits(each["share"], shown=percent) if each["share"] else "",
            number(each["error"]),
        ]
        for each in found["each"]
    ]
    columns = ["part", "won back [95%]", "share of the loss [95%]", "error"]
    return Table(
        columns,
        rows,
        "What each swap wins back, and each part's error in a plan's score along real episodes.",
    )


def overruled(found: Json) -> Table:
    rows = [
        [
            str(each["case"]),
            amount(each["step"]),
            *(action_text(each[key]) for key in ("chosen", "alternative")),
            with_limits(each["gain"]),
            "yes" if each["established"] else "no",
        ]
        for each in found["worst"]
    ]
    columns = ["Case", "Step", "Chosen", "Passed over", "Its gain [95%]", "Established"]
    return Table(columns, rows, "The alternatives that gained most, played again on fresh draws.").led_by(
        0, 4, 5
    )
