"""What a sequential audit shows, whichever audit it is."""

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, count, number, with_limits, yes_no
from wmaudit.report.layout import Chart, Layout, Section, Table
from wmaudit.report.palette import NEUTRAL, REFERENCE
from wmaudit.report.views.experiment.cells import Units, harm_table, roles
from wmaudit.report.views.plots import Series, by_step
from wmaudit.results.records import Figure
from wmaudit.results.schema import SequentialResult

_STOPPED = {
    "settled": "It stopped once the verdict was established.",
    "most": "It stopped at the most cases that were allowed.",
    "unfinished": "It has not finished.",
}
_LUCK = "A run tends to stop on a lucky streak, so the mean may overstate the loss. The interval does not."
_COURSE = {
    "mean": ("Mean lead", (REFERENCE, ".-")),
    "lower": ("Lower limit", (REFERENCE, "^--")),
    "upper": ("Upper limit", (NEUTRAL, "v--")),
}


def layout(report: SequentialResult) -> Layout:
    settings, found = report.settings, report.sequential
    units = Units(settings.costs, settings.outcome)
    against = f"Against {roles(report.audit, report.harm)[0]}."
    lost, tables = harm_table(report.harm, units, against), [_contests(report), _arms(found.arms, units)]
    spent = f"It ran {count(report.real_episodes, 'real episode')} in {count(settings.cases, 'case')}."
    story = f"{spent} {_STOPPED[found.stopped]}", found.tests, _LUCK if found.stopped == "settled" else None
    course = _course(found.course, settings.tolerance) if found.course else None
    return Layout(
        f"{settings.model} against {settings.reference}, one real trial at a time",
        terminal=[lost, *tables],
        lead=[Section("How much is lost?", lost), Section("What was tried?", *story, course, *tables)],
        details=[Section("Where the rival led most", _duels(found.duels, units))],
    )


def _arms(arms: list[Json], units: Units) -> Table:
    rows = (
        {
            "what ran": arm["label"],
            "episodes": amount(arm["episodes"]),
            f"real {units.noun} [95%]": units.figure(Figure(**arm["outcome"])).text(),
            "optimism [95%]": with_limits(arm["optimism"]),
        }
        for arm in arms
    )
    return Table.of(rows, "These intervals hold at any look. A mean without one has had too few trials.")


def _contests(report: SequentialResult) -> Table:
    rows = (
        {
            "rival": contest["rival"],
            "lead [95%]": with_limits(contest["lead"]),
            "established": yes_no(contest["is_established"]),
            "model prefers": contest["preferred"],
            "cases": amount(contest["pairs"]),
        }
        for contest in sorted(report.sequential.contests, key=lambda contest: not contest["is_deciding"])
    )
    return Table.of(rows, f"The rival's real lead matters above {number(report.settings.tolerance)}.")


def _duels(duels: list[Json], units: Units) -> Table:
    return Table.of(
        {
            "Case": str(duel["case"]),
            "Reset seed": str(duel["seed"]),
            "Rival": duel["rival"]["name"],
            "Pick: predicted": units.level(duel["preferred"]["predicted"]),
            "Rival: predicted": units.level(duel["rival"]["predicted"]),
            "Pick: real": units.level(duel["preferred"]["executed"]),
            "Rival: real": units.level(duel["rival"]["executed"]),
        }
        for duel in duels
    )


def _course(course: list[Json], tolerance: float) -> Chart:
    episodes = [look["real_episodes"] for look in course]
    lines = [
        Series(label, values, style, episodes)
        for key, (label, style) in _COURSE.items()
        if np.isfinite(values := np.array([look["lead"][key] for look in course], float)).any()
    ]
    lines.append(Series("Tolerance", tolerance, (NEUTRAL, ":")))
    draw = by_step("the rival's real lead", lines, xlabel="real episodes")
    return Chart("course", "The evidence, trial by trial", draw, "The limits are those of a 95% interval.")
