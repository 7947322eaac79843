"""`wmaudit planner`."""

import ast
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli.loading import load_array, load_model, load_planner, load_reference, load_starts
from wmaudit.cli.output import FailOnFlag, FiguresFlag, JsonFlag, OutFlag, run_audit
from wmaudit.core.errors import InputError

ModelFlag = Annotated[
    str,
    typer.Option(
        "--model",
        metavar="FILE.py:NAME|ID",
        help="Your step function, module or wrapped model; or a Gymnasium id, with any options.",
    ),
]
ReferenceFlag = Annotated[
    str,
    typer.Option(
        "--reference",
        metavar="ID|FILE.py:NAME",
        help="A Gymnasium id, with any options (Pendulum-v1,g=9.8), or a function that makes an environment.",
    ),
]


def planner(
    model: ModelFlag,
    reference: ReferenceFlag,
    planner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE.py:NAME",
            help="shooting, cem, icem, mppi or gradient, with any options (cem,population=64), or your own. "
            "Repeat it to compare several. Default: shooting.",
        ),
    ] = None,
    horizon: Annotated[int, typer.Option(help="Steps in a plan.")] = 30,
    budgets: Annotated[
        str, typer.Option(metavar="N,N,...", help="Numbers of candidate plans to search.")
    ] = "8,32,128,512,2048",
    cases: Annotated[
        int | None, typer.Option(help="Start states, each with its own candidates. Default: 60.")
    ] = None,
    starts: Annotated[
        str | None,
        typer.Option(metavar="FILE.npy|FILE.py:NAME", help="Your own start states. Default: the reset's."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Root of every random draw.")] = 0,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBERS|FILE.npy",
            help="The no-search plan, or one action to hold. Default: the middle of the box, or action 0.",
        ),
    ] = None,
    discount: Annotated[float, typer.Option(help="Applied to model and reference alike.")] = 1.0,
    tolerance: Annotated[
        float | None,
        typer.Option(help="The largest difference in return that does not matter. Default: from the data."),
    ] = None,
    oracle: Annotated[
        bool, typer.Option("--oracle", help="Also score every candidate in the reference. Slow.")
    ] = False,
    repeats: Annotated[int, typer.Option(help="Draws to average wherever a side is random.")] = 8,
    action_bounds: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Search this box instead of the declared one.")
    ] = None,
    replan_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Also run whole episodes, replanning this often.")
    ] = None,
    episode_steps: Annotated[
        int | None, typer.Option(help="Length of those episodes. Default: the reference's time limit.")
    ] = None,
    check_only: Annotated[
        bool, typer.Option("--check-only", help="Run the convention checks alone, with no audit.")
    ] = False,
    costs: Annotated[bool, typer.Option("--costs", help="Show costs, the negatives of returns.")] = False,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep real returns here, for the next model's audit.")
    ] = None,
    json: JsonFlag = False,
    out: OutFlag = None,
    figures: FiguresFlag = None,
    fail_on: FailOnFlag = "",
) -> None:
    """Does more search on a model pick plans that are worse in reality?"""

    def run() -> "wmaudit.Report":
        return wmaudit.audit_planner(
            budgets=_budgets(budgets),
            baseline=None if baseline is None else _baseline(baseline),
            action_bounds=None if action_bounds is None else _numbers(action_bounds, "--action-bounds"),
            starts=None if starts is None else load_starts(starts),
            model=load_model(model),
            planner=[load_planner(each) for each in planner or ["shooting"]],
            reference=load_reference(reference),
            horizon=horizon,
            cases=cases,
            seed=seed,
            discount=discount,
            tolerance=tolerance,
            oracle=oracle,
            repeats=repeats,
            replan_every=replan_every,
            episode_steps=episode_steps,
            check_only=check_only,
            costs=costs,
            cache=cache,
            progress=True,
        )

    run_audit("planner", run, json=json, out=out, figures=figures, fail_on=fail_on)


def _budgets(text: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", text)
    # A leading zero is the tail of a thousands separator, as in "8,32,2,048".
    if not words or not all(re.fullmatch(r"[1-9]\d{0,17}|0", word) for word in words):
        raise InputError(
            f"--budgets takes whole numbers with no thousands separator, such as 8,32,2048, not {text!r}."
        )
    return [int(word) for word in words]


def _baseline(text: str) -> Any:
    return load_array(text, "--baseline") if text.endswith(".npy") else _numbers(text, "--baseline")


def _numbers(text: str, flag: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        raise InputError(
            f"{flag} takes numbers with commas between, and brackets for rows, not {text!r}."
        ) from None
