"""The tables of a score audit."""

from collections.abc import Sequence

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, count, listing, number, showing, with_limits
from wmaudit.report.layout import Table
from wmaudit.results.curves import has_peak

_MOST_ROWS = 500
_UNTESTED = "not tested"


def title(report: Json, model: str, group: str) -> str:
    """As much of a group's name and its model's as tells it from the others."""
    parts = [group] if report["settings"]["by"] else []
    return ", ".join([*parts, model] if len(report["settings"]["model"]) > 1 or not parts else parts)


def models(report: Json) -> Table:
    rows = [
        [
            model["name"],
            model["verdict"],
            number(model["gap"]),
            _inverted(model),
            _established(report, model),
            amount(model["peak"]["n"]),
        ]
        for model in report["models"]
    ]
    grouped = len(report["groups"]) > len(rows)
    means = "The gap is the largest of any group. The best n is for the mean over groups."
    columns = ["Model", "Verdict", "Gap", "Inverted", _tested(report), "Best n"]
    return Table(columns, rows, means if grouped else "")


def model_metrics(report: Json) -> Table:
    named = {"mmrv": "MMRV", "pearson": "Pearson", "spearman": "Spearman", "kendall": "Kendall"}
    rows = [[model["name"], *_metric_cells(model, named)] for model in report["models"]]
    means = "Means over the groups in which each is defined. " if len(report["groups"]) > len(rows) else ""
    is_bounded = False
    for row, model in zip(rows, report["models"], strict=True):
        for place, key in enumerate(named, 1):
            if (ends := model.get(f"{key}_interval")) and ends["lower"] is not None:
                row[place], is_bounded = with_limits(ends | {"mean": model[key]}), True
    if is_bounded:
        over = report["models"][0]["intervals_over"]
        meaning = (
            "for these candidates, from the noise of their trials"
            if over == "trials"
            else f"for {over} like these"
        )
        means += f"The {100 * report['settings']['confidence']:g}% intervals are {meaning}. "
    columns = ["Model", *named.values(), *_regret_columns(report)]
    return Table(columns, rows, (means + _undefined(report["models"], named)).strip())


def groups(report: Json, ranked: Sequence[Json], most: int = _MOST_ROWS, *, brief: bool = False) -> Table:
    columns = [_heading(report), "Verdict", "Gap", "Inverted", _tested(report)]
    columns += ["MMRV"] if brief else ["Gap's limits", "Best n", "Loss beyond", "Data to settle"]
    rows = []
    for group in ranked[:most]:
        row = [
            title(report, group["model"], group["name"]),
            group["verdict"],
            number(group["gap"]),
            _inverted(group),
        ]
        plan, peak = group["more_trials"], group["peak"]
        further = [
            _interval(**group["gap_interval"]),
            amount(peak["n"]),
            number(peak["loss_beyond"]),
            f"× {number(plan['factor'], 2)}" if plan else "",
        ]
        rows.append(
            [
                *row,
                _established(report, group),
                *([number(group["mmrv"])] if brief else further),
            ]
        )
    return Table(columns, rows, _rest(len(ranked) - most, "group"))


def metrics(report: Json, ranked: Sequence[Json]) -> Table:
    named = {
        "mmrv": "MMRV",
        "mmrv_less_than": "MMRV (<)",
        "pearson": "Pearson",
        "spearman": "Spearman",
        "kendall": "Kendall",
        "optimism": "Optimism",
    }
    rows = [
        [title(report, group["model"], group["name"]), *_metric_cells(group, named)]
        for group in ranked[:_MOST_ROWS]
    ]
    caption = _undefined(ranked, named) + _rest(len(ranked) - _MOST_ROWS, "group")
    return Table([_heading(report), *named.values(), *_regret_columns(report)], rows, caption.strip())


def pairs(report: Json, most: int, *, brief: bool = False) -> Table:
    """Established pairs come first, however small."""
    doubtful = [pair for pair in report["worst_pairs"] if not pair["established"]]
    placed = len(report["groups"]) > 1
    rows = []
    for pair in [*report["established_pairs"], *doubtful][:most]:
        both = pair["model_prefers"], pair["reference_prefers"]
        scores = [" vs ".join(number(each[side], 4) for each in both) for side in ("model", "reference")]
        rows.append(
            [
                *([title(report, pair["model"], pair["group"])] if placed else []),
                *(each["name"] for each in both),
                *([] if brief else scores),
                number(pair["size"]),
                "yes"
                if pair["established"]
                else _UNTESTED
                if report["reference_uncertainty"] == "exact"
                else "no",
            ]
        )
    columns = ["Model prefers", "Reference prefers", *([] if brief else ["Model scores", "Real scores"])]
    return Table([*([_heading(report)] if placed else []), *columns, "Size", _tested(report)], rows).led_by(
        *range(placed + 2), -2, -1
    )


def curve(model: Json, *, averaged: bool) -> Table:
    points = model["best_of_n"]
    peak = model["peak"]["n"] if has_peak(model) else None
    measured = any(point.get("lower") != point.get("upper") for point in points)
    rows = [
        [
            showing(f"{point['n']:,}" + " (peak)" * (point["n"] == peak), {"": point["n"]}),
            *(number(point[key], 4) for key in ("predicted", "executed", "optimism")),
            *([_interval(point["lower"], point["upper"])] if measured else []),
            _interval(point["fresh_lower"], point["fresh_upper"]),
        ]
        for point in points
    ]
    columns = ["n", "Model score", "Real score", "Optimism", *(["These candidates"] if measured else [])]
    label = f"Best of n by {model['name']}" + (", averaged over groups" if averaged else "")
    return Table([*columns, "Fresh groups" if averaged else "Fresh candidates"], rows, folded=label)


def missing(report: Json) -> Table:
    lacking = report["missing"]
    rows = [[str(row["row"]), row["name"], row["group"], listing(row["columns"])] for row in lacking["rows"]]
    unnamed = lacking["count"] - len(rows)
    return Table(
        ["Data row", "Name", "Group", "Missing"],
        rows,
        f"And {unnamed:,} more." if unnamed else "",
        prose=True,
        folded=f"{count(lacking['count'], 'row')} with a missing score",
    )


def _metric_cells(entry: Json, named: dict[str, str]) -> list[str]:
    return [*(number(entry[key]) for key in named), *(number(regret["value"]) for regret in entry["regret"])]


def _regret_columns(report: Json) -> list[str]:
    return [f"Regret@{k}" for k in report["settings"]["top"]]


def _undefined(entries: Sequence[Json], named: dict[str, str]) -> str:
    reasons = {why: None for entry in entries for key, why in entry["undefined"].items() if key in named}
    return f"n/a is undefined, where {', or '.join(reasons)}. " if reasons else ""


def _heading(report: Json) -> str:
    return "Group" if report["settings"]["by"] else "Model"


def _tested(report: Json) -> str:
    return "Against chance" if report["reference_uncertainty"] == "exact" else "Established"


def _established(report: Json, entry: Json) -> str:
    return (
        _UNTESTED
        if report["reference_uncertainty"] == "exact"
        else amount(entry["inversions"]["established"])
    )


def _inverted(entry: Json) -> str:
    observed, pairs = entry["inversions"]["observed"], entry["inversions"]["pairs"]
    text = f"{observed:,}/{pairs:,}" if pairs < 1e7 else f"{number(100 * observed / pairs)}%"
    return showing(text, {"": observed, "of pairs": pairs})


def _interval(lower: float | None, upper: float | None) -> str:
    text = f"{number(lower)} or more" if upper is None else f"{number(lower)} to {number(upper)}"
    return showing("n/a" if lower is None else text, {"lower": lower, "upper": upper})


def _rest(size: int, noun: str) -> str:
    return f"{count(size, 'more ' + noun)} in the JSON report." if size > 0 else ""
