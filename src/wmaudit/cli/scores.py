"""`wmaudit scores`."""

from typing import Any, Literal

from wmaudit.cli.flags import NA_VALUES, RANGE, Flag, argument, number_list, with_flags
from wmaudit.cli.output import Output, with_output_flags

_TRIALS = "The trials behind each success rate: a column, or one number."
_SE = "The standard error of each score: a column, or one number."
_EACH = " Once, or once for each model."


@with_output_flags
@with_flags(
    table=argument(
        list[str],
        "CSV, Parquet, JSON Lines, xlsx, Markdown or LaTeX. A second file has the real scores.",
        "FILE [REAL]",
    ),
    model=Flag(
        list[str], "The model's scores. Repeat it to compare models; A+B is the mean of A and B.", "COLUMN"
    ),
    reference=Flag(str, "The real scores.", "COLUMN"),
    name=Flag(list[str], "The candidates' names. Rows that share one are its episodes.", "COLUMN"),
    by=Flag(list[str], "Compare only within these groups, such as tasks.", "COLUMN"),
    pooled=Flag(bool, "Give one verdict, with the groups as its cases, as for best of n over prompts."),
    ordered=Flag(bool, "The rows are checkpoints in the order of training. Names like step-100 imply it."),
    case=Flag(list[str], "Each trial's start. Candidates are compared start by start.", "COLUMN"),
    outcome_range=RANGE,
    sequential=Flag(
        bool, "Audit after every new row: give the verdict, the best so far, and the next trial."
    ),
    model_trials=Flag(list[str], _TRIALS + _EACH, "COLUMN"),
    reference_trials=Flag(str, _TRIALS, "COLUMN"),
    model_se=Flag(list[str], _SE + _EACH, "COLUMN"),
    reference_se=Flag(str, _SE, "COLUMN"),
    tolerance=Flag(
        float, "Smaller inversions do not count. By default 0, or 5% of the gain if paired or pooled."
    ),
    confidence=Flag(float, "For all pairs, groups and models together.", default=0.95),
    lower_is_better=Flag(Literal["model", "reference", "both"], "The side whose scores are costs."),
    different_scales=Flag(bool, "Use only the model's ranks, and withhold optimism."),
    top=Flag(str, "Each k of regret@k.", "K,...", "1,5"),
    sheet=Flag(str, "The sheet of a workbook.", "NAME"),
    value=Flag(str, "The score, in a stacked table.", "COLUMN"),
    plus_minus=Flag(Literal["error", "deviation", "interval"], "What follows ± in a cell."),
    counts=Flag(bool, "Scores with trials are counts of successes."),
    na_values=NA_VALUES,
)
def scores(output: Output, table: list[str], top: str, outcome_range: str | None, **given: Any) -> None:
    """Find the candidates that a table's model and real scores rank in opposite order."""
    given |= {"table": table if table[1:] else table[0], "top": number_list("--top", top, int)}
    if outcome_range is not None:
        given["outcome_range"] = number_list("--range", outcome_range, size=2)
    output.audit("scores", given, lambda: given)
