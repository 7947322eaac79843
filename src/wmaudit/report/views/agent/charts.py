"""The agent audit's plots."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from wmaudit.core.text import budget_text
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.shared import episodes
from wmaudit.report.views.shared.axes import budget_axis, drawable, error_bars, step_axis, tame
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import AgentReport


def _places(report: AgentReport) -> list[Any]:
    """On a logarithmic axis. An agent's own budgets may be 0 or none, and are evenly spaced."""
    budgets: list[Any] = report["settings"]["budgets"]
    return budgets if report["settings"]["planner"] else [2**place for place in range(len(budgets))]


def _budget_axis(axes: Axes, report: AgentReport, ylabel: str) -> None:
    settings, places = report["settings"], _places(report)
    counted = "simulations" if str(settings["planner"]).startswith("puct") else "plans searched"
    budget_axis(
        axes, places, ylabel, f"{counted} at each decision" if settings["planner"] else "the agent's budget"
    )
    axes.set_xticklabels([budget_text(settings["budgets"][places.index(tick)]) for tick in axes.get_xticks()])


def earned(report: AgentReport, units: Units) -> Chart:
    rows, budgets, harm = report["budgets"], _places(report), report["harm"]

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
        _budget_axis(axes, report, units.axis)

    caption = "Means over whole real episodes. Bars are 95% intervals, and mostly show how starts differ."
    return Chart("executed", "What the agent really earns", draw, caption)


def promises(report: AgentReport) -> Iterator[Chart]:
    rows, budgets = report["budgets"], _places(report)
    units, is_mpc = Units(report["settings"]["costs"]), report["settings"]["planner"]

    def draw(axes: Axes) -> None:
        for name, colour, marker in ("promised", MODEL, "o--"), ("realised", REFERENCE, "s-"):
            error_bars(axes, budgets, [units.figure(row[name]) for row in rows], name, colour, marker)
        _budget_axis(axes, report, f"{units.noun} {'of a plan' if is_mpc else 'from a decision on'}")
        tame(axes, [row["realised"]["mean"] for row in rows])

    if any(row["promised"]["mean"] is not None for row in rows):
        caption = "What the agent expects as it decides, and what follows over the same steps."
        yield Chart("promises", "What it promises, and what it realises", draw, caption)


def worst_episode(report: AgentReport, units: Units) -> Iterator[Chart]:
    worst, units = report["worst"][0], Units(units.costs)
    decisions = worst["decisions"]

    parts_after = worst["parting"]["step"] if report["parting"] and worst["parting"] else None

    def state(values: list[float], name: str, axes: Axes) -> None:
        axes.plot(worst["states"]["steps"], drawable(values), color=REFERENCE, label="real")
        step_axis(axes, name, parts_after)

    def by_decision(axes: Axes) -> None:
        for name, colour, line in ("promised", MODEL, ".--"), ("realised", REFERENCE, ".-"):
            values = drawable(units.values(decisions[name]))
            axes.plot(decisions["steps"], values, line, color=colour, label=name, markersize=4)
        step_axis(
            axes,
            f"{units.noun} {'within the horizon' if report['settings']['planner'] else 'from there on'}",
            parts_after,
        )
        tame(axes, decisions["realised"])

    def so_far(axes: Axes) -> None:
        rewards = drawable(units.values([0, *worst["rewards"]]))
        axes.plot(np.cumsum(rewards), color=REFERENCE, label="real rewards")
        step_axis(axes, f"{units.noun} so far", parts_after)

    if decisions["steps"]:
        caption = (
            "A point for each decision. A promise looks ahead, so it falls short before the trouble comes."
        )
        yield Chart("worst-promises", "The worst episode's promises", by_decision, caption)
    yield Chart("worst-rewards", f"The worst episode's {units.noun}, step by step", so_far)
    for place, each in enumerate(worst["states"]["features"] if worst.get("states") else (), 1):
        yield Chart(
            f"worst-state-{place}", f"Its state: {each['name']}", partial(state, each["values"], each["name"])
        )
    yield episodes.actions({"taken": worst["actions"]}, parts_after)
