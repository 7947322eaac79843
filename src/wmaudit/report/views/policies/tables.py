"""The policy audit's tables."""

from wmaudit.core.stored import Json
from wmaudit.core.text import number, with_limits
from wmaudit.report.layout import Table
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import PoliciesReport


def brief(report: PoliciesReport, units: Units) -> Table:
    rows = [
        [
            policy["name"],
            units.level(policy["predicted"]["mean"]),
            units.level(policy["executed"]["mean"]),
            number(policy["optimism"] and policy["optimism"]["mean"]),
            _behind(report, policy),
        ]
        for policy in report["policies"]
    ]
    inversions = report["inversions"]
    caption = (
        f"Mean {units.axis}. Inverted pairs: {inversions['observed']} observed, {inversions['established']} "
        f"established. The model picks {report['selection']['model_picks']}; the tolerance is "
        f"{number(report['settings']['tolerance'])}."
    )
    return Table(["policy", "predicted", "executed", "optimism", "behind best [95%]"], rows, caption)


def full(report: PoliciesReport, units: Units) -> Table:
    policies = report["policies"]
    columns = {
        "Policy": [policy["name"] for policy in policies],
        f"Predicted {units.noun}": [with_limits(units.figure(policy["predicted"])) for policy in policies],
        f"Executed {units.noun}": [with_limits(units.figure(policy["executed"])) for policy in policies],
        "Behind the best": [_behind(report, policy) for policy in policies],
    }
    for key, title in (("optimism", "Optimism"), ("terminal_value", "Terminal value")):
        if any(policy[key] for policy in policies):
            columns[title] = [with_limits(policy[key]) if policy[key] else "0" for policy in policies]
    if any(policy["episode_steps"] < report["settings"]["horizon"] for policy in policies):
        columns["Real steps"] = [number(policy["episode_steps"]) for policy in policies]
    if any(policy["cases_left_out"] for policy in policies):
        columns["Cases left out"] = [str(policy["cases_left_out"]) for policy in policies]
    return Table.of_figures(columns).led_by(0, 2, 3)


def inversions(report: PoliciesReport) -> Table:
    found = report["inversions"]
    rows = [
        [
            pair["model_prefers"],
            pair["reference_prefers"],
            with_limits(pair["predicted_margin"]),
            with_limits(pair["executed_margin"]),
            "yes" if pair["established"] else "no",
        ]
        for pair in found["worst"]
    ]
    caption = (
        f"The largest {len(rows)} of {found['observed']}. Intervals are 95% for one pair; to be established, "
        "a pair must pass a test that allows for all the others."
    )
    columns = ["Model prefers", "Reference prefers", "Model's margin", "Reference's margin", "Established"]
    return Table(columns, rows, caption).led_by(0, 1, -1, 3)


def _behind(report: PoliciesReport, policy: Json) -> str:
    return "best" if policy["name"] == report["selection"]["best"] else with_limits(policy["behind_best"])
