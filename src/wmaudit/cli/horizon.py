"""`wmaudit horizon`."""

import math
from inspect import signature
from json import dumps
from typing import Annotated, Any

import typer

from wmaudit.cli import mdp as pair
from wmaudit.cli.flags import SeedFlag, number_list
from wmaudit.cli.output import FiguresFlag, JsonFlag, OutFlag
from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.core.text import number

_DISCOUNTS = "0.5,0.7,0.8,0.9,0.95,0.99"


def horizon(
    tolerance: Annotated[float | None, typer.Option(help="The largest inversion that you accept.")] = None,
    distance: Annotated[
        float | None, typer.Option(help="The largest total-variation distance between matching rows.")
    ] = None,
    horizon: Annotated[float | None, typer.Option(help="The effective horizon, 1 / (1 - discount).")] = None,
    discount: Annotated[float | None, typer.Option(help="Another way to give the horizon.")] = None,
    reward_range: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="0,1 by default. Include 0 if episodes can end.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="MDP", help="With --reference: sweep this pair.")
    ] = None,
    reference: Annotated[str | None, typer.Option(metavar="MDP", help="As for `wmaudit mdp`.")] = None,
    sweep: Annotated[
        str, typer.Option(metavar="DISCOUNT,...", help="The discounts for a pair.")
    ] = _DISCOUNTS,
    policies: pair.PoliciesFlag = "stationary",
    start: pair.StartFlag = None,
    missing: pair.MissingFlag = None,
    reference_rewards: pair.ReferenceRewardsFlag = False,
    layout: pair.LayoutFlag = None,
    time_limit: pair.TimeLimitFlag = 10.0,
    seed: SeedFlag = 0,
    json: JsonFlag = False,
    out: OutFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Any one of horizon, tolerance and distance from the other two, or a pair's gap by discount."""
    if model is None and reference is None:
        if out or figures:
            raise InputError("--out and --figures are for the sweep of a pair. Give --model and --reference.")
        solved = _solve(_effective(horizon, discount), tolerance, distance, reward_range or "0,1")
        print(dumps(_finite(solved), indent=1) if json else _sentences(solved))
        return
    if model is None or reference is None:
        raise InputError("A sweep needs both --model and --reference.")
    if distance is not None or reward_range is not None or horizon is not None:
        raise InputError(
            "A pair has its own distance and rewards: leave out --distance, --reward-range and --horizon."
        )
    discounts = number_list("--sweep", sweep) + ([] if discount is None else [discount])
    given = {name: value for name, value in locals().items() if name in signature(pair.mdp).parameters}
    own = {
        "discount": max(discounts, default=None) if discount is None else discount,
        "sweep": repr(discounts),
    }
    pair.mdp(**given | own | {"tolerance": tolerance or 0.0})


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
    solvers: dict[str, Any] = {
        "horizon": mdp.safe_horizon,
        "tolerance": mdp.safe_tolerance,
        "distance": mdp.safe_distance,
    }
    known[unknown[0]] = solvers[unknown[0]](**known)
    rule = mdp.square_root_horizon(
        **{name: known[name] for name in ("tolerance", "distance", "reward_range")}
    )
    tight = mdp.tight_pair(distance=known["distance"], reward_range=known["reward_range"])
    arrays = {
        side: {
            "transitions": one.transitions.toarray().reshape(2, 2, 2).tolist(),
            "rewards": one.rewards.tolist(),
            "start": [1, 0],
            "layout": "quantecon",
        }
        for side, one in tight.items()
    }
    return {
        "solved_for": unknown[0],
        **known,
        "discount": 1 - 1 / known["horizon"],
        "square_root_horizon": rule,
        "tight_pair": arrays,
    }


def _finite(solved: dict[str, Any]) -> dict[str, Any]:
    endless = [name for name, value in solved.items() if value == math.inf]
    return solved | dict.fromkeys(endless) | {"reason": "every horizon is safe" if endless else None}


def _sentences(solved: dict[str, Any]) -> str:
    shown = {name: number(value, 7) for name, value in solved.items() if isinstance(value, float)}
    low, high = solved["reward_range"]
    if math.isinf(solved["horizon"]):
        return "Every horizon is safe: the two models, or all the rewards, are the same."
    lines = [
        f"Safe {solved['solved_for']}: {shown[solved['solved_for']]}",
        "",
        f"With rewards from {low:g} to {high:g}, two models within distance "
        f"{shown['distance']} invert no pair of "
        f"policies by more than {shown['tolerance']}, at any effective horizon up to {shown['horizon']} "
        f"(discount {shown['discount']}).",
        "The square-root rule, which is more cautious, allows horizons below "
        f"{shown['square_root_horizon']}.",
    ]
    if solved["solved_for"] != "distance" or solved["distance"] < 1:
        lines.append(
            f"The bound is tight: let the start pay {high:g} and a sink {low:g}, let one of two "
            "actions leak into the "
            f"sink with probability {shown['distance']}, and let the models disagree on which."
        )
    return "\n".join(lines)
