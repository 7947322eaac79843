"""`wmaudit demo`."""

from importlib import import_module
from typing import Annotated

import typer

from wmaudit.cli.flags import SeedFlag
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.demos import DEMOS


@with_output_flags
def demo(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(DEMOS)}.")] = "pendulum",
    seed: SeedFlag = 0,
    *,
    output: Output,
) -> None:
    """Run a worked example, computed from scratch."""
    if name not in DEMOS:
        raise InputError(f"There is no demo {name!r}. The demos are {listing(list(DEMOS))}.")
    chosen = DEMOS[name]
    run = getattr(import_module(f"wmaudit.demos.{chosen.module}"), chosen.function)
    output.deliver(chosen.audit, lambda: run(seed=seed))
