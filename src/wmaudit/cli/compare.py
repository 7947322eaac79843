"""`wmaudit compare`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from wmaudit.cli import flags
from wmaudit.cli.loading import load_model, load_planner, short_names
from wmaudit.cli.output import Output, with_output_flags


@with_output_flags
def compare(
    model: Annotated[
        list[str],
        typer.Option(
            metavar="FILE.py:NAME|ID",
            help="One model, to try remedies on. To rank several, repeat it, or name a list or dict of them.",
        ),
    ],
    remedy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=SETTING,...]",
            help="budget, horizon, replan, penalty, worst-member, halt, limit, retrain, identify or "
            "randomise, with any settings to choose among (replan=5,10). Repeat it for several. Default: all "
            "that apply.",
        ),
    ] = None,
    train: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="For retrain: train(transitions) returns a new model."),
    ] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help=(
                "For identify and randomise: one of the model's parameters, with its range. Repeat it for "
                "several."
            ),
        ),
    ] = None,
    planner: Annotated[str, typer.Option(metavar="NAME|FILE.py:NAME", help=flags.PLANNERS)] = "shooting",
    horizon: flags.HorizonFlag = 30,
    budget: Annotated[int, typer.Option(help="Plans scored in one search.")] = 512,
    replan_every: Annotated[
        int | None,
        typer.Option(metavar="STEPS", help="Steps taken of each plan before any remedy. Default: all."),
    ] = None,
    episode_steps: Annotated[
        int | None, typer.Option(help="Steps over which returns are counted. Default: the horizon.")
    ] = None,
    plan_discount: flags.PlanDiscountFlag = None,
    choosing_cases: Annotated[int, typer.Option(help="Other start states, to choose settings on.")] = 30,
    baseline: flags.BaselineFlag = None,
    repeats: flags.RepeatsFlag = None,
    *,
    output: Output,
    **shared: Any,
) -> None:
    """Which model, or which remedy, really earns the most?"""
    given = {name: value for name, value in locals().items() if name not in ("model", "remedy", "parameter")}
    given |= {"remedies": remedy or None, "parameters": parameter or None}
    output.audit("compare", given, lambda: {**_models(model), "planner": load_planner(planner)})


def _models(targets: list[str]) -> dict[str, Any]:
    if len(targets) > 1:
        return {"models": dict(zip(short_names(targets, "--model"), map(load_model, targets), strict=True))}
    found = load_model(targets[0])
    return {"models" if isinstance(found, list | tuple | Mapping) else "model": found}
