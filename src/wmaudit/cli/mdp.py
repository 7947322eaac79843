"""`wmaudit mdp`, and the flags that describe a pair of MDPs."""

from typing import Annotated

import typer

from wmaudit.cli.flags import SeedFlag, number_list
from wmaudit.cli.output import Output, with_output_flags

_SOURCE = (
    "A transition list (FILE#K for one model of a family), an .npz, .drn, .tra, .mdp or .pomdp file, or a "
    "Gymnasium id with options."
)

ModelFlag = Annotated[str, typer.Option(metavar="MDP", help=f"The MDP that is planned in. {_SOURCE}")]
ReferenceFlag = Annotated[str, typer.Option(metavar="MDP", help="The MDP that stands for reality.")]
PoliciesFlag = Annotated[
    str,
    typer.Option(
        metavar="SET",
        help="stationary, deterministic, non-stationary, near-optimal=SLACK, "
        "nearly-deterministic=PROBABILITY, theta, between=FILE, or a FILE of "
        "policy,state,action,probability.",
    ),
]
StartFlag = Annotated[
    str | None, typer.Option(metavar="FILE", help="The start distribution, as state,probability.")
]
MissingFlag = Annotated[
    str | None,
    typer.Option(
        metavar="end|stay|uniform", help="What the states and actions that one side lacks do there."
    ),
]
ReferenceRewardsFlag = Annotated[
    bool, typer.Option("--reference-rewards", help="Pay the reference's rewards on both sides.")
]
LayoutFlag = Annotated[
    str | None,
    typer.Option(metavar="quantecon|pymdptoolbox", help="For .npz arrays with as many actions as states."),
]
TimeLimitFlag = Annotated[float, typer.Option(metavar="SECONDS", help="For all solving and searching.")]


@with_output_flags
def mdp(
    model: ModelFlag,
    reference: ReferenceFlag,
    discount: Annotated[
        float | None, typer.Option(help="From 0 to 1. With --horizon it defaults to 1.")
    ] = None,
    horizon: Annotated[int | None, typer.Option(metavar="STEPS", help="A finite horizon.")] = None,
    policies: PoliciesFlag = "stationary",
    tolerance: Annotated[float, typer.Option(help="Inversions up to this size do not count.")] = 0.0,
    start: StartFlag = None,
    incumbent: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A policy, as state,action,probability. Finds the worst one that the model says is better.",
        ),
    ] = None,
    missing: MissingFlag = None,
    reference_rewards: ReferenceRewardsFlag = False,
    layout: LayoutFlag = None,
    sweep: Annotated[
        str,
        typer.Option(
            metavar="DISCOUNT,...", help="Also find the gap at these discounts.", show_default=False
        ),
    ] = "",
    time_limit: TimeLimitFlag = 10.0,
    seed: SeedFlag = 0,
    terminal: Annotated[
        str | None,
        typer.Option(metavar="STATES", help="Where episodes end: states, labels, or a file of states."),
    ] = None,
    goal: Annotated[
        str | None,
        typer.Option(metavar="STATES", help="A value is the chance of reaching these states or labels."),
    ] = None,
    reward: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of a DRN file's reward models.")
    ] = None,
    *,
    output: Output,
) -> None:
    """Find the policies that two finite MDPs rank in opposite order."""
    output.audit("mdp", locals(), lambda: {"sweep": number_list("--sweep", sweep)})
