"""`wmaudit mdp` and `wmaudit verify`, and the flags that describe a pair of MDPs."""

from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import typer

from wmaudit.cli.flags import REQUIRED, SEED, Flag, argument, number_list, with_flags
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.text import printable

_SOURCE = (
    "A transition list (FILE#K for one model of a family), an .npz, .drn, .tra, .mdp or .pomdp file, or a "
    "Gymnasium id with options."
)
_SIDES = {
    "model": Flag(str, f"The MDP that is planned in. {_SOURCE}", "MDP", REQUIRED),
    "reference": Flag(str, "The MDP that stands for reality.", "MDP", REQUIRED),
}
OF_A_PAIR = {
    "policies": Flag(
        str,
        "stationary, deterministic, non-stationary, near-optimal=SLACK, nearly-deterministic=PROBABILITY, "
        "theta, between=FILE, or a FILE of policy,state,action,probability.",
        "SET",
        "stationary",
    ),
    "start": Flag(str, "The start distribution, as state,probability.", "FILE"),
    "missing": Flag(str, "What the states and actions that one side lacks do there.", "end|stay|uniform"),
    "reference_rewards": Flag(bool, "Pay the reference's rewards on both sides."),
    "layout": Flag(str, "For .npz arrays with as many actions as states.", "quantecon|pymdptoolbox"),
    "time_limit": Flag(float, "For all solving and searching.", "SECONDS", 10.0),
    "seed": SEED,
}


@with_output_flags
@with_flags(
    **_SIDES,
    discount=Flag(float, "From 0 to 1. With --horizon it defaults to 1."),
    horizon=Flag(int, "A finite horizon.", "STEPS"),
    tolerance=Flag(float, "Inversions up to this size do not count.", default=0.0),
    incumbent=Flag(
        str,
        "A policy, as state,action,probability. Finds the worst one that the model says is better.",
        "FILE",
    ),
    sweep=Flag(str, "Also find the gap at these discounts.", "DISCOUNT,..."),
    **OF_A_PAIR,
    terminal=Flag(str, "Where episodes end: states, labels, or a file of states.", "STATES"),
    goal=Flag(str, "A value is the chance of reaching these states or labels.", "STATES"),
    reward=Flag(str, "One of the reward structures of a .drn or .tra file.", "NAME"),
)
def mdp(output: Output, sweep: str | None, **given: Any) -> None:
    """Find the policies that two finite MDPs rank in opposite order."""
    output.audit("mdp", given, lambda: given | {"sweep": number_list("--sweep", sweep or "")})


@with_flags(
    report=argument(Path, "The report.json of `wmaudit mdp`, or its folder."),
    **_SIDES,
    json=Flag(bool, "Print the result as JSON."),
)
def verify(report: Path, model: str, reference: str, json: bool) -> None:
    """Recheck a report's verdict, and every figure that it rests on, against the two MDPs."""
    from wmaudit.mdp.gap.verify import verify_witness

    result = verify_witness(report, model=model, reference=reference)
    outcome = "passed" if result else "failed"
    print(dumps(asdict(result), indent=1) if json else printable(f"{outcome}: {result.message}"))
    if not result:
        raise typer.Exit(1)
