"""Encloses the values of all policies in a node, with an error of second order in the node's width.

A node gives each state a simplex of action distributions: `corners[state, corner, choice]`. Side 0 is the one
whose value should be high, and side 1 the one whose value should be low. For any matrix N and values V,

    J(π) = start·V + Σ_s d(s) advantage(s, π)        d(t) = (start N)(t) + Σ_s d(s) shift(s, π, t)

hold exactly. Taking N and V at the node's centre only makes the advantages and the shifts small.
"""

from typing import NamedTuple

import numpy as np

from wmaudit.core.kernels import kernel
from wmaudit.mdp.tables import Floats, Indices

MOST_RATIO = 8.0


class Problem(NamedTuple):
    tables: Floats  # [side, state, choice, column]: discounted transitions, then the reward
    start: Floats  # [side, column]
    choices: Indices  # how many each state has
    visits: Floats  # [side, least or most, state], over all policies
    duration: float  # bounds the sum of the visits
    visit_noise: float  # bounds the rounding in one update of an enclosure
    value_noise: Floats  # [side]
    floor: float  # policies that earn less on side 1 are outside the set
    commitment: float  # some action has at least this probability in every state


class Local(NamedTuple):
    """A node, expanded around its centre. The excess is side 1's visits minus `ratio` times side 0's."""

    values: Floats  # [side]
    visits: Floats  # [side, state]
    advantages: Floats  # [side, state, corner]
    shifts: Floats  # [side, state, corner, state]
    ratio: Floats  # [state]
    box: Floats  # [least visits, most visits, least excess, most excess][state]


@kernel(nogil=True, error_model="numpy", inner=True)
def expand(problem: Problem, corners: Floats, local: Local) -> None:
    """Fills in the values, visits, advantages and shifts."""
    choices, states, widest = problem.choices, corners.shape[0], corners.shape[1]
    rows = np.empty((states, widest, states + 1))
    inverse, values, paid = np.empty((states, states)), np.empty(states), np.empty(states)
    for side in range(2):
        table, shifts = problem.tables[side], local.shifts[side]
        for s in range(states):
            paid[s] = 0.0
            for t in range(states):
                inverse[s, t] = 1.0 if s == t else 0.0
            for k in range(choices[s]):
                for t in range(states + 1):
                    rows[s, k, t] = 0.0
                for a in range(choices[s]):
                    weight = corners[s, k, a]
                    for t in range(states + 1):
                        rows[s, k, t] += weight * table[s, a, t]
                share = 1 / choices[s]
                paid[s] += share * rows[s, k, states]
                for t in range(states):
                    inverse[s, t] -= share * rows[s, k, t]
        _invert(inverse)
        local.values[side] = problem.start[side, states]
        for s in range(states):
            value = visits = 0.0
            for t in range(states):
                value += inverse[s, t] * paid[t]
                visits += problem.start[side, t] * inverse[t, s]
            values[s], local.visits[side, s] = value, visits
            local.values[side] += problem.start[side, s] * value
        for s in range(states):
            for k in range(choices[s]):
                advantage = rows[s, k, states] - values[s]
                for t in range(states):
                    shifts[s, k, t] = -inverse[s, t]
                shifts[s, k, s] += 1.0
                for u in range(states):
                    chance = rows[s, k, u]
                    if chance != 0:
                        advantage += chance * values[u]
                        for t in range(states):
                            shifts[s, k, t] += chance * inverse[u, t]
                local.advantages[side, s, k] = advantage


@kernel(nogil=True, error_model="numpy", inner=True)
def _invert(matrix: Floats) -> None:
    """Gauss-Jordan in place. An M-matrix needs no pivoting, and at this size LAPACK's call costs more."""
    size = len(matrix)
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for t in range(size):
            matrix[pivot, t] *= scale
        for s in range(size):
            factor = matrix[s, pivot]
            if s != pivot and factor != 0:
                matrix[s, pivot] = 0.0
                for t in range(size):
                    matrix[s, t] -= factor * matrix[pivot, t]


@kernel(nogil=True, error_model="numpy", inner=True)
def enclose_visits(problem: Problem, local: Local) -> None:
    """Fills in the ratio and the box. Each pass turns a valid box into a smaller valid one."""
    states, ratio, box, noise = len(problem.choices), local.ratio, local.box, problem.visit_noise
    for s in range(states):
        wanted = (local.visits[1, s] + 1e-12) / (local.visits[0, s] + 1e-12)
        ratio[s] = wanted if 0 <= wanted <= MOST_RATIO else MOST_RATIO
    # [to, from, least and most of: side 0's shift, side 1's, and what a visit to `from` adds to the excess]
    ends = np.zeros((states, states, 6))
    for s in range(states):
        for k in range(problem.choices[s]):
            for t in range(states):
                first, second = local.shifts[0, s, k, t], local.shifts[1, s, k, t]
                mixed = ratio[s] * second - ratio[t] * first
                ends[t, s, 0], ends[t, s, 1] = min(ends[t, s, 0], first), max(ends[t, s, 1], first)
                ends[t, s, 2], ends[t, s, 3] = min(ends[t, s, 2], second), max(ends[t, s, 3], second)
                ends[t, s, 4], ends[t, s, 5] = min(ends[t, s, 4], mixed), max(ends[t, s, 5], mixed)
    for s in range(states):
        box[0, s], box[1, s] = problem.visits[0, 0, s], problem.visits[0, 1, s]
        box[2, s], box[3, s] = -MOST_RATIO * box[1, s], problem.visits[1, 1, s]
    before = np.inf
    for _ in range(12):
        spare, width = problem.duration + noise, 0.0
        for s in range(states):
            spare -= box[0, s]
        for t in range(states):
            down = up = less = more = 0.0
            sure_down = sure_up = steepest_down = steepest_up = 0.0
            for s in range(states):
                down += box[1, s] * ends[t, s, 0]
                up += box[1, s] * ends[t, s, 1]
                sure_down += box[0, s] * ends[t, s, 0]
                sure_up += box[0, s] * ends[t, s, 1]
                steepest_down = min(steepest_down, ends[t, s, 0])
                steepest_up = max(steepest_up, ends[t, s, 1])
                below, above = min(box[2, s], 0.0), max(box[3, s], 0.0)
                less += box[1, s] * ends[t, s, 4] + min(above * ends[t, s, 2], below * ends[t, s, 3])
                more += box[1, s] * ends[t, s, 5] + max(above * ends[t, s, 3], below * ends[t, s, 2])
            # Not every state can have its most visits at once.
            down, up = max(down, sure_down + spare * steepest_down), min(up, sure_up + spare * steepest_up)
            box[0, t] = max(box[0, t], local.visits[0, t] + down - noise)
            box[1, t] = min(box[1, t], local.visits[0, t] + up + noise)
            centre = local.visits[1, t] - ratio[t] * local.visits[0, t]
            least, most = problem.visits[1, 0, t], problem.visits[1, 1, t]
            box[2, t] = max(box[2, t], max(centre + less, least - ratio[t] * box[1, t]) - noise)
            box[3, t] = min(box[3, t], min(centre + more, most - ratio[t] * box[0, t]) + noise)
            width += box[3, t] - box[2, t]
        if not width < 0.95 * before:
            break
        before = width


@kernel(nogil=True, error_model="numpy", inner=True)
def support(problem: Problem, local: Local, first: float, second: float, losses: Floats) -> float:
    """Bounds `first * J0 + second * J1`. A policy falls short of that by at least its corners' `losses`."""
    choices, box, shifts = problem.choices, local.box, local.shifts[0]
    states = len(choices)
    # Any `worth` gives a valid bound. The best makes a visit to each state worth nothing more, so that only
    # the excess, which is small for a good model, multiplies the width of the node.
    worth, gains = np.zeros(states), np.empty(losses.shape)
    for s in range(states):
        for k in range(choices[s]):
            gains[s, k] = (
                first * local.advantages[0, s, k] + second * local.ratio[s] * local.advantages[1, s, k]
            )
    for sweep in range(3):
        for s in range(states):
            best = -np.inf
            for k in range(choices[s]):
                gain = gains[s, k]
                for t in range(states if sweep else 0):
                    gain += shifts[s, k, t] * worth[t]
                best = max(best, gain)
            worth[s] = best
    bound = first * local.values[0] + second * local.values[1]
    bound += abs(first) * problem.value_noise[0] + abs(second) * problem.value_noise[1]
    for s in range(states):
        best = -np.inf
        for k in range(choices[s]):
            gain = gains[s, k] - worth[s]
            for t in range(states):
                gain += shifts[s, k, t] * worth[t]
            extra = second * local.advantages[1, s, k]
            losses[s, k] = max(gain * box[0, s], gain * box[1, s]) + max(extra * box[2, s], extra * box[3, s])
            best = max(best, losses[s, k])
        for k in range(choices[s]):
            losses[s, k] = best - losses[s, k]
        bound += best + local.visits[0, s] * worth[s] + problem.visit_noise * abs(worth[s])
    return bound if np.isfinite(bound) else np.finfo(np.float64).max / 8
