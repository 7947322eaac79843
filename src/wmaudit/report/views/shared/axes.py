"""Axes and error bars, as all of the planner audit's plots draw them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import number
from wmaudit.report.layout import Axes
from wmaudit.report.palette import ACCENT

_WIDE_RANGE = 1000
_LARGEST = 1e150  # Matplotlib overflows when it pads a range near the largest float


def drawable(values: Any) -> Any:
    return np.clip(np.array(values, dtype=float), -_LARGEST, _LARGEST)


def mean_and_arms(figures: Sequence[Json]) -> tuple[Any, Any, Any]:
    mean, lower, upper = (drawable([figure[key] for figure in figures]) for key in ("mean", "lower", "upper"))
    return mean, np.nan_to_num(mean - lower), np.nan_to_num(upper - mean)


def error_bars(
    axes: Axes, budgets: list[int], figures: list[Json], label: str, colour: str, marker: str
) -> None:
    mean, below, above = mean_and_arms(figures)
    # Each series stands a little to the right of the last, so that their bars do not hide each other.
    nudge = (budgets[-1] / budgets[0] * 2) ** (0.011 * (len(axes.containers) - 1))
    axes.errorbar(
        np.array(budgets) * nudge,
        mean,
        [below, above],
        fmt=marker,
        color=colour,
        label=label,
        capsize=3,
        markersize=5,
        elinewidth=1,
    )


def budget_axis(
    axes: Axes, budgets: list[int], ylabel: str, xlabel: str = "candidate plans searched"
) -> None:
    axes.set(
        xscale="log",
        xlabel=xlabel,
        ylabel=ylabel,
        xlim=(budgets[0] / 1.4, budgets[-1] * 1.4),
    )
    ticks = [budgets[0]]
    for budget in budgets:  # labels closer than this would run together
        if budget > ticks[-1] * (budgets[-1] / budgets[0]) ** 0.115:
            ticks.append(budget)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()


def step_axis(axes: Axes, ylabel: str, parts_after: int | None = None) -> None:
    if parts_after is not None:
        axes.axvline(parts_after, color=ACCENT, linestyle="-.", marker="D", label="they part")
    axes.set(xlabel="step", ylabel=ylabel)
    axes.locator_params(axis="x", integer=True)


def tame(axes: Axes, real: Sequence[float | None]) -> None:
    """A wild prediction must not flatten everything that is real."""
    size = float(np.abs(np.nan_to_num(drawable(real))).max())
    if size > 0 and np.abs(axes.get_ylim()).max() > _WIDE_RANGE * size:
        axes.set_yscale("symlog", linthresh=size, linscale=np.log10(np.abs(axes.get_ylim()).max() / size) / 3)
        axes.yaxis.set_major_formatter(lambda value, _: number(value, 2))
        axes.locator_params(axis="y", numticks=8)
        axes.set_ylabel(f"{axes.get_ylabel()}, log scale")
