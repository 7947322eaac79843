"""The flags that every audit command shares, and what they do."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing, printable
from wmaudit.core.verdicts import VERDICTS

if TYPE_CHECKING:
    from wmaudit.report.report import Report


class FigureFormat(StrEnum):
    svg = "svg"
    png = "png"


JsonFlag = Annotated[bool, typer.Option("--json", help="Print the report alone, as JSON.")]
OutFlag = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Write report.json and report.html here.")
]
FiguresFlag = Annotated[
    FigureFormat | None, typer.Option("--figures", help="With --out, also write each plot as a file.")
]
FailOnFlag = Annotated[
    str, typer.Option("--fail-on", metavar="VERDICT,...", help="Exit with status 1 on these verdicts.")
]


def run_audit(
    audit: str,
    run: Callable[[], Report],
    *,
    json: bool,
    out: Path | None,
    figures: FigureFormat | None,
    fail_on: str,
) -> None:
    """Check the shared flags before the long work, then run the audit and deliver its report."""
    from rich.console import Console

    gate = _gate(audit, fail_on)
    if figures and out is None:
        raise InputError("--figures needs --out, the folder to write them to.")
    if out is not None:
        _check_writable(out)

    # Whatever the user's code prints must not end up inside the JSON.
    with redirect_stdout(sys.stderr):
        report = run()

    if json:
        print(report.to_json())
    else:
        Console().print(report)
    if out is not None:
        report.save(out)
        if figures:
            report.save_figures(out, "svg" if figures is FigureFormat.svg else "png")
        print(printable(f"\nThe full report is {out / 'report.html'}"), file=sys.stderr)
    if report.verdict in gate:
        print(f"Failing, because the verdict is {report.verdict}.", file=sys.stderr)
        raise typer.Exit(1)


def _gate(audit: str, fail_on: str) -> list[str]:
    gate = fail_on.lower().replace(",", " ").split()
    known = list(VERDICTS[audit])
    for verdict in gate:
        if verdict not in known:
            raise InputError(
                f"--fail-on: {verdict!r} is no verdict of this audit. They are {listing(known)}."
            )
    return gate


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"--out: cannot write to the folder {folder}: {error.strerror}.") from None
