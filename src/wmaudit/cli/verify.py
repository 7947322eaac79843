"""`wmaudit verify`."""

import dataclasses
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from wmaudit.cli.mdp import ModelFlag, ReferenceFlag
from wmaudit.core.text import printable


def verify(
    report: Annotated[Path, typer.Argument(help="The report.json of `wmaudit mdp`, or its folder.")],
    model: ModelFlag,
    reference: ReferenceFlag,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Recheck both ends of a report's gap against the two MDPs, independently of the search."""
    from wmaudit.mdp.verify import verify_witness

    result = verify_witness(report, model=model, reference=reference)
    if json:
        print(dumps(dataclasses.asdict(result), indent=1))
    else:
        print(printable(f"{'passed' if result else 'failed'}: {result.message}"))
    if not result:
        raise typer.Exit(1)
