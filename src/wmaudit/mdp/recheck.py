"""A small policy evaluator for `verify`. On purpose, it shares no code with the solvers or the search."""

import itertools
import math
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, lgmres, spsolve

from wmaudit.mdp.process import Process
from wmaudit.mdp.tables import Floats

_EXACT_STATES = 30
_EXACT_STEPS = 60
_MOST_NUMBERS = 2_000_000  # of the linear systems of all deterministic policies


def fits_fractions(process: Process, steps: int) -> bool:
    small = len(process.start) <= _EXACT_STATES and steps <= _EXACT_STEPS
    return small and steps * process.transitions.nnz <= 20_000


def exact_value(process: Process, tables: Floats, horizon: int | None) -> Fraction:
    """A float is read as the shortest decimal that prints it. Distributions are scaled to sum to 1."""

    def fractions(array: Any) -> Any:
        return np.frompyfunc(lambda value: Fraction(repr(float(value))), 1, 1)(array)

    def scaled(rows: Any) -> Any:
        return rows / np.frompyfunc(lambda total: total or 1, 1, 1)(rows.sum(axis=-1, keepdims=True))

    states, actions = process.rewards.shape
    rows = np.dstack([process.transitions.toarray().reshape(states, actions, states), process.ending])
    moves = scaled(fractions(rows))[..., :-1] * fractions(process.discount)
    rewards, policies = fractions(process.rewards), scaled(fractions(tables))
    values = fractions(np.zeros(states))
    if horizon is None:
        # Gauss-Jordan on [I - γP | r]. It is an M-matrix, so no pivot is 0.
        flow = (policies[-1][..., None] * moves).sum(axis=1)
        work = np.column_stack([fractions(np.eye(states)) - flow, (policies[-1] * rewards).sum(axis=1)])
        for row in range(states):
            work[row] = work[row] / work[row, row]
            for other in range(states):
                if other != row and work[other, row]:
                    work[other] = work[other] - work[other, row] * work[row]
        values = work[:, -1]
    for step in reversed(range(len(tables) - 1 if horizon is None else horizon)):
        values = (policies[min(step, len(tables) - 1)] * (rewards + moves @ values)).sum(axis=1)
    return Fraction(scaled(fractions(process.start)) @ values)


def float_value(process: Process, tables: Floats, horizon: int | None) -> tuple[float, float]:
    """The value, and a bound on its error."""
    values, error = np.zeros(len(process.start)), 0.0
    if horizon is None:
        values = _repeated(process, tables[-1])
        residual = np.abs((tables[-1] * _backup(process, values)).sum(axis=1) - values).max()
        error = process.duration * (residual + 1e-15 * np.abs(values).max())
    for step in reversed(range(len(tables) - 1 if horizon is None else horizon)):
        values = (tables[min(step, len(tables) - 1)] * _backup(process, values)).sum(axis=1)
        error += 1e-15 * np.abs(values).max()
    return float(process.start @ values), float(error)


def best_value(process: Process, claimed: Floats, horizon: int | None) -> float:
    """At least the optimal value, and equal to it if the claimed policy is optimal."""

    def improved(values: Floats) -> Floats:
        return np.asarray(np.where(process.available, _backup(process, values), -np.inf).max(axis=1))

    if horizon is None:
        values = _repeated(process, claimed)
        return float(process.start @ values + process.duration * max((improved(values) - values).max(), 0))
    values = np.zeros(len(process.start))
    for _ in range(horizon):
        values = improved(values)
    return float(process.start @ values)


def _backup(process: Process, values: Floats) -> Floats:
    return np.asarray(
        process.rewards + process.discount * (process.transitions @ values).reshape(process.rewards.shape)
    )


def _repeated(process: Process, table: Floats) -> Floats:
    states, actions = table.shape
    system: Any = sparse.eye_array(states, format="csr")
    for action in range(actions):
        system = (
            system
            - sparse.diags_array(process.discount * table[:, action]) @ process.transitions[action::actions]
        )
    rewards = (table * process.rewards).sum(axis=1)
    # The first is the faster. It breaks down from a start of 0 if few states pay, and may from any.
    guess = np.abs(rewards).max() * np.random.default_rng(0).random(states)
    for method, steps in ((bicgstab, 400), (lgmres, 30)) if states > 2000 else ():
        values, failed = method(system, rewards, guess, rtol=1e-13, maxiter=steps)
        if not failed and np.abs(system @ values - rewards).max() <= 1e-11 * np.abs(values).max():
            return np.asarray(values)
    return np.atleast_1d(spsolve(system.tocsc(), rewards))


def deterministic_values(process: Process) -> Floats | None:
    """Of every deterministic stationary policy, in a fixed order. None if they are too many."""
    states, actions = process.available.shape
    choices = [np.flatnonzero(row) for row in process.available]
    if math.prod(map(len, choices)) * states**2 > _MOST_NUMBERS:
        return None
    rows = np.array(list(itertools.product(*choices))) + actions * np.arange(states)
    systems = np.eye(states) - process.discount * process.transitions.toarray()[rows]
    return np.asarray(np.linalg.solve(systems, process.rewards.ravel()[rows, None])[..., 0] @ process.start)


def largest_inversion(reference: Floats, model: Floats) -> float:
    """Over all pairs of the policies with these values."""
    return max(
        float(np.minimum(reference - real, promised - model).max())
        for real, promised in zip(reference, model, strict=True)
    )
