"""`wmaudit compare`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli import flags
from wmaudit.cli.loading import (
    load_model,
    load_object,
    load_planner,
    load_reference,
    load_starts,
    short_names,
)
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
    reference: flags.ReferenceFlag,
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
    cases: flags.CasesFlag = None,
    choosing_cases: Annotated[int, typer.Option(help="Other start states, to choose settings on.")] = 30,
    starts: flags.StartsFlag = None,
    seed: flags.SeedFlag = 0,
    baseline: flags.BaselineFlag = None,
    discount: flags.DiscountFlag = 1.0,
    tolerance: flags.ToleranceFlag = None,
    repeats: flags.RepeatsFlag = 8,
    action_bounds: flags.ActionBoundsFlag = None,
    costs: flags.CostsFlag = False,
    *,
    output: Output,
) -> None:
    """Which model, or which remedy, really earns the most?"""

    def run() -> "wmaudit.Report":
        return wmaudit.compare(
            baseline=flags.baseline_of(baseline),
            action_bounds=flags.bounds_of(action_bounds),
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

    output.deliver("compare", run)


def _models(targets: list[str]) -> dict[str, Any]:
    if len(targets) > 1:
        return {"models": dict(zip(short_names(targets, "--model"), map(load_model, targets), strict=True))}
    found = load_model(targets[0])
    return {"models" if isinstance(found, list | tuple | Mapping) else "model": found}
