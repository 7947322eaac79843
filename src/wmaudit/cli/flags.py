"""The flags of the commands that run a model beside a simulator, and the text that they take."""

import ast
import re
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from wmaudit.cli.loading import load_array, load_name_or_object, load_object, load_reference, load_starts
from wmaudit.core.errors import InputError

PLANNERS = "shooting, cem, icem, mppi, gradient or puct, with any options (cem,population=64), or your own."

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
        help="An id, with any options (Pendulum-v1,g=9.8); a simulator; or a function that makes one.",
    ),
]
HorizonFlag = Annotated[int, typer.Option(help="Steps in a plan.")]
SeedFlag = Annotated[int, typer.Option(min=0, help="Root of every random draw.")]
BaselineFlag = Annotated[
    str | None,
    typer.Option(
        metavar="NUMBERS|FILE.npy",
        help="The no-search plan, or one action to hold. Default: the middle of the box, or action 0.",
    ),
]
PlanDiscountFlag = Annotated[
    float | None, typer.Option(help="Of the rewards within a plan. Default: --discount.")
]
RepeatsFlag = Annotated[int | None, typer.Option(help="Draws to average wherever a side is random.")]
OutcomeFlag = Annotated[
    str | None,
    typer.Option(metavar="NAME|FILE.py:NAME", help="What counts: return, final, success, or your function."),
]
RangeFlag = Annotated[
    str | None,
    typer.Option("--range", metavar="LOW,HIGH", help="Every outcome lies in this, so none can surprise."),
]
SequentialFlag = Annotated[
    bool, typer.Option("--sequential", help="Stop once the verdict is established. --cases is then the most.")
]
BudgetsFlag = Annotated[str, typer.Option(metavar="N,N,...", help="Numbers of candidate plans to search.")]


class OnChange(StrEnum):
    refuse = "refuse"
    restart = "restart"
    trust = "trust"


def shared(
    reference: ReferenceFlag,
    cases: Annotated[int | None, typer.Option(help="Start states. Intervals are across them.")] = None,
    starts: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.npy|LOG.npz|FILE.py:NAME",
            help="Your own start states, or logged episodes to begin inside.",
        ),
    ] = None,
    outcome: OutcomeFlag = None,
    warm_up: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Begin each case this far into an episode.")
    ] = None,
    warm_up_policy: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="What acts until then. Default: what is audited."),
    ] = None,
    seed: SeedFlag = 0,
    discount: Annotated[float, typer.Option(help="Applied to model and reference alike.")] = 1.0,
    tolerance: Annotated[
        float | None,
        typer.Option(help="The largest difference in return that does not matter. Default: from the data."),
    ] = None,
    outcome_range: RangeFlag = None,
    action_bounds: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Use this action box instead of the declared one.")
    ] = None,
    feature_names: Annotated[
        str | None, typer.Option(metavar="NAME,NAME,...", help="A name for each number of an observation.")
    ] = None,
    costs: Annotated[bool, typer.Option("--costs", help="Show costs, the negatives of returns.")] = False,
    on_change: Annotated[
        OnChange | None,
        typer.Option(help="For a stored run in --out. Default: set it aside if it has finished or changed."),
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Run the cases in N processes.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run them on this Ray cluster.")] = None,
    worker_gpus: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Reserve a GPU for each worker: 1, or a share of one."),
    ] = None,
    case_timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop a case that takes longer.")
    ] = None,
) -> None:
    """The flags of every audit that runs on the engine."""


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()` as its audit's arguments. Flags that were left out keep the audit's defaults."""
    flags = {name: value for name, value in (given | given["shared"]).items() if value is not None}
    # In the readers' order: text that cannot be read is refused before the user's code runs.
    flags |= {name: read(flags[name]) for name, read in _READERS.items() if name in flags}
    return {name: value for name, value in flags.items() if name != "shared"}


def number_list(flag: str, text: str, kind: type = float, size: int | None = None) -> list[Any]:
    try:
        found = [kind(part) for part in text.replace("−", "-").strip("[]() ").replace(",", " ").split()]
        if size in (None, len(found)):
            return found
    except ValueError:
        pass
    what = "two numbers" if size else "whole numbers" if kind is int else "numbers"
    raise InputError(f"{flag} takes {what} separated by commas, not {text!r}.")


def share_of(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        raise InputError(f"--max-harm takes a share, such as 0.05 or 5%, not {text!r}.") from None


def _baseline(text: str) -> Any:
    if ":" in text and not text.strip().endswith(".npy"):
        return load_object(text, "--baseline")
    read = load_array if text.strip().endswith(".npy") else _numbers
    return read(text.strip(), "--baseline")


def budgets_of(text: str, *, are_own: bool = False) -> list[float] | None:
    """An agent of the user's may have fractions, or none."""
    if are_own and text.strip().lower() == "none":
        return None
    words, fraction = re.findall(r"[^\s,\[\]]+", text), r"|\d*\.\d+" * are_own
    # A leading zero is the tail of a thousands separator, as in "8,32,2,048".
    if not words or not all(re.fullmatch(rf"[1-9]\d{{0,17}}|0{fraction}", word) for word in words):
        raise InputError(
            f"--budgets takes {'whole ' * (not are_own)}numbers with no thousands separator, such as "
            f"8,32,2048, not {text!r}."
        )
    return [int(word) if word.isdigit() else float(word) for word in words]


def _numbers(text: str, flag: str) -> Any:
    try:
        return ast.literal_eval(text.strip().replace("−", "-"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"{flag} takes numbers with commas between, and brackets for rows, not {text!r}."
        ) from None


_READERS: dict[str, Callable[[Any], Any]] = {
    "budgets": budgets_of,
    "baseline": _baseline,
    "action_bounds": partial(_numbers, flag="--action-bounds"),
    "outcome_range": partial(number_list, "--range", size=2),
    "feature_names": lambda text: [name.strip() for name in text.split(",")],
    "starts": load_starts,
    "train": partial(load_object, flag="--train"),
    "outcome": partial(load_name_or_object, flag="--outcome"),
    "warm_up_policy": partial(load_object, flag="--warm-up-policy"),
    "reference": load_reference,
}
