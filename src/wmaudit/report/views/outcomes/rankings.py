"""How well the model ranks fixed candidates: the scatter, the metrics and best of n, by group and overall."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wmaudit.core.text import amount, count, listing, number, showing, with_limits
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes import claims
from wmaudit.report.views.outcomes.tabulation import (
    Cells,
    fraction,
    group_cell,
    group_name,
    interval,
    level_of,
)
from wmaudit.report.views.plots import Series
from wmaudit.results.records import Limits
from wmaudit.results.schema import PoliciesResult, Result
from wmaudit.results.scores import Group, Metrics, Pair, Points, ScoresResult
from wmaudit.results.sentences import Units

_TERMINAL_ROWS = 12
_MOST_CURVES = 100
_MOST_MEAN_CURVES = 6
_METRICS = {"mmrv": "MMRV", "pearson": "Pearson", "spearman": "Spearman", "kendall": "Kendall"}


def overview(result: Result) -> Section | None:
    """Shows predicted against real outcomes or, for a table of many groups, an overview of those."""
    if not (isinstance(result, ScoresResult) and result.groups):
        return None
    if not _is_grouped(result):
        return Section("Model against reality", *result.notes, *_of_each_group(result), *_overall(result))
    means = [
        _best_of_n(
            result,
            model,
            _numbered("mean-best-of-n", place),
            f"{plots.short(model.name, 24)}: best of n, averaged over groups",
        )
        for place, model in enumerate(result.models[:_MOST_MEAN_CURVES])
    ]
    part = plots.part_of(len(means), len(result.models), "models' mean curves")
    return Section(
        "All groups",
        *result.notes,
        part,
        _all_curves(result),
        *means,
        _inverted_shares(result),
        *_overall(result),
    )


def each_group(result: Result) -> Section | None:
    if not (isinstance(result, ScoresResult) and _is_grouped(result)):
        return None
    return Section("Each group", *_of_each_group(result))


def figures(result: Result) -> Section | None:
    if not (isinstance(result, ScoresResult) and result.groups):
        return None
    missing = result.missing
    rows = [[amount(row.row), row.name, row.group, listing(row.columns)] for row in missing.rows]
    caption = f"The report keeps the first {len(rows):,}." if missing.count > len(rows) else ""
    label = f"{count(missing.count, 'row')} with a missing score"
    tables = [Table(["Data row", "Name", "Group", "Missing"], rows, caption, prose=True, folded=label)]
    if result.question == "ranking":
        by_group = [
            _inversions(result, _ranked(result), whole=True),
            _metrics(result, _ranked(result), whole=True),
        ]
        if len(result.groups) > _TERMINAL_ROWS or not _is_grouped(result):
            labels = "Inversions, in full", "Metrics, in full"
            by_group = [replace(table, folded=label) for table, label in zip(by_group, labels, strict=True)]
        tables = [*by_group, *(_curve_table(result, model) for model in result.models), *tables]
    return Section("The figures", *tables)


def in_terminal(result: ScoresResult, lost: Section, estimates: Section) -> list[Table]:
    if not result.groups:
        return []
    tables = [*_overall(result), *(table.cut(_TERMINAL_ROWS) for table in lost.tables)]
    tables += [table for table in estimates.tables if len(table.rows) <= _TERMINAL_ROWS]
    if result.settings.sequential:  # an operator needs little between two trials
        tables = estimates.tables or tables
    elif _is_grouped(result):
        tables.append(_inversions(result, _ranked(result)).cut(_TERMINAL_ROWS))
    *tables, last = filter(
        None, [*tables, *(table.cut(3) for table in claims.pairs(result, brief=True).tables)]
    )
    return [*tables, replace(last, caption=" ".join([last.caption, *result.notes]).strip())]


def _is_grouped(result: ScoresResult) -> bool:
    return result.question == "ranking" and len(result.groups) > len(result.models)


def _ranked(result: ScoresResult) -> list[Group]:
    return [result.groups[at] for at in result.order_of_concern]


def _name(result: ScoresResult, entry: Metrics) -> dict[str, str]:
    return group_cell(result, entry.model, entry.name) if isinstance(entry, Group) else {"Model": entry.name}


def _overall(result: ScoresResult) -> list[Table]:
    units, level = Units.of(result), level_of(result)
    if result.question == "calibration":
        rows = (
            {
                **_name(result, group),
                "Verdict": group.verdict,
                f"Optimism [{level}]": interval(units, found.optimism),
                f"Correlation [{level}]": found.correlation.text(),
                "Typical error": units.size(found.error),
                "Episodes": amount(found.episodes),
            }
            for group in _ranked(result)
            if (found := group.calibration)
        )
        caption = (
            "Optimism is the model's score less the real one. The typical error is its root mean square."
        )
        return [Table.of(rows, caption)]
    leads = [
        [row.first, row.second, interval(units, row.lead), "yes" if row.better else "cannot tell"]
        for row in result.comparisons
    ]
    caption = (
        "The lead is what choosing between two random candidates by the first really earns over the second."
    )
    compared = Table(["Model", "Against", f"Lead [{level}]", "Ranks better"], leads, caption)
    return [_inversions(result, result.models), _metrics(result, result.models), compared]


def _inversions(result: ScoresResult, entries: Sequence[Metrics], *, whole: bool = False) -> Table:
    units, is_tested = Units.of(result), result.reference_uncertainty != "exact"

    def cells(entry: Metrics) -> Cells:
        observed, pairs = entry.inversions.observed, entry.inversions.pairs
        inverted = f"{observed:,}/{pairs:,}" if pairs < 1e7 else f"{number(100 * observed / pairs)}%"
        more = entry.more_trials if isinstance(entry, Group) and whole else None
        return {
            **_name(result, entry),
            "Verdict": entry.verdict,
            "Gap": units.size(entry.gap),
            "Inverted": showing(inverted, {"": observed, "of pairs": pairs}),
            "Established": amount(entry.inversions.established) if is_tested else None,
            "Gap's limits": _span(entry.gap_interval.lower, entry.gap_interval.upper)
            if whole and is_tested
            else None,
            "Best n": amount(entry.peak.n),
            "Loss beyond": units.size(entry.peak.loss_beyond) if whole else None,
            "Data to settle": showing(f"× {number(more.factor, 2)}", {"": more.factor}) if more else "",
        }

    remarks = [] if is_tested else ["Inversions were not tested against chance."]
    if entries is result.models and _is_grouped(result):
        remarks.append("The gap is the largest of any group. The best n is for the mean over groups.")
    return Table.of(map(cells, entries), " ".join(remarks))


def _metrics(result: ScoresResult, entries: Sequence[Metrics], *, whole: bool = False) -> Table:
    units = Units.of(result)

    def cell(value: float, limits: Limits) -> str:
        return with_limits({"mean": value, "lower": limits.lower, "upper": limits.upper}, shown=fraction)

    rows = (
        {
            **_name(result, entry),
            "MMRV": cell(entry.mmrv, entry.mmrv_interval),
            "MMRV (<)": units.size(entry.mmrv_less_than) if whole else None,
            "Pearson": cell(entry.pearson, entry.pearson_interval),
            "Spearman": cell(entry.spearman, entry.spearman_interval),
            "Kendall": cell(entry.kendall, entry.kendall_interval),
            "Optimism": units.size(entry.optimism) if whole else None,
            **{f"Regret@{regret.k}": units.size(regret.value) for regret in entry.regret},
        }
        for entry in entries
    )
    remarks = (
        ["These are means over the groups in which each is defined."]
        if _is_grouped(result) and not whole
        else []
    )
    if over := next((entry.intervals_over for entry in entries if entry.intervals_over), ""):
        meaning = (
            "these candidates, from the noise of their trials" if over == "trials" else f"{over} like these"
        )
        remarks.append(f"The {level_of(result)} intervals are for {meaning}.")
    undefined: dict[str, dict[str, None]] = {}
    for entry in entries:
        for key, why in entry.undefined.items():
            if key in _METRICS:
                undefined.setdefault(why, {})[_METRICS[key]] = None
    remarks += [f"There is no {listing(list(names))} where {why}." for why, names in undefined.items()]
    return Table.of(rows, " ".join(remarks))


def _curve_table(result: ScoresResult, model: Metrics) -> Table:
    units, peak = Units.of(result), model.peak.n if model.has_peak else None
    fresh, averaged = (
        ("Fresh groups", ", averaged over groups") if _is_grouped(result) else ("Fresh candidates", "")
    )
    rows = (
        {
            "n": showing(f"{point.n:,}{' (peak)' if point.n == peak else ''}", {"": point.n}),
            "Model score": units.level(point.predicted),
            "Real score": units.level(point.executed),
            "Optimism": units.size(point.optimism),
            "These candidates": _span(point.lower, point.upper) if point.lower < point.upper else "",
            fresh: _span(point.fresh_lower, point.fresh_upper),
        }
        for point in model.best_of_n
    )
    return Table.of(rows, folded=f"Best of n by {model.name}{averaged}")


def _span(lower: float, upper: float) -> str:
    text = f"{number(lower)} or more" if math.isnan(upper) else f"{number(lower)} to {number(upper)}"
    return "" if math.isnan(lower) else showing(text, {"lower": lower, "upper": upper})


def _numbered(name: str, place: int) -> str:
    """Numbers a chart's name, since a user's text never becomes a file name."""
    return f"{name}-{place + 1}" if place else name


def _of_each_group(result: ScoresResult) -> Iterator[Chart | str]:
    yield plots.part_of(len(result.points), len(result.groups), "groups", "the most worrying")
    for place, points in enumerate(result.points):
        group = result.groups[points.group]
        whose = (
            f"{plots.short(group_name(result, group.model, group.name), 48)}: " if result.groups[1:] else ""
        )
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
    shown = _ranked(result)[: plots.MOST_ROWS]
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
