"""What a comparison of models or of remedies shows."""

from functools import partial

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import count, number, with_limits, yes_no
from wmaudit.report.layout import Axes, Chart, Draw, Layout, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.experiment import cells
from wmaudit.report.views.experiment.cells import Units
from wmaudit.report.views.plots import Series, Style
from wmaudit.results.choices import Ranked
from wmaudit.results.schema import CompareResult

Mark = tuple[str | None, Style]  # its label in the legend, and how it is drawn

_OUTCOMES: dict[str | None, Mark] = {
    None: (None, ("black", "|")),
    "gain": ("confirmed", (CONTROL, "o")),
    "harm": ("harmful", (REFERENCE, "v")),
    "no-gain": ("no gain", (MODEL, "s")),
    "inconclusive": ("not shown", (NEUTRAL, "D")),
}
_HOLLOW: dict[str | None, str] = {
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
_BAND = "Bars are 95% intervals; the band is the tolerance."
_ERROR = "Error is the one-step error under random actions."


def layout(report: CompareResult) -> Layout:
    settings, of_remedies = report.settings, report.compared == "remedies"
    units, cases = Units(settings.costs), len(report.cases)
    who = f"Remedies for model {settings.model}" if of_remedies else f"{len(report.ranking)} models"
    subject = (
        f"{who} against reference {settings.reference}: {settings.planner}, budget {settings.budget:,}, "
        f"horizon {settings.horizon}, {count(cases, 'case')}"
    )
    method = (
        f"{'Under each remedy' if of_remedies else 'On each model'}, the planner searched afresh from the "
        f"same {count(cases, 'start state')}, and its plans ran for {count(settings.episode_steps, 'step')} "
        f"in {cells.REFERENCE}."
    )
    if report.tried:
        method += f" Settings were chosen beforehand, on {count(settings.choosing_cases, 'other case')}."
    lead = (_remedies if of_remedies else _models)(report, units, method)
    by_reason: dict[str, list[str]] = {}
    for row in report.skipped:
        by_reason.setdefault(row["reason"], []).append(row["remedy"])
    skipped = Table(
        ["not tried", "why"], [[", ".join(names), why] for why, names in by_reason.items()], prose=True
    )
    details = [
        Section("All figures", _full(report, units)),
        Section("How settings were chosen", _tried(report)),
        Section("Remedies that could not be tried", skipped),
    ]
    return Layout(subject, [*(table for table in lead.tables if not table.prose), skipped], [lead], details)


def _remedies(report: CompareResult, units: Units, method: str) -> Section:
    ranking, names = report.ranking, {row.name for row in report.ranking}
    rows = (
        {
            "remedy": _with_setting(row),
            "gain [95%]": row.gain.text() if row.outcome else "",
            "result": (row.less_optimism and _HOLLOW.get(row.outcome)) or _OUTCOMES[row.outcome][0] or "",
            **_beside(row, units),
        }
        for row in ranking
    )
    caption = (
        f"Mean executed {units.axis}. A gain is confirmed if it passes the tolerance of "
        f"{number(report.settings.tolerance)} in a test that allows for all the remedies. {_ERROR}"
    )
    label = "cost saved" if units.costs else "gain in executed return"
    gains = _by_row(report, "gain", label, [_OUTCOMES[row.outcome] for row in ranking])
    less: Mark = "less optimism", (ACCENT, "o")
    marks = [less if row.less_optimism else _OUTCOMES[row.outcome and "inconclusive"] for row in ranking]
    meanings = [[name, text] for name, text in _REMEDIES.items() if name in names]
    return Section(
        "Which remedies help?",
        method,
        Chart(
            "gain",
            "What each remedy really gains",
            gains,
            f"Against the unchanged planner on the same cases. {_BAND}",
        ),
        _optimism(report, marks),
        Table.of(rows, caption),
        _parameters(report.identification) if report.identification else None,
        Table(["Remedy", "What it does"], meanings, prose=True),
    )


def _models(report: CompareResult, units: Units, method: str) -> Section:
    ranking, contenders = report.ranking, report.contenders or ()
    rows = (
        {
            "model": row.name,
            "behind [95%]": row.behind_best.text() if place else "first",
            "beaten": yes_no(row.name not in contenders),
            **_beside(row, units),
        }
        for place, row in enumerate(ranking)
    )
    caption = "A model is beaten if another is better in a test that allows for all pairs."
    marks: list[Mark] = [
        ("not beaten", (CONTROL, "o")) if row.name in contenders else ("beaten", (NEUTRAL, "D"))
        for row in ranking
    ]
    behind = _by_row(report, "behind_best", f"behind the first, in executed {units.noun}", marks)
    return Section(
        "Which model is best to plan on?",
        method,
        Chart("ranking", "How far each model is behind", behind, f"Differences on the same cases. {_BAND}"),
        _optimism(report, marks),
        _error_against_return(report, units, marks),
        Table.of(rows, f"Mean executed {units.axis}. {caption} {_ERROR}"),
    )


def _with_setting(row: Ranked) -> str:
    """As `--remedy` takes it."""
    if row.setting is None or row.name == "random-data":
        return row.name
    ends = row.setting if isinstance(row.setting, list) else [row.setting]
    return f"{row.name}={':'.join(str(end) if isinstance(end, list) else f'{end:g}' for end in ends)}"


def _beside(row: Ranked, units: Units) -> dict[str, str]:
    return {
        "executed": units.level(row.executed),
        "optimism": number(row.optimism.mean),
        "regret": number(row.regret.mean),
        "error": number(row.one_step_error.random.mean, 2),
    }


def _full(report: CompareResult, units: Units) -> Table:
    lacks_cases = any(row.cases_left_out for row in report.ranking)
    rows = (
        {
            "": row.name,
            f"Executed {units.noun}": units.figure(row.executed).text(),
            "Behind the first": row.behind_best.text() if place else "",
            "Optimism": row.optimism.text(),
            "Regret": row.regret.text(),
            "Error, random actions": number(row.one_step_error.random.mean),
            "Error, chosen actions": number(row.one_step_error.chosen.mean),
            "Plans scored": f"{row.scored_plans:,.0f}",
            "Cases left out": str(row.cases_left_out) if lacks_cases else None,
        }
        for place, row in enumerate(report.ranking)
    )
    caption = (
        "Means over cases, with 95% intervals. Each new plan starts from the real state, so replanning "
        "lowers optimism by itself. Regret is among 64 random plans that all share, so it changes only with "
        "the score."
    )
    return Table.of(rows, caption)


def _tried(report: CompareResult) -> Table:
    rows = (
        {
            "Remedy": row["remedy"],
            "Setting": row["setting_in_words"],
            "Gain": number(row["gain"]),
            "Optimism": number(row["optimism"]),
            "Chosen": "yes" if row["chosen"] else "",
        }
        for row in report.tried
    )
    return Table.of(
        rows,
        "Means over the choosing cases. The best of several flatters, so none of these counts as evidence.",
    )


def _parameters(found: Json) -> Table:
    def fitted(row: Json) -> str:
        if not row["is_determined"]:
            return "not determined"
        value = with_limits(row["value"], shown=partial(number, digits=4))
        return f"{value}, at its limit" if row["is_at_limit"] else value

    rows = [[row["name"], " to ".join(map(number, row["range"])), fitted(row)] for row in found["parameters"]]
    caption = f"Fitted to {found['episodes']:,} real episodes, of {found['transitions']:,} steps in all."
    return Table(["parameter", "range", "fitted [95%]"], rows, caption)


def _by_row(report: CompareResult, key: str, xlabel: str, marks: list[Mark]) -> Draw:
    rows = [
        Series(label, getattr(row, key), style)
        for row, (label, style) in zip(report.ranking, marks, strict=True)
    ]
    names = plots.labels_of([row.name for row in report.ranking], 18)
    real = [row.executed.mean for row in report.ranking]
    return plots.by_row(xlabel, names, rows, real, report.settings.tolerance)


def _optimism(report: CompareResult, marks: list[Mark]) -> Chart | None:
    if not any(row.optimism.is_known for row in report.ranking):
        return None
    caption = "In the same order. A model that overpromises less need not earn more."
    return Chart(
        "optimism", "How much the model overpromises", _by_row(report, "optimism", "optimism", marks), caption
    )


def _error_against_return(report: CompareResult, units: Units, marks: list[Mark]) -> Chart | None:
    points = [(row.one_step_error.random.mean, units.figure(row.executed).mean) for row in report.ranking]
    errors, returns = plots.drawable(points).T
    if len(known := np.flatnonzero(~np.isnan(errors))) < 2:
        return None

    def draw(axes: Axes) -> None:
        for label, style in dict.fromkeys(marks[at] for at in known):
            alike = [at for at in known if marks[at][0] == label]
            plots.draw_series(axes, Series(label, returns[alike], style, errors[alike]))
        names = plots.labels_of([row.name for row in report.ranking], 18)
        for at in {known[0], known[-1], np.nanargmin(errors)}:
            shift, side = (-6, "right") if np.sum(errors < errors[at]) >= len(known) / 2 else (6, "left")
            text: Json = {"textcoords": "offset points", "va": "center", "fontsize": 9, "in_layout": False}
            axes.annotate(names[at], (errors[at], returns[at]), (shift, 0), ha=side, **text)
        if 0 < 30 * np.nanmin(errors) < np.nanmax(errors):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        axes.margins(0.1)
        axes.set(xlabel="one-step error under random actions", ylabel=f"executed {units.axis}")

    caption = "If one-step error were enough to choose by, the best model would be the leftmost."
    return Chart("error", f"Does one-step error predict real {units.noun}?", draw, caption)
