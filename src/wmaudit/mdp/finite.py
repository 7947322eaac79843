"""Exact answers on finite policy sets, by valuing every member."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.condensed import Condensed, eliminate
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.threads import both
from wmaudit.mdp.witness import Outcome, Point, Witness
from wmaudit.stats.inversions import best_rivals, same_order, worst_inversion

SIDES = ("reference", "model")
_MOST_POLICIES = 2**22
_POLICIES_A_SECOND = 1e6  # with the sorting that follows, on a slow machine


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


def value_deterministic(condensed: Condensed, deadline: Deadline) -> Valued | None:
    """Every deterministic policy, or None if there are too many, or too many for the time left."""
    counts = [len(choices) for choices in condensed.choices]
    total = math.prod(counts)
    if total > min(_MOST_POLICIES, max(deadline.remaining, 0.05) * _POLICIES_A_SECOND):
        return None

    def values(table: Floats) -> Floats:
        # Policies that agree on the first states share those eliminations, so each costs a few operations.
        batch = table[..., None]
        for count in counts:
            batch = np.concatenate([eliminate(batch[count:], row) for row in batch[:count]], axis=-1)
        return np.asarray(batch[0, 0])

    def policy(index: int) -> Floats:
        taken = np.unravel_index(index, counts, order="F") if counts else ()
        return condensed.policy(np.eye(max(counts, default=1))[list(taken)])

    found = np.array(both(*(partial(values, table) for table in condensed.tables), worth_it=total > 10_000)).T
    return Valued(found, np.broadcast_to(condensed.errors, found.shape), policy, complete=True)
