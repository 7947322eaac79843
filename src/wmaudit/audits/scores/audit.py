"""`audit_scores`: read a table, judge each model on each group, and report."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wmaudit.audits.scores import calibration, trials
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import Labels, Rows, Side, read_rows
from wmaudit.audits.scores.opening import Reading
from wmaudit.audits.scores.picks import with_picks
from wmaudit.audits.scores.pooled import judged_as_one
from wmaudit.audits.scores.results import ranked
from wmaudit.audits.scores.settings import Settings
from wmaudit.audits.scores.suggesting import asking_for_columns
from wmaudit.core.arguments import interval, lookalikes
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, stored_report
from wmaudit.core.table import missing_words
from wmaudit.core.text import count, listing, short
from wmaudit.report.report import Report
from wmaudit.results import sentences
from wmaudit.results.records import Limits
from wmaudit.results.scores import Missing, NextTrial, PairCounts, ScoresResult
from wmaudit.stats.inversions import Measured

# These only decide what is remarked on.
_TWO_DECIMALS = 0.00501  # a rate that is printed so is off by up to 0.005
_OTHER_SCALE = 5  # times the other side's range
_NAMED_ROWS = 1000
_CHECKED_LABELS = 50_000
_LOOKING = "The limits hold however often the sheet is audited."
_UNBOUNDED = (
    " With no declared range that is approximate: it takes 10 trials each, and a rare outcome far from those "
    "seen could overturn it."
)
_HINDSIGHT = {  # by whether the real scores are exact
    True: "The real scores are taken as exact. If they are noisy, the best and the loss are overstated.",
    False: "The best of noisy scores is partly the luckiest, which only the loss's lower limit allows for.",
}
_TOTALS = ("total", "totals", "sum", "mean", "average", "avg", "overall", "grand total")


def audit_scores(
    table: Any = None,
    *,
    model: Any = None,
    reference: Any = None,
    name: Any = None,
    by: Any = None,
    model_trials: Any = None,
    reference_trials: Any = None,
    model_se: Any = None,
    reference_se: Any = None,
    tolerance: float | None = None,
    confidence: float = 0.95,
    lower_is_better: Literal["model", "reference", "both"] | None = None,
    different_scales: bool = False,
    top: int | Iterable[int] = (1, 5),
    sheet: str | None = None,
    case: Any = None,
    outcome_range: tuple[float, float] | None = None,
    sequential: bool = False,
    value: str | None = None,
    plus_minus: Literal["error", "deviation", "interval"] | None = None,
    counts: bool = False,
    pooled: bool = False,
    ordered: bool = False,
    na_values: str | float | Iterable[str | float] | None = None,
) -> Report:
    """Find out whether choosing by the model's score picks candidates that are worse in reality.

    With a `table` (a file, a pandas or Polars frame, or a dict of columns), the arguments from `model` to
    `reference_se`, and `case`, name its columns. Without one, they are arrays. A list of two tables, the
    model's and the real one, is joined by name. In a wide or stacked table, `model` and `reference` are the
    labels of the two sides.

    Args:
        model: The model's scores. A list of columns puts several models side by side, as does a dict by
            label. `"a+b"`, a list inside that dict, or the columns of a 2-D array are averaged.
        reference: The real scores.
        name: The candidates' names. Rows that share one within a group are averaged, and are taken as
            episodes unless trials or standard errors are given.
        by: The groups, such as tasks. Candidates are compared only within a group.
        model_trials: The trials behind each of the model's success rates, or one number for all.
        reference_trials: The same for the real ones.
        model_se: The standard error of each of the model's scores, or one number for all.
        reference_se: The same for the real ones.
        tolerance: An inversion counts only if both of its margins are larger. By default it is 0 or, for
            paired trials or pooled groups, 5% of what a group's best candidate gains over a pick by lot.
        confidence: It holds for all pairs, groups and models together.
        lower_is_better: The side whose scores are costs.
        different_scales: Use only the model's ranks, and withhold optimism.
        top: Each k of regret@k.
        sheet: The sheet of a workbook, where several hold the columns.
        case: The start of each row's trial. Candidates are then compared start by start.
        outcome_range: `(low, high)`, if every outcome is known to lie there, as partial credit does.
        sequential: The table may be audited after every new row, and `next_trial` says what to try.
            `choice` is the policy that is best so far. Columns named `policy`, `start`, `sim` and `real`
            need not be given.
        value: The column of scores in a stacked table, where several could be.
        plus_minus: What follows ± in a cell: a standard error, a standard deviation, or half a 95% interval.
        counts: Scores that have a number of trials are counts of successes.
        pooled: Give one verdict, with the groups as its cases, as for best of n over prompts. Only the
            model's ranks count.
        ordered: The rows are checkpoints, in the order of training. That is assumed of numbered names, if
            they or their column speak of steps, epochs or checkpoints.
        na_values: Further words or numbers that mark a missing cell, such as `"not run"`.
    """
    shortlists = list(dict.fromkeys(top)) if isinstance(top, Iterable) else [top]
    bounds = None if outcome_range is None else interval("outcome_range", outcome_range)
    choices = bool(different_scales), shortlists, bounds, bool(sequential), bool(pooled), bool(ordered)
    settings = Settings(tolerance, confidence, lower_is_better, *choices)
    precision = {
        "model_trials": model_trials,
        "reference_trials": reference_trials,
        "model_se": model_se,
        "reference_se": reference_se,
    }
    columns = {"model": model, "reference": reference, "name": name, "by": by, "case": case}
    reading = Reading(sheet, value, plus_minus, bool(counts), missing_words(na_values))
    if table is not None and not sequential and (model is None or reference is None):
        is_alone = all(given is None for given in (*columns.values(), *precision.values(), lower_is_better))
        raise asking_for_columns(table, reading, audit_scores if is_alone else None)
    rows = read_rows(table, reading, columns | precision, settings)
    if sequential:
        trials.check(rows)
    if pooled and not rows.groups:
        raise InputError(
            "--pooled takes the groups as its cases. Name their column, such as the prompts, with --by."
        )
    if pooled and name is None and rows.names and len(rows.names.texts) == 1:
        rows = replace(rows, names=None)  # they are one policy's samples, and not its episodes
    shown = {
        "table": None if rows.table.name == "The table" else rows.table.name,
        "sheet": sheet,
        "rows": rows.table.rows,
        "model": {side.label: list(side.estimates) for side in rows.models},
        "reference": rows.reference.label,
        "name": (rows.names.column or None) if rows.names else None,
        "by": rows.groups.column if rows.groups else None,
        **{key: _described(value, table) for key, value in precision.items()},
        "tolerance": tolerance or 0.0,
        "tolerance_is_default": tolerance is None,
        "confidence": confidence,
        "lower_is_better": lower_is_better,
        "different_scales": settings.ranks,
        "top": shortlists,
        "case": rows.cases.column if rows.cases else None,
        "outcome_range": bounds,
        "sequential": settings.sequential,
        "pooled": settings.pooled,
        "ordered": settings.ordered,
    }
    return Report(sentences.report_of(_result(rows, settings, shown)))


def _result(rows: Rows, settings: Settings, shown: Json) -> ScoresResult:
    empty = ScoresResult(
        **stored_report("scores", "inconclusive", "", [], [], shown, {}),
        **dict.fromkeys(("worst_pairs", "established_pairs", "models", "comparisons", "groups", "notes"), ()),
        question="ranking",
        harm=None,
        gap=0.0,
        gap_interval=Limits(lower=0.0, upper=None),
        inversions=PairCounts(observed=0, established=0, pairs=0),
        undefined={"gap_interval.upper": "no two candidates are compared"},
        next_trial=None,
    )
    if not rows.table.rows:
        first = NextTrial(name=None, case="1" if rows.cases else None, group=None, row=None)
        return empty.but(next_trial=first, real_trials=0)
    candidates = Candidates(rows, settings)
    rows.table.close()
    models = {side.label: candidates.measure(side) for side in rows.models}
    real, measured = candidates.measure(rows.reference), list(models.values())
    fill = calibration.calibrated if calibration.applies(candidates) else ranked
    fill = judged_as_one if settings.pooled else fill
    result = fill(empty, candidates, models, real, settings)
    if not _is_unpaired(result):  # there each row has one score, and lacks nothing
        result = result.but(missing=missing(candidates, measured, real))
    if tolerances := [group.tolerance for group in result.groups if group.candidates > 1]:
        result = result.but(
            settings=result.settings.but(tolerance=max(filter(None, tolerances), default=0.0))
        )
    if settings.sequential:
        result = with_picks(result, candidates, measured[0], real, settings)
        result = result.but(real_trials=int(np.isfinite(candidates.values(rows.reference)).sum()))
    return result.but(notes=[*rows.notes, *notes(candidates, measured, real, result, settings)])


def _is_unpaired(result: ScoresResult) -> bool:
    return bool(result.groups) and all(
        group.calibration and group.calibration.unpaired for group in result.groups
    )


def _described(value: Any, table: Any) -> Any:
    return value if table is not None or value is None or np.isscalar(value) else "an array"


def missing(candidates: Candidates, models: list[Measured], reference: Measured) -> Missing:
    absent = {column: ~scored for column, scored in candidates.rows.scored.items()}
    places = np.flatnonzero(np.any(list(absent.values()), axis=0))
    unscored = np.array([np.isnan(model.score + reference.score) for model in models])
    return Missing(
        count=len(places),
        candidates_left_out=int(unscored.any(axis=0).sum()),
        rows=[
            Missing.Row(
                row=row + 1,
                name=candidates.name(row),
                group=candidates.groups.texts[candidates.groups.codes[row]],
                columns=[column for column, flags in absent.items() if flags[row]],
            )
            for row in places[:_NAMED_ROWS].tolist()
        ],
        differ_by_model=bool((unscored != unscored[0]).any()),
    )


def notes(
    candidates: Candidates,
    models: list[Measured],
    reference: Measured,
    found: ScoresResult,
    settings: Settings,
) -> list[str]:
    rows = candidates.rows
    sides = list(zip((*rows.models, rows.reference), (*models, reference), strict=True))
    said: list[str] = []
    lacking = found.missing
    is_helped = any(row.is_drawn_fairly is not None for group in found.groups for row in group.estimates)
    if not found.models:
        return said
    if settings.pooled:
        said.append(_HINDSIGHT[reference.exact])
    elif exact := [side.label for side, measured in sides if measured.exact]:
        said.append(f"No uncertainty is given for {listing(exact)}, so those scores are taken as exact.")
    if candidates.repeats and rows.names and found.question != "calibration":
        drawn = [side.label for side, measured in sides if not (measured.exact or side.is_counted)]
        episodes = f", and are taken as independent episodes of {listing(drawn)}" if drawn else ""
        said.append(f"Rows with the same {rows.names.column} are averaged{episodes}.")
        if rows.cases and found.groups and not reference.exact:
            is_paired = all(group.is_paired for group in found.groups)
            rest = "" if is_paired else ", but for groups that are too large or share too few"
            said.append(f"Two candidates are compared on each {rows.cases.column} that both met{rest}.")
    if settings.sequential:
        said.append(_LOOKING if np.isfinite(reference.ends[0]) else _LOOKING + _UNBOUNDED)
    elif _is_unpaired(found):
        said.append("No episode has both scores, so the two sides are taken as independent samples.")
    # Starts that only the model scored are there on purpose, unless they are few.
    elif lacking.count and (lacking.count <= 5 or not is_helped or lacking.candidates_left_out):
        names = [
            _placed(candidates, row.row - 1) + (f" in data row {row.row}" if candidates.repeats else "")
            for row in lacking.rows[:5]
        ]
        more = f" and {lacking.count - 5:,} more" if lacking.count > 5 else ""
        said.append(
            f"A score is missing in {count(lacking.count, 'row')}, which leaves out "
            f"{count(lacking.candidates_left_out, 'candidate')}: {', '.join(names)}{more}."
        )
    for side, measured in [] if settings.sequential else sides:
        said += _precision(candidates, side, measured)
    if settings.pooled:
        said.append("Only the model's ranks within a group count, so its scale does not matter.")
    elif settings.ranks:
        said.append(
            "The scores are on different scales, so only the model's ranks count: sizes are in the "
            "reference's units, and optimism is withheld."
        )
    elif apart := [
        side.label for side in rows.models if _other_scale(candidates, side) and not settings.outcome_range
    ]:
        said.append(
            f"{listing(apart)} and {rows.reference.label} may be on different scales. If so, the gap, the "
            "tolerance and optimism mix units: pass `--different-scales`."
        )
    for labels in filter(None, [rows.names, rows.groups]):
        said += _doubtful_labels(labels) if len(labels.texts) <= _CHECKED_LABELS else []
    return said


def _doubtful_labels(labels: Labels) -> list[str]:
    said = [
        f"The {labels.column} {text!r} is audited like any other. If it sums up the rest, delete it."
        for text in labels.texts
        if text.casefold().rstrip(".") in _TOTALS
    ]
    return said + lookalikes(labels.texts, labels.column)


def _precision(candidates: Candidates, side: Side, measured: Measured) -> list[str]:
    if measured.exact:
        return []
    said = []
    is_counted = measured.kind == "trials" or measured.extremes is not None
    unknown = np.isnan(measured.trials if is_counted else measured.se) & ~np.isnan(measured.score)
    if unknown.any():
        cause = "a single row" if measured.kind == "episodes" else "no trial count or standard error"
        said.append(
            f"The uncertainty of {side.label} is unknown, and taken as unlimited, for "
            f"{count(int(unknown.sum()), 'candidate')} with {cause}: {_some(candidates, unknown)}."
        )
    if measured.kind == "trials" and not measured.bounds:
        wins = measured.score * measured.trials
        if (misfit := np.abs(wins - np.round(wins)) > _TWO_DECIMALS * measured.trials).any():
            said.append(
                f"No whole number of successes gives the {side.label} of {_some(candidates, misfit)}. "
                "Check the trial counts; the rates are used as they stand."
            )
    return said


def _some(candidates: Candidates, chosen: NDArray[np.bool_]) -> str:
    rows = candidates.first_row[chosen]
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return ", ".join(_placed(candidates, row) for row in rows[:3].tolist()) + more


def _placed(candidates: Candidates, row: int) -> str:
    group = candidates.groups.texts[candidates.groups.codes[row]]
    return short(candidates.name(row)) + (f" ({short(group)})" if candidates.groups.column and group else "")


def _other_scale(candidates: Candidates, model: Side) -> bool:
    """Whether one side's range is over five times the other's, or they do not overlap."""
    (low, high), (real_low, real_high) = (
        (np.fmin.reduce(values), np.fmax.reduce(values))
        for values in map(candidates.values, (model, candidates.rows.reference))
    )
    narrow, wide = sorted([high - low, real_high - real_low])
    return bool(narrow > 0 and (wide > _OTHER_SCALE * narrow or low > real_high or real_low > high))
