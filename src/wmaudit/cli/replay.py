"""`wmaudit replay`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import typer

import wmaudit
from wmaudit.cli.flags import (
    MODEL,
    NAME_OR_OBJECT,
    OBJECT,
    OUTCOME,
    REFERENCE,
    Flag,
    argument,
    keywords,
    with_flags,
)
from wmaudit.cli.loading import load_model, load_object, load_planner
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, printable

_LOADERS: dict[str, Callable[[str], Any]] = {
    "model": load_model,
    "agent": partial(load_object, flag="--agent"),
    "planner": load_planner,
}


@with_flags(
    report=argument(Path, "An agent or planner audit's report.json, or its folder."),
    reference=REFERENCE,
    model=Flag(str, "The report's model.", MODEL),
    agent=Flag(str, "Or its agent.", OBJECT),
    case=Flag(list[int], "A case to rerun; may be repeated. Default: the worst ones."),
    planner=Flag(
        str,
        "Your own planner, or another of the report's. Default: the one that decided its verdict.",
        NAME_OR_OBJECT,
    ),
    outcome=OUTCOME,
    export=Flag(Path, "Save the real transitions as training data.", "FILE.npz"),
    video=Flag(Path, "Write a video of the cases.", "FILE.gif|FILE.mp4"),
)
def replay(report: Path, case: list[int] | None, export: Path | None, **given: Any) -> None:
    """Rerun cases of an audit. Exits with 1 if they do not give the report's figures."""
    import numpy as np
    from rich.console import Console

    if export is not None and export.suffix != ".npz":
        raise InputError(f"--export writes a NumPy archive, so its name must end in .npz, not {export.name}.")
    with redirect_stdout(sys.stderr):
        stored = wmaudit.Report.load(report)
        own = {name: load(given[name]) for name, load in _LOADERS.items() if given[name] is not None}
        result = wmaudit.replay(stored, cases=case, **keywords(given) | own)
    if export is not None:
        export.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(export, allow_pickle=False, **result.transitions)
        written = count(len(result.transitions["rewards"]), "transition")
        print(printable(f"Wrote {written} to {export}"), file=sys.stderr)
    Console().print(result)
    if not result.reproduced:
        raise typer.Exit(1)
