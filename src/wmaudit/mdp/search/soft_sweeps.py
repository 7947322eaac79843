"""The compiled sweeps of the mean-field search. Importing this loads Numba.

The transitions of each side come as `Process.rows`. Values are swept backward and visits forward, so both are
exact at once on a finite horizon.
"""

# mypy: disable-error-code="assignment, call-overload"

import math
from typing import TypeAlias

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from wmaudit.core.kernels import kernel
from wmaudit.mdp.tables import Floats, Mask

Rows: TypeAlias = tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]

_ROWS = "Tuple((u4[::1], u4[::1], f8[::1]))"
_FAST = {"reassoc", "contract", "nsz"}


@kernel(f"({_ROWS}, f8, f8[::1], f8[:, ::1], f8[::1], f8[::1], b1)", nogil=True, fastmath=_FAST)
def carry(
    rows: Rows, discount: float, start: Floats, policy: Floats, visits: Floats, arriving: Floats, known: bool
) -> None:
    """One sweep of the visits, unless they are `known`. What flows to earlier states waits in `arriving`."""
    starts, columns, weights = rows
    actions, one = uint64(policy.shape[1]), uint64(1)
    for state in range(uint64(len(start))):
        if not known:
            visits[state] = start[state] + arriving[state]
        arriving[state] = 0.0
        for action in range(actions):
            leaving = discount * visits[state] * policy[state, action]
            if leaving > 0:
                entry, stop = uint64(starts[state * actions + action]), starts[state * actions + action + one]
                while entry < stop:
                    arriving[columns[entry]] += leaving * weights[entry]
                    entry += one


@kernel(nogil=True, fastmath=_FAST, inline="always")
def _ahead(rows: Rows, row: int, values: Floats) -> float:
    total, entry, stop = 0.0, uint64(rows[0][row]), uint64(rows[0][row + 1])
    while entry < stop:
        total += rows[2][entry] * values[rows[1][entry]]
        entry += uint64(1)
    return total


@kernel(
    f"({_ROWS}, {_ROWS}, f8, f8[:, ::1], f8[:, ::1], b1[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], "
    "f8[:, ::1], f8[:, ::1], f8[::1], f8[::1], f8, f8)",
    nogil=True,
    fastmath=_FAST,
    error_model="numpy",
)
def respond(
    reference: Rows,
    model: Rows,
    discount: float,
    reference_rewards: Floats,
    model_rewards: Floats,
    available: Mask,
    start: Floats,
    policy: Floats,
    values: Floats,
    visits: Floats,
    arriving: Floats,
    weights: Floats,
    parting: Floats,
    temperature: float,
    step: float,
) -> tuple[float, float, float, float]:
    """One sweep of the values, moving each state's actions by `step` toward their softmax.

    An action is worth its Q on each side, times `weights` and that side's share of the state's visits.
    Returns the value on each side; how much `parting · value` has still to change on the way to the softmax;
    and the rate at which it would change if `parting` were added to `weights`.
    """
    states, actions = policy.shape
    real, modelled, odds = np.zeros(actions), np.zeros(actions), np.zeros(actions)
    real_values, model_values = values[0], values[1]
    real_value = model_value = pending = rate = 0.0
    for state in range(states - 1, -1, -1):
        seen = visits[0, state] + visits[1, state] + 2e-14
        shares = (visits[0, state] + 1e-14) / seen, (visits[1, state] + 1e-14) / seen
        top = -np.inf
        for action in range(actions):
            odds[action] = -np.inf
            if available[state, action]:
                row = state * actions + action
                real[action] = reference_rewards[state, action] + discount * _ahead(
                    reference, row, real_values
                )
                modelled[action] = model_rewards[state, action] + discount * _ahead(model, row, model_values)
                odds[action] = (
                    weights[0] * shares[0] * real[action] + weights[1] * shares[1] * modelled[action]
                )
                top = max(top, odds[action])
        total = 0.0
        for action in range(actions):
            below = (odds[action] - top) / temperature
            odds[action] = math.exp(below) if below > -12 else 0.0
            total += odds[action]
        new_real = new_model = mean = square = 0.0
        for action in range(actions):
            chance = odds[action] / total
            taken = policy[state, action] + step * (chance - policy[state, action])
            # Dropping what has all but faded makes the sweeps of the visits shorter.
            policy[state, action] = taken if chance > 0 or taken > 1e-7 else 0.0
            new_real += taken * real[action]
            new_model += taken * modelled[action]
            apart = parting[0] * shares[0] * real[action] + parting[1] * shares[1] * modelled[action]
            pending += seen * apart * (chance - taken)
            mean += chance * apart
            square += chance * apart * apart
        rate += seen * max(square - mean * mean, 0.0) / temperature
        # The second term is the visits times the Bellman residual, which leaves an error of second order.
        real_value += start[state] * new_real + arriving[0, state] * (new_real - real_values[state])
        model_value += start[state] * new_model + arriving[1, state] * (new_model - model_values[state])
        real_values[state], model_values[state] = new_real, new_model
    return real_value, model_value, pending, rate
