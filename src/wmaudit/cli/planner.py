"""`wmaudit planner`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wmaudit.cli import flags
from wmaudit.cli.loading import load_model, load_planner
from wmaudit.cli.output import Output, with_output_flags


@with_output_flags
def planner(
    model: flags.ModelFlag,
    planner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE.py:NAME",
            help=f"{flags.PLANNERS} Repeat it to compare several. Default: shooting.",
        ),
    ] = None,
    horizon: flags.HorizonFlag = 30,
    budgets: flags.BudgetsFlag = "8,32,128,512,2048",
    baseline: flags.BaselineFlag = None,
    oracle: Annotated[
        bool, typer.Option("--oracle", help="Also score every candidate in the reference. Slow.")
    ] = False,
    repeats: flags.RepeatsFlag = None,
    replan_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Also run whole episodes, replanning this often.")
    ] = None,
    episode_steps: Annotated[
        int | None, typer.Option(help="Length of those episodes. Default: the reference's time limit.")
    ] = None,
    check_only: Annotated[
        bool, typer.Option("--check-only", help="Run the convention checks alone, with no audit.")
    ] = False,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep real returns here, for the next model's audit.")
    ] = None,
    hunt: Annotated[
        int | None,
        typer.Option(
            metavar="STARTS", help="Search this many more starts, such as 200, for where the model fails."
        ),
    ] = None,
    sequential: flags.SequentialFlag = False,
    *,
    output: Output,
    **shared: Any,
) -> None:
    """Does more search on a model pick plans that are worse in reality?

    With --out, each case is stored as it finishes, and the same command resumes.
    """
    given, planners = dict(locals()), map(load_planner, planner or ["shooting"])
    output.audit("planner", given, lambda: {"model": load_model(model), "planner": list(planners)})
