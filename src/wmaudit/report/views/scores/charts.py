"""The plots of a score audit."""

from collections.abc import Sequence

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.plots import short
from wmaudit.report.views.scores.tables import ENDS, title
from wmaudit.results.curves import has_peak
from wmaudit.results.scores import ScoresResult

_BARS, _CURVES, _MEAN_CURVES = 60, 100, 6


def scatter(report: ScoresResult, points: Json, index: int) -> Chart:
    group = report.groups[points["group"]]
    doubtful = [pair for pair in group["worst_pairs"] if not pair["established"]]

    def draw(axes: Axes) -> None:
        _cloud(report, points, axes)
        for pairs, label, style, colour in (
            (doubtful, "Observed inversion", "o--", ACCENT),
            (group["established_pairs"], "Established inversion", "o-", REFERENCE),
        ):
            for place, pair in enumerate(pairs):
                x, y = ([pair[end][side] for end in ENDS] for side in ("model", "reference"))
                axes.plot(
                    x, y, style, color=colour, linewidth=1, markersize=3, label=None if place else label
                )
        for pair in [*group["established_pairs"], *doubtful][:1]:
            for end, other in (ENDS, ENDS[::-1]):
                _name_point(axes, pair[end], pair[other])
        axes.margins(0.1)
        axes.locator_params(nbins=5)

    joined, inverted = len(doubtful) + len(group["established_pairs"]), group["inversions"]["observed"]
    caption = f"Lines join the {joined} worst of {inverted:,} inverted pairs." if joined < inverted else ""
    if len(points["model"]) < group["candidates"]:
        caption += (
            f" {len(points['model']):,} of {group['candidates']:,} candidates are drawn, evenly by rank."
        )
    return Chart(
        _numbered("scores", index), _titled(report, group, "model against real"), draw, caption.strip()
    )


def _name_point(axes: Axes, point: Json, other: Json) -> None:
    """Away from its partner, and towards the middle so that it stays inside the plot."""
    left, right = axes.get_xlim()
    above = point["reference"] > other["reference"]
    axes.annotate(
        short(point["name"], 22),
        (point["model"], point["reference"]),
        (0, 6 if above else -6),
        textcoords="offset points",
        ha="right" if point["model"] > (left + right) / 2 else "left",
        va="bottom" if above else "top",
        fontsize=9,
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5},
    )


def episodes(report: ScoresResult, points: Json, index: int) -> Chart:
    def draw(axes: Axes) -> None:
        _cloud(report, points, axes, "An episode")
        if not report.settings.different_scales and points["model"]:
            axes.axline((points["model"][0],) * 2, slope=1, color=MODEL, linestyle="--", label="Equal scores")

    heading = _titled(report, report.groups[points["group"]], "model against real")
    return Chart(_numbered("scores", index), heading, draw)


def best_of_n(report: ScoresResult, group: Json, index: int) -> Chart:
    name, heading = _numbered("best-of-n", index), _titled(report, group, "best of n")
    return _curve(report, group, name, heading, "Fresh candidates")


def mean_curves(report: ScoresResult) -> list[Chart]:
    charts = []
    for index, model in enumerate(report.models[:_MEAN_CURVES]):
        whose = f": {short(model['name'], 24)}" if len(report.models) > 1 else ""
        heading = f"Best of n, averaged over groups{whose}"
        charts.append(_curve(report, model, _numbered("mean-best-of-n", index), heading, "Fresh groups"))
    return charts


def _curve(report: ScoresResult, entry: Json, name: str, heading: str, fresh: str) -> Chart:
    def column(key: str) -> np.ndarray:
        return np.array([point.get(key) for point in entry["best_of_n"]], dtype=float)

    def draw(axes: Axes) -> None:
        n, peak = column("n"), entry["peak"]
        level = f"{100 * report.settings.confidence:g}%"
        if not report.settings.different_scales:
            axes.plot(n, column("predicted"), "--", color=MODEL, label="Model's score")
        axes.plot(n, column("executed"), ".-", color=REFERENCE, label="Real score")
        if (column("lower") < column("upper")).any():
            band = f"These candidates, {level}"
            axes.fill_between(
                n, column("lower"), column("upper"), color=REFERENCE, alpha=0.18, linewidth=0, label=band
            )
        if np.isfinite(column("fresh_lower")).any():
            axes.vlines(
                n, column("fresh_lower"), column("fresh_upper"), color=NEUTRAL, label=f"{fresh}, {level}"
            )
        if has_peak(entry):
            label = f"Peak, n = {peak['n']:,}"
            axes.plot(peak["n"], peak["executed"], "*", color=CONTROL, markersize=13, label=label)
        _n_axis(axes, n[-1])
        axes.set(ylabel="Score of the model's pick")

    doubt = ""
    if entry["peak"]["loss_beyond"] and not has_peak(entry):
        best = entry["peak"]["n"]
        doubt = f"It is best at n = {best:,}, but the fall from there is not shown to be more than noise."
    return Chart(name, heading, draw, doubt)


def gaps(report: ScoresResult, ranked: Sequence[Json]) -> Chart:
    """A row for each group, in a plot that grows so that every name can be read."""
    shown = ranked[:_BARS]

    def draw(axes: Axes) -> None:
        axes.figure.set_size_inches(4.8, max(3.6, 1.1 + 0.165 * len(shown)))  # type: ignore[union-attr]
        places = range(len(shown))
        counts = [group["inversions"] for group in shown]
        kinds = [("observed", ACCENT, 0.45), ("established", REFERENCE, 1.0)]
        for key, colour, alpha in kinds[:1] if report.reference_uncertainty == "exact" else kinds:
            shares = [100 * pairs[key] / max(pairs["pairs"], 1) for pairs in counts]
            axes.barh(places, shares, 0.7, color=colour, alpha=alpha, label=key.capitalize())
        names = [short(title(report, group["model"], group["name"]), 32) for group in shown]
        axes.set_yticks(places, names, fontsize=9)
        axes.set(
            xlabel="Inverted pairs (%)", ylim=(len(shown) - 0.4, -0.6), xlim=(0, max(axes.get_xlim()[1], 1))
        )
        axes.grid(visible=False, axis="y")

    caption = f"The {_BARS} of most concern, of {len(ranked):,}." if len(ranked) > _BARS else ""
    return Chart("groups", "Inversions in each group", draw, caption)


def curves(report: ScoresResult) -> Chart:
    """Each curve as its change from a random pick, in units of its own largest change."""
    groups = [group for group in report.groups if group["candidates"] > 1]
    shown = groups[:: -(-len(groups) // _CURVES)]
    sign = -1 if report.settings.lower_is_better in ("reference", "both") else 1

    def draw(axes: Axes) -> None:
        labels = {True: "Ends below 0", False: "Ends at 0 or above"}
        for group in shown:
            n, real = (np.array([point[key] for point in group["best_of_n"]]) for key in ("n", "executed"))
            gain = sign * (real - real[0])
            gain = gain / np.abs(gain).max() if np.abs(gain).max() > 1e-12 * np.abs(real).max() else 0 * gain
            worse = bool(gain[-1] < -1e-9)
            colour, line = (REFERENCE, "-") if worse else (MODEL, "--")
            axes.plot(n, gain, line, color=colour, alpha=0.55, linewidth=1, label=labels.pop(worse, None))
        _n_axis(axes, max(group["candidates"] for group in shown))
        axes.set(ylabel="Real gain over a random pick")

    caption = "One line a group, each divided by its largest change."
    if len(shown) < len(groups):
        caption += f" {len(shown)} of {len(groups):,} are drawn."
    return Chart("best-of-n-groups", "Best of n in each group", draw, caption)


def _n_axis(axes: Axes, largest: float) -> None:
    if largest > 16:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda n, _: _compact(n))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    else:
        axes.set_xticks(range(1, int(largest) + 1, 1 if largest <= 10 else 2))
    axes.set(xlabel="n, the candidates that the model chooses from")


def _compact(n: float) -> str:
    return f"{n / 1e6:g}M" if n >= 1e6 else f"{n / 1e3:g}k" if n >= 1e3 else f"{n:g}"


def _cloud(report: ScoresResult, points: Json, axes: Axes, label: str | None = None) -> None:
    model, real = points["model"], points["reference"]
    axes.scatter(model, real, 26 if len(model) <= 50 else 9, NEUTRAL, alpha=0.7, lw=0, zorder=3, label=label)
    for side, axis, name in ("model", axes.xaxis, "Model's score"), ("reference", axes.yaxis, "Real score"):
        is_cost = report.settings.lower_is_better in (side, "both")
        axis.set_label_text(f"{name} (lower is better)" if is_cost else name)


def _titled(report: ScoresResult, group: Json, what: str) -> str:
    if len(report.groups) == 1:
        return what.capitalize()
    return f"{short(title(report, group['model'], group['name']), 48)}: {what}"


def _numbered(name: str, index: int) -> str:
    """A user's text never becomes a file name."""
    return f"{name}-{index + 1}" if index else name
