"""The plots of a ranking: real over predicted outcomes with the inverted pairs, and best of n."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wmaudit.core.text import short
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes.tabulation import (
    group_name,
    level_of,
    ranked_groups,
)
from wmaudit.report.views.plots import Series
from wmaudit.results.schema import PoliciesResult, Result
from wmaudit.results.scores import Group, Metrics, Pair, Points, ScoresResult
from wmaudit.results.sentences import Units

_MOST_CURVES = 100
_MOST_MEAN_CURVES = 6


def _numbered(name: str, place: int) -> str:
    """Numbers a chart's name, since a user's text never becomes a file name."""
    return f"{name}-{place + 1}" if place else name


def of_each_group(result: ScoresResult) -> Iterator[Chart | str]:
    if result.points:
        yield plots.part_of(len(result.points), len(result.groups), "groups", "the most worrying")
    for place, points in enumerate(result.points):
        group = result.groups[points.group]
        whose = f"{short(group_name(result, group.model, group.name))}: " if result.groups[1:] else ""
        if points.steps:
            yield _training(group, points, _numbered("training", place), f"{whose}along training")
        yield _scores(result, group, points, _numbered("scores", place), f"{whose}model against real")
        if result.question == "ranking":
            yield _best_of_n(result, group, _numbered("best-of-n", place), f"{whose}best of n")


def _scatter(
    name: str,
    title: str,
    axes: tuple[str, str],
    points: Series,
    pairs: Sequence[Pair],
    inverted: int,
    *,
    has_unit: bool,
) -> Chart:
    """Plots real over predicted outcomes, and joins the two candidates of each inverted pair."""
    series, real = [points], plots.drawable(points.values)
    if has_unit and np.isfinite(real).any():
        ends = [np.nanmin(real), np.nanmax(real)]
        series.append(Series("a perfect model", ends, (NEUTRAL, ":"), ends))
    labels = {True: "established inversion", False: "observed inversion"}
    for pair in sorted(pairs, key=lambda pair: pair.established):
        both, style = (
            (pair.model_prefers, pair.reference_prefers),
            (REFERENCE, ".-") if pair.established else (ACCENT, ".--"),
        )
        series.append(
            Series(
                labels.pop(pair.established, None),
                [end.reference for end in both],
                style,
                [end.model for end in both],
            )
        )
    first = [end for pair in pairs[:1] for end in (pair.model_prefers, pair.reference_prefers)]
    draw = plots.scatter(
        *axes, series, {end.name: (end.model, end.reference) for end in first}, real if has_unit else ()
    )
    caption = "A line joins two that the model and reality order oppositely." if pairs else ""
    part = plots.part_of(len(pairs), inverted, "inverted pairs", "the worst")
    return Chart(name, title if ": " in title else title.capitalize(), draw, caption, part=part)


def _scores(result: ScoresResult, group: Group, points: Points, name: str, title: str) -> Chart:
    lower, is_ranking = result.settings.lower_is_better, result.question == "ranking"
    axes = (
        f"model's score{' (lower is better)' if lower in ('model', 'both') else ''}",
        f"real score{' (lower is better)' if lower in ('reference', 'both') else ''}",
    )
    cloud = Series(
        "a candidate" if is_ranking else "an episode", points.reference, (NEUTRAL, "o"), points.model
    )
    pairs = [*group.established_pairs, *(pair for pair in group.worst_pairs if not pair.established)]
    has_unit = not (is_ranking or result.settings.different_scales)
    chart = _scatter(name, title, axes, cloud, pairs, group.inversions.observed, has_unit=has_unit)
    total, nouns = (
        (group.calibration.episodes, "episodes") if group.calibration else (group.candidates, "candidates")
    )
    return replace(
        chart, part=f"{plots.part_of(len(points.model), total, nouns, 'an even')} {chart.part}".strip()
    )


def _training(group: Group, points: Points, name: str, title: str) -> Chart:
    """Plots each side as a share of its own range, since the two need not share a unit."""
    run = plots.drawable([points.steps, points.model, points.reference])
    steps, *sides = run[:, run[0].argsort()]
    model, real = ((side - side.min()) / (np.ptp(side) or 1.0) for side in sides)
    lines = [
        Series("model's score", model, plots.PREDICTED_LINE, steps),
        Series("real score", real, plots.EXECUTED_LINE, steps),
    ]
    mark = plots.Mark(group.parting.step, "they part") if group.parting else None
    draw = plots.by_step("score, from its lowest to its highest", lines, mark=mark, xlabel="training")
    return Chart(name, title if ": " in title else title.capitalize(), draw)


def policies(result: Result) -> Chart | None:
    if not isinstance(result, PoliciesResult):
        return None
    units, has_unit = Units.of(result), result.settings.unit
    points = {
        policy.name: Pair.Candidate(
            name=policy.name,
            model=units.figure(policy.predicted).mean,
            reference=units.figure(policy.executed).mean,
        )
        for policy in result.policies
    }
    pairs = [
        Pair(
            model_prefers=points[pair.model_prefers],
            reference_prefers=points[pair.reference_prefers],
            size=pair.executed_margin.mean,
            lower=pair.executed_margin.lower,
            established=pair.established,
        )
        for pair in result.inversions.worst
    ]
    real, predicted = zip(*((point.reference, point.model) for point in points.values()), strict=True)
    axes = f"predicted {units.noun if has_unit else 'score'}", f"executed {units.axis}"
    cloud = Series("a policy", real, (NEUTRAL, "o"), predicted)
    return _scatter(
        "agreement", "model against real", axes, cloud, pairs, result.inversions.observed, has_unit=has_unit
    )


def _best_of_n(result: ScoresResult, entry: Metrics, name: str, title: str) -> Chart:
    level, peak = level_of(result), entry.peak
    fresh = "fresh candidates" if isinstance(entry, Group) else "fresh groups"
    n, predicted, real, lower, upper, fresh_lower, fresh_upper = plots.drawable(
        [
            (at.n, at.predicted, at.executed, at.lower, at.upper, at.fresh_lower, at.fresh_upper)
            for at in entry.best_of_n
        ]
    ).T

    def draw(axes: Axes) -> None:
        if not result.settings.different_scales:
            axes.plot(n, predicted, "--", color=MODEL, label="model's score")
        axes.plot(n, real, ".-", color=REFERENCE, label="real score")
        if (lower < upper).any():
            axes.fill_between(
                n, lower, upper, color=REFERENCE, alpha=0.18, lw=0, label=f"these candidates, {level}"
            )
        if np.isfinite(fresh_lower).any():
            axes.vlines(n, fresh_lower, fresh_upper, color=NEUTRAL, label=f"{fresh}, {level}")
        if entry.has_peak:
            axes.plot(peak.n, peak.executed, "*", color=CONTROL, markersize=13, label=f"peak, n = {peak.n:,}")
        _n_axis(axes, n[-1], "score of the model's pick")

    doubt = f"It is best at n = {peak.n:,}, but the fall from there is not shown to be more than noise."
    title = title if ": " in title else title.capitalize()
    return Chart(name, title, draw, doubt if peak.loss_beyond and not entry.has_peak else "")


def _all_curves(result: ScoresResult) -> Chart:
    """Draws each group's curve as its change from a random pick, in units of its own largest change."""
    groups = [group for group in result.groups if group.candidates > 1]
    shown = groups[:: math.ceil(len(groups) / _MOST_CURVES)]
    sign = -1 if result.settings.lower_is_better in ("reference", "both") else 1

    def draw(axes: Axes) -> None:
        labels = {True: "ends below 0", False: "ends at 0 or above"}
        for group in shown:
            n, real = np.transpose([(point.n, point.executed) for point in group.best_of_n])
            gain = sign * (real - real[0])
            gain = gain / np.abs(gain).max() if np.abs(gain).max() > 1e-12 * np.abs(real).max() else 0 * gain
            is_worse = bool(gain[-1] < -1e-9)
            colour, line = (REFERENCE, "-") if is_worse else (MODEL, "--")
            axes.plot(n, gain, line, color=colour, alpha=0.55, linewidth=1, label=labels.pop(is_worse, None))
        _n_axis(axes, max(group.candidates for group in shown), "real gain over a random pick")

    caption, part = (
        "One line a group, each divided by its largest change.",
        plots.part_of(len(shown), len(groups), "groups", "an even"),
    )
    return Chart("best-of-n-groups", "Best of n in each group", draw, caption, part=part)


def _n_axis(axes: Axes, largest: float, ylabel: str) -> None:
    if largest > 16:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda n, _: f"{n / 1e6:g}M" if n >= 1e6 else f"{n:,g}")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xticks(range(1, int(largest) + 1, 1 if largest <= 10 else 2))
    axes.set(xlabel="n, the candidates that the model chooses from", ylabel=ylabel)


def _inverted_shares(result: ScoresResult) -> Chart:
    shown = ranked_groups(result)[: plots.MOST_ROWS]
    counts = [
        (group.inversions.observed, group.inversions.established, group.inversions.pairs) for group in shown
    ]
    observed, established, pairs = np.transpose(counts)

    def draw(axes: Axes) -> None:
        places = plots.name_rows(axes, [group_name(result, group.model, group.name) for group in shown])
        axes.barh(places, 100 * observed / pairs.clip(1), 0.7, color=ACCENT, alpha=0.45, label="observed")
        if result.reference_uncertainty != "exact":
            axes.barh(places, 100 * established / pairs.clip(1), 0.7, color=REFERENCE, label="established")
        axes.set(xlabel="inverted pairs (%)", xlim=(0, max(axes.get_xlim()[1], 1)))
        axes.grid(visible=False, axis="y")

    part = plots.part_of(len(shown), len(result.groups), "groups", "the most worrying")
    return Chart("groups", "Inversions in each group", draw, part=part)


def of_all_groups(result: ScoresResult) -> Iterator[Chart | str]:
    yield _all_curves(result)
    yield from mean_curves(result)
    yield _inverted_shares(result)


def mean_curves(result: ScoresResult) -> Iterator[Chart | str]:
    yield plots.part_of(_MOST_MEAN_CURVES, len(result.models), "models' mean curves")
    for place, model in enumerate(result.models[:_MOST_MEAN_CURVES]):
        title = f"{short(model.name, 24)}: best of n, averaged over groups"
        yield _best_of_n(result, model, _numbered("mean-best-of-n", place), title)
