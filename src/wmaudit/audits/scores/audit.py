"""`audit_scores`."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, Literal

import numpy as np

from wmaudit.audits.scores import notes
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import read_rows
from wmaudit.audits.scores.results import results
from wmaudit.audits.scores.settings import Settings
from wmaudit.audits.scores.wording import Wording
from wmaudit.core.stored import stored_report
from wmaudit.report.report import Report


def audit_scores(
    table: Any = None,
    *,
    model: Any,
    reference: Any,
    name: Any = None,
    by: Any = None,
    model_trials: Any = None,
    reference_trials: Any = None,
    model_se: Any = None,
    reference_se: Any = None,
    tolerance: float = 0.0,
    confidence: float = 0.95,
    lower_is_better: Literal["model", "reference", "both"] | None = None,
    different_scales: bool = False,
    top: int | Iterable[int] = (1, 5),
    sheet: str | None = None,
) -> Report:
    """Find out whether choosing by the model's score picks candidates that are worse in reality.

    With a `table` (a file, a pandas or Polars frame, or a dict of columns), the arguments from `model` to
    `reference_se` name its columns. Without one, they are arrays.

    Args:
        model: The model's scores. A list of columns puts several models side by side, as does a dict by
            label. `"a+b"`, a list inside that dict, or the columns of a 2-D array are averaged.
        reference: The real scores.
        name: The candidates' names. Rows that share one within a group are averaged, and are taken as
            episodes unless trials or standard errors are given.
        by: The groups, such as tasks. Candidates are compared only within a group.
        model_trials, reference_trials: The trials behind each success rate, or one number for all.
        model_se, reference_se: The standard error of each score, or one number for all.
        tolerance: An inversion counts only if both of its margins are larger.
        confidence: It holds for all pairs, groups and models together.
        lower_is_better: The side whose scores are costs.
        different_scales: Use only the model's ranks, and withhold optimism.
        top: Each k of regret@k.
        sheet: The sheet of a workbook, where several hold the columns.
    """
    shortlists = list(dict.fromkeys(top)) if isinstance(top, Iterable) else [top]
    settings = Settings(tolerance, confidence, lower_is_better, bool(different_scales), shortlists)
    precision = {
        "model_trials": model_trials,
        "reference_trials": reference_trials,
        "model_se": model_se,
        "reference_se": reference_se,
    }
    rows = read_rows(
        table, sheet, {"model": model, "reference": reference, "name": name, "by": by} | precision
    )
    candidates = Candidates(rows)
    rows.table.close()
    models = {side.label: candidates.measure(side, settings.sign("model")) for side in rows.models}
    real = candidates.measure(rows.reference, settings.sign("reference"))

    found = results(candidates, models, real, settings)
    unscored = np.array([np.isnan(each.score + real.score) for each in models.values()])
    found["missing"] = notes.missing(candidates, [*models.values(), real])
    found["missing"]["differ_by_model"] = bool((unscored != unscored[0]).any())
    found["notes"] = notes.notes(candidates, list(models.values()), real, found["missing"], settings)
    wording = Wording(found, settings, grouped=rows.groups is not None)
    return Report(
        stored_report(
            audit="scores",
            verdict=found["verdict"],
            summary=wording.summary(),
            next_steps=wording.next_steps(),
            findings=wording.findings(),
            settings={
                "table": rows.table.name if isinstance(table, str | PathLike) else None,
                "sheet": sheet,
                "rows": rows.table.rows,
                "model": {side.label: list(side.estimates) for side in rows.models},
                "reference": rows.reference.label,
                "name": rows.names.column if rows.names else None,
                "by": rows.groups.column if rows.groups else None,
                **{key: _described(value, table) for key, value in precision.items()},
                "tolerance": float(tolerance),
                "confidence": float(confidence),
                "lower_is_better": lower_is_better,
                "different_scales": settings.ranks,
                "top": shortlists,
            },
            results=found,
        )
    )


def _described(value: Any, table: Any) -> Any:
    return value if table is not None or value is None or np.isscalar(value) else "an array"
