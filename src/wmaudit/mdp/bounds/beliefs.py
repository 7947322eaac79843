"""Compiled backups of H(s, p), the most that `p V0(s) + (1 - p) V1(s)` can be for one policy on two sides.

The weight p is a belief about which side the policy is on, and a transition updates it by Bayes's rule. H is
convex in p, so sharing an updated belief between its two neighbours on a grid can only raise it.
"""

from typing import NamedTuple

import numpy as np

from wmaudit.core.kernels import kernel
from wmaudit.mdp.tables import Floats, Indices, Mask


class Joint(NamedTuple):
    """Both sides' discounted transitions on one sparse pattern, with a row for each state and action."""

    starts: Indices
    targets: Indices
    chances: Floats  # [entry, side]
    available: Mask


def grid(size: int) -> Floats:
    """An odd number of beliefs. They crowd around 1/2, where those about a good model stay."""
    even = np.linspace(-1, 1, size)
    return np.asarray((1 + even * np.abs(even)) / 2)


@kernel(nogil=True, error_model="numpy", inner=True)
def _updated(beliefs: Floats, at: int, first: float, second: float) -> tuple[int, float, float]:
    """The grid point below the updated belief, with the chances of going to it and to the next."""
    mass = beliefs[at] * first + (1 - beliefs[at]) * second
    belief = beliefs[at] * first / mass if mass > 0 else 0.5
    even = np.copysign(np.sqrt(abs(2 * belief - 1)), belief - 0.5)
    below = min(int((even + 1) * (len(beliefs) // 2)), len(beliefs) - 2)
    share = min(max((belief - beliefs[below]) / (beliefs[below + 1] - beliefs[below]), 0.0), 1.0)
    return below, mass * (1 - share), mass * share


@kernel(nogil=True, error_model="numpy")
def tabulate(joint: Joint, beliefs: Floats) -> tuple[Indices, Floats]:
    """Every update, by [entry, belief]: the flat index of the lower point in H, and the two chances."""
    places = np.empty((len(joint.targets), len(beliefs)), np.intp)
    chances = np.empty((len(joint.targets), len(beliefs), 2))
    for entry in range(len(places)):
        for at in range(len(beliefs)):
            below, lower, upper = _updated(beliefs, at, joint.chances[entry, 0], joint.chances[entry, 1])
            places[entry, at] = joint.targets[entry] * len(beliefs) + below
            chances[entry, at, 0], chances[entry, at, 1] = lower, upper
    return places, chances


@kernel(nogil=True, error_model="numpy")
def descend(
    joint: Joint, rewards: Floats, beliefs: Floats, table: Floats, states: Indices, noise: float
) -> float:
    """Backs these states up in turn, and returns the largest fall. A table above H stays above it."""
    actions, fall = joint.available.shape[1], 0.0
    best, worth = np.empty(len(beliefs)), np.empty(len(beliefs))
    for state in states:
        for at in range(len(beliefs)):
            best[at] = -np.inf
        for action in range(actions):
            if not joint.available[state, action]:
                continue
            for at in range(len(beliefs)):
                worth[at] = (
                    beliefs[at] * rewards[0, state, action] + (1 - beliefs[at]) * rewards[1, state, action]
                )
            row = state * actions + action
            for entry in range(joint.starts[row], joint.starts[row + 1]):
                target, first, second = joint.targets[entry], joint.chances[entry, 0], joint.chances[entry, 1]
                for at in range(len(beliefs)):
                    below, lower, upper = _updated(beliefs, at, first, second)
                    worth[at] += lower * table[target, below] + upper * table[target, below + 1]
            for at in range(len(beliefs)):
                best[at] = max(best[at], worth[at])
        for at in range(len(beliefs)):
            if best[at] + noise < table[state, at]:
                fall = max(fall, table[state, at] - best[at] - noise)
                table[state, at] = best[at] + noise
    return fall
