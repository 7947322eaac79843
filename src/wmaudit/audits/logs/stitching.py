"""The compiled loops that walk a log episode by episode."""

import math

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.kernels import kernel
from wmaudit.mdp.tables import Floats, Indices


@kernel()
def returns_to_go(reward: Floats, last: Array, discount: float) -> Floats:
    """The logged part of the return from each row on. `last` marks each episode's last row."""
    returns, ahead = np.empty(len(reward)), 0.0
    for row in range(len(reward) - 1, -1, -1):
        ahead = reward[row] + (0.0 if last[row] else discount * ahead)
        returns[row] = ahead
    return returns


@kernel()
def stitch(
    queues: tuple[Indices, Array],
    outcomes: tuple[Floats, Array],
    cumulative: Floats,
    starts: tuple[Indices, Indices],
    discount: float,
    seed: int,
) -> tuple[Floats, Floats, Indices]:
    """Episodes of a policy, each step of which is the next unused row of the log with its state and action.

    `queues` lists each pair's rows in order, and `starts` each episode's first state and earliest row. An
    episode only moves forward in the log, and earlier episodes choose first. For each: the return that it
    collected, the discount that it reached (0 if it ended), and the pair at which it was left waiting.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba's own stream, not NumPy's)
    (bounds, rows), (reward, successor), (states, actions) = queues, outcomes, cumulative.shape
    episodes = len(starts[0])
    collected, weights, waiting = np.zeros(episodes), np.ones(episodes), np.zeros(episodes, np.intp)
    unused = np.arange(len(rows) + 1)  # a forest, in which each slot leads to the next that is unused
    for episode in range(episodes):
        state, now = starts[0][episode], starts[1][episode]
        while True:
            action, draw = 0, np.random.random()  # noqa: NPY002
            while action < actions - 1 and cumulative[state, action] <= draw:
                action += 1
            pair = waiting[episode] = state * actions + action
            # Rows are better spent on the early steps of later episodes than on a tail that weighs nothing.
            if weights[episode] < 0.25 / math.sqrt(episode + 1):
                break
            slot, beyond = bounds[pair], bounds[pair + 1]
            while slot < beyond:
                middle = (slot + beyond) // 2
                slot, beyond = (middle + 1, beyond) if rows[middle] < now else (slot, middle)
            while unused[slot] != slot:
                unused[slot] = unused[unused[slot]]
                slot = unused[slot]
            if slot >= bounds[pair + 1]:
                break
            unused[slot], row = slot + 1, rows[slot]
            collected[episode] += weights[episode] * reward[row]
            weights[episode] *= discount
            state, now = successor[row], row + 1
            if state == states:
                weights[episode] = 0.0
                break
    return collected, weights, waiting
