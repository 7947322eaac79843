"""Exact answers on finite policy sets, by valuing every member."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.model import Floats, Indices
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import Process
from wmaudit.mdp.witness import Outcome, Point, Witness
from wmaudit.stats.inversions import best_rivals, same_order, worst_inversion

SIDES = ("reference", "model")
_MOST_WORK = 2e9  # policies x states^3, a few seconds
_MOST_POLICIES = 2**18


@dataclass(frozen=True)
class Valued:
    """The members of a finite set that were valued, which is all of them unless time ran out."""

    values: Floats  # [member, side]
    errors: Floats
    policy: Callable[[int], Floats]
    complete: bool
    names: list[str] | None = None

    def outcome(self, pair: Pair, rounding: float) -> Outcome:
        low, high = self.values - self.errors, self.values + self.errors
        _, first, second = worst_inversion(model=self.values[:, 1], reference=self.values[:, 0])
        named = {"names": [self.names[first], self.names[second]]} if self.names else {}
        witness = Witness(pair, Point(pair, self.policy(first)), Point(pair, self.policy(second)), named)
        if not self.complete:
            return Outcome(witness, stopped="time-limit")
        upper = float(best_rivals(high[:, 1], low[:, 0], low[:, 1], high[:, 0])[0].max())
        ties = 2 * self.errors.max(axis=0)
        # Values that floats cannot tell apart are ties only if the floats are precise.
        precise = bool(ties.min() <= rounding and upper <= rounding)
        trivial = tuple(
            side
            for side, flat in zip(SIDES, np.ptp(self.values, axis=0) <= ties, strict=True)
            if flat and precise
        )
        alike = precise and same_order(
            model=self.values[:, 1], reference=self.values[:, 0], model_tie=ties[1], reference_tie=ties[0]
        )
        return Outcome(witness, upper, "enumeration", trivial, alike)


def value_list(pair: Pair, members: dict[str, Floats], deadline: Deadline) -> Valued:
    policies, rows = list(members.values()), []
    for policy in policies:
        point = Point(pair, pair.spread(policy))
        rows.append((point.values, point.errors))
        if deadline.passed():
            break
    values, errors = np.array(rows).transpose(1, 0, 2)
    return Valued(
        values, errors, lambda index: pair.spread(policies[index]), len(rows) == len(policies), list(members)
    )


def value_deterministic(pair: Pair, deadline: Deadline) -> Valued | None:
    """Every deterministic policy, or None if there are too many."""
    choosing = np.flatnonzero(pair.decisive)
    if len(choosing) > math.log2(_MOST_POLICIES):
        return None
    choices = [np.flatnonzero(pair.available[state]) for state in choosing]
    total = math.prod(map(len, choices))
    kept = np.flatnonzero(pair.reference.reachable | pair.model.reachable)
    if total > _MOST_POLICIES or total * len(kept) ** 3 > _MOST_WORK:
        return None

    def actions_of(indices: Indices) -> Indices:
        actions = np.tile(pair.available.argmax(axis=1), (len(indices), 1))
        for state, options in zip(choosing, choices, strict=True):
            indices, digit = np.divmod(indices, len(options))
            actions[:, state] = options[digit]
        return actions

    rows = (kept[:, None] * len(pair.actions) + np.arange(len(pair.actions))).ravel()
    kernels = [
        side.transitions[rows][:, kept].toarray().reshape(len(kept), -1, len(kept)) for side in pair.sides
    ]
    batch, parts, done = max(1, 1_000_000 // max(len(kept) ** 2, len(pair.available))), [], 0
    while done < total and not (done and deadline.passed()):
        actions = actions_of(np.arange(done, min(done + batch, total)))[:, kept]
        parts.append(
            [_values(side, kernel, kept, actions) for side, kernel in zip(pair.sides, kernels, strict=True)]
        )
        done += len(actions)
    values, errors = np.concatenate(parts, axis=2).transpose(1, 2, 0)

    def policy(index: int) -> Floats:
        return np.asarray(
            np.equal.outer(actions_of(np.array([index]))[0], np.arange(len(pair.actions))), dtype=float
        )

    return Valued(values, errors, policy, done == total)


def _values(process: Process, kernel: Floats, kept: Indices, actions: Indices) -> tuple[Floats, Floats]:
    system = np.eye(len(kept)) - process.discount * kernel[np.arange(len(kept)), actions]
    rewards = process.rewards[kept, actions][..., None]
    values = np.linalg.solve(system, rewards)
    residual = np.abs(system @ values - rewards).max(axis=(1, 2))
    size = np.abs(rewards).max(axis=(1, 2)) + np.abs(values).max(axis=(1, 2))
    return values[..., 0] @ process.start[kept], process.duration * (residual + process.roundoff * size)
