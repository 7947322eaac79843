"""A comparison's tables."""

from dataclasses import replace
from functools import partial

from wmaudit.core.stored import Json
from wmaudit.core.text import number, with_limits
from wmaudit.report.layout import Table
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import CompareReport

_RESULTS = {
    "gain": "confirmed",
    "harm": "harmful",
    "no-gain": "no gain",
    "inconclusive": "not shown",
    None: "",
}
_HOLLOW = {
    "harm": "less optimism, harmful",
    "no-gain": "less optimism, no gain",
    "inconclusive": "less optimism, gain not shown",
}
_REMEDIES = {
    "budget": "Score fewer plans.",
    "horizon": "Plan fewer steps ahead, and plan again from the real state when those run out.",
    "replan": "Plan over the whole horizon again, from the real state, this often.",
    "penalty": "Subtract this many standard deviations of the ensemble members' returns from a plan's score.",
    "worst-member": "Score a plan by the ensemble member that expects the least of it.",
    "halt": "Pay a low reward from where members disagree, by enough to halt this share of random plans.",
    "limit": "Search a smaller action box.",
    "retrain": "Train again, adding real episodes of the planner's own plans.",
    "identify": "Fit the model's parameters to this many real episodes.",
    "randomise": "Plan on the mean of this many models, with parameters spread over their ranges.",
    "random-data": "Train again, adding as many real steps of random actions.",
}


def of_remedies(report: CompareReport, units: Units) -> Table:
    rows = [
        [
            _with_setting(row),
            units.level(row["executed"]["mean"]),
            with_limits(row["gain"]) if row["outcome"] else "",
            *_beside(row),
            (row["less_optimism"] and _HOLLOW.get(row["outcome"])) or _RESULTS[row["outcome"]],
        ]
        for row in report["ranking"]
    ]
    caption = (
        f"Mean executed {units.axis}. A gain is confirmed if it passes the tolerance of "
        f"{number(report['settings']['tolerance'])} in a test that allows for all the remedies. Error is the "
        "one-step error under random actions."
    )
    return Table(
        ["remedy", "executed", "gain [95%]", "optimism", "regret", "error", "result"], rows, caption
    ).led_by(0, 2, -1)


def of_models(report: CompareReport, units: Units) -> Table:
    rows = [
        [
            row["name"],
            units.level(row["executed"]["mean"]),
            with_limits(row["behind_best"]) if place else "first",
            *_beside(row),
            "no" if row["name"] in report["contenders"] else "yes",
        ]
        for place, row in enumerate(report["ranking"])
    ]
    caption = (
        f"Mean executed {units.axis}. A model is beaten if another is better in a test that allows for all "
        "pairs. Error is the one-step error under random actions."
    )
    return Table(
        ["model", "executed", "behind [95%]", "optimism", "regret", "error", "beaten"], rows, caption
    ).led_by(0, 2, -1)


def full(report: CompareReport, units: Units) -> Table:
    def shown(figure: Json | None) -> str:
        return with_limits(figure) if figure else "n/a"

    ranking = report["ranking"]
    columns = {
        "": [row["name"] for row in ranking],
        f"Executed {units.noun}": [shown(units.figure(row["executed"])) for row in ranking],
        "Behind the first": ["", *(shown(row["behind_best"]) for row in ranking[1:])],
        "Optimism": [shown(row["optimism"]) for row in ranking],
        "Regret": [shown(row["regret"]) for row in ranking],
        "Error, random actions": [_mean(row["one_step_error"]["random"]) for row in ranking],
        "Error, chosen actions": [_mean(row["one_step_error"]["chosen"]) for row in ranking],
        "Plans scored": [f"{row['scored_plans']:,.0f}" for row in ranking],
    }
    if any(row["cases_left_out"] for row in ranking):
        columns["Cases left out"] = [str(row["cases_left_out"]) for row in ranking]
    caption = (
        "Means over cases, with 95% intervals. Each new plan starts from the real state, so "
        "replanning lowers "
        "optimism by itself. Regret is among 64 random plans that all share, so it changes only "
        "with the score."
    )
    return replace(Table.of_figures(columns), caption=caption)


def tried(report: CompareReport) -> Table:
    rows = [
        [
            row["remedy"],
            row["setting_in_words"],
            number(row["gain"]),
            number(row["optimism"]),
            "yes" * row["chosen"],
        ]
        for row in report["tried"]
    ]
    caption = (
        "Means over the choosing cases. The best of several flatters, so none of these counts as evidence."
    )
    return Table(["Remedy", "Setting", "Gain", "Optimism", "Chosen"], rows, caption)


def parameters(found: Json) -> Table:
    rows = [
        [
            row["name"],
            " to ".join(map(number, row["range"])),
            with_limits(row["value"], shown=partial(number, digits=4)) + ", at its limit" * row["is_at_limit"]
            if row["is_determined"]
            else "not determined",
        ]
        for row in found["parameters"]
    ]
    caption = f"Fitted to {found['episodes']:,} real episodes, of {found['transitions']:,} steps in all."
    return Table(["parameter", "range", "fitted [95%]"], rows, caption)


def skipped(report: CompareReport) -> Table:
    by_reason: dict[str, list[str]] = {}
    for row in report["skipped"]:
        by_reason.setdefault(row["reason"], []).append(row["remedy"])
    return Table(
        ["not tried", "why"], [[", ".join(names), why] for why, names in by_reason.items()], prose=True
    )


def remedies(report: CompareReport) -> Table:
    names = {row["name"] for row in report["ranking"]}
    rows = [[name, text] for name, text in _REMEDIES.items() if name in names]
    return Table(["Remedy", "What it does"], rows, prose=True)


def _with_setting(row: Json) -> str:
    """As `--remedy` takes it."""
    setting = row["setting"]
    if setting is None or row["name"] == "random-data":
        return str(row["name"])
    ends = setting if isinstance(setting, list) else [setting]
    return f"{row['name']}={':'.join(str(end) if isinstance(end, list) else f'{end:g}' for end in ends)}"


def _beside(row: Json) -> list[str]:
    return [_mean(row["optimism"]), _mean(row["regret"]), _mean(row["one_step_error"]["random"], 2)]


def _mean(figure: Json | None, digits: int = 3) -> str:
    return number(figure["mean"] if figure else None, digits)
