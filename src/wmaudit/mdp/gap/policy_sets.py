"""The policy sets that an audit can range over, and how users name them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.text import count, number
from wmaudit.mdp.model import Floats, Range, as_floats
from wmaudit.mdp.pair import Pair

NAMES = (
    "stationary, deterministic, non-stationary, near-optimal=SLACK, nearly-deterministic=PROBABILITY, theta, "
    "between=FILE, or a file that lists policies"
)


class PolicyFamily:
    """It is a set of stationary policies: `function(*parameters)` returns a states x actions table.

    `bounds` holds the lowest and highest value of each parameter. The function is a black box, so the search
    can find an inversion in it, but only a bound on all policies can rule one out.
    """

    def __init__(self, function: Callable[..., ArrayLike], bounds: Sequence[Range] = ((0.0, 1.0),)) -> None:
        box = np.atleast_2d(as_floats(bounds, "The family's bounds"))
        is_table = box.shape[1:] == (2,) and box.size and np.isfinite(box).all()
        if not is_table or (box[:, 0] > box[:, 1]).any():
            raise InputError("A family's bounds are one finite (lowest, highest) for each parameter.")
        self._function, self._box = function, box
        self._ends: list[Any] | None = None

    @classmethod
    def between(cls, first: ArrayLike, second: ArrayLike) -> PolicyFamily:
        """Make the policies (1 - θ) first + θ second, for θ from 0 to 1. On these the gap is certified."""
        family = cls(lambda theta: (1 - theta) * np.asarray(first) + theta * np.asarray(second))
        family._ends = [first, second]
        return family


@dataclass(frozen=True)
class PolicySet:
    kind: str
    level: float = 0.0  # the slack of "near-optimal", or the probability of "nearly-deterministic"
    members: dict[str, Floats] = field(default_factory=dict)  # of a "list", or the ends of a "segment"
    member_at: Callable[[Floats], Floats] | None = None  # of a "family"
    box: Floats | None = None

    @property
    def steps(self) -> int:
        return max(map(len, self.members.values()), default=1)

    def describe(self, horizon: int | None) -> str:
        policies = "stationary policies" if horizon is None else "step-dependent policies"
        return {
            "stationary": f"all {policies}",
            "deterministic": f"all deterministic {policies}",
            "non-stationary": "all policies, time-varying ones included",
            "near-optimal": f"the {policies} within {number(self.level, 6)} of optimal in the model",
            "nearly-deterministic": f"the {policies} whose likeliest action has at least {self.level:g}",
            "list": f"the given list of {count(len(self.members), 'item')}",
            "segment": "the one-parameter family of policies",
            "family": "the given parametric family of policies",
        }[self.kind]

    def settings(self) -> dict[str, Any]:
        """Gives enough for `verify` to check that a witness belongs."""
        if self.kind in ("near-optimal", "nearly-deterministic"):
            return {"policies": self.kind, "policy_level": self.level}
        return {"policies": self.kind} | ({"policy_members": self.members} if self.members else {})


def policy_set(policies: Any, pair: Pair) -> PolicySet:
    reader = pair.policy_reader
    if isinstance(policies, PolicyFamily):
        if policies._ends is not None:
            return _segment(reader.several(policies._ends))

        def member_at(parameters: Floats) -> Floats:
            with blaming("The policy family"):
                table = policies._function(*parameters.tolist())
            policy = reader.one(table, f"The family's policy at {parameters.tolist()}")
            if len(policy) > 1:
                raise InputError("A policy family must return one table, not one for each step.")
            return policy

        return PolicySet("family", member_at=member_at, box=policies._box)
    if isinstance(policies, str) and (named := _named(policies, pair)):
        return named
    if isinstance(policies, str | PathLike) and not Path(policies).is_file():
        raise InputError(f"There is no policy set {str(policies)!r}. The choices are {NAMES}.")
    return PolicySet("list", members=reader.several(policies))


def _named(text: str, pair: Pair) -> PolicySet | None:
    name, _, argument = text.partition("=")
    name = name.strip().lower().replace("_", "-").replace("nonstationary", "non-stationary")
    if name in ("stationary", "deterministic", "non-stationary") and not argument:
        return PolicySet(name)
    if name == "theta" and not argument:
        return _segment(_theta_ends(pair))
    if name == "between":
        return _segment(pair.policy_reader.several(argument))
    if name not in ("near-optimal", "nearly-deterministic"):
        return None
    try:
        level = float(argument)
    except ValueError:
        raise InputError(f"The policy set {name} needs a number, as in {name}=0.9.") from None
    if name == "near-optimal":
        return PolicySet(name, real("The slack of near-optimal", level))
    level = real("The probability of nearly-deterministic", level, 0, 1)
    return PolicySet("deterministic") if level == 1 else PolicySet(name, level)


def _theta_ends(pair: Pair) -> dict[str, Floats]:
    """Gives each state's first available action the probability θ, and shares the rest equally."""
    first = np.equal.outer(pair.available.argmax(axis=1), np.arange(len(pair.actions)))
    others = pair.available & ~first
    others |= first & ~others.any(axis=1, keepdims=True)
    return {"0": (others / others.sum(axis=1, keepdims=True))[None], "1": first[None].astype(float)}


def _segment(ends: dict[str, Floats]) -> PolicySet:
    if len(ends) != 2:
        raise InputError(f"A family between policies needs exactly two, and {len(ends)} were given.")
    return PolicySet("segment", members=ends)
