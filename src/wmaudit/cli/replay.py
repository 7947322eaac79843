"""`wmaudit replay`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import wmaudit
from wmaudit.cli.flags import OutcomeFlag, ReferenceFlag
from wmaudit.cli.loading import load_model, load_name_or_object, load_object, load_planner, load_reference
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, printable


def replay(
    report: Annotated[Path, typer.Argument(help="An agent or planner audit's report.json, or its folder.")],
    reference: ReferenceFlag,
    model: Annotated[str | None, typer.Option(metavar="FILE.py:NAME|ID", help="The report's model.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="FILE.py:NAME", help="Or its agent.")] = None,
    case: Annotated[
        list[int] | None, typer.Option(help="A case to rerun; may be repeated. Default: the worst ones.")
    ] = None,
    planner: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.py:NAME",
            help="Your own planner, or another of the report's. Default: the one that decided its verdict.",
        ),
    ] = None,
    outcome: OutcomeFlag = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Save the real transitions as training data.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.gif|FILE.mp4", help="Write a video of the cases.")
    ] = None,
) -> None:
    """Rerun cases of an audit. Exits with 1 if they do not give the report's figures."""
    import numpy as np
    from rich.console import Console

    if export is not None and export.suffix != ".npz":
        raise InputError(f"--export writes a NumPy archive, so its name must end in .npz, not {export.name}.")
    with redirect_stdout(sys.stderr):
        result = wmaudit.replay(
            wmaudit.Report.load(report),
            model=None if model is None else load_model(model),
            agent=None if agent is None else load_object(agent, "--agent"),
            reference=load_reference(reference),
            cases=case,
            video=video,
            outcome=None if outcome is None else load_name_or_object(outcome, "--outcome"),
            planner=None if planner is None else load_planner(planner),
        )
    if export is not None:
        export.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(export, allow_pickle=False, **result.transitions)
        written = count(len(result.transitions["rewards"]), "transition")
        print(printable(f"Wrote {written} to {export}"), file=sys.stderr)
    Console().print(result)
    if not result.reproduced:
        raise typer.Exit(1)
