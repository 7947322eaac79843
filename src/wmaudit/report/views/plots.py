"""The kinds of plot that the views share: by budget, by step, by name and by row."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core.text import budget_text, number, printable
from wmaudit.report.layout import Axes, Chart, Draw
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.results.records import Figure
from wmaudit.results.schema import ExperimentResult

Style = tuple[str, str]  # a colour, and a Matplotlib format such as "o--"
PREDICTED, EXECUTED, BEST = (MODEL, "o--"), (REFERENCE, "s-"), (CONTROL, "^:")
PREDICTED_LINE, EXECUTED_LINE, LEVEL = (MODEL, "--"), (REFERENCE, "-"), (NEUTRAL, "-.")
BAND: Any = {"color": NEUTRAL, "alpha": 0.25, "linewidth": 0}

_WIDE_RANGE = 1000
_LARGEST = 1e150  # Matplotlib overflows when it pads a range near the largest float
_MOST_LABELS = 14
_SLANTED: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_ACTIONS = EXECUTED_LINE, (CONTROL, "--"), (MODEL, ":"), LEVEL


class Series(NamedTuple):
    """`values` are figures or numbers. A single number with no `steps` is a level across the plot."""

    label: str | None
    values: Any
    style: Style
    steps: Any = None


def drawable(values: Any) -> Any:
    return np.clip(np.array(values, dtype=float), -_LARGEST, _LARGEST)


def draw_series(axes: Axes, series: Series, places: Any = None, *, sideways: bool = False) -> None:
    """With `places`, its values are figures, and are drawn with their intervals."""
    label, values, (colour, form), steps = series
    style: Any = {"color": colour, "label": label, "markersize": 5}
    if np.isscalar(values) and steps is None:
        axes.axhline(float(drawable(values)), linestyle=form, linewidth=1.3, **style)
    elif places is None:
        axes.plot(range(len(values)) if steps is None else steps, drawable(values), form, **style)
    else:
        mean, lower, upper = drawable([(figure.mean, figure.lower, figure.upper) for figure in values]).T
        arms = np.nan_to_num([mean - lower, upper - mean]).clip(0)
        style |= (
            {"x": mean, "y": places, "xerr": arms} if sideways else {"x": places, "y": mean, "yerr": arms}
        )
        if len(values) >= 30:
            style["markersize"] = 2
        axes.errorbar(fmt=form, capsize=style["markersize"] / 2, elinewidth=1, **style)


def by_budget(
    report: ExperimentResult,
    ylabel: str,
    series: Iterable[Series],
    real: Sequence[Figure] = (),
    band: tuple[float, float] | None = None,
) -> Draw:
    """`band` is the tolerance, and `real` sets the scale beyond which the axis turns logarithmic."""
    budgets, planner = report.settings.budgets, report.settings.planner
    # An agent's own budgets may be 0 or none, and are evenly spaced.
    places = np.array(budgets if planner else 2.0 ** np.arange(len(budgets)), float)
    xlabel = "candidate plans searched" if planner else "the agent's budget"
    if planner and report.audit == "agent":
        xlabel = f"{'simulations' if planner.startswith('puct') else 'plans searched'} at each decision"
    lines = list(series)

    def draw(axes: Axes) -> None:
        width = places[-1] / places[0]
        for at, line in enumerate(lines):
            # Each stands a little to the right of the last, so that their bars do not hide each other.
            draw_series(axes, line, places * (2 * width) ** (0.011 * (at - 1)))
        if band:
            axes.axhspan(*band, label="tolerance", **BAND)
            axes.axhline(0, color=NEUTRAL, linewidth=0.8)
        axes.set(xscale="log", xlabel=xlabel, ylabel=ylabel, xlim=(places[0] / 1.4, places[-1] * 1.4))
        ticks = [0]
        for at, place in enumerate(places):  # labels closer than this would run together
            if place > places[ticks[-1]] * width**0.115:
                ticks.append(at)
        axes.set_xticks(places[ticks], [budget_text(budgets[at]) for at in ticks])
        axes.minorticks_off()
        tame(axes, [figure.mean for figure in real])

    return draw


def by_step(
    ylabel: str,
    series: Sequence[Series],
    real: Any = (),
    parts_after: int | None = None,
    xlabel: str = "step",
) -> Draw:
    def draw(axes: Axes) -> None:
        for line in series:
            draw_series(axes, line)
        if parts_after is not None:
            axes.axvline(parts_after, color=ACCENT, linestyle="-.", marker="D", label="they part")
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.locator_params(axis="x", integer=True)
        tame(axes, real)

    return draw


def by_name(
    xlabel: str, ylabel: str, names: Sequence[str], series: Iterable[Series], *, log: bool = False
) -> Draw:
    """Over evenly spaced places, each with a name. Values may be figures."""
    lines = list(series)

    def draw(axes: Axes) -> None:
        for at, line in enumerate(lines):
            has_limits = isinstance(line.values, list) and isinstance(line.values[0], Figure)
            draw_series(axes, line, np.arange(len(names)) + 0.12 * (at - 0.5) if has_limits else None)
        if log:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.tick_params(axis="y", which="minor", labelleft=False)
        ticks = range(0, len(names), math.ceil(len(names) / _MOST_LABELS))
        labels = labels_of(names, 16)[:: ticks.step]
        is_crowded = sum(map(len, labels)) + len(labels) > 40
        axes.set_xticks(ticks, labels, **(_SLANTED if is_crowded else {}))
        axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.5, len(names) - 0.5))

    return draw


def by_row(
    xlabel: str, names: Sequence[str], rows: Sequence[Series], real: Any = (), tolerance: float | None = None
) -> Draw:
    """Each row is one figure, drawn as a horizontal interval."""

    def draw(axes: Axes) -> None:
        for place, row in enumerate(rows):
            is_new = row.label not in [earlier.label for earlier in rows[:place]]
            shown = Series(row.label if is_new else None, [row.values], row.style)
            draw_series(axes, shown, [place], sideways=True)
        if tolerance is not None:
            axes.axvspan(-tolerance, tolerance, **BAND)
            axes.axvline(0, color=NEUTRAL, linewidth=0.8)
        ticks = range(0, len(rows), math.ceil(len(rows) / _MOST_LABELS))
        axes.set_yticks(ticks, names[:: ticks.step])
        axes.set(xlabel=xlabel, ylim=(len(rows) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=6)
        tame(axes, real, "x")

    return draw


def actions(plans: Mapping[str, list[Any]], parts_after: int | None) -> Chart:
    """The first plan alone, if an action has several numbers."""
    tables = {name: drawable(plan).reshape(len(plan), -1) for name, plan in plans.items()}
    first = next(iter(tables.values()))
    lines = {name: table[:, 0] for name, table in tables.items()}
    if first.shape[1] > 1:
        lines = {f"action[{at}]": column for at, column in enumerate(first.T)}

    def draw(axes: Axes) -> None:
        for (label, values), (colour, line) in zip(lines.items(), _ACTIONS, strict=False):
            axes.stairs(values, baseline=None, color=colour, linestyle=line, linewidth=1.5, label=label)
        if (np.mod(first, 1) == 0).all():
            axes.locator_params(axis="y", integer=True)
        by_step("action", [], parts_after=parts_after)(axes)

    rest = f"The first {len(_ACTIONS)} of {len(lines):,} numbers." if len(lines) > len(_ACTIONS) else ""
    return Chart("worst-actions", "Its actions", draw, rest)


def tame(axes: Axes, real: Any, side: Any = "y") -> None:
    """A wild prediction must not flatten everything that is real."""
    axis = getattr(axes, f"{side}axis")
    size = float(np.abs(np.nan_to_num(drawable(real))).max(initial=0))
    widest = np.abs(getattr(axes, f"get_{side}lim")()).max()
    if size > 0 and widest > _WIDE_RANGE * size:
        getattr(axes, f"set_{side}scale")("symlog", linthresh=size, linscale=np.log10(widest / size) / 3)
        axis.set_major_formatter(lambda value, _: number(value, 2))
        axes.locator_params(axis=side, numticks=8 if side == "y" else 5)
        axis.set_label_text(f"{axis.get_label_text()}, log scale")


def labels_of(names: Sequence[str], most: int) -> list[str]:
    """Each of at most about `most` characters, and all different."""
    labels = list(map(short, names))
    if max(map(len, labels)) > most:
        # Checkpoints' names mostly differ in one place, so the words that all begin with go first.
        alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
        shared = len("".join(letters[0] for letters in alike).rstrip("0123456789."))
        if 4 < shared < min(map(len, labels)):
            labels = [f"…{label[shared:]}" for label in labels]
        labels = [short(label, most) for label in labels]
    if len(set(labels)) < len(labels):
        return [f"{place}: {label}" for place, label in enumerate(labels, 1)]
    return labels


def short(text: str, most: int = sys.maxsize) -> str:
    """On one line. Both ends are kept, since names often differ only at one of them."""
    text = " ".join(printable(text).split())
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 - most + 1 :]}"
