"""`wmaudit planner`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import wmaudit
from wmaudit.cli import flags
from wmaudit.cli.loading import load_model, load_planner, load_reference, load_starts
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError


class OnChange(StrEnum):
    refuse = "refuse"
    restart = "restart"
    trust = "trust"


@with_output_flags
def planner(
    model: flags.ModelFlag,
    reference: flags.ReferenceFlag,
    planner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE.py:NAME",
            help=f"{flags.PLANNERS} Repeat it to compare several. Default: shooting.",
        ),
    ] = None,
    horizon: flags.HorizonFlag = 30,
    budgets: Annotated[
        str, typer.Option(metavar="N,N,...", help="Numbers of candidate plans to search.")
    ] = "8,32,128,512,2048",
    cases: flags.CasesFlag = None,
    starts: flags.StartsFlag = None,
    seed: flags.SeedFlag = 0,
    baseline: flags.BaselineFlag = None,
    discount: flags.DiscountFlag = 1.0,
    tolerance: flags.ToleranceFlag = None,
    oracle: Annotated[
        bool, typer.Option("--oracle", help="Also score every candidate in the reference. Slow.")
    ] = False,
    repeats: flags.RepeatsFlag = 8,
    action_bounds: flags.ActionBoundsFlag = None,
    replan_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Also run whole episodes, replanning this often.")
    ] = None,
    episode_steps: Annotated[
        int | None, typer.Option(help="Length of those episodes. Default: the reference's time limit.")
    ] = None,
    check_only: Annotated[
        bool, typer.Option("--check-only", help="Run the convention checks alone, with no audit.")
    ] = False,
    costs: flags.CostsFlag = False,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep real returns here, for the next model's audit.")
    ] = None,
    on_change: Annotated[
        OnChange, typer.Option(help="If --out holds a run of another model, reference or settings.")
    ] = OnChange.refuse,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Run the cases in N processes.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run them on this Ray cluster.")] = None,
    case_timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop a case that takes longer, and record it.")
    ] = None,
    *,
    output: Output,
) -> None:
    """Does more search on a model pick plans that are worse in reality?

    With --out, each case is stored as it finishes, and the same command resumes.
    """

    def run() -> "wmaudit.Report":
        return wmaudit.audit_planner(
            budgets=_budgets(budgets),
            baseline=flags.baseline_of(baseline),
            action_bounds=flags.bounds_of(action_bounds),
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
            out=output.out,
            on_change=on_change.value,
            workers=workers,
            ray=ray,
            case_timeout=case_timeout,
            progress=True,
        )

    output.deliver("planner", run, saves=True)


def _budgets(text: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", text)
    # A leading zero is the tail of a thousands separator, as in "8,32,2,048".
    if not words or not all(re.fullmatch(r"[1-9]\d{0,17}|0", word) for word in words):
        raise InputError(
            f"--budgets takes whole numbers with no thousands separator, such as 8,32,2048, not {text!r}."
        )
    return [int(word) for word in words]
