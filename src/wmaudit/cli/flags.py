"""The flags of the commands that run a model beside a simulator, and the text that they take."""

import ast
from typing import Annotated, Any

import typer

from wmaudit.cli.loading import load_array
from wmaudit.core.errors import InputError

PLANNERS = "shooting, cem, icem, mppi or gradient, with any options (cem,population=64), or your own."

ModelFlag = Annotated[
    str,
    typer.Option(
        metavar="FILE.py:NAME|ID",
        help="Your step function, module or wrapped model; or a Gymnasium id, with any options.",
    ),
]
ReferenceFlag = Annotated[
    str,
    typer.Option(
        metavar="ID|FILE.py:NAME",
        help="A Gymnasium id, with any options (Pendulum-v1,g=9.8), or a function that makes an environment.",
    ),
]
HorizonFlag = Annotated[int, typer.Option(help="Steps in a plan.")]
CasesFlag = Annotated[int | None, typer.Option(help="Start states. Intervals are across them. Default: 60.")]
StartsFlag = Annotated[
    str | None,
    typer.Option(metavar="FILE.npy|FILE.py:NAME", help="Your own start states. Default: the reset's."),
]
SeedFlag = Annotated[int, typer.Option(min=0, help="Root of every random draw.")]
BaselineFlag = Annotated[
    str | None,
    typer.Option(
        metavar="NUMBERS|FILE.npy",
        help="The no-search plan, or one action to hold. Default: the middle of the box, or action 0.",
    ),
]
DiscountFlag = Annotated[float, typer.Option(help="Applied to model and reference alike.")]
ToleranceFlag = Annotated[
    float | None,
    typer.Option(help="The largest difference in return that does not matter. Default: from the data."),
]
RepeatsFlag = Annotated[int, typer.Option(help="Draws to average wherever a side is random.")]
ActionBoundsFlag = Annotated[
    str | None, typer.Option(metavar="LOW,HIGH", help="Use this action box instead of the declared one.")
]
CostsFlag = Annotated[bool, typer.Option("--costs", help="Show costs, the negatives of returns.")]


def baseline_of(text: str | None) -> Any:
    if text and text.strip().endswith(".npy"):
        return load_array(text.strip(), "--baseline")
    return _numbers(text, "--baseline")


def bounds_of(text: str | None) -> Any:
    return _numbers(text, "--action-bounds")


def _numbers(text: str | None, flag: str) -> Any:
    try:
        return None if text is None else ast.literal_eval(text.strip().replace("−", "-"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"{flag} takes numbers with commas between, and brackets for rows, not {text!r}."
        ) from None
