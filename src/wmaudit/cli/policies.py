"""`wmaudit policies`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wmaudit.cli.flags import SequentialFlag
from wmaudit.cli.loading import load_model, load_object, short_names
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
    sequential: SequentialFlag = False,
    *,
    output: Output,
    **shared: Any,
) -> None:
    """Do policies that look better in a model do worse in reality?"""
    given = {"horizon": horizon, "ordered": not unordered, "sequential": sequential, "shared": shared}
    policies = partial(_policies, policy or [], checkpoints or [], load)
    output.audit("policies", given, lambda: {"policies": policies(), "model": load_model(model)})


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
    from wmaudit.audits.policies.audit import MOST_POLICIES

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
