"""The view of a sequential audit, whichever audit it is."""

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, count, number, with_limits
from wmaudit.report.layout import Axes, Chart, Layout, Section, Table
from wmaudit.report.palette import NEUTRAL, REFERENCE
from wmaudit.report.views.planner import tables
from wmaudit.report.views.shared import harm
from wmaudit.report.views.shared.units import Units

_STOPPED = {
    "settled": "It stopped once the verdict was established.",
    "most": "It stopped at the most cases that were allowed.",
    "unfinished": "It has not finished.",
}
_ANY_LOOK = "These intervals hold at any look. A mean without one has had too few trials."


def layout(report: Json) -> Layout:
    settings, found = report["settings"], report["sequential"]
    units = Units(settings["costs"], settings["outcome"])
    against = "Against the yardstick." if report["harm"]["against"] == "given" else "Against the best rival."
    lost, arms, contests = harm.table(report["harm"], units, against), _arms(found, units), _contests(report)
    spent = f"It ran {count(report['real_episodes'], 'real episode')} in {count(settings['cases'], 'case')}."
    luck = "A run tends to stop on a lucky streak, so the mean may overstate the loss. The interval does not."
    story = [
        f"{spent} {_STOPPED[found['stopped']]}",
        found["tests"],
        *[luck] * (found["stopped"] == "settled"),
    ]
    lead = [
        Section("How much is lost?", tables=[lost]),
        Section("What was tried?", story, [_course(report)] if found["course"] else [], [*contests, arms]),
    ]
    details = [*_duels(found["duels"], units), Section("Checks", tables=[tables.checks(report)])]
    subject = f"{settings['model']} against {settings['reference']}, one real trial at a time"
    return Layout(subject, [lost, *contests, arms], lead, details)


def _arms(found: Json, units: Units) -> Table:
    rows = [
        [
            arm["label"],
            amount(arm["episodes"]),
            with_limits(units.figure(arm["outcome"])),
            with_limits(arm["optimism"]),
        ]
        for arm in found["arms"]
    ]
    return Table(["what ran", "episodes", f"real {units.noun} [95%]", "optimism [95%]"], rows, _ANY_LOOK)


def _contests(report: Json) -> list[Table]:
    rows = [
        [
            each["preferred"],
            each["rival"],
            amount(each["pairs"]),
            with_limits(each["lead"]),
            "yes" if each["is_established"] else "no",
        ]
        for each in sorted(report["sequential"]["contests"], key=lambda each: not each["is_deciding"])
    ]
    caption = f"The rival's real lead matters above {number(report['settings']['tolerance'])}."
    return [
        Table(["model prefers", "rival", "cases", "lead [95%]", "established"], rows, caption).led_by(1, 3, 4)
    ] * bool(rows)


def _duels(duels: list[Json], units: Units) -> list[Section]:
    sides = "preferred", "rival"
    rows = [
        [
            str(each["case"]),
            str(each["seed"]),
            each["rival"]["name"],
            *(units.level(each[side][key]) for key in ("predicted", "executed") for side in sides),
        ]
        for each in duels
    ]
    columns = [
        "Case",
        "Reset seed",
        "Rival",
        "Pick: predicted",
        "Rival: predicted",
        "Pick: real",
        "Rival: real",
    ]
    return [Section("Where the rival led most", tables=[Table(columns, rows)])] * bool(rows)


def _course(report: Json) -> Chart:
    course, tolerance = report["sequential"]["course"], report["settings"]["tolerance"]
    episodes = [look["real_episodes"] for look in course]
    mean, lower, upper = (
        np.array([look["lead"][key] for look in course], float) for key in ("mean", "lower", "upper")
    )

    def draw(axes: Axes) -> None:
        axes.plot(episodes, mean, "o-", color=REFERENCE, markersize=3, label="Mean lead")
        axes.axhline(tolerance, color=NEUTRAL, linestyle=":", label="Tolerance")
        if np.isfinite(lower).any():
            axes.plot(episodes, lower, "^--", color=REFERENCE, markersize=3, linewidth=1, label="Lower limit")
        if np.isfinite(upper).any():
            axes.plot(episodes, upper, "v--", color=NEUTRAL, markersize=3, linewidth=1, label="Upper limit")
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="real episodes", ylabel="the rival's real lead")

    return Chart("course", "The evidence, trial by trial", draw, "The limits are those of a 95% interval.")
