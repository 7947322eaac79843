"""`wmaudit agent`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli import flags
from wmaudit.cli.loading import load_model, load_name_or_object, load_object, load_planner
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError


@with_output_flags
def agent(
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME|ID", help="The model that MPC plans on, in any form.")
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="Or your own make(budget), a policy, or a wmaudit.MPC."),
    ] = None,
    planner: Annotated[
        str | None, typer.Option(metavar="NAME|FILE.py:NAME", help=f"{flags.PLANNERS} Default: cem.")
    ] = None,
    horizon: Annotated[int | None, typer.Option(help="Steps in a plan. Default: 25.")] = None,
    replan_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Steps taken of each plan. Default: 1.")
    ] = None,
    plan_discount: flags.PlanDiscountFlag = None,
    repeats: Annotated[
        int | None, typer.Option(help="Draws of a random model for each plan. Default: 1.")
    ] = None,
    budgets: Annotated[
        str | None,
        typer.Option(
            metavar="N,N,...|none", help="Plans to search, or your own agent's budgets. Default: 8,32,128."
        ),
    ] = None,
    episode_steps: Annotated[
        int | None, typer.Option(help="The most steps in an episode. Default: the reference's time limit.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBERS|FILE.py:NAME", help="An action to hold, or a policy. Default: no action."
        ),
    ] = None,
    yardstick: Annotated[
        str | None,
        typer.Option(
            metavar="reference|NUMBER|FILE.py:NAME",
            help="What can be earned. Default: the same planner on the reference, if that is affordable.",
        ),
    ] = None,
    diagnose: Annotated[
        bool, typer.Option(help="Look for the cause too: conventions, the model's parts, and alternatives.")
    ] = True,
    reuse: Annotated[
        Path | None,
        typer.Option(metavar="REPORT", help="Use this audit's baseline and yardstick episodes again."),
    ] = None,
    sequential: flags.SequentialFlag = False,
    *,
    output: Output,
    **shared: Any,
) -> None:
    """How much does an agent lose by its model, over whole real episodes?

    With --out, each case is stored as it finishes, and the same command resumes.
    """
    options = {
        "planner": planner,
        "horizon": horizon,
        "replan_every": replan_every,
        "discount": plan_discount,
        "repeats": repeats,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if (model is None) == (agent is None) or (agent and options):
        raise InputError("Give either --model, with any settings of its planner, or --agent alone.")
    given = {
        "episode_steps": episode_steps,
        "baseline": baseline,
        "diagnose": diagnose,
        "reuse": reuse,
        "sequential": sequential,
        "shared": shared,
    }
    own = {} if budgets is None else {"budgets": flags.budgets_of(budgets, are_own=bool(agent))}
    output.audit(
        "agent",
        given,
        lambda: {"agent": _agent(model, agent, options), "yardstick": _yardstick(yardstick), **own},
        {"model": model, "agent": agent, "planner": planner},
    )


def _agent(model: str | None, agent: str | None, options: dict[str, Any]) -> Any:
    if model is None:
        return load_object(agent or "", "--agent")
    planner = {"planner": load_planner(options["planner"])} if "planner" in options else {}
    return wmaudit.MPC(load_model(model), **options | planner)


def _yardstick(text: str | None) -> Any:
    try:
        return text and float(text.replace("−", "-"))
    except ValueError:
        return load_name_or_object(str(text).strip(), "--yardstick")
