"""The plots of `mdp` and `logs`: intervals side by side, and a witness's policies on the map of a grid."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE, RULE
from wmaudit.report.views.finite.tables import resting_on
from wmaudit.report.views.plots import EXECUTED, PREDICTED, Series, by_name, labels_of
from wmaudit.results.finite import Grid, Interval, MdpResult, Policy, Witness
from wmaudit.results.logs import LogsResult

_STEPS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0), None: (0, 0)}
_MARKS = {"H": "H is a hole or a cliff", "G": "G is the goal", "■": "■ is where the walk ends"}
_SHADED = 3  # as many as the advice names
_MOST_NUMBERED = 13  # cells along a side. On a larger map, only the shaded cells have room for their names


def inversion(witness: Witness) -> Chart:
    first, second = ([value.model, value.reference] for value in witness.values.both)
    lines = Series("Model prefers A", first, PREDICTED), Series("Reference prefers B", second, EXECUTED)
    draw = by_name("", "Value", ["in the model", "in the reference"], lines)
    return Chart("witness", "Two policies, ranked in opposite order", draw)


def gap(report: MdpResult) -> Chart | None:
    tolerance, labels = report.settings.tolerance, report.gap.ends(report.gap.rounding)
    sizes = [report.gap.lower, report.gap.upper, report.generic_bound]

    def draw(axes: Axes) -> None:
        names = ["Found", "Proved\nupper end", "Generic\nbound"]
        bars = axes.bar(names, sizes, 0.6, color=[ACCENT, CONTROL, NEUTRAL])
        axes.bar_label(bars, [*labels, report.figure(report.generic_bound)], padding=2)
        if tolerance:
            axes.axhline(tolerance, color="black", linestyle=":", label="Tolerance")
        axes.set(ylabel="Size of inversion", ylim=(0, 1.12 * max(*sizes, tolerance)))
        axes.grid(visible=False, axis="x")

    caption = "The true gap lies between the first two bars."
    is_flat = max(sizes) <= report.gap.rounding
    return None if is_flat else Chart("gap", "The worst inversion, and its bounds", draw, caption)


def rows(report: MdpResult) -> Chart:
    """Draws both ends of the gap for each model of a family, or for each discount of a sweep."""
    records = sorted(report.family, key=lambda row: row.gap.lower) or report.sweep
    lower, upper = [row.gap.lower for row in records], [row.gap.upper for row in records]
    lines = [
        Series("Proved upper end", upper, (CONTROL, "v")),
        Series("Inversion found", lower, (ACCENT, "o")),
    ]
    if report.sweep:
        lines.insert(0, Series("Generic bound", [row.generic_bound for row in records], (NEUTRAL, "s--")))
    names = [row.model or f"{row.discount:g}" for row in records]

    def draw(axes: Axes) -> None:
        xlabel = "Discount" if report.sweep else "Models, by the inversion found"
        by_name(xlabel, "Size of inversion", names, lines, log=bool(report.sweep) and min(lower) > 0)(axes)
        axes.vlines(range(len(names)), lower, upper, color=ACCENT, alpha=0.3, linewidth=3)

    caption = "Each true gap lies on its bar."
    if report.sweep:
        return Chart("sweep", "The real gap and the generic guarantee", draw, caption)
    return Chart("family", "The gap of each model", draw, caption)


def maps(report: MdpResult, witness: Witness) -> Iterator[Chart]:
    if not (grid := report.grid):
        return
    caption = (
        "An arrow's length is the chance of that move. Cells carry their states' names. Shaded ones weigh "
        "most in the difference, and a ring is a start."
    )
    caption += "".join(f" {text}." for mark, text in _MARKS.items() if mark in grid.marks.values())
    if report.settings.horizon:
        caption += " This is the first step's policy."
    draw = partial(_draw_map, report, grid, {key.state for key in witness.key_states[:_SHADED]})
    first, second = witness.both
    yield Chart("map-a", "Policy A, which the model prefers", partial(draw, first, MODEL), caption)
    yield Chart("map-b", "Policy B, which the reference prefers", partial(draw, second, REFERENCE))


def _draw_map(
    report: MdpResult, grid: Grid, shaded: set[str], policy: Policy, colour: str, axes: Axes
) -> None:
    from matplotlib.patches import Circle, Rectangle

    height, width = np.max(list(grid.cells.values()), axis=0) + 1
    side, arrows = max(height, width), []
    ways = [_STEPS[grid.ways.get(action)] for action in report.actions]
    table = np.reshape(np.array(policy, float), (-1, len(report.states), len(report.actions)))[0]
    for state, row, start in zip(report.states, table, report.start, strict=True):
        if state not in grid.cells:
            continue
        (y, x), mark = grid.cells[state], grid.marks.get(state)
        face = (ACCENT, 0.35) if state in shaded else RULE if mark else "none"
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=face, edgecolor=NEUTRAL, linewidth=0.5))
        if side <= _MOST_NUMBERED or state in shaded:
            axes.text(x - 0.46, y - 0.44, state, va="top", fontsize=np.clip(60 / side, 7, 10), zorder=4)
        if start > 2 / len(table):
            axes.add_patch(Circle((x, y), 0.3, fill=False, edgecolor=NEUTRAL))
        if mark:
            axes.text(x, y + 0.1, mark, ha="center", va="center", fontsize=min(14, 110 / side))
        else:
            moves = zip(row, ways, strict=True)
            arrows += [(x, y, 0.48 * p * dx, 0.48 * p * dy) for p, (dx, dy) in moves if p > 0.02]
    if arrows:
        style: dict[str, Any] = dict.fromkeys(("angles", "scale_units", "units"), "xy")
        style |= {"headlength": 3, "headaxislength": 3, "width": 0.07}
        axes.quiver(*np.transpose(arrows), color=colour, scale=1, zorder=3, **style)
    axes.set(xlim=(-0.55, width - 0.45), ylim=(height - 0.45, -0.55), aspect="equal")
    axes.set_axis_off()
    axes.figure.set_size_inches(4.8, min(0.5 + 4.6 * height / width, 3.8))  # type: ignore[union-attr]


def _draw_intervals(axes: Axes, intervals: Mapping[str, Interval], chosen: str, xlabel: str) -> None:
    """Draws one bar for each policy, from the top down."""
    for place, (name, interval) in enumerate(intervals.items()):
        ends, colour = [interval.lower, interval.upper], CONTROL if name == chosen else NEUTRAL
        label = "Best guarantee" if name == chosen else None
        axes.plot(ends, [place] * 2, color=colour, lw=6, alpha=0.6, solid_capstyle="butt", label=label)
        axes.plot(ends, [place] * 2, "|", color=colour, markersize=10)
    axes.set_yticks(range(len(intervals)), labels_of(list(intervals), 18))
    axes.set(xlabel=xlabel, ylim=(len(intervals) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(visible=False, axis="y")
    axes.figure.set_figheight(max(axes.figure.get_figheight(), 1.2 + 0.18 * len(intervals)))  # type: ignore[union-attr]


def policies(report: LogsResult) -> tuple[Chart, Chart]:
    """Draws the bounds on every policy's value, and on its gain."""
    rows, places = report.policies, range(len(report.policies))

    def values(axes: Axes) -> None:
        _draw_intervals(axes, {row.name: row.value for row in rows}, report.recommended, "Value")
        axes.plot([row.predicted for row in rows], places, "o", color=MODEL, label="Model says")
        if report.best_true is not None:
            axes.plot([row.true for row in rows], places, "x", color=REFERENCE, mew=2, label="Reference")

    def gains(axes: Axes) -> None:
        bounds = {row.name: row.improvement for row in rows if row.improvement}
        _draw_intervals(axes, bounds, report.recommended, "Gain in true value")
        axes.axvline(-report.settings.tolerance, color="black", linestyle=":", label="Needed")

    caption = "A policy is shown to be good enough when its whole bar is to the right of the dotted line."
    return (
        Chart("values", "Bounds on each policy's true value", values, resting_on(report)),
        Chart("gains", f"Gain over {report.rival}", gains, caption),
    )


def discounts(report: LogsResult) -> Chart:
    rows = report.planning_discounts[::-1]
    tried, scores = [row.discount for row in rows], [row.validated for row in rows]
    at = tried.index(report.named("short-horizon").setting["discount"])
    lines = Series(None, scores, (MODEL, ".-")), Series("Chosen", [scores[at]], (CONTROL, "D"), [at])
    draw = by_name("Planning discount", "Validated value", [f"{discount:g}" for discount in tried], lines)
    judge = "the log" if report.settings.model else "rows that each policy was not planned on"
    caption = f"Estimates, at the task's own discount, from {judge}."
    return Chart("discounts", "Planning with a shorter horizon", draw, caption)
