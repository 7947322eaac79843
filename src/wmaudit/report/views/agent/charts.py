"""The agent audit's plots."""

from collections.abc import Iterator

import numpy as np

from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.planner.axes import budget_axis, drawable, error_bars, step_axis, tame
from wmaudit.report.views.planner.units import Units
from wmaudit.results.reports import AgentReport

_BUDGET = "plans searched at each decision"


def earned(report: AgentReport, units: Units) -> Chart:
    rows, budgets, harm = report["budgets"], report["settings"]["budgets"], report["harm"]

    def draw(axes: Axes) -> None:
        error_bars(
            axes, budgets, [units.figure(row["executed"]) for row in rows], "the agent", REFERENCE, "s-"
        )
        levels = [(report["baseline"]["executed"], "baseline", NEUTRAL, "-.")]
        if harm["against"] == "reference":
            ideal = [units.figure(row["on_reference"]) for row in rows]
            error_bars(axes, budgets, ideal, "planning on the reference", CONTROL, "^:")
        elif harm["against"] == "given":
            levels.append((harm["yardstick"], "yardstick", CONTROL, ":"))
        for figure, label, colour, line in levels:
            level = float(drawable(units.values(figure["mean"])))
            axes.axhline(level, color=colour, linestyle=line, linewidth=1.5, label=label)
        budget_axis(axes, budgets, units.axis, _BUDGET)

    caption = "Means over whole real episodes. Bars are 95% intervals, and mostly show how starts differ."
    return Chart("executed", "What the agent really earns", draw, caption)


def promises(report: AgentReport) -> Iterator[Chart]:
    rows, budgets = report["budgets"], report["settings"]["budgets"]
    units = Units(report["settings"]["costs"])

    def draw(axes: Axes) -> None:
        for name, colour, marker in ("promised", MODEL, "o--"), ("realised", REFERENCE, "s-"):
            error_bars(axes, budgets, [units.figure(row[name]) for row in rows], name, colour, marker)
        budget_axis(axes, budgets, f"{units.noun} of a plan", _BUDGET)
        tame(axes, [row["realised"]["mean"] for row in rows])

    if any(row["promised"]["mean"] is not None for row in rows):
        caption = "What the model expects of the chosen plan, and what follows over the same steps."
        yield Chart("promises", "What it promises, and what it realises", draw, caption)


def worst_episode(report: AgentReport, units: Units) -> Iterator[Chart]:
    worst, units = report["worst"][0], Units(units.costs)
    decisions = worst["decisions"]

    def mark(axes: Axes) -> None:
        if report["parting"] and worst["parting"]:
            axes.axvline(worst["parting"]["step"], color=ACCENT, linestyle="-.", label="they part")

    def by_decision(axes: Axes) -> None:
        for name, colour, line in ("promised", MODEL, ".--"), ("realised", REFERENCE, ".-"):
            values = drawable(units.values(decisions[name]))
            axes.plot(decisions["steps"], values, line, color=colour, label=name, markersize=4)
        mark(axes)
        step_axis(axes, f"{units.noun} within the horizon")
        tame(axes, decisions["realised"])

    def so_far(axes: Axes) -> None:
        rewards = drawable(units.values([0, *worst["rewards"]]))
        axes.plot(np.cumsum(rewards), color=REFERENCE, label="real rewards")
        mark(axes)
        step_axis(axes, f"{units.noun} so far")

    if decisions["steps"]:
        caption = "A point for each decision. A plan looks ahead, so it falls short before the trouble comes."
        yield Chart("worst-promises", "The worst episode's promises", by_decision, caption)
    yield Chart("worst-rewards", f"The worst episode's {units.noun}, step by step", so_far)
