"""`wmaudit horizon`."""

import math
from json import dumps
from typing import Any

from wmaudit.cli.flags import Flag, number_list, with_flags
from wmaudit.cli.mdp import OF_A_PAIR
from wmaudit.cli.output import FLAGS, Output
from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.core.text import number

_OUTPUTS = {name: FLAGS[name] for name in ("json", "out", "figures")}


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
