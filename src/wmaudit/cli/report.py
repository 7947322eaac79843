"""`wmaudit report`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import wmaudit
from wmaudit.cli.output import Output, with_output_flags


@with_output_flags
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An audit's --out folder, or a report.json.")],
    output: Output,
) -> None:
    """Show a stored report again, or an unfinished run so far, without the model."""
    from wmaudit.audits.planner.reporting import run_is_ahead, stored_run

    found, finished = stored_run(folder) if run_is_ahead(folder) else (wmaudit.Report.load(folder), True)
    if output.out is None and folder.is_dir() and finished and not output.json:
        output = replace(output, out=folder)
    elif output.out is None and not output.json:
        print("Add --out DIR to write the page.\n", file=sys.stderr)
    output.deliver(found.to_dict()["audit"], lambda: found)
