"""`wmaudit policies`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli import flags
from wmaudit.cli.loading import load_model, load_object, load_reference, load_starts, short_names
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError, blaming


@with_output_flags
def policies(
    model: Annotated[
        str,
        typer.Option(
            metavar="FILE.py:NAME|ID",
            help="Your model, or a list or dict with one for each policy; or a Gymnasium id.",
        ),
    ],
    reference: flags.ReferenceFlag,
    checkpoints: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILES]...",
            help="Checkpoints for --load, taken in the order of the numbers in their names.",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE.py:NAME", help="A list or dict of policies. Or repeat it, with one each time."
        ),
    ] = None,
    load: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="load(path) returns the policy in a checkpoint file."),
    ] = None,
    unordered: Annotated[
        bool, typer.Option("--unordered", help="The policies are no checkpoints of one training run.")
    ] = False,
    horizon: Annotated[
        int | None, typer.Option(help="The most steps in an episode. Default: the reference's time limit.")
    ] = None,
    cases: flags.CasesFlag = None,
    starts: flags.StartsFlag = None,
    seed: flags.SeedFlag = 0,
    discount: flags.DiscountFlag = 1.0,
    tolerance: flags.ToleranceFlag = None,
    action_bounds: flags.ActionBoundsFlag = None,
    costs: flags.CostsFlag = False,
    *,
    output: Output,
) -> None:
    """Do policies that look better in a model do worse in reality?"""

    def run() -> "wmaudit.Report":
        return wmaudit.audit_policies(
            action_bounds=flags.bounds_of(action_bounds),
            policies=_policies(policy or [], checkpoints or [], load),
            model=load_model(model),
            reference=load_reference(reference),
            ordered=not unordered,
            horizon=horizon,
            cases=cases,
            starts=None if starts is None else load_starts(starts),
            seed=seed,
            discount=discount,
            tolerance=tolerance,
            costs=costs,
            progress=True,
        )

    output.deliver("policies", run)


def _policies(targets: list[str], files: list[Path], load: str | None) -> Any:
    if bool(targets) == bool(files) or bool(files) != (load is not None):
        raise InputError(
            "Give either --policy, or checkpoint files with --load, the function that opens one."
        )
    if load is not None:
        return _checkpoints(files, load)
    loaded = [load_object(target, "--policy") for target in targets]
    return loaded[0] if len(loaded) == 1 else dict(zip(short_names(targets, "--policy"), loaded, strict=True))


def _checkpoints(files: list[Path], load: str) -> dict[str, Any]:
    from wmaudit.planning.policies.audit import MOST_POLICIES

    paths = sorted({file.expanduser().absolute() for file in files}, key=_by_numbers)
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"There is no checkpoint {missing[0]}.")
    if not 2 <= len(paths) <= MOST_POLICIES:
        raise InputError(f"Give from 2 to {MOST_POLICIES} checkpoints, not {len(paths):,}.")
    opener, folder = load_object(load, "--load"), os.path.commonpath(paths)
    loaded = {}
    for path in paths:
        with blaming(f"--load, on {path.name},"):
            loaded[str(path.relative_to(folder))] = opener(str(path))
    return loaded


def _by_numbers(path: Path) -> list[tuple[str, int]]:
    """A shell puts step_1000 before step_200."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]
