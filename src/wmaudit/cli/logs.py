"""`wmaudit logs`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wmaudit.cli.flags import SeedFlag, number_list
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError


def _text(metavar: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=help)
    return option


@with_output_flags
def logs(
    log: Annotated[
        str,
        typer.Argument(
            metavar="LOG",
            help="Steps with their state, action and reward: a table, NPZ, HDF5 or a local Minari data set.",
        ),
    ],
    discount: Annotated[
        float | None, typer.Option(help="Required. From 0 to 1, where 1 needs --return-range.")
    ] = None,
    reward_range: Annotated[str | None, _text("LOW,HIGH", "Holds every possible reward.")] = None,
    states: Annotated[
        int | None, typer.Option(metavar="N", help="How many states there are, seen or not.")
    ] = None,
    return_range: Annotated[
        str | None, _text("LOW,HIGH", "Holds the return from any step on, under any policy.")
    ] = None,
    support: Annotated[
        str | None, _text("FILE", "Every possible transition, as state,action,next_state, or an MDP.")
    ] = None,
    start: Annotated[str | None, _text("FILE", "The start distribution, as state,probability.")] = None,
    model: Annotated[str | None, _text("MDP", "Plan in this model, and not in the fitted one.")] = None,
    reference: Annotated[str | None, _text("MDP", "The truth, if known: adds each true value.")] = None,
    incumbent: Annotated[
        str | None,
        _text("FILE", "The policy to beat, as state,action,probability. Default: the logging one."),
    ] = None,
    policies: Annotated[
        str | None, _text("FILE", "Policies to bound and rank, as policy,state,action,probability.")
    ] = None,
    independent: Annotated[
        bool,
        typer.Option(
            "--independent", help="--incumbent and --policies were chosen without this log: tighter bounds."
        ),
    ] = False,
    tolerance: Annotated[
        float, typer.Option(help="A loss to the incumbent up to this size is allowed.")
    ] = 0.0,
    confidence: Annotated[float, typer.Option(help="For all bounds of the report together.")] = 0.95,
    seed: SeedFlag = 0,
    columns: Annotated[
        str | None, _text("ROLE=NAME,...", "The log's own names, as in state=s,next_state=sp.")
    ] = None,
    done: Annotated[str | None, _text("ending|time-limit", "What a lone column `done` marks.")] = None,
    *,
    output: Output,
) -> None:
    """Find what logged transitions guarantee, and the policy that keeps the guarantee."""
    if discount is None:
        raise InputError(f"Give the task's --discount. {_advice(log, columns)}".strip())
    output.audit("logs", locals(), partial(_ranges, reward_range=reward_range, return_range=return_range))


def _advice(log: str, columns: str | None) -> str:
    from wmaudit.audits.logs.columns import advice

    return advice(log, columns) if Path(log).is_file() else ""


def _ranges(**texts: str | None) -> dict[str, Any]:
    given = {name: text for name, text in texts.items() if text is not None}
    return {name: number_list(f"--{name.replace('_', '-')}", text, size=2) for name, text in given.items()}
