"""The compiled loops. Each finds a lower bound; an upper bound is the lower bound of the negated problem."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from wmaudit.core.arrays import Array
from wmaudit.mdp.model import Floats, Indices


class Rows(NamedTuple):
    """One set of distributions a row: those that moving probability away from `mass` can reach."""

    starts: Indices  # row r holds the entries from starts[r] to starts[r + 1]; with none, anything goes
    targets: Indices
    mass: Floats
    spare: Floats  # how much each entry may lose
    room: Floats  # how much each entry may gain
    unseen: Floats  # how much of each row may go to targets that have no entry
    budget: Floats  # how much of each row may move in all


@njit(cache=True)
def likelihood_limits(hits: Floats, misses: Floats, level: Floats) -> tuple[Floats, Floats]:
    """The ends of {p: (hits - 1) ln p + misses ln(1 - p) > level}, each found from outside."""
    ends = np.empty((2, len(hits)))
    for entry in range(len(hits)):
        for side in range(2):
            outside, inside = float(side), hits[entry] / (hits[entry] + misses[entry])
            for _ in range(0 if (misses[entry] if side else hits[entry] - 1) == 0 else 36):
                p = (outside + inside) / 2
                if (hits[entry] - 1) * math.log(p) + misses[entry] * math.log1p(-p) > level[entry]:
                    inside = p
                else:
                    outside = p
            ends[side, entry] = outside
    return ends[0], ends[1]


@njit(cache=True)
def betting_floors(
    values: Floats, group: Array, goal: Floats, knots: int, stakes: Floats, log_capital: Floats
) -> Floats:
    """For each group of values ≥ 0, a μ at which Σ capital Π (1 - stake + stake · value / μ) ≥ e^goal."""
    least, most = np.full(len(goal), np.inf), np.zeros(len(goal))
    for row in range(len(values)):
        least[group[row]] = min(least[group[row]], values[row])
        most[group[row]] = max(most[group[row]], values[row])
    # Sharing a value between the two nearest knots keeps its mean, and by Jensen can only lower the capital.
    weights = np.zeros((len(goal), knots))
    for row in range(len(values)):
        at = group[row]
        place = (
            (values[row] - least[at]) / (most[at] - least[at]) * (knots - 1) if most[at] > least[at] else 0
        )
        below = min(int(place), knots - 2)
        weights[at, below] += below + 1 - place
        weights[at, below + 1] += place - below
    floors = np.zeros(len(goal))
    for at in range(len(goal)):
        if most[at] == least[at]:  # the bettor who stakes everything needs no search
            floors[at] = most[at] * math.exp((log_capital[0] - goal[at]) / weights[at, 0])
            continue
        kept, step = most[at], (most[at] - least[at]) / (knots - 1)
        for _ in range(30 if kept > 0 else 0):
            mean, capital = (floors[at] + kept) / 2, 0.0
            for bettor in range(len(stakes)):
                gain = log_capital[bettor] - goal[at]
                for knot in range(knots):
                    if weights[at, knot] > 0:
                        factor = 1 - stakes[bettor] + stakes[bettor] * (least[at] + knot * step) / mean
                        gain += weights[at, knot] * math.log(factor) if factor > 0 else -np.inf
                capital += math.exp(min(gain, 1.0))
                if capital >= 1:
                    break
            if capital >= 1:
                floors[at] = mean
            else:
                kept = mean
    return floors


@njit(cache=True)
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


@njit(cache=True)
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


@njit(cache=True)
def lowest(rows: Rows, values: Floats, elsewhere: Floats) -> Floats:
    keys, order, least = np.empty(len(rows.targets)), np.arange(len(rows.targets)), np.empty(len(elsewhere))
    for row in range(len(least)):
        least[row] = _lowest(rows, keys, order, row, values, elsewhere[row])
    return least


@njit(cache=True)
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
) -> Floats:
    """Robust value iteration, in place. If `values` are lower bounds, they are after every single update.

    `values` has one entry a state, then the episode's end, then the states that have no name. A state
    pays `bonus`, and a pair `rewards`. If `best` is not empty, each state takes the best of its `choices`,
    and records it there. Returns a lower bound for each pair.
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
    return worth


@njit(cache=True)
def returns_to_go(reward: Floats, last: Array, discount: float) -> Floats:
    """The logged part of the return from each row on. `last` marks each episode's last row."""
    returns, ahead = np.empty(len(reward)), 0.0
    for row in range(len(reward) - 1, -1, -1):
        ahead = reward[row] + (0.0 if last[row] else discount * ahead)
        returns[row] = ahead
    return returns


@njit(cache=True)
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
