"""How well the model ranks fixed candidates: its inversions, metrics and best of n, by group and overall."""

import math
from collections.abc import Sequence
from dataclasses import replace

from wmaudit.core.text import amount, count, listing, number, showing, with_limits
from wmaudit.report.layout import Section, Table
from wmaudit.report.views.outcomes import claims, ranking_plots
from wmaudit.report.views.outcomes.tabulation import (
    Cells,
    fraction,
    group_cell,
    interval,
    level_of,
    name_cell,
    ranked_groups,
)
from wmaudit.results.records import Limits
from wmaudit.results.schema import Result
from wmaudit.results.scores import Group, Metrics, Model, ScoresResult
from wmaudit.results.sentences import Units, choosing

_TERMINAL_ROWS = 12
_METRICS = {"mmrv": "MMRV", "pearson": "Pearson", "spearman": "Spearman", "kendall": "Kendall"}


def overview(result: Result) -> Section | None:
    """Shows predicted against real outcomes or, for a table of many groups, an overview of those."""
    if not (isinstance(result, ScoresResult) and result.models):
        return None
    if result.question == "pooled":
        return Section("All groups", *result.notes, *ranking_plots.mean_curves(result), *_overall(result))
    if not _is_grouped(result):
        return Section(
            "Model against reality", *result.notes, *ranking_plots.of_each_group(result), *_overall(result)
        )
    return Section("All groups", *result.notes, *ranking_plots.of_all_groups(result), *_overall(result))


def each_group(result: Result) -> Section | None:
    if isinstance(result, ScoresResult) and result.question == "pooled":
        return Section("Where the pick loses most", _worst_groups(result))
    if not (isinstance(result, ScoresResult) and _is_grouped(result)):
        return None
    return Section("Each group", *ranking_plots.of_each_group(result))


def figures(result: Result) -> Section | None:
    if not (isinstance(result, ScoresResult) and result.models):
        return None
    missing = result.missing
    rows = [
        [amount(row.row), name_cell(row.name), name_cell(row.group), listing(row.columns)]
        for row in missing.rows
    ]
    caption = f"The report keeps the first {len(rows):,}." if missing.count > len(rows) else ""
    label = f"{count(missing.count, 'row')} with a missing score"
    tables = [Table(["Data row", "Name", "Group", "Missing"], rows, caption, prose=True, folded=label)]
    if result.question != "calibration":
        tables = [*(_curve_table(result, model) for model in result.models), *tables]
    if result.question == "ranking":
        by_group = [
            _inversions(result, ranked_groups(result), whole=True),
            _metrics(result, ranked_groups(result), whole=True),
        ]
        if len(result.groups) > _TERMINAL_ROWS or not _is_grouped(result):
            labels = "Inversions, in full", "Metrics, in full"
            by_group = [replace(table, folded=label) for table, label in zip(by_group, labels, strict=True)]
        tables = [*by_group, *tables]
    return Section("The figures", *tables)


def in_terminal(result: ScoresResult, lost: Section, estimates: Section) -> list[Table]:
    if not result.models:
        return []
    tables = [*_overall(result), *(table.cut(_TERMINAL_ROWS) for table in lost.tables)]
    tables += [table for table in estimates.tables if len(table.rows) <= _TERMINAL_ROWS]
    if result.settings.sequential:  # an operator needs little between two trials
        tables = estimates.tables or tables
    elif result.question == "pooled":
        model = result.worst_model
        marked = model.peak.n, model.best_of_n[-1].n
        few = [point for point in model.best_of_n if point.n.bit_count() == 1 or point.n in marked]
        curve = _curve_table(result, model.but(best_of_n=few))
        tables.append(replace(curve, caption=f"{curve.folded}."))
    elif _is_grouped(result):
        tables.append(_inversions(result, ranked_groups(result)).cut(_TERMINAL_ROWS))
    *tables, last = filter(
        None, [*tables, *(table.cut(3) for table in claims.pairs(result, brief=True).tables)]
    )
    return [*tables, replace(last, caption=" ".join([last.caption, *result.notes]).strip())]


def _is_grouped(result: ScoresResult) -> bool:
    return result.question == "ranking" and len(result.groups) > len(result.models)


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
            for group in ranked_groups(result)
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
    caption = f"The lead is what {choosing(result)} by the first really earns over the second."
    compared = Table(["Model", "Against", f"Lead [{level}]", "Ranks better"], leads, caption)
    if result.question == "pooled":
        return [_means(result), compared]
    return [_inversions(result, result.models), _metrics(result, result.models), compared]


def _means(result: ScoresResult) -> Table:
    units, level = Units.of(result), level_of(result)
    rows = (
        {
            "Model": model.name,
            "Verdict": model.verdict,
            f"By lot [{level}]": interval(units, own.by_lot),
            f"Model's pick [{level}]": interval(units, own.picked),
            f"Best [{level}]": interval(units, own.best),
            f"Best n [{level}]": with_limits(
                {"mean": model.peak.n, **dict(own.best_n)}, shown="{:,.0f}".format
            ),
        }
        for model in result.models
        if (own := model.pooled)
    )
    return Table.of(
        rows, "These are real scores, averaged over groups. The intervals are for groups like these."
    )


def _worst_groups(result: ScoresResult) -> Table:
    units, model = Units.of(result), result.worst_model
    rows = (
        {
            "Group": name_cell(group.name),
            "Model's pick": name_cell(group.pick) or "a tie",
            "Its real score": units.level(group.picked),
            "By lot": units.level(group.by_lot),
            "Best": units.level(group.best),
        }
        for group in (model.pooled.worst_groups if model.pooled else ())
    )
    return Table.of(rows, f"These may show what {model.name} overrates. No verdict rests on any one of them.")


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


def _curve_table(result: ScoresResult, model: Model) -> Table:
    units, peak = Units.of(result), model.peak.n if model.has_peak else None
    fresh, averaged = (
        ("Fresh groups", ", averaged over groups")
        if _is_grouped(result) or model.pooled
        else ("Fresh candidates", "")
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
