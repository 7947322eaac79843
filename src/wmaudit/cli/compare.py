"""`wmaudit compare`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli.loading import load_model, load_object, load_planner, load_reference, load_starts
from wmaudit.cli.output import FailOnFlag, FiguresFlag, JsonFlag, OutFlag, run_audit
from wmaudit.cli.planner import ReferenceFlag, _baseline, _numbers
from wmaudit.core.errors import InputError

StartsFlag = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.npy|FILE.py:NAME", help="Start states. Default: the reference's reset draws them."
    ),
]
SeedFlag = Annotated[int, typer.Option(help="Root of every random draw.")]
DiscountFlag = Annotated[float, typer.Option(help="Applied to model and reference alike.")]
ToleranceFlag = Annotated[
    float | None,
    typer.Option(help="The largest difference in return that does not matter. Default: from the data."),
]
CostsFlag = Annotated[bool, typer.Option("--costs", help="Show costs, the negatives of returns.")]


def compare(
    model: Annotated[
        list[str],
        typer.Option(
            metavar="FILE.py:NAME|ID",
            help="One model, to try remedies on. To rank several, repeat it, or name a list or dict of them.",
        ),
    ],
    reference: ReferenceFlag,
    remedy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=SETTING,...]",
            help="budget, horizon, replan, penalty, worst-member, halt, limit or retrain, with any settings "
            "to choose among (replan=5,10). Repeat it for several. Default: all that apply.",
        ),
    ] = None,
    train: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="For retrain: train(transitions) returns a new model."),
    ] = None,
    planner: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE.py:NAME",
            help="shooting, cem, icem, mppi or gradient, with any options, or your own.",
        ),
    ] = "shooting",
    horizon: Annotated[int, typer.Option(help="Steps in a plan.")] = 30,
    budget: Annotated[int, typer.Option(help="Plans scored in one search.")] = 512,
    replan_every: Annotated[
        int | None,
        typer.Option(metavar="STEPS", help="Steps taken of each plan before any remedy. Default: all."),
    ] = None,
    episode_steps: Annotated[
        int | None, typer.Option(help="Steps over which returns are counted. Default: the horizon.")
    ] = None,
    cases: Annotated[int | None, typer.Option(help="Start states to compare on. Default: 60.")] = None,
    choosing_cases: Annotated[int, typer.Option(help="Other start states, to choose settings on.")] = 30,
    starts: StartsFlag = None,
    seed: SeedFlag = 0,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBERS|FILE.npy",
            help="The plan that each search begins from. Default: the middle of the box, or action 0.",
        ),
    ] = None,
    discount: DiscountFlag = 1.0,
    tolerance: ToleranceFlag = None,
    repeats: Annotated[int, typer.Option(help="Draws to average wherever a side is random.")] = 8,
    action_bounds: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Search this box instead of the declared one.")
    ] = None,
    costs: CostsFlag = False,
    json: JsonFlag = False,
    out: OutFlag = None,
    figures: FiguresFlag = None,
    fail_on: FailOnFlag = "",
) -> None:
    """Which model, or which remedy, really earns the most?"""

    def run() -> "wmaudit.Report":
        return wmaudit.compare(
            baseline=None if baseline is None else _baseline(baseline),
            action_bounds=None if action_bounds is None else _numbers(action_bounds, "--action-bounds"),
            **_models(model),
            reference=load_reference(reference),
            remedies=remedy or None,
            train=None if train is None else load_object(train, "--train"),
            planner=load_planner(planner),
            horizon=horizon,
            budget=budget,
            replan_every=replan_every,
            episode_steps=episode_steps,
            cases=cases,
            choosing_cases=choosing_cases,
            starts=None if starts is None else load_starts(starts),
            seed=seed,
            discount=discount,
            tolerance=tolerance,
            repeats=repeats,
            costs=costs,
            progress=True,
        )

    run_audit("compare", run, json=json, out=out, figures=figures, fail_on=fail_on)


def short_names(targets: list[str], flag: str) -> list[str]:
    """For `FILE.py:NAME`, the names alone if they differ."""
    targets = [target.strip() for target in targets]
    if repeated := [target for place, target in enumerate(targets) if target in targets[:place]]:
        raise InputError(f"{flag} {repeated[0]} is given twice.")
    names = [target.rpartition(":")[2] for target in targets]
    return names if len(set(names)) == len(names) else targets


def _models(targets: list[str]) -> dict[str, Any]:
    if len(targets) > 1:
        return {"models": dict(zip(short_names(targets, "--model"), map(load_model, targets), strict=True))}
    found = load_model(targets[0])
    return {"models" if isinstance(found, list | tuple | Mapping) else "model": found}
