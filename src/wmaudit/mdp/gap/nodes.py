"""What happens to one node: it is bounded by lines, narrowed or dropped, and split.

A policy's level is (J0 + J1) / 2 and its height (J0 - J1) / 2. The line of slope σ and offset h says that
height + σ level <= h throughout the node. Only the levels in `cells` can still hold a worse inversion, and
there only a node whose lines pass above `need`, which is linear on each cell.

A node gives each state a simplex of action distributions: `corners[state, corner, choice]`. Side 0 is the one
whose value should be high, and side 1 the one whose value should be low. For any matrix N and values V,

    J(π) = start·V + Σ_s d(s) advantage(s, π)        d(t) = (start N)(t) + Σ_s d(s) shift(s, π, t)

hold exactly. Taking N and V at the node's centre makes the advantages and the shifts small, so the error of
the enclosure is of second order in the node's width.
"""

from typing import NamedTuple

import numpy as np

from wmaudit.core.kernels import kernel
from wmaudit.mdp.model import Floats, Indices

MOST_RATIO = 8.0  # of the sides' visits. Any ratio gives a valid bound, and the cap limits its rounding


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
    """It expands a node around its centre. The excess is side 1's visits less `ratio` times side 0's."""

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
    """Inverts in place by Gauss-Jordan. An M-matrix needs no pivoting, and here LAPACK's call costs more."""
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


LINES = _NARROWINGS = 6  # for each node. More of either would only tighten it
# The columns of a node's record. After them come its lines' slopes, then their offsets.
LOW, HIGH, EXCESS, DOUBT, STATE, CORNER, OTHER, VALUES, SLOPES = 0, 1, 2, 3, 4, 5, 6, 7, 9
OFFSETS = SLOPES + LINES
COLUMNS = OFFSETS + LINES


@kernel(nogil=True, error_model="numpy")
def first_cell(cells: Floats, level: float) -> int:
    """Finds the first cell that ends above this level."""
    low, high = 0, len(cells)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cells[middle, 1] > level else (middle + 1, high)
    return low


@kernel(nogil=True, error_model="numpy", inner=True)
def lowest_line(records: Floats, node: int, level: float) -> int:
    line, least = 0, np.inf
    for index in range(LINES):
        height = records[node, OFFSETS + index] - records[node, SLOPES + index] * level
        if height < least:
            line, least = index, height
    return line


@kernel(nogil=True, error_model="numpy", inner=True)
def compare(records: Floats, node: int, cells: Floats, need: Floats, slack: Floats) -> None:
    """Records the levels at which the node matters and by how much, and fills in each line's `slack`."""
    low, high, excess = np.inf, -np.inf, 0.0
    for line in range(LINES):
        slack[line] = 0.0
    for cell in range(first_cell(cells, records[node, LOW]), len(cells)):
        left, right = cells[cell, 0], cells[cell, 1]
        if left >= records[node, HIGH]:
            break
        line = lowest_line(records, node, (left + right) / 2)
        slope, offset = records[node, SLOPES + line], records[node, OFFSETS + line]
        above = max(offset - slope * left - need[cell, 0], offset - slope * right - need[cell, 1])
        if above > 0:
            low, high, excess = min(low, left), right, max(excess, above)
            slack[line] = max(slack[line], above)
    records[node, LOW], records[node, HIGH], records[node, EXCESS] = low, high, excess


@kernel(nogil=True, error_model="numpy")
def compare_all(records: Floats, cells: Floats, need: Floats) -> None:
    slack = np.empty(LINES)
    for node in range(len(records)):
        compare(records, node, cells, need, slack)


@kernel(nogil=True, error_model="numpy")
def envelope(records: Floats, cells: Floats, heights: Floats) -> int:
    """Raises the heights at each cell's ends to cover these nodes. Returns how many cells they touched."""
    touched = 0
    for node in range(len(records)):
        for cell in range(first_cell(cells, records[node, LOW]), len(cells)):
            if cells[cell, 0] >= records[node, HIGH]:
                break
            touched += 1
            line = lowest_line(records, node, (cells[cell, 0] + cells[cell, 1]) / 2)
            for end in range(2):
                height = records[node, OFFSETS + line] - records[node, SLOPES + line] * cells[cell, end]
                heights[cell, end] = max(heights[cell, end], height)
    return touched


@kernel(nogil=True, error_model="numpy", inner=True)
def _draw_lines(problem: Problem, local: Local, record: Floats, losses: Floats) -> None:
    """Draws the lines. To first order the node's values fill a polygon, whose edges give the slopes."""
    choices, states = problem.choices, len(problem.choices)
    steps, taken = np.empty((2, states, losses.shape[2])), np.zeros(states, np.intp)
    level = (local.values[0] + local.values[1]) / 2
    for s in range(states):
        for k in range(choices[s]):
            first = local.visits[0, s] * local.advantages[0, s, k]
            second = local.visits[1, s] * local.advantages[1, s, k]
            steps[0, s, k], steps[1, s, k] = (first + second) / 2, (first - second) / 2
            if local.advantages[1, s, k] < local.advantages[1, s, taken[s]]:
                taken[s] = k
        level += steps[0, s, taken[s]]
    slopes, count = np.empty(states * losses.shape[2] + 2), 1
    slopes[0] = -1.0
    while True:
        slope, state, corner = 1.0, -1, 0
        for s in range(states):
            for k in range(choices[s]):
                across = steps[0, s, k] - steps[0, s, taken[s]]
                if across > 0 and steps[1, s, taken[s]] - steps[1, s, k] < slope * across:
                    slope, state, corner = (steps[1, s, taken[s]] - steps[1, s, k]) / across, s, k
        slopes[count] = max(slope, -1.0)
        count += 1
        if state < 0 or level > record[HIGH]:
            break
        level += steps[0, state, corner] - steps[0, state, taken[state]]
        taken[state] = corner
        if level < record[LOW]:
            slopes[0], count = slopes[count - 1], 1
    for line in range(LINES):
        if line >= count:
            record[SLOPES + line], record[OFFSETS + line] = 0.0, np.inf
            continue
        slope = slopes[line if count <= LINES else int(line * (count - 1) / (LINES - 1) + 0.5)]
        record[SLOPES + line] = slope
        record[OFFSETS + line] = support(problem, local, (1 + slope) / 2, (slope - 1) / 2, losses[line])


@kernel(nogil=True, error_model="numpy", inner=True)
def _uncommitted(problem: Problem, simplex: Floats, choices: int) -> bool:
    """Says whether the policy set has a main action in each state, which this simplex has not picked."""
    pure = 0
    for a in range(choices if problem.commitment > 0 else 0):
        for k in range(choices):
            if simplex[k, a] == 1:
                pure += 1
                break
    return pure > 1


@kernel(nogil=True, error_model="numpy", inner=True)
def _narrow(problem: Problem, corners: Floats, losses: Floats, slack: Floats) -> float:
    """Cuts away the policies that lose more than the slack. Returns the smallest factor of any edge."""
    smallest, factors = 1.0, np.empty(corners.shape[1])
    for s in range(len(corners)):
        choices, best, loose = problem.choices[s], 0, 0
        for k in range(choices):
            factors[k] = 0.0
            for line in range(LINES):
                if slack[line] > 0:
                    room, loss = 1.000001 * slack[line], losses[line, s, k]
                    factors[k] = max(factors[k], room / loss if loss > room else 1.0)
            if factors[k] >= 1:
                best, loose = k, loose + 1
        # What remains of a simplex is a simplex only if one corner keeps its place.
        if problem.commitment < 1 and (loose > 1 or _uncommitted(problem, corners[s], choices)):
            continue
        for k in range(choices):
            if factors[k] < 1:
                factor = 0.0 if problem.commitment == 1 else factors[k]
                for a in range(choices):
                    apart = corners[s, k, a] - corners[s, best, a]
                    corners[s, k, a] = corners[s, best, a] + factor * apart
                    smallest = min(smallest, factor if abs(apart) > 1e-3 else 1.0)
    return smallest


@kernel(nogil=True, error_model="numpy", inner=True)
def _choose_edge(problem: Problem, corners: Floats, local: Local, record: Floats, slope: float) -> None:
    """Records the edge that adds most to the bound's error, and roughly what that error is.

    Side 0's visits count for little, since `support` takes up most of their effect.
    """
    choices, box, ratio, states = problem.choices, local.box, local.ratio, len(corners)
    first, second = (1 + slope) / 2, (1 - slope) / 2
    extras, gains = np.zeros(states), np.zeros(states)
    for s in range(states):
        for k in range(choices[s]):
            extra = second * local.advantages[1, s, k]
            extras[s] = max(extras[s], abs(extra))
            gains[s] = max(gains[s], abs(first * local.advantages[0, s, k] - ratio[s] * extra))
    record[DOUBT], record[STATE], most = 0.0, -1, -1.0
    for s in range(states):
        own, uncommitted = 0.0, _uncommitted(problem, corners[s], choices[s])
        for k in range(choices[s]):
            for j in range(k):
                length = error = 0.0
                for a in range(choices[s]):
                    length += abs(corners[s, k, a] - corners[s, j, a])
                if length < 1e-12:
                    continue
                for t in range(states):
                    moved = local.shifts[0, s, k, t] - local.shifts[0, s, j, t]
                    mixed = (
                        ratio[s] * (local.shifts[1, s, k, t] - local.shifts[1, s, j, t]) - ratio[t] * moved
                    )
                    error += box[1, s] * (abs(mixed) * extras[t] + abs(moved) * gains[t] / 10)
                extra = second * (local.advantages[1, s, k] - local.advantages[1, s, j])
                gain = first * (local.advantages[0, s, k] - local.advantages[0, s, j]) - ratio[s] * extra
                error += (box[3, s] - box[2, s]) * abs(extra) / 2 + (box[1, s] - box[0, s]) * abs(gain) / 10
                if uncommitted:  # the edge's middle is outside the set, so its whole length is error
                    error += box[1, s] * abs(extra) + local.visits[0, s] * abs(gain)
                own = max(own, error)
                if error > most:
                    most, record[STATE], record[CORNER], record[OTHER] = error, s, k, j
                    if uncommitted:
                        record[OTHER] = -1
        record[DOUBT] += own


@kernel(nogil=True, error_model="numpy")
def assess(problem: Problem, corners: Floats, records: Floats, cells: Floats, need: Floats) -> None:
    """Bounds and narrows each node. One that cannot matter is left with no excess."""
    states, widest = corners.shape[1], corners.shape[2]
    local = Local(
        np.empty(2),
        np.empty((2, states)),
        np.empty((2, states, widest)),
        np.empty((2, states, widest, states)),
        np.empty(states),
        np.empty((4, states)),
    )
    losses, slack = np.empty((LINES, states, widest)), np.empty(LINES)
    for node in range(len(records)):
        own, record = corners[node], records[node]
        for turn in range(_NARROWINGS):
            expand(problem, own, local)
            enclose_visits(problem, local)
            if problem.floor > -np.inf and support(problem, local, 0.0, 1.0, losses[0]) < problem.floor:
                record[EXCESS] = 0.0
                break
            _draw_lines(problem, local, record, losses)
            compare(records, node, cells, need, slack)
            if record[EXCESS] <= 0:
                break
            record[VALUES], record[VALUES + 1] = local.values[0], local.values[1]
            line = lowest_line(records, node, (record[LOW] + record[HIGH]) / 2)
            factor = _narrow(problem, own, losses, slack)
            if factor > 0.5 or turn == _NARROWINGS - 1:
                _choose_edge(problem, own, local, record, record[SLOPES + line])
                break


def split(problem: Problem, corners: Floats, records: Floats) -> tuple[Floats, Floats]:
    """Makes children that cover the nodes, each with its parent's record.

    A node is halved across its chosen edge or, if that has no `OTHER` end, has a child for each main action.
    """
    state, corner, other = records[:, STATE : OTHER + 1].astype(np.intp).T
    own = corners[np.arange(len(records)), state]
    parents, simplices = [], []
    halved = np.flatnonzero(other >= 0)
    for end in (corner, other):
        simplex = own[halved]
        simplex[np.arange(len(halved)), end[halved]] = (
            own[halved, corner[halved]] + own[halved, other[halved]]
        ) / 2
        parents.append(halved)
        simplices.append(simplex)
    for action, main in enumerate(np.eye(own.shape[2]) if problem.commitment else []):
        able = np.flatnonzero(
            (other < 0) & (action < problem.choices[state]) & (own[:, :, action] == 1).any(axis=1)
        )
        parents.append(able)
        simplices.append(problem.commitment * main + (1 - problem.commitment) * own[able])
    every = np.concatenate(parents)
    children = corners[every]
    children[np.arange(len(every)), state[every]] = np.concatenate(simplices)
    return children, records[every]
