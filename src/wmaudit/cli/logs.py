"""`wmaudit logs`."""

from pathlib import Path
from typing import Any

from wmaudit.cli.flags import SEED, Flag, argument, number_list, with_flags
from wmaudit.cli.mdp import OF_A_PAIR
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError


@with_output_flags
@with_flags(
    log=argument(
        str,
        "Steps with their state, action and reward: a table, NPZ, HDF5 or a local Minari data set.",
        "LOG",
    ),
    discount=Flag(float, "Required. From 0 to 1, where 1 needs --return-range."),
    reward_range=Flag(str, "Holds every possible reward.", "LOW,HIGH"),
    states=Flag(int, "How many states there are, seen or not.", "N"),
    return_range=Flag(str, "Holds the return from any step on, under any policy.", "LOW,HIGH"),
    support=Flag(str, "Every possible transition, as state,action,next_state, or an MDP.", "FILE"),
    start=OF_A_PAIR["start"],
    model=Flag(str, "Plan in this model, and not in the fitted one.", "MDP"),
    reference=Flag(str, "The truth, if known: adds each true value.", "MDP"),
    incumbent=Flag(str, "The policy to beat, as state,action,probability. Default: the logging one.", "FILE"),
    policies=Flag(str, "Policies to bound and rank, as policy,state,action,probability.", "FILE"),
    independent=Flag(bool, "--incumbent and --policies were chosen without this log: tighter bounds."),
    tolerance=Flag(float, "A loss to the incumbent up to this size is allowed.", default=0.0),
    confidence=Flag(float, "For all bounds of the report together.", default=0.95),
    seed=SEED,
    columns=Flag(str, "The log's own names, as in state=s,next_state=sp.", "ROLE=NAME,..."),
    done=Flag(str, "What a lone column `done` marks.", "ending|time-limit"),
)
def logs(output: Output, **given: Any) -> None:
    """Find what logged transitions guarantee, and the policy that keeps the guarantee."""
    if given["discount"] is None:
        from wmaudit.mdp.logs.reading import advice

        hint = advice(given["log"], given["columns"]) if Path(given["log"]).is_file() else ""
        raise InputError(f"Give the task's --discount. {hint}".strip())
    for name in ("reward_range", "return_range"):
        if given[name] is not None:
            given[name] = number_list(f"--{name.replace('_', '-')}", given[name], size=2)
    output.audit("logs", given, lambda: given)
