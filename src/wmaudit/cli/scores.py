"""`wmaudit scores`."""

from enum import StrEnum
from typing import Annotated

import typer

from wmaudit.cli import flags
from wmaudit.cli.output import Output, with_output_flags


class Costs(StrEnum):
    model = "model"
    reference = "reference"
    both = "both"


class PlusMinus(StrEnum):
    error = "error"
    deviation = "deviation"
    interval = "interval"


_TRIALS = "The trials behind each success rate: a column, or one number."
_SE = "The standard error of each score: a column, or one number."
_EACH = " Once, or once for each model."


@with_output_flags
def scores(
    table: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE [REAL]",
            help="CSV, Parquet, JSON Lines, xlsx, Markdown or LaTeX. A second file has the real scores.",
        ),
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="The model's scores. Repeat it to compare models; A+B is the mean of A and B.",
        ),
    ] = None,
    reference: Annotated[str | None, typer.Option(metavar="COLUMN", help="The real scores.")] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The candidates' names. Rows that share one are its episodes."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Compare only within these groups, such as tasks."),
    ] = None,
    case: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Each trial's start. Candidates are compared start by start."),
    ] = None,
    outcome_range: flags.RangeFlag = None,
    sequential: Annotated[
        bool,
        typer.Option("--sequential", help="Audit after every new row: give the verdict, or the next trial."),
    ] = False,
    model_trials: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help=_TRIALS + _EACH)] = None,
    reference_trials: Annotated[str | None, typer.Option(metavar="COLUMN", help=_TRIALS)] = None,
    model_se: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help=_SE + _EACH)] = None,
    reference_se: Annotated[str | None, typer.Option(metavar="COLUMN", help=_SE)] = None,
    tolerance: Annotated[float, typer.Option(help="Inversions up to this size do not count.")] = 0.0,
    confidence: Annotated[float, typer.Option(help="For all pairs, groups and models together.")] = 0.95,
    lower_is_better: Annotated[Costs | None, typer.Option(help="The side whose scores are costs.")] = None,
    different_scales: Annotated[
        bool, typer.Option("--different-scales", help="Use only the model's ranks, and withhold optimism.")
    ] = False,
    top: Annotated[str, typer.Option(metavar="K,...", help="Each k of regret@k.")] = "1,5",
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    value: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The score, in a stacked table.")
    ] = None,
    plus_minus: Annotated[PlusMinus | None, typer.Option(help="What follows ± in a cell.")] = None,
    counts: Annotated[
        bool, typer.Option("--counts", help="Scores with trials are counts of successes.")
    ] = False,
    *,
    output: Output,
) -> None:
    """Find the candidates that a table's model and real scores rank in opposite order."""
    given = locals() | {"table": table if table[1:] else table[0]}
    bounds = None if outcome_range is None else flags.number_list("--range", outcome_range, size=2)
    output.audit(
        "scores", given, lambda: {"top": flags.number_list("--top", top, int), "outcome_range": bounds}
    )
