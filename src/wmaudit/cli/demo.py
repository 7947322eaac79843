"""`wmaudit demo`."""

from importlib import import_module

from wmaudit.cli.flags import SEED, argument, with_flags
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.demos import DEMOS


@with_output_flags
@with_flags(name=argument(str, f"One of: {', '.join(DEMOS)}.", default="pendulum"), seed=SEED)
def demo(output: Output, name: str, seed: int) -> None:
    """Run a worked example, computed from scratch."""
    if name not in DEMOS:
        raise InputError(f"There is no demo {name!r}. The demos are {listing(list(DEMOS))}.")
    chosen = DEMOS[name]
    run = getattr(import_module(f"wmaudit.demos.{chosen.module}"), chosen.function)
    output.deliver(chosen.audit, lambda: run(seed=seed))
