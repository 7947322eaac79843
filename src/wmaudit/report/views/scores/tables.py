"""The tables of a score audit."""

from collections.abc import Sequence

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, count, listing, number, percent, showing, with_limits, yes_no
from wmaudit.report.layout import Table
from wmaudit.results.curves import has_peak
from wmaudit.results.scores import ScoresResult

ENDS = "model_prefers", "reference_prefers"
_MOST_ROWS = 500
_OVERALL = {"mmrv": "MMRV", "pearson": "Pearson", "spearman": "Spearman", "kendall": "Kendall"}


def title(report: ScoresResult, model: str, group: str) -> str:
    """As much of a group's name and its model's as tells it from the others."""
    parts = [group] if report.settings.by else []
    return ", ".join([*parts, model] if len(report.settings.model) > 1 or not parts else parts)


def models(report: ScoresResult) -> Table:
    rows = (
        {"Model": model["name"], **_inversions(report, model), "Best n": amount(model["peak"]["n"])}
        for model in report.models
    )
    means = "The gap is the largest of any group. The best n is for the mean over groups."
    return Table.of(rows, means if len(report.groups) > len(report.models) else "")


def model_metrics(report: ScoresResult) -> Table:
    rows = [{"Model": model["name"], **_metrics(model, _OVERALL)} for model in report.models]
    caption = "Means over the groups in which each is defined. " if len(report.groups) > len(rows) else ""
    over = None
    for row, model in zip(rows, report.models, strict=True):
        for key, heading in _OVERALL.items():
            if (ends := model[f"{key}_interval"])["lower"] is not None:
                row[heading] = with_limits(ends | {"mean": model[key]})
                over = report.models[0]["intervals_over"]
    if over:
        meaning = (
            "these candidates, from the noise of their trials" if over == "trials" else f"{over} like these"
        )
        caption += f"The {100 * report.settings.confidence:g}% intervals are for {meaning}. "
    return Table.of(rows, (caption + _undefined(report.models, _OVERALL)).strip())


def groups(
    report: ScoresResult, ranked: Sequence[Json], most: int = _MOST_ROWS, *, brief: bool = False
) -> Table:
    def further(group: Json) -> dict[str, str]:
        return {
            "Gap's limits": _interval(**group["gap_interval"]),
            "Best n": amount(group["peak"]["n"]),
            "Loss beyond": number(group["peak"]["loss_beyond"]),
            "Data to settle": f"× {number(plan['factor'], 2)}" if (plan := group["more_trials"]) else "",
        }

    rows = (
        _title(report, group["model"], group["name"])
        | _inversions(report, group)
        | ({"MMRV": number(group["mmrv"])} if brief else further(group))
        for group in ranked[:most]
    )
    return Table.of(rows, _rest(len(ranked) - most, "group"))


def harms(report: ScoresResult, ranked: Sequence[Json], most: int = _MOST_ROWS) -> Table:
    level = f"[{100 * report.settings.confidence:g}%]"
    paired = [group for group in ranked if group.get("harm")]
    rows = (
        _title(report, group["model"], group["name"])
        | {
            f"Share lost {level}": with_limits(group["harm"]["share"], shown=percent),
            f"Loss {level}": with_limits(group["harm"]["loss"]),
            "The best": number(group["harm"]["yardstick"]["mean"]),
        }
        for group in paired[:most]
    )
    caption = (
        "What the model's pick loses to the really best, and that over what the best gains on a pick by lot."
    )
    return Table.of(rows, f"{caption} {_rest(len(paired) - most, 'group')}".strip())


def metrics(report: ScoresResult, ranked: Sequence[Json]) -> Table:
    named = {"mmrv": "MMRV", "mmrv_less_than": "MMRV (<)", **_OVERALL, "optimism": "Optimism"}
    rows = (
        _title(report, group["model"], group["name"]) | _metrics(group, named)
        for group in ranked[:_MOST_ROWS]
    )
    return Table.of(rows, (_undefined(ranked, named) + _rest(len(ranked) - _MOST_ROWS, "group")).strip())


def pairs(report: ScoresResult, most: int, *, brief: bool = False) -> Table:
    """Established pairs come first, however small."""

    def scores(pair: Json, side: str) -> str | None:
        return None if brief else " vs ".join(number(pair[end][side], 4) for end in ENDS)

    doubtful = [pair for pair in report.worst_pairs if not pair["established"]]
    rows = (
        {
            **(_title(report, pair["model"], pair["group"]) if len(report.groups) > 1 else {}),
            "Model prefers": pair["model_prefers"]["name"],
            "Reference prefers": pair["reference_prefers"]["name"],
            "Size": number(pair["size"]),
            **_tested(report, yes_no(pair["established"])),
            "Model scores": scores(pair, "model"),
            "Real scores": scores(pair, "reference"),
        }
        for pair in [*report.established_pairs, *doubtful][:most]
    )
    return Table.of(rows)


def curve(model: Json, *, averaged: bool) -> Table:
    points, peak = model["best_of_n"], model["peak"]["n"] if has_peak(model) else None
    measured = any(point.get("lower") != point.get("upper") for point in points)  # a mean curve has neither
    rows = (
        {
            "n": showing(f"{point['n']:,}{' (peak)' if point['n'] == peak else ''}", {"": point["n"]}),
            "Model score": number(point["predicted"], 4),
            "Real score": number(point["executed"], 4),
            "Optimism": number(point["optimism"], 4),
            "These candidates": _interval(point["lower"], point["upper"]) if measured else None,
            "Fresh groups" if averaged else "Fresh candidates": _interval(
                point["fresh_lower"], point["fresh_upper"]
            ),
        }
        for point in points
    )
    return Table.of(
        rows, folded=f"Best of n by {model['name']}{', averaged over groups' if averaged else ''}"
    )


def missing(report: ScoresResult) -> Table:
    lacking = report.missing
    rows = [[str(row["row"]), row["name"], row["group"], listing(row["columns"])] for row in lacking["rows"]]
    rest = f"And {lacking['count'] - len(rows):,} more." if lacking["count"] > len(rows) else ""
    label = f"{count(lacking['count'], 'row')} with a missing score"
    return Table(["Data row", "Name", "Group", "Missing"], rows, rest, prose=True, folded=label)


def _title(report: ScoresResult, model: str, group: str) -> dict[str, str]:
    return {"Group" if report.settings.by else "Model": title(report, model, group)}


def _metrics(entry: Json, named: dict[str, str]) -> dict[str, str]:
    regrets = {f"Regret@{regret['k']}": number(regret["value"]) for regret in entry["regret"]}
    return {heading: number(entry[key]) for key, heading in named.items()} | regrets


def _undefined(entries: Sequence[Json], named: dict[str, str]) -> str:
    reasons = {why: None for entry in entries for key, why in entry["undefined"].items() if key in named}
    return f"n/a is undefined, where {', or '.join(reasons)}. " if reasons else ""


def _tested(report: ScoresResult, cell: str) -> dict[str, str]:
    return (
        {"Against chance": "not tested"} if report.reference_uncertainty == "exact" else {"Established": cell}
    )


def _inversions(report: ScoresResult, entry: Json) -> dict[str, str]:
    observed, pairs = entry["inversions"]["observed"], entry["inversions"]["pairs"]
    text = f"{observed:,}/{pairs:,}" if pairs < 1e7 else f"{number(100 * observed / pairs)}%"
    return {
        "Verdict": entry["verdict"],
        "Gap": number(entry["gap"]),
        "Inverted": showing(text, {"": observed, "of pairs": pairs}),
        **_tested(report, amount(entry["inversions"]["established"])),
    }


def _interval(lower: float | None, upper: float | None) -> str:
    text = f"{number(lower)} or more" if upper is None else f"{number(lower)} to {number(upper)}"
    return showing("n/a" if lower is None else text, {"lower": lower, "upper": upper})


def _rest(size: int, noun: str) -> str:
    return f"{count(size, 'more ' + noun)} in the JSON report." if size > 0 else ""
