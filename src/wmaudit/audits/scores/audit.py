"""`audit_scores`: read a table, judge each model on each group, and report."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from wmaudit.audits.scores import calibration, notes, trials
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import Rows, read_rows
from wmaudit.audits.scores.opening import Reading
from wmaudit.audits.scores.results import ranked
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arguments import interval
from wmaudit.core.stored import Json, stored_report
from wmaudit.report.report import Report
from wmaudit.results import sentences
from wmaudit.results.records import Limits
from wmaudit.results.scores import NextTrial, PairCounts, ScoresResult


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
            paired trials, 5% of what a group's best candidate gains over a pick by lot.
        confidence: It holds for all pairs, groups and models together.
        lower_is_better: The side whose scores are costs.
        different_scales: Use only the model's ranks, and withhold optimism.
        top: Each k of regret@k.
        sheet: The sheet of a workbook, where several hold the columns.
        case: The start of each row's trial. Candidates are then compared start by start.
        outcome_range: `(low, high)`, if every outcome is known to lie there, as partial credit does.
        sequential: The table may be audited after every new row, and `next_trial` says what to try. Columns
            named `policy`, `start`, `sim` and `real` need not be given.
        value: The column of scores in a stacked table, where several could be.
        plus_minus: What follows ± in a cell: a standard error, a standard deviation, or half a 95% interval.
        counts: Scores that have a number of trials are counts of successes.
    """
    shortlists = list(dict.fromkeys(top)) if isinstance(top, Iterable) else [top]
    bounds = None if outcome_range is None else interval("outcome_range", outcome_range)
    choices = bool(different_scales), shortlists, bounds, bool(sequential)
    settings = Settings(tolerance, confidence, lower_is_better, *choices)
    precision = {
        "model_trials": model_trials,
        "reference_trials": reference_trials,
        "model_se": model_se,
        "reference_se": reference_se,
    }
    columns = {"model": model, "reference": reference, "name": name, "by": by, "case": case}
    rows = read_rows(table, Reading(sheet, value, plus_minus, bool(counts)), columns | precision, settings)
    if sequential:
        trials.check(rows)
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
    result = fill(empty, candidates, models, real, settings).but(
        missing=notes.missing(candidates, measured, real)
    )
    if tolerances := [group.tolerance for group in result.groups if group.candidates > 1]:
        result = result.but(
            settings=result.settings.but(tolerance=max(filter(None, tolerances), default=0.0))
        )
    if settings.sequential:
        result = result.but(real_trials=int(np.isfinite(candidates.values(rows.reference)).sum()))
    return result.but(notes=[*rows.notes, *notes.notes(candidates, measured, real, result, settings)])


def _described(value: Any, table: Any) -> Any:
    return value if table is not None or value is None or np.isscalar(value) else "an array"
