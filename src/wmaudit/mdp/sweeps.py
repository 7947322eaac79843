"""Compiled sweeps over sparse rows. Importing this loads Numba, so it is imported where it is used.

A matrix is three arrays: where each row `starts`, its `columns` and its `weights`. Indices are unsigned,
which spares Numba a test for negative ones. Its cache notices edits to this file only, so nothing here
calls a kernel from another.
"""

# mypy: disable-error-code="assignment"

from typing import TypeAlias

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from wmaudit.core.kernels import kernel
from wmaudit.mdp.model import Floats, Mask

Unsigned: TypeAlias = NDArray[np.uint32]

_MATRIX = "u4[::1], u4[::1], f8[::1]"
# Sums may be reordered, which the error bounds allow for. Infinities and NaN keep their meaning.
_FAST = {"reassoc", "contract"}


@kernel(
    f"({_MATRIX}, f8, f8[:, ::1], b1[:, ::1], f8[::1], u4[::1], i8, i8, b1, i8, f8, f8)",
    nogil=True,
    fastmath={"contract"},
)
def improve(
    starts: Unsigned,
    columns: Unsigned,
    weights: Floats,
    discount: float,
    rewards: Floats,
    allowed: Mask,
    values: Floats,
    choices: Unsigned,
    begin: int,
    end: int,
    backward: bool,
    sweeps: int,
    enough: float,
    roundoff: float,
) -> tuple[float, float]:
    """Makes Gauss-Seidel sweeps of the Bellman operator over some states, in alternating directions.

    Returns the largest change and the largest value of the last sweep.
    """
    actions, one = uint64(rewards.shape[1]), uint64(1)
    change = size = 0.0
    for _ in range(sweeps):
        change = size = 0.0
        for place in range(begin, end):
            state = uint64(begin + end - 1 - place if backward else place)
            best, choice, row = -np.inf, uint64(0), state * actions
            entry = uint64(starts[row])
            for action in range(actions):
                stop = uint64(starts[row + action + one])
                if allowed[state, action]:
                    # Two sums, since each addition waits for the one before it.
                    even = odd = 0.0
                    while entry + one < stop:
                        even += weights[entry] * values[columns[entry]]
                        odd += weights[entry + one] * values[columns[entry + one]]
                        entry += one + one
                    if entry < stop:
                        even += weights[entry] * values[columns[entry]]
                    worth = rewards[state, action] + discount * (even + odd)
                    choice = action if worth > best else choice
                    best = worth if worth > best else best
                entry = stop
            change, size = max(change, abs(best - values[state])), max(size, abs(best))
            values[state], choices[state] = best, choice
        if change <= max(enough, roundoff * size):
            break
        backward = not backward
    return change, size


@kernel(f"({_MATRIX}, f8, f8[:, ::1])", nogil=True, error_model="numpy")
def chain(
    starts: Unsigned, columns: Unsigned, weights: Floats, discount: float, policy: Floats
) -> tuple[Unsigned, Unsigned, Floats, Floats, bool]:
    """Builds I - γP under a policy, as `(I - matrix) / stay`, where the matrix has no diagonal.

    The flag says that most of the matrix leads to later states, so that values are best swept backward.
    """
    states, actions = policy.shape
    room = 0
    for state in range(states):
        for action in range(actions):
            if policy[state, action] != 0:
                room += starts[state * actions + action + 1] - starts[state * actions + action]
    own_starts, stay = np.zeros(states + 1, uint32), np.empty(states)
    own_columns, own_weights = np.empty(room, uint32), np.empty(room)
    places = np.zeros(states, uint32)  # one past where each column was last written
    filled, one, later = uint64(0), uint64(1), 0.0
    for state in range(uint64(states)):
        first, loop = filled, 0.0
        for action in range(uint64(actions)):
            share, row = policy[state, action], state * uint64(actions) + action
            if share == 0:
                continue
            mixed = share != 1
            for entry in range(starts[row], starts[row + one]):
                column, weight = columns[entry], discount * share * weights[entry]
                if column == state:
                    loop += weight
                elif mixed and places[column] > first:
                    own_weights[places[column] - one] += weight
                else:
                    own_columns[filled], own_weights[filled] = column, weight
                    filled += one
                    if mixed:
                        places[column] = filled
        stay[state] = 1 / (1 - loop)
        for entry in range(first, filled):
            own_weights[entry] *= stay[state]
            later += own_weights[entry] * (2 * (own_columns[entry] > state) - 1)
        own_starts[state + one] = filled
    return own_starts, own_columns[:filled], own_weights[:filled], stay, later > 0


@kernel(f"({_MATRIX}, b1, f8[::1], f8[::1])", nogil=True, fastmath={"contract"})
def pull(
    starts: Unsigned, columns: Unsigned, weights: Floats, backward: bool, right: Floats, vector: Floats
) -> None:
    """Makes one Gauss-Seidel sweep of x = right + matrix x, in place."""
    states, one = len(vector), uint64(1)
    for place in range(states):
        state = uint64(states - 1 - place if backward else place)
        even, odd = right[state], 0.0
        entry, stop = uint64(starts[state]), uint64(starts[state + one])
        while entry + one < stop:
            even += weights[entry] * vector[columns[entry]]
            odd += weights[entry + one] * vector[columns[entry + one]]
            entry += one + one
        if entry < stop:
            even += weights[entry] * vector[columns[entry]]
        vector[state] = even + odd


@kernel(f"({_MATRIX}, b1, f8[::1], f8[::1])", nogil=True, fastmath={"contract"})
def push(
    starts: Unsigned, columns: Unsigned, weights: Floats, backward: bool, moved: Floats, vector: Floats
) -> None:
    """Makes the transposed sweep: each state in turn passes on all it holds, which `moved` records."""
    states, one = len(vector), uint64(1)
    for place in range(states):
        state = uint64(place if backward else states - 1 - place)
        moved[state] = held = vector[state]
        vector[state] = 0.0
        entry, stop = uint64(starts[state]), uint64(starts[state + one])
        while entry < stop:
            vector[columns[entry]] += weights[entry] * held
            entry += one


@kernel(
    f"({_MATRIX}, b1, b1, f8[::1], f8[::1], f8, f8, i8, b1)",
    nogil=True,
    fastmath=_FAST,
    error_model="numpy",
)
def refine(
    starts: Unsigned,
    columns: Unsigned,
    weights: Floats,
    backward: bool,
    transposed: bool,
    right: Floats,
    solution: Floats,
    enough: float,
    roundoff: float,
    steps: int,
    plain: bool,
) -> float:
    """Improves a solution of x = right + matrix x, or of the transposed system, and returns its residual.

    The method is BiCGSTAB on the fixed point of a Gauss-Seidel sweep. It stops at a residual of `enough`, or
    of `roundoff` times the solution. It restarts when it breaks down, and drops a run that made things worse.
    With `plain`, a step is two sweeps and no more, which is slow and sure.
    """
    states, one = len(right), uint64(1)
    work = np.empty((9, states))
    residual, direction, image, bent, shadow = work[0], work[1], work[2], work[3], work[4]
    correction, kept, unused, nothing = work[5], work[6], work[7], work[8]
    for state in range(states):
        # The usual shadow, the first residual, breaks down when that has few nonzeros.
        shadow[state] = 1.0 + (uint32(state * state * 2654435761) >> 8) / 2.0**22
        nothing[state], kept[state] = 0.0, solution[state]
    least, failures = np.inf, 0
    while True:
        if transposed:
            for state in range(states):
                residual[state] = right[state] - solution[state]
            for state in range(uint64(states)):
                for entry in range(starts[state], starts[state + one]):
                    residual[columns[entry]] += weights[entry] * solution[state]
        else:
            for state in range(states):
                residual[state] = solution[state]
            pull(starts, columns, weights, backward, right, residual)
            for state in range(states):
                residual[state] -= solution[state]
        largest = size = total = 0.0
        for state in range(states):
            largest, size = max(largest, abs(residual[state])), max(size, abs(solution[state]))
            total += residual[state]
        if largest < least and np.isfinite(total):
            failures, least = failures + (largest > 0.5 * least), largest
            for state in range(states):
                kept[state] = solution[state]
        else:
            for state in range(states):
                solution[state] = kept[state]
            return least
        if least <= max(enough, roundoff * size) or steps <= 0 or failures > 2:
            return least

        # The residual is scaled to 1, so that no product of two overflows or vanishes.
        target, rho, squares = max(enough, roundoff * max(size, least)) / least, 0.0, 0.0
        for state in range(states):
            direction[state] = residual[state] = residual[state] / least
            correction[state] = 0.0
            rho += shadow[state] * residual[state]
            squares += residual[state] ** 2
        target = max(target, 1e-15) ** 2 * squares / 4
        while steps > 0:
            steps -= 1
            for state in range(states):
                image[state] = direction[state]
            if transposed:
                push(starts, columns, weights, backward, unused, image)
            else:
                pull(starts, columns, weights, backward, nothing, image)
            across = 0.0
            for state in range(states):
                image[state] = direction[state] - image[state]
                across += shadow[state] * image[state]
            alpha = rho / across if abs(rho) < 1e12 * abs(across) and not plain else 1.0
            for state in range(states):
                bent[state] = residual[state] = residual[state] - alpha * image[state]
            if transposed:
                push(starts, columns, weights, backward, unused, bent)
            else:
                pull(starts, columns, weights, backward, nothing, bent)
            along = length = 0.0
            for state in range(states):
                bent[state] = residual[state] - bent[state]
                along += bent[state] * residual[state]
                length += bent[state] ** 2
            omega = along / length if length > 0 and not plain else 1.0
            previous, rho, squares = rho, 0.0, 0.0
            for state in range(states):
                correction[state] += alpha * direction[state] + omega * residual[state]
                residual[state] -= omega * bent[state]
                rho += shadow[state] * residual[state]
                squares += residual[state] ** 2
            beta = 0.0 if plain else rho / previous * alpha / omega
            if not (squares > target and np.isfinite(beta)):
                break
            for state in range(states):
                direction[state] = residual[state] + beta * (direction[state] - omega * image[state])
        if transposed:
            push(starts, columns, weights, backward, unused, correction)
        for state in range(states):
            solution[state] += least * (unused[state] if transposed else correction[state])
