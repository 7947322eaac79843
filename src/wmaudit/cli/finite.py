"""`wmaudit mdp`, `verify`, `logs` and `horizon`: the commands for finite state spaces."""

import math
from dataclasses import asdict, replace
from json import dumps
from pathlib import Path
from typing import Any

import typer

from wmaudit.cli.experiments import OF_AN_AGENT, run_agent
from wmaudit.cli.flags import NA_VALUES, REQUIRED, SEED, SHARED, Flag, argument, number_list, with_flags
from wmaudit.cli.loading import names_object
from wmaudit.cli.log_flags import LOG_FLAGS
from wmaudit.cli.output import FLAGS, Output, with_output_flags
from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.core.text import number, printable

_SOURCE = (
    "A transition list (FILE#K for one model of a family), an .npz, .drn, .tra, .mdp or .pomdp file, or a "
    "Gymnasium id with options."
)
_SIDES = {
    "model": Flag(str, f"The MDP that is planned in. {_SOURCE}", "MDP", REQUIRED),
    "reference": Flag(str, "The MDP that stands for reality.", "MDP", REQUIRED),
}
_REWARD_FILES = {
    "reward_file": Flag(str, "Both sides' rewards, by any of state, action and next_state.", "FILE"),
    "model_reward_file": Flag(str, "The model's rewards, where they differ.", "FILE"),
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
    **_REWARD_FILES,
    "na_values": NA_VALUES,
    "layout": Flag(str, "For .npz arrays with as many actions as states.", "quantecon|pymdptoolbox"),
    "time_limit": Flag(float, "For all solving and searching.", "SECONDS", 10.0),
    "seed": SEED,
}
_READING = ("done", "rows_per_episode", "na_values")
_OF_BOTH_LOGS = ("model", "discount", "tolerance", "seed", *_READING)
_OF_CONTINUOUS = {
    name: replace(flag, help=f"With continuous states. {flag.help}")
    for name, flag in (LOG_FLAGS | OF_AN_AGENT | SHARED).items()
    if name not in (*_OF_BOTH_LOGS, "reference", "max_real_steps")
}
_OUTPUTS = {name: FLAGS[name] for name in ("json", "out", "figures")}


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
    **{
        name: replace(flag, help="If it is not where the report says.")
        for name, flag in _REWARD_FILES.items()
    },
    json=Flag(bool, "Print the result as JSON."),
)
def verify(report: Path, json: bool, **sides: Any) -> None:
    """Recheck a report's verdict, and every figure that it rests on, against the two MDPs."""
    from wmaudit.mdp.gap.verify import verify_witness

    result = verify_witness(report, **sides)
    outcome = "passed" if result else "failed"
    print(dumps(asdict(result), indent=1) if json else printable(f"{outcome}: {result.message}"))
    if not result:
        raise typer.Exit(1)


@with_output_flags
@with_flags(
    log=argument(
        str,
        "Steps with their state, action and reward: a table, NPZ, HDF5 or a local Minari data set.",
        "LOG",
    ),
    discount=Flag(float, "From 0 to 1. With discrete states it is required, and 1 needs --return-range."),
    reward_range=Flag(str, "Holds every possible reward.", "LOW,HIGH"),
    states=Flag(int, "How many states there are, seen or not.", "N"),
    return_range=Flag(str, "Holds the return from any step on, under any policy.", "LOW,HIGH"),
    support=Flag(str, "Every possible transition, as state,action,next_state, or an MDP.", "FILE"),
    start=OF_A_PAIR["start"],
    model=Flag(
        str,
        "An MDP to plan in, in place of the fitted one. Or, for continuous states, your model.",
        "MDP|FILE.py:NAME",
    ),
    reference=Flag(str, "The truth, if known: adds each true value.", "MDP"),
    incumbent=Flag(str, "The policy to beat, as state,action,probability. Default: the logging one.", "FILE"),
    policies=Flag(str, "Policies to bound and rank, as policy,state,action,probability.", "FILE"),
    independent=Flag(bool, "--incumbent and --policies were chosen without this log: tighter bounds."),
    tolerance=Flag(
        float, "The loss that is allowed. Default: 0 or, with continuous states, 10% of the gain."
    ),
    confidence=Flag(float, "For all bounds of the report together. Default: 0.95."),
    seed=SEED,
    columns=Flag(str, "The log's own names, as in state=s,next_state=sp.", "ROLE=NAME,..."),
    **{name: LOG_FLAGS[name] for name in _READING},
    **_OF_CONTINUOUS,
)
def logs(output: Output, **given: Any) -> None:
    """Find what logged transitions guarantee, and the policy that keeps the guarantee.

    With continuous states, give your --model or --agent. That runs `agent`, with the log as its reference.
    """
    continuous = {name: given.pop(name) for name in _OF_CONTINUOUS}
    if continuous["agent"] or names_object(given["model"] or ""):
        continuous |= {name: given.pop(name) for name in _OF_BOTH_LOGS} | {"reference": given.pop("log")}
        _refuse(given, "discrete states, whose model is an MDP's file")
        return run_agent(output, **continuous, is_log=True)
    _refuse(continuous, "continuous states, which need --model FILE.py:NAME or --agent")
    given |= {
        name: usual for name, usual in (("tolerance", 0.0), ("confidence", 0.95)) if given[name] is None
    }
    if given["discount"] is None:
        from wmaudit.mdp.logs.suggesting import advice

        reading = {name: given[name] for name in _READING}
        hint = advice(given, reading) if Path(given["log"]).is_file() else ""
        raise InputError(f"Give the task's --discount. {hint}".strip())
    for name in ("reward_range", "return_range"):
        if given[name] is not None:
            given[name] = number_list(f"--{name.replace('_', '-')}", given[name], size=2)
    return output.audit("logs", given, lambda: given)


def _refuse(flags: dict[str, Any], meant_for: str) -> None:
    for name in (name for name, value in flags.items() if value is not None and value is not False):
        raise InputError(f"--{name.replace('_', '-')} is for {meant_for}.")


@with_flags(
    tolerance=Flag(float, "The largest inversion that you accept."),
    distance=Flag(float, "The largest total-variation distance between matching rows."),
    horizon=Flag(float, "The effective horizon, 1 / (1 - discount)."),
    discount=Flag(float, "Another way to give the horizon."),
    reward_range=Flag(str, "0,1 by default. Include 0 if episodes can end.", "LOW,HIGH"),
    model=Flag(str, "With --reference: sweep this pair.", "MDP"),
    reference=Flag(str, "As for `wmaudit mdp`.", "MDP"),
    sweep=Flag(str, "The discounts for a pair.", "DISCOUNT,...", "0.5,0.7,0.8,0.9,0.95,0.99"),
    **OF_A_PAIR,
    **_OUTPUTS,
)
def horizon(tolerance: float | None, discount: float | None, sweep: str, **given: Any) -> None:
    """Any one of horizon, tolerance and distance from the other two, or a pair's gap by discount."""
    output = Output(**{name: given.pop(name) for name in _OUTPUTS})
    horizon, distance, rewards = (given.pop(name) for name in ("horizon", "distance", "reward_range"))
    if given["model"] is None and given["reference"] is None:
        if output.out or output.figures:
            raise InputError("--out and --figures are for the sweep of a pair. Give --model and --reference.")
        solved = _solve(_effective(horizon, discount), tolerance, distance, rewards or "0,1")
        print(dumps(_finite(solved), indent=1) if output.json else _sentences(solved))
        return
    if given["model"] is None or given["reference"] is None:
        raise InputError("A sweep needs both --model and --reference.")
    if (horizon, distance, rewards) != (None, None, None):
        raise InputError(
            "A pair has its own distance and rewards: leave out --distance, --reward-range and --horizon."
        )
    discounts = number_list("--sweep", sweep) + ([] if discount is None else [discount])
    given |= {"discount": max(discounts, default=None) if discount is None else discount, "sweep": discounts}
    output.audit("mdp", given, lambda: given | {"tolerance": tolerance or 0.0})


def _effective(horizon: float | None, discount: float | None) -> float | None:
    if discount is None:
        return horizon
    if horizon is not None:
        raise InputError("--horizon and --discount say the same thing. Give one of them.")
    return 1 / (1 - real("The discount", discount, 0, 1, ends="[)"))


def _solve(
    horizon: float | None, tolerance: float | None, distance: float | None, rewards: str
) -> dict[str, Any]:
    from wmaudit import mdp

    ends = number_list("--reward-range", rewards, size=2)
    known: dict[str, Any] = {"horizon": horizon, "tolerance": tolerance, "distance": distance}
    unknown = [name for name, value in known.items() if value is None]
    if len(unknown) != 1:
        raise InputError(
            "Give exactly two of --horizon (or --discount), --tolerance and --distance, to get the third. "
            "Or give --model and --reference, to sweep a pair."
        )
    del known[unknown[0]]
    known["reward_range"] = (ends[0], ends[1])
    known[unknown[0]] = getattr(mdp, f"safe_{unknown[0]}")(**known)
    rule = mdp.square_root_horizon(**{name: value for name, value in known.items() if name != "horizon"})
    tight = mdp.tight_pair(distance=known["distance"], reward_range=known["reward_range"])
    arrays = {}
    for side, one in tight.items():
        tables = {
            "transitions": one.transitions.toarray().reshape(2, 2, 2).tolist(),
            "rewards": one.rewards.tolist(),
        }
        arrays[side] = tables | {"start": [1, 0], "layout": "quantecon"}
    derived = {"discount": 1 - 1 / known["horizon"], "square_root_horizon": rule, "tight_pair": arrays}
    return {"solved_for": unknown[0], **known, **derived}


def _finite(solved: dict[str, Any]) -> dict[str, Any]:
    endless = [name for name, value in solved.items() if value == math.inf]
    return solved | dict.fromkeys(endless) | {"reason": "every horizon is safe" if endless else None}


def _sentences(solved: dict[str, Any]) -> str:
    shown = {name: number(value, 7) for name, value in solved.items() if isinstance(value, float)}
    low, high = solved["reward_range"]
    if math.isinf(solved["horizon"]):
        return "Every horizon is safe: the two models, or all the rewards, are the same."
    distance, solved_for = shown["distance"], solved["solved_for"]
    text = (
        f"Safe {solved_for}: {shown[solved_for]}\n\n"
        f"With rewards from {low:g} to {high:g}, two models within distance {distance} invert no pair of "
        f"policies by more than {shown['tolerance']}, at any effective horizon up to {shown['horizon']} "
        f"(discount {shown['discount']}).\nThe square-root rule, which is more cautious, allows horizons "
        f"below {shown['square_root_horizon']}."
    )
    if solved_for == "distance" and solved["distance"] == 1:
        return text
    return (
        f"{text}\nThe bound is tight: let the start pay {high:g} and a sink {low:g}, let one of two actions "
        f"leak into the sink with probability {distance}, and let the models disagree on which."
    )
