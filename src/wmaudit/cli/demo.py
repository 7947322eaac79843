"""`wmaudit demo`."""

from importlib import import_module
from typing import Annotated

import typer

from wmaudit.cli.output import FailOnFlag, FiguresFlag, JsonFlag, OutFlag, run_audit
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.demos import DEMOS


def demo(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(DEMOS)}.")] = "pendulum",
    seed: Annotated[int, typer.Option(min=0, help="Root of every random draw.")] = 0,
    json: JsonFlag = False,
    out: OutFlag = None,
    figures: FiguresFlag = None,
    fail_on: FailOnFlag = "",
) -> None:
    """Run a worked example, computed from scratch."""
    if name not in DEMOS:
        raise InputError(f"There is no demo {name!r}. The demos are {listing(list(DEMOS))}.")
    chosen = DEMOS[name]
    run = getattr(import_module(f"wmaudit.demos.{chosen.module}"), chosen.function)
    run_audit(chosen.audit, lambda: run(seed=seed), json=json, out=out, figures=figures, fail_on=fail_on)
