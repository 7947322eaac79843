"""The compiled moves of the annealing search. Importing this loads Numba.

With N the inverse of I - γP, changing one state's row of a policy by δ changes its value by exactly
`d(s) δ·Q(s) / (1 - δ·K(s))`, where K(s, a) = γ P(s, a) N[:, s]. Taking the move is a rank-one update of N.

The search raises min(f, g), for two linear functions of the policies' values. One move seldom raises both, so
moves are judged by the augmented Lagrangian, the least over μ in [0, 1] of
`μ f + (1 - μ) g + (μ - λ)² / (2 stiffness)`, and the multiplier λ follows μ from pass to pass.
"""

# mypy: disable-error-code="assignment, call-overload, no-untyped-call, untyped-decorator"

import math
from typing import NamedTuple

import numpy as np
from numba import typeof
from numba.core import types
from numpy import uint64
from numpy.typing import NDArray

from wmaudit.core.kernels import kernel
from wmaudit.mdp.model import Floats, Indices, Mask

_FAST = {"reassoc", "contract", "nsz"}


class Problem(NamedTuple):
    starts: NDArray[np.uint32]  # the discounted transitions: the reference's rows and then the model's
    columns: NDArray[np.uint32]
    chances: Floats
    rewards: Floats  # [side, S, A]
    available: Mask
    start: Floats
    blocks: Indices  # [S, 2]: where each state's block begins and ends. No transition leaves a block.
    choosing: Indices  # the states where the action matters
    weights: Floats  # of f and g: [function, policy, side]
    offsets: Floats
    commitment: float
    floor: float  # under the model's value of the last policy


class Walker(NamedTuple):
    policies: Floats  # [policy, S, A]
    inverses: Floats  # [policy, side, S, block]
    values: Floats  # [policy, side, S]
    visits: Floats
    multipliers: Floats  # λ, and the floor's
    best_level: Floats  # one number: the highest min(f, g) so far
    best_policies: Floats
    best_values: Floats


_U, _I, _F = types.uint32, types.intp, types.float64
_PROBLEM = types.NamedTuple(
    (
        *(_U[::1], _U[::1], _F[::1], _F[:, :, ::1], types.boolean[:, ::1], _F[::1]),
        *(_I[:, ::1], _I[::1], _F[:, :, ::1], _F[::1], _F, _F),
    ),
    Problem,
)
_TABLES = _F[:, :, ::1]
_WALKER = types.NamedTuple(
    (_TABLES, _F[:, :, :, ::1], _TABLES, _TABLES, _F[::1], _F[::1], _TABLES, _TABLES), Walker
)


@kernel(nogil=True, fastmath=_FAST, error_model="numpy", inner=True)
def _shift(problem: Problem, walker: Walker, policy: int, state: int, change: Floats, row: Floats) -> None:
    """Adds `change` to one row of a policy. `row` is scratch."""
    states, actions = problem.available.shape
    begin, end = problem.blocks[state, 0], problem.blocks[state, 1]
    width, own = uint64(end - begin), state - begin
    for side in range(2):
        inverse, values = walker.inverses[policy, side], walker.values[policy, side]
        visits, gain = walker.visits[policy, side], 0.0
        for column in range(width):
            row[column] = 0.0
        for action in range(actions):
            if change[action] != 0:
                gain += change[action] * problem.rewards[side, state, action]
                at = (side * states + state) * actions + action
                for entry in range(problem.starts[at], problem.starts[at + 1]):
                    successor, weight = problem.columns[entry], change[action] * problem.chances[entry]
                    gain += weight * values[successor]
                    for column in range(width):
                        row[column] += weight * inverse[successor, column]
        scale = 1 / (1 - row[own])
        passing = visits[state] * scale
        for column in range(width):
            visits[uint64(begin) + column] += passing * row[column]
        for origin in range(uint64(begin), uint64(end)):
            passing = inverse[origin, own] * scale
            if abs(passing) > 1e-14:
                values[origin] += passing * gain
                for column in range(width):
                    inverse[origin, column] += passing * row[column]
    for action in range(actions):
        walker.policies[policy, state, action] += change[action]


@kernel((_PROBLEM, _WALKER, _TABLES), nogil=True)
def place(problem: Problem, walker: Walker, policies: Floats) -> None:
    """Starts a walker of zeros at these policies. Adding one row at a time is Gauss-Jordan elimination."""
    row = np.empty(len(problem.start))
    for policy in range(len(policies)):
        for state in range(len(row)):
            for side in range(2):
                walker.inverses[policy, side, state, state - problem.blocks[state, 0]] = 1.0
                walker.visits[policy, side, state] = problem.start[state]
        for state in range(len(row)):
            _shift(problem, walker, policy, state, policies[policy, state], row)


@kernel(nogil=True, fastmath=_FAST, inner=True)
def _look_ahead(problem: Problem, walker: Walker, policy: int, state: int, terms: Floats) -> None:
    """Fills `terms` with d(s) Q(s, a) for each side, then K(s, a) for each side."""
    states, actions = problem.available.shape
    own = state - problem.blocks[state, 0]
    for side in range(2):
        for action in range(actions):
            ahead, back = problem.rewards[side, state, action], 0.0
            at = (side * states + state) * actions + action
            for entry in range(problem.starts[at], problem.starts[at + 1]):
                successor, chance = problem.columns[entry], problem.chances[entry]
                ahead += chance * walker.values[policy, side, successor]
                back += chance * walker.inverses[policy, side, successor, own]
            terms[side, action], terms[2 + side, action] = ahead * walker.visits[policy, side, state], back


@kernel(nogil=True, fastmath=_FAST, error_model="numpy", inner=True)
def _best_move(
    row: Floats,
    available: Mask,
    commitment: float,
    terms: Floats,
    noise: Floats,
    weights: Floats,
    aim: float,
    pressure: float,
    stiffness: float,
    least: float,
) -> tuple[int, int, float, float, float]:
    """Finds from which action to which to move how much probability, and each side's change in value.

    `aim` is μ before it is clipped, and `pressure` the same for the floor. The amount is 0 if no move gains
    `least`.
    """
    f0, f1, g0, g1 = weights[0, 0], weights[0, 1], weights[1, 0], weights[1, 1]
    mix, push = min(max(aim, 0.0), 1.0), max(pressure, 0.0)
    chosen = (0, 0, 0.0, 0.0, 0.0)
    for source in range(len(row)):
        held = row[source]
        leads = held > commitment - 1e-9
        for target in range(len(row) if held > 0 else 0):
            if target == source or not available[target]:
                continue
            slope0, slope1 = terms[0, target] - terms[0, source], terms[1, target] - terms[1, source]
            curve0, curve1 = terms[2, target] - terms[2, source], terms[3, target] - terms[3, source]
            pull0 = (mix * f0 + (1 - mix) * g0) * slope0
            pull1 = (mix * f1 + (1 - mix) * g1 + push) * slope1
            for option in range(1 if commitment == 1 else 4):
                if option == 0:
                    amount = held
                elif option == 1 and pull0 * pull1 < 0:
                    # Where the two sides' pulls cancel, with μ held still.
                    ratio = math.sqrt(-pull0 / pull1)
                    amount = (ratio - 1) / (ratio * curve1 - curve0)
                elif option == 2 and pull0 + pull1 > 0:
                    # Newton's step, which also allows for the change in μ.
                    parting = ((f0 - g0) * slope0 + (f1 - g1) * slope1) ** 2 + (push > 0) * slope1**2
                    amount = (pull0 + pull1) / (stiffness * parting - 2 * (pull0 * curve0 + pull1 * curve1))
                elif option == 3 and leads:
                    amount = commitment - row[target]  # the least that hands over the lead
                else:
                    continue
                if leads and option < 3 and row[target] + amount < commitment:
                    amount = min(amount, held - commitment)
                if not 0 < amount <= held:
                    continue
                moved0 = amount * slope0 / (1 - amount * curve0)
                moved1 = amount * slope1 / (1 - amount * curve1)
                first, second = f0 * moved0 + f1 * moved1, g0 * moved0 + g1 * moved1
                after = min(max(aim - stiffness * (first - second), 0.0), 1.0)
                pushed = max(pressure - stiffness * moved1, 0.0)
                bend = (after - mix) * (after + mix - 2 * aim) + (push - pushed) * (push + pushed)
                gain = after * first + (1 - after) * second + bend / (2 * stiffness)
                gain += amount * (noise[target] - noise[source])
                if gain > least:
                    least, chosen = gain, (source, target, amount, moved0, moved1)
    return chosen


@kernel(nogil=True, inner=True)
def _keep(walker: Walker) -> None:
    count, states, actions = walker.policies.shape
    for policy in range(count):
        for state in range(states):
            for side in range(2):
                walker.best_values[policy, side, state] = walker.values[policy, side, state]
            for action in range(actions):
                walker.best_policies[policy, state, action] = walker.policies[policy, state, action]


@kernel(
    (_PROBLEM, _WALKER, _F[:, ::1], _F, _F[::1], _F[::1], _F, typeof(np.random.default_rng(0))),
    nogil=True,
    fastmath=_FAST,
    error_model="numpy",
)
def sweep(
    problem: Problem,
    walker: Walker,
    heat: Floats,
    evenness: float,
    temperatures: Floats,
    stiffnesses: Floats,
    least_gain: float,
    rng: np.random.Generator,
) -> bool:
    """Makes one pass over the states for each temperature. Returns whether the walker came to rest.

    In each state it takes the best move, once each action's worth has noise added. The noise is the
    temperature times `heat[policy, state]`, shared among the states evenly or, with `evenness` 0, by visits.
    """
    states, actions = problem.available.shape
    count, weights, multipliers = len(walker.policies), problem.weights, walker.multipliers
    terms, noise, change = np.zeros((4, actions)), np.zeros(actions), np.zeros(actions)
    scratch, order = np.empty(states), problem.choosing.copy()
    for turn in range(len(temperatures)):
        stiffness, moves, visits = stiffnesses[turn], 0, 0.0
        first, second, short = problem.offsets[0], problem.offsets[1], 0.0
        for policy in range(count):
            for side in range(2):
                value = 0.0
                for state in range(states):
                    value += problem.start[state] * walker.values[policy, side, state]
                    visits += walker.visits[policy, side, state] / count
                first += weights[0, policy, side] * value
                second += weights[1, policy, side] * value
                short = problem.floor - value
        for visit in range(len(order)):
            pick = visit + int(rng.random() * (len(order) - visit))
            state = order[pick]
            order[pick], order[visit] = order[visit], state
            for policy in range(count):
                _look_ahead(problem, walker, policy, state, terms)
                share = abs(walker.visits[policy, 0, state] + walker.visits[policy, 1, state]) / visits
                spread = temperatures[turn] * heat[policy, state]
                if spread > 0:
                    spread *= share * (share * len(order) + 1e-300) ** -evenness
                for action in range(actions):
                    noise[action] = spread * rng.standard_exponential() if spread > 0 else 0.0
                source, target, amount, moved0, moved1 = _best_move(
                    walker.policies[policy, state],
                    problem.available[state],
                    problem.commitment,
                    terms,
                    noise,
                    weights[:, policy],
                    multipliers[0] - stiffness * (first - second),
                    multipliers[1] + stiffness * short if policy == count - 1 else -np.inf,
                    stiffness,
                    least_gain * share + 0.05 * spread,
                )
                if amount > 0:
                    change[source], change[target] = -amount, amount
                    _shift(problem, walker, policy, state, change, scratch)
                    change[source] = change[target] = 0.0
                    first += weights[0, policy, 0] * moved0 + weights[0, policy, 1] * moved1
                    second += weights[1, policy, 0] * moved0 + weights[1, policy, 1] * moved1
                    short -= moved1 * (policy == count - 1)
                    moves += 1
                level = min(first, second) - (1 + 2 * multipliers[1]) * max(short, 0.0)
                if level > walker.best_level[0]:
                    walker.best_level[0] = level
                    _keep(walker)
        drift = min(max(multipliers[0] - stiffness * (first - second), 0.0), 1.0) - multipliers[0]
        pressing = max(multipliers[1] + stiffness * short, 0.0) - multipliers[1]
        multipliers[0] += drift / 2
        multipliers[1] += pressing / 2
        if temperatures[turn] == 0 and moves == 0 and abs(drift) + abs(pressing) <= stiffness * least_gain:
            return True
    return False
