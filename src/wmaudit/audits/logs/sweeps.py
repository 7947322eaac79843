"""Compiled robust updates. They find lower bounds; an upper one is that of the negated problem."""

from typing import NamedTuple

import numpy as np

from wmaudit.core.kernels import kernel
from wmaudit.mdp.tables import Floats, Indices


class Rows(NamedTuple):
    """One set of distributions a row: those that moving probability away from `mass` can reach."""

    starts: Indices  # row r holds the entries from starts[r] to starts[r + 1]; with none, anything goes
    targets: Indices
    mass: Floats
    spare: Floats  # how much each entry may lose
    room: Floats  # how much each entry may gain
    unseen: Floats  # how much of each row may go to targets that have no entry
    budget: Floats  # how much of each row may move in all


@kernel(inner=True)
def _sort(keys: Floats, order: Indices, begin: int, end: int) -> None:
    """Shell's sort of both, in place. A short row, nearly in order from the last sweep, needs one pass."""
    gap = (end - begin) // 64 + 1
    while gap:
        for at in range(begin + gap, end):
            key, entry, hole = keys[at], order[at], at
            while hole - gap >= begin and keys[hole - gap] > key:
                keys[hole], order[hole] = keys[hole - gap], order[hole - gap]
                hole -= gap
            keys[hole], order[hole] = key, entry
        gap = 0 if gap == 1 else gap // 3 + 1


@kernel(inner=True)
def _lowest(rows: Rows, keys: Floats, order: Indices, row: int, values: Floats, elsewhere: float) -> float:
    """The least expected value in a row's set. `elsewhere` is at most the value of any possible target.

    Probability moves from the best entries to the worst, for as long as the set allows.
    """
    starts, targets, mass, spares, rooms, unseen, budgets = rows
    begin, end = starts[row], starts[row + 1]
    if begin == end:
        return elsewhere
    total, budget = 0.0, float(budgets[row])
    for at in range(begin, end):
        keys[at] = values[targets[order[at]]]
        total += mass[order[at]] * keys[at]
    if budget == 0:
        return total
    _sort(keys, order, begin, end)
    taker, giver = begin - 1, end - 1
    low, room, spare = elsewhere, unseen[row], spares[order[giver]]
    while budget > 0 and taker < giver:
        moved = min(room, spare, budget)
        total -= moved * (keys[giver] - low)
        room, spare, budget = room - moved, spare - moved, budget - moved
        if room <= 0:
            taker += 1
            low, room = keys[taker], rooms[order[taker]]
        else:
            giver -= 1
            spare = spares[order[max(giver, begin)]]
    return total


@kernel()
def lowest(rows: Rows, values: Floats, elsewhere: Floats) -> Floats:
    keys, order, least = np.empty(len(rows.targets)), np.arange(len(rows.targets)), np.empty(len(elsewhere))
    for row in range(len(least)):
        least[row] = _lowest(rows, keys, order, row, values, elsewhere[row])
    return least


@kernel()
def raise_bounds(
    moves: Rows,
    support: tuple[Indices, Indices],
    choices: Rows,
    rewards: Floats,
    bonus: Floats,
    values: Floats,
    best: Indices,
    limits: tuple[float, float, float, float],
    sweeps: int,
) -> tuple[Floats, bool]:
    """Robust value iteration, in place. If `values` are lower bounds, they are after every single update.

    `values` has one entry a state, then the episode's end, then the states that have no name. A state
    pays `bonus`, and a pair `rewards`. If `best` is not empty, each state takes the best of its `choices`,
    and records it there. Returns a lower bound for each pair, and whether the sweeps were enough to settle.
    """
    discount, floor, ceiling, settled = limits
    move_order, choice_order = np.arange(len(moves.targets)), np.arange(len(choices.targets))
    move_keys, choice_keys = np.empty(len(move_order)), np.empty(len(choice_order))
    worth, states = np.full(len(rewards), floor), len(bonus)
    for sweep in range(sweeps + 1):
        anywhere, rise, last = values.min(), 0.0, sweep == sweeps or settled < 0
        for turn in range(states):
            state = states - 1 - turn if sweep % 2 else turn
            begin, end = choices.starts[state], choices.starts[state + 1]
            if last:
                begin, end = state * len(worth) // states, (state + 1) * len(worth) // states
            for entry in range(begin, end):
                pair, elsewhere = entry if last else choices.targets[entry], anywhere
                if len(support[0]) and support[0][pair] < support[0][pair + 1]:
                    elsewhere = np.inf
                    for possible in range(support[0][pair], support[0][pair + 1]):
                        elsewhere = min(elsewhere, values[support[1][possible]])
                ahead = _lowest(moves, move_keys, move_order, pair, values, elsewhere)
                worth[pair] = min(max(rewards[pair] + discount * ahead, floor), ceiling)
            if last:
                continue
            value = values[state]
            if len(best):
                for entry in range(begin, end):
                    # Switching only on a gain keeps an endless loop from tying with the way out of it.
                    if worth[choices.targets[entry]] > value:
                        value, best[state] = worth[choices.targets[entry]], choices.targets[entry]
            else:
                value = max(
                    value, bonus[state] + _lowest(choices, choice_keys, choice_order, state, worth, floor)
                )
            rise, values[state] = max(rise, min(value, ceiling) - values[state]), min(value, ceiling)
        if last:
            break
        if rise <= settled:
            settled = -1.0
    return worth, settled < 0
