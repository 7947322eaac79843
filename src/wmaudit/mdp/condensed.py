"""A pair reduced to the states where the action matters, by eliminating the others one at a time."""

from dataclasses import dataclass

import numpy as np

from wmaudit.mdp.pair import Pair
from wmaudit.mdp.solving import Extremes
from wmaudit.mdp.tables import EPSILON, Floats, Indices

_MOST_STATES = 600
_MOST_ENTRIES = 5_000_000


@dataclass(frozen=True)
class Condensed:
    """Each side's table has a row for each choice in each of `states`, and a last one for the start.

    A row holds the discounted chance of meeting each of those states next, then the reward until then.
    """

    pair: Pair
    states: Indices
    choices: list[Indices]
    tables: Floats  # [side, row, column]
    sizes: Floats  # [side]: the largest reward plus the largest value
    errors: Floats  # [side]: bounds the rounding in a value, even after every state is eliminated

    def policy(self, weights: Floats) -> Floats:
        """The pair's policy that gives these weights, [state, choice], to the choices."""
        available = self.pair.available
        policy = np.eye(available.shape[1])[available.argmax(axis=1)]
        for state, choices, row in zip(self.states, self.choices, weights, strict=True):
            policy[state, choices] = row[: len(choices)]
        return np.asarray(policy)


def condense(pair: Pair, known: tuple[Extremes, Extremes]) -> Condensed | None:
    """None if the pair is too large."""
    kept = pair.reference.reachable | pair.model.reachable
    passive, states = np.flatnonzero(kept & ~pair.decisive), np.flatnonzero(pair.decisive)
    if kept.sum() > _MOST_STATES or pair.available[states].sum() * kept.sum() > _MOST_ENTRIES:
        return None
    actions, columns = pair.available.shape[1], np.r_[passive, states]
    choices = [np.flatnonzero(pair.available[state]) for state in states]
    rows = np.concatenate(
        [passive * actions + pair.available[passive].argmax(axis=1)]
        + [state * actions + own for state, own in zip(states, choices, strict=True)]
    )
    tables, sizes = [], []
    for side, ends in zip(pair.sides, known, strict=True):
        rewards = side.rewards.ravel()[rows]
        table = np.c_[side.discount * side.transitions[rows][:, columns].toarray(), rewards]
        table = np.r_[table, [np.r_[side.start[columns], 0.0]]]
        for _ in passive:
            table = eliminate(table[1:], table[0])
        tables.append(table)
        sizes.append(np.abs(rewards).max() + np.abs([ends.ceiling[kept], ends.floor[kept]]).max())
    # An elimination rounds each entry four times, and no probability is subtracted from another.
    relative = [side.duration * (side.roundoff + 4 * EPSILON * len(columns)) for side in pair.sides]
    return Condensed(pair, states, choices, np.array(tables), np.array(sizes), np.multiply(sizes, relative))


def eliminate(rows: Floats, row: Floats) -> Floats:
    """The rows without their first column's state, which follows `row`. Further axes are a batch."""
    return np.asarray(rows[:, 1:] + rows[:, :1] * (row[1:] / (1 - row[0])))
