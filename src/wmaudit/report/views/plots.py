"""The kinds of plot that the views share: by budget, by step, by name, by row and as a scatter."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core.text import budget_text, number, printable, short
from wmaudit.report.layout import Axes, Draw
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.results.records import Budget, Figure

Style = tuple[str, str]  # a colour, and a Matplotlib format such as "o--"
PREDICTED, EXECUTED, BEST = (MODEL, "o--"), (REFERENCE, "s-"), (CONTROL, "^:")
PREDICTED_LINE, EXECUTED_LINE, LEVEL = (MODEL, "--"), (REFERENCE, "-"), (NEUTRAL, "-.")
BAND: Any = {"color": NEUTRAL, "alpha": 0.25, "linewidth": 0}

MOST_ROWS = 60  # of a plot with a row for each name

_WIDE_RANGE = 1000
_LARGEST = 1e150  # Matplotlib overflows when it pads a range near the largest float
_MOST_LABELS = 14
_SLANTED: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


class Series(NamedTuple):
    """`values` are figures or numbers. A single number with no `steps` is a level across the plot."""

    label: str | None
    values: Any
    style: Style
    steps: Any = None


class Mark(NamedTuple):
    """A step that a vertical line marks."""

    step: float
    label: str


def drawable(values: Any) -> Any:
    return np.clip(np.array(values, dtype=float), -_LARGEST, _LARGEST)


def draw_series(axes: Axes, series: Series, places: Any = None, *, sideways: bool = False) -> None:
    """Draws one series. With `places`, its values are figures, and are drawn with their intervals."""
    label, values, (colour, form), steps = series
    style: Any = {"color": colour, "label": label, "markersize": 5}
    if np.isscalar(values) and steps is None:
        (axes.axvline if sideways else axes.axhline)(
            float(drawable(values)), linestyle=form, linewidth=1.3, **style
        )
    elif places is None:
        if np.size(values) > 50 and not set(form) & set("-:"):
            style["markersize"] = 3
        axes.plot(range(len(values)) if steps is None else steps, drawable(values), form, **style)
    else:
        mean, lower, upper = drawable([(figure.mean, figure.lower, figure.upper) for figure in values]).T
        arms = np.nan_to_num([mean - lower, upper - mean]).clip(0)
        style |= (
            {"x": mean, "y": places, "xerr": arms} if sideways else {"x": places, "y": mean, "yerr": arms}
        )
        if len(values) >= 30:
            style["markersize"] = 4 if sideways else 2
        axes.errorbar(fmt=form, capsize=style["markersize"] / 2, elinewidth=1, **style)


def by_budget(
    budgets: Sequence[Budget],
    xlabel: str,
    ylabel: str,
    series: Sequence[Series],
    real: Any = (),
    tolerance: float | None = None,
) -> Draw:
    """Plots figures over a logarithmic axis of budgets. `real` is passed to `tame`."""
    places = np.array(budgets, float)
    if not (places > 0).all():  # an agent's own budgets may be 0 or none, and are then evenly spaced
        places = 2.0 ** np.arange(len(budgets))

    def draw(axes: Axes) -> None:
        width = places.max() / places.min()
        for at, line in enumerate(series):
            # Each stands a little to the right of the last, so that their bars do not hide each other.
            draw_series(axes, line, places * (2 * width) ** (0.011 * (at - 1)))
        _tolerance_band(axes, tolerance, "h")
        axes.set(xscale="log", xlabel=xlabel, ylabel=ylabel, xlim=(places.min() / 1.4, places.max() * 1.4))
        ticks = [0]
        for at, place in enumerate(places):  # labels closer than this would run together
            if place > places[ticks[-1]] * width**0.115:
                ticks.append(at)
        axes.set_xticks(places[ticks], [budget_text(budgets[at]) for at in ticks])
        axes.minorticks_off()
        tame(axes, real)

    return draw


def _tolerance_band(axes: Axes, tolerance: float | None, direction: str) -> None:
    if tolerance is not None:
        span, line = (axes.axhspan, axes.axhline) if direction == "h" else (axes.axvspan, axes.axvline)
        span(-tolerance, tolerance, label="tolerance" if tolerance else None, **BAND)
        line(0, color=NEUTRAL, linewidth=0.8)


def by_step(
    ylabel: str, series: Sequence[Series], real: Any = (), mark: Mark | None = None, xlabel: str = "step"
) -> Draw:
    def draw(axes: Axes) -> None:
        for line in series:
            draw_series(axes, line)
        if mark:
            axes.axvline(mark.step, color=ACCENT, linestyle="-.", marker="D", label=mark.label)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.locator_params(axis="x", integer=True)
        tame(axes, real)

    return draw


def by_name(
    xlabel: str,
    ylabel: str,
    names: Sequence[str],
    series: Iterable[Series],
    *,
    log: bool = False,
    tolerance: float | None = None,
) -> Draw:
    """Plots numbers or figures over evenly spaced places, each with a name."""
    lines = list(series)

    def draw(axes: Axes) -> None:
        for at, line in enumerate(lines):
            has_limits = isinstance(line.values, list) and isinstance(line.values[0], Figure)
            draw_series(axes, line, np.arange(len(names)) + 0.12 * (at - 0.5) if has_limits else None)
        _tolerance_band(axes, tolerance, "h")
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
    xlabel: str,
    names: Sequence[str],
    series: Sequence[Series],
    real: Any = (),
    tolerance: float | None = None,
    groups: Sequence[str] = (),
) -> Draw:
    """Plots figures as horizontal intervals, with a row for each of the first `MOST_ROWS` names."""
    shown = [
        line if np.isscalar(line.values) else line._replace(values=line.values[:MOST_ROWS]) for line in series
    ]
    figures = [line.values for line in shown if not np.isscalar(line.values)]
    is_shared = any(sum(bar.lower <= bar.upper for bar in row) > 1 for row in zip(*figures, strict=True))

    def draw(axes: Axes) -> None:
        places = name_rows(axes, names, groups, 0.26 if is_shared else 0.17)
        for at, line in enumerate(shown):
            shift = 0.6 * ((at + 0.5) / len(figures) - 0.5) if is_shared else 0
            draw_series(axes, line, places + shift, sideways=True)
        _tolerance_band(axes, tolerance, "v")
        axes.set(xlabel=xlabel)
        axes.locator_params(axis="x", nbins=5)
        tame(axes, real, "x")

    return draw


def name_rows(axes: Axes, names: Sequence[str], groups: Sequence[str] = (), inches: float = 0.17) -> Any:
    """Makes a row for each of the first `MOST_ROWS` names, under its group's, and returns their places."""
    names, distinct = names[:MOST_ROWS], list(dict.fromkeys(names[:MOST_ROWS]))
    places, labels = np.arange(len(names)), dict(zip(distinct, labels_of(distinct, 30), strict=True))
    for at, group in enumerate(groups[:MOST_ROWS]):
        if at == 0 or group != groups[at - 1]:
            places[at:] += 1
            style: Any = {"transform": axes.get_yaxis_transform(), "fontsize": 8.5, "fontweight": "bold"}
            axes.text(0.01, places[at] - 0.9, short(group, 34), va="center", in_layout=False, **style)
    resize(axes, 4.8, max(3.0, 1.3 + inches * (places[-1] + 1)))
    axes.set_yticks(places, [labels[name] for name in names], fontsize=9)
    axes.set_ylim(places[-1] + 0.5, -0.5)
    return places


def part_of(drawn: int, total: int, nouns: str, which: str = "the first") -> str:
    """Says how much a chart draws, if that is not everything."""
    return f"Only {which} {drawn:,} of {total:,} {nouns} are drawn." if drawn < total else ""


def resize(axes: Axes, width: float, height: float) -> None:
    axes.figure.set_size_inches(width, height)  # type: ignore[union-attr]


def scatter(
    xlabel: str,
    ylabel: str,
    series: Sequence[Series],
    named: Mapping[str, tuple[float, float]],
    real: Any = (),
) -> Draw:
    """Plots each series' `values` over its `steps`, and writes the names beside their points."""

    def draw(axes: Axes) -> None:
        for line in series:
            draw_series(axes, line._replace(steps=drawable(line.steps)))
        axes.margins(0.12)
        axes.locator_params(nbins=5)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        tame(axes, real, "x")
        middle = np.mean(axes.get_xlim())
        for label, (x, y) in zip(labels_of(list(named), 22), drawable(list(named.values())), strict=True):
            # Towards the middle, so that it stays inside the plot.
            side, box = "right" if x > middle else "left", {"fc": "white", "alpha": 0.8, "lw": 0, "pad": 0.5}
            style: Any = {"textcoords": "offset points", "fontsize": 9, "in_layout": False, "bbox": box}
            axes.annotate(label, (x, y), (0, 6), ha=side, **style)

    return draw


def tame(axes: Axes, real: Any, side: Any = "y") -> None:
    """Turns an axis logarithmic beyond the `real` values, if a wild prediction would flatten them."""
    axis = getattr(axes, f"{side}axis")
    size = float(np.abs(np.nan_to_num(drawable(real))).max(initial=0))
    widest = np.abs(getattr(axes, f"get_{side}lim")()).max()
    if size > 0 and widest > _WIDE_RANGE * size:
        getattr(axes, f"set_{side}scale")("symlog", linthresh=size, linscale=np.log10(widest / size) / 3)
        axis.set_major_formatter(lambda value, _: number(value, 2))
        axes.locator_params(axis=side, numticks=8 if side == "y" else 5)
        axis.set_label_text(f"{axis.get_label_text()}, log scale")


def labels_of(names: Sequence[str], most: int) -> list[str]:
    """Shortens names to about `most` characters, and keeps them all different."""
    labels = [short(name, len(printable(name))) for name in names]
    if max(map(len, labels), default=0) > most:
        # Checkpoints' names mostly differ in one place, so the words that all begin with go first.
        alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
        shared = len("".join(letters[0] for letters in alike).rstrip("0123456789."))
        if 4 < shared < min(map(len, labels)):
            labels = [f"…{label[shared:]}" for label in labels]
        labels = [short(label, most) for label in labels]
    if len(set(labels)) < len(labels):
        return [f"{place}: {label}" for place, label in enumerate(labels, 1)]
    return labels
