"""A comparison's plots."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.compare.labels import labels_of
from wmaudit.report.views.shared.axes import drawable, mean_and_arms
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import CompareReport

Style = tuple[str, str, str | None]  # colour, marker, and label in the legend

_MOST_LABELS = 14
_WIDE_RANGE = 1000
_OUTCOMES: dict[str | None, Style] = {
    None: ("black", "|", None),
    "gain": (CONTROL, "o", "confirmed"),
    "harm": (REFERENCE, "v", "harmful"),
    "no-gain": (MODEL, "s", "no gain"),
    "inconclusive": (NEUTRAL, "D", "not shown"),
}
# By whether it is the unchanged planner, and whether its optimism is established to be less than that one's.
_OPTIMISM: dict[tuple[bool, bool], Style] = {
    (True, False): ("black", "|", None),
    (False, True): (ACCENT, "o", "less optimism"),
    (False, False): (NEUTRAL, "D", "not shown"),
}


def gains(report: CompareReport, units: Units) -> Chart:
    rows = report["ranking"]

    def draw(axes: Axes) -> None:
        _intervals(axes, rows, "gain", [_OUTCOMES[row["outcome"]] for row in rows])
        _zero(axes, report, "cost saved" if units.costs else "gain in executed return")

    caption = (
        "Against the unchanged planner on the same cases. Bars are 95% intervals; the band is the tolerance."
    )
    return Chart("gain", "What each remedy really gains", draw, caption)


def shortfalls(report: CompareReport, units: Units) -> Chart:
    rows = report["ranking"]

    def draw(axes: Axes) -> None:
        _intervals(axes, rows, "behind_best", [_standing(report, row) for row in rows])
        _zero(axes, report, f"behind the first, in executed {units.noun}")

    caption = "Differences on the same cases. Bars are 95% intervals; the band is the tolerance."
    return Chart("ranking", "How far each model is behind", draw, caption)


def optimism(report: CompareReport) -> Iterator[Chart]:
    rows = [row for row in report["ranking"] if row["optimism"]]

    def draw(axes: Axes) -> None:
        if report["compared"] == "models":
            styles = [_standing(report, row) for row in rows]
        else:
            styles = [_OPTIMISM[row["outcome"] is None, row["less_optimism"]] for row in rows]
        _intervals(axes, rows, "optimism", styles)
        _zero(axes, report, "optimism")
        size = float(np.nan_to_num(np.abs(drawable([row["executed"]["mean"] for row in rows]))).max())
        # A wild prediction must not flatten the others.
        if size > 0 and np.abs(axes.get_xlim()).max() > _WIDE_RANGE * size:
            axes.set_xscale("symlog", linthresh=size)
            axes.locator_params(axis="x", numticks=5)

    if rows:
        caption = "In the same order. A model that overpromises less need not earn more."
        yield Chart("optimism", "How much the model overpromises", draw, caption)


def error_against_return(report: CompareReport, units: Units) -> Iterator[Chart]:
    rows = [row for row in report["ranking"] if row["one_step_error"]["random"]]

    def draw(axes: Axes) -> None:
        errors = drawable([row["one_step_error"]["random"]["mean"] for row in rows])
        returns = drawable(units.values([row["executed"]["mean"] for row in rows]))
        for place, (row, error, earned) in enumerate(zip(rows, errors, returns, strict=True)):
            _mark(axes, error, earned, None, _standing(report, row))
            if place in (0, len(rows) - 1, errors.argmin()):
                side = -1 if np.sum(errors < error) >= len(errors) / 2 else 1
                axes.annotate(
                    _labels(rows)[place],
                    (error, earned),
                    (6 * side, 0),
                    textcoords="offset points",
                    ha="left" if side > 0 else "right",
                    va="center",
                    fontsize=9,
                    in_layout=False,
                )
        if errors.min() > 0 and errors.max() > 30 * errors.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        axes.margins(0.1)
        axes.set(xlabel="one-step error under random actions", ylabel=f"executed {units.axis}")

    if len(rows) > 1:
        caption = "If one-step error were enough to choose by, the best model would be the leftmost."
        yield Chart("error", f"Does one-step error predict real {units.noun}?", draw, caption)


def _labels(rows: Sequence[Json]) -> list[str]:
    return labels_of([row["name"] for row in rows], 18)


def _standing(report: CompareReport, row: Json) -> Style:
    return (CONTROL, "o", "not beaten") if row["name"] in report["contenders"] else (NEUTRAL, "D", "beaten")


def _intervals(axes: Axes, rows: Sequence[Json], key: str, styles: Sequence[Style]) -> None:
    for place, (row, style) in enumerate(zip(rows, styles, strict=True)):
        mean, below, above = mean_and_arms([row[key]])
        _mark(axes, mean[0], place, [below, above], style)
    ticks = range(0, len(rows), math.ceil(len(rows) / _MOST_LABELS))
    axes.set_yticks(ticks, _labels(rows)[:: ticks.step])
    axes.set_ylim(len(rows) - 0.5, -0.5)


def _mark(axes: Axes, x: float, y: float, arms: list[float] | None, style: Style) -> None:
    colour, marker, label = style
    is_new = label not in axes.get_legend_handles_labels()[1]
    axes.errorbar(
        x, y, xerr=arms, fmt=marker, color=colour, capsize=2, markersize=5, label=label if is_new else None
    )


def _zero(axes: Axes, report: CompareReport, label: str) -> None:
    tolerance = report["settings"]["tolerance"]
    axes.axvspan(-tolerance, tolerance, color=NEUTRAL, alpha=0.25, linewidth=0)
    axes.axvline(0, color=NEUTRAL, linewidth=0.8)
    axes.set_xlabel(label)
    axes.locator_params(axis="x", nbins=6)
