"""Annealing for large pairs: the policies follow a cooling softmax, their values and visits by sweeps.

Values are swept backward and visits forward, so both are exact at once on a finite horizon. Importing this
compiles the sweeps.
"""

# mypy: disable-error-code="assignment, call-overload"

import math
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from wmaudit.core.kernels import kernel
from wmaudit.mdp.gap.search.ascent import Goal
from wmaudit.mdp.gap.witness import Point
from wmaudit.mdp.model import Floats, Mask
from wmaudit.mdp.process import writable
from wmaudit.mdp.scheduling import Deadline, run_jobs

Rows: TypeAlias = tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]

_ROWS = "Tuple((u4[::1], u4[::1], f8[::1]))"
_FAST = {"reassoc", "contract", "nsz"}


@kernel(f"({_ROWS}, f8, f8[::1], f8[:, ::1], f8[::1], f8[::1], b1)", nogil=True, fastmath=_FAST)
def carry(
    rows: Rows, discount: float, start: Floats, policy: Floats, visits: Floats, arriving: Floats, known: bool
) -> None:
    """Sweeps the visits once, unless they are `known`. What flows to earlier states waits in `arriving`."""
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
    """Sweeps the values once, moving each state's actions by `step` toward their softmax.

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


_COOLING = 60
_SETTLING = 0.15  # the last part of a run, in which the steps shrink so that the two functions end level


class _SoftPolicy:
    """It holds one policy, with estimates of its values and visits on both sides."""

    def __init__(self, point: Point) -> None:
        self._sides = [side.process for side in point.sides]
        self.policy = np.array(point.policy, dtype=float, order="C")
        self.values = np.array([side.values for side in point.sides])
        self.visits = np.array([side.visits for side in point.sides])
        self._arriving, self._start = np.zeros_like(self.visits), writable(self._sides[0].start, float)
        self._carry(known=True)

    def step(self, weights: Floats, parting: Floats, temperature: float, step: float) -> tuple[float, ...]:
        reference, model = self._sides
        tables = (
            writable(table, table.dtype.type) for table in (reference.rewards, model.rewards, model.available)
        )
        problem: Any = reference.rows, model.rows, reference.discount, *tables, self._start
        estimates: Any = self.policy, self.values, self.visits, self._arriving
        schedule: Any = weights, parting, temperature, step
        found = respond(*problem, *estimates, *schedule)
        self._carry(known=False)
        return found

    def result(self) -> Floats:
        return np.asarray(self.policy / self.policy.sum(axis=1, keepdims=True))

    def _carry(self, *, known: bool) -> None:
        for side, visits, arriving in zip(self._sides, self.visits, self._arriving, strict=True):
            carry(side.rows, side.discount, self._start, self.policy, visits, arriving, known)


class MeanField:
    """It cools a softmax policy for each of the goal's, and keeps its multipliers from run to run."""

    def __init__(self, goal: Goal, floor: float, multiplier: float) -> None:
        self._goal, self._floor = goal, floor
        self._multiplier, self._push = multiplier, 0.0

    @property
    def _weights(self) -> Floats:
        """Gives the weight of each policy's value on each side, in the Lagrangian."""
        weights = self._multiplier * self._goal.weights[0] + (1 - self._multiplier) * self._goal.weights[1]
        weights[-1, 1] += self._push
        return np.asarray(weights)

    def sensitivity(self, points: list[Point]) -> float:
        """Estimates how much the choices of action are worth to the Lagrangian, to first order."""
        total = 0.0
        for weights, point in zip(self._weights, points, strict=True):
            slopes = point.on_both_sides(lambda side: side.visits[:, None] * side.advantages)
            total += float(np.abs(weights[0] * slopes[0] + weights[1] * slopes[1]).mean(axis=1).sum())
        return total

    def cool(
        self, points: list[Point], heat: float, step: float, sweeps: int, deadline: Deadline
    ) -> tuple[list[Floats], bool]:
        """Returns the policies at the end, and whether the run was hurried in order to end by the deadline.

        `heat` is the first temperature, as a change in the goal if it applied at every visit.
        """
        threaded = points[0].sides[0].process.transitions.nnz > 30_000
        policies = run_jobs([partial(_SoftPolicy, point) for point in points], worth_it=threaded)
        temperature = heat * len(points) / sum(policy.visits.sum() for policy in policies)
        parting = self._goal.weights[0] - self._goal.weights[1]
        allowed, progress, hurried = deadline.remaining, 0.0, False
        for sweep in range(1, sweeps + 1):
            cooled = temperature / _COOLING ** min(progress / (1 - _SETTLING), 1.0)
            damped = step * min(1.0, 0.2 + 0.8 * (1 - progress) / _SETTLING)
            jobs = [
                partial(policy.step, weights, own, cooled, damped)
                for policy, weights, own in zip(policies, self._weights, parting, strict=True)
            ]
            self._rebalance(np.array(run_jobs(jobs, worth_it=threaded)))
            if deadline.passed():
                return [policy.result() for policy in policies], True
            spent = 1 - deadline.remaining / allowed if 0 < allowed < math.inf else 0.0
            # Only a run that is clearly behind follows the clock, and from then on it is not reproducible.
            hurried |= spent > sweep / sweeps + 0.05
            progress = min(max(sweep / sweeps, spent * hurried), 1.0)
        return [policy.result() for policy in policies], hurried

    def _rebalance(self, found: Floats) -> None:
        """Takes half of Newton's step toward the multipliers at which the two functions are level."""
        values, pending, rates = found[:, :2], found[:, 2], found[:, 3] + 1e-100
        goal, multiplier = self._goal, self._multiplier
        apart = goal.offsets[0] - goal.offsets[1] + ((goal.weights[0] - goal.weights[1]) * values).sum()
        # Near 0 or 1 the steps are in proportion, since the two sides' units may be far apart.
        most = 0.3 * multiplier * (1 - multiplier)
        change = np.clip(-0.5 * (apart + pending.sum()) / rates.sum(), -most, most)
        self._multiplier = float(np.clip(multiplier + change, 1e-9, 1 - 1e-9))
        if self._floor > -math.inf:
            change = np.clip((self._floor - values[-1, 1]) / rates[-1], -0.05, 0.05)
            self._push = max(self._push + float(change), 0.0)
