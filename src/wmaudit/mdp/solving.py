"""Evaluating and optimising policies. Each result carries an error bound from its Bellman residual."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from wmaudit.mdp.model import EPSILON, Floats, Kernel, Mask
from wmaudit.mdp.process import Process, writable
from wmaudit.mdp.scheduling import NEVER, Deadline, run_jobs

# These choose among linear solvers. Every result is bounded by its residual, so they change speed alone, as
# do the numbers of steps and the aims inside the solvers.
_CROWDED_STATES = 2000
_WIDEST_BAND = 2500
_ATTEMPTS = 15

PRECISE = 1e-4  # of the largest value: a figure with more error than this is given as bounds

_ROUND_ENTRIES = 100_000  # a round sweeps a small MDP several times, since it has a fixed cost in Python
_MOST_SWEEPS = 16
_TINY_ENTRIES = 2000  # up to here, a precise evaluation costs less than another round
_SHARED_ENTRIES = 500_000  # from here on, half a sweep is worth a thread
_ROUGH_ROUNDS = 60


class Chain:
    """It solves with I - γP, for a policy's P. It promises nothing: callers bound the residual."""

    def __init__(self, process: Process, policy: Floats) -> None:
        from wmaudit.mdp import sweeps

        self._process, self._sweeps, self._refine = process, sweeps, sweeps.refine
        made = sweeps.chain(*process.rows, process.discount, writable(policy, float))
        self._matrix, self._stay, self._backward = made[:3], made[3], made[4]

    def approach(self, right: Floats, values: Floats, enough: float, steps: int) -> float:
        """Moves `values` toward the solution, in place. Returns the residual."""
        system = *self._matrix, self._backward, False
        return float(self._refine(*system, right * self._stay, values, enough, EPSILON, steps, False))

    def solve(self, right: Floats, *, transposed: bool = False, near: Floats | None = None) -> Floats:
        """Solves to rounding, on all but the hardest graphs. `near` is a guess at the solution."""
        stay = self._stay if right.ndim == 1 else self._stay[:, None]
        right = np.array(right, dtype=float) if transposed else right * stay
        hints, solution = self._process.hints, None
        if right.ndim == 1 and self._process.steps:
            # Every transition leads to a later step, so one sweep is exact.
            solution = np.zeros(len(right))
            if transposed:
                self._sweeps.push(*self._matrix, True, solution, right)
            else:
                self._sweeps.pull(*self._matrix, True, right, solution)
        elif right.ndim == 1 and not ("factorise" in hints and self._factorises_cheaply):
            guess = np.zeros(len(right)) if near is None else near / (stay if transposed else 1)
            if (solution := self._iterate(right, transposed, guess)) is None:
                hints.add("factorise")
        if solution is None:
            solution = self._factorised(right, transposed)
        return solution * stay if transposed else solution

    def _iterate(self, right: Floats, transposed: bool, solution: Floats) -> Floats | None:
        """Does the best that it can, or returns None if that is slow and factorising is not, as on grids."""
        steps = min(50 + 2 * math.isqrt(len(right)), 600)
        arguments = *self._matrix, self._backward, transposed, right, solution, 0.0, 2 * EPSILON, steps
        # Rounding grows with the terms of a sum, and any number of states may lead to one.
        rounding = 1e-10 if transposed else max(1e-13, self._process.roundoff)
        for attempt in range(_ATTEMPTS):
            if self._refine(*arguments, attempt % 2 == 1) <= rounding * np.abs(solution).max():
                break
            if self._factorises_cheaply:
                return None
        return solution

    @cached_property
    def _moves(self) -> Kernel:
        starts, columns, weights = self._matrix
        shape = (len(self._stay),) * 2
        return sparse.csr_array((weights, columns.view(np.int32), starts.view(np.int32)), shape, copy=True)

    @cached_property
    def _factorises_cheaply(self) -> bool:
        """Judges by the bandwidth: a well-connected graph's factors take minutes at 20,000 states."""
        states, moves = len(self._stay), self._moves
        if states <= _WIDEST_BAND or self._process.layered or np.diff(moves.indptr).max() <= 1:
            return True
        places, entries = np.argsort(reverse_cuthill_mckee(moves)), moves.tocoo()
        return bool(np.abs(places[entries.row] - places[entries.col]).max() <= _WIDEST_BAND)

    @cached_property
    def _factorised(self) -> Callable[[Floats, bool], Floats]:
        states, matrix = len(self._stay), self._moves
        if states <= _CROWDED_STATES and matrix.nnz > states**2 / 25 and not self._process.layered:
            return factorised(np.eye(states) - matrix.toarray())
        order: Any = "NATURAL" if self._process.layered else "COLAMD"
        factors: Any = splu(sparse.csr_array(sparse.eye_array(states) - matrix).T, permc_spec=order)
        return lambda right, transposed: np.asarray(factors.solve(right, trans="N" if transposed else "T"))


def factorised(system: Floats) -> Callable[[Floats, bool], Floats]:
    """Returns a function that solves a dense system, or its transpose."""
    factors, pivots, _ = lapack.dgetrf(system)
    return lambda right, transposed: np.asarray(
        lapack.dgetrs(factors, pivots, right, trans=int(transposed))[0]
    )


class Evaluation:
    """It values one stationary policy in one process. Nothing is solved until it is asked for."""

    def __init__(self, process: Process, policy: Floats) -> None:
        self.process, self.policy = process, policy
        self._chain: Chain | None = None

    def solve(self, right: Floats, *, transposed: bool = False) -> Floats:
        """Finds x with (I - γP) x = right, or solves the transposed system."""
        if self.process.dense is not None:
            return self._factorised(right, transposed)
        chain = self._chain or Chain(self.process, self.policy)
        solution = chain.solve(right, transposed=transposed)
        # A large chain without factors is cheaper to make again than to keep.
        if "factorise" in self.process.hints or not self.process.large:
            self._chain = chain
        return solution

    @cached_property
    def _factorised(self) -> Callable[[Floats, bool], Floats]:
        assert self.process.dense is not None
        flow = (self.policy[:, None, :] @ self.process.dense)[:, 0]
        return factorised(np.eye(len(flow)) - self.process.discount * flow)

    def values_of(self, rewards: Floats) -> Floats:
        return self.solve((self.policy * rewards).sum(axis=1))

    @cached_property
    def values(self) -> Floats:
        return self.values_of(self.process.rewards)

    @cached_property
    def value(self) -> float:
        return float(self.process.start @ self.values)

    @cached_property
    def visits(self) -> Floats:
        """Computes the discounted visits to each state, d = start (I - γP)⁻¹."""
        return np.maximum(self.solve(self.process.start, transposed=True), 0.0)

    @cached_property
    def advantages(self) -> Floats:
        process = self.process
        return (process.rewards + process.expected(self.values) - self.values[:, None]) * process.available

    @cached_property
    def error(self) -> float:
        """Bounds the error of every state's value by h times the Bellman residual, with its rounding."""
        process = self.process
        residual = np.abs((self.policy * self.advantages).sum(axis=1)).max()
        size = (self.policy * np.abs(process.rewards)).sum(axis=1).max() + np.abs(self.values).max()
        return float(process.duration * (residual + process.roundoff * size))

    @property
    def is_solved(self) -> bool:
        """Says whether the value is precise. The linear solver gives up on the hardest graphs."""
        return bool(self.error <= PRECISE * np.abs(self.values).max())


def blend(first: Evaluation, second: Evaluation, weight: float) -> Floats:
    """Finds the policy whose visit counts mix those of `first` and `second`, with this weight on `second`."""
    counts = (1 - weight) * first.visits[:, None] * first.policy
    counts = counts + weight * second.visits[:, None] * second.policy
    total = counts.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(counts, total, out=first.policy.copy(), where=total > 1e-250))


@dataclass(frozen=True)
class Optimum:
    """It holds a deterministic policy, whose values are within `error` of `values`.

    No policy, time-varying or not, beats `values + error`.
    """

    policy: Floats
    values: Floats
    value: float
    error: float
    evaluation: Evaluation
    is_solved: bool  # if not, only the bounds that `error` gives may be shown


def maximise(
    process: Process,
    rewards: Floats,
    *,
    allowed: Mask | None = None,
    first: Floats | None = None,
    deadline: Deadline = NEVER,
    accuracy: float = 0.0,
) -> Optimum:
    """Solves to rounding, or until the error is within `accuracy`. When the deadline cuts it short, the
    error bound is larger and still holds.

    Each round sweeps the Bellman operator, then evaluates the greedy policy: roughly while it keeps changing.
    """
    sweeper = _Sweeper(process, rewards, process.available if allowed is None else allowed)
    enough = 0.5 * accuracy / process.duration
    if first is not None and not process.steps:
        sweeper.choices[:] = first.argmax(axis=1)
        paid = sweeper.paid()
        Chain(process, sweeper.policy()).approach(paid, sweeper.values, 1e-3 * np.ptp(paid), 4)
    left, least, idle, ended = 0.0, math.inf, 0, False
    for rounds in range(1, 1000 + len(rewards)):
        change, size = sweeper.sweep(enough, backward=process.layered or rounds % 2 == 1)
        noise = process.roundoff * (size + change)
        # Next to rounding, the change may stop falling before it gets there.
        idle, least = (idle + 1 if least / 2 < change < 1000 * noise else 0), min(least, change)
        if ended := not change > max(enough, noise) or idle > 3:
            break
        if process.steps:
            continue  # one backward sweep is exact, and the next shows it
        if deadline.passed():
            break
        chain, paid = Chain(process, sweeper.policy()), sweeper.paid()
        # A sweep that changes little more than the last evaluation left over has kept the policy.
        settled = change < 2 * left or process.transitions.nnz < _TINY_ENTRIES
        if rounds > _ROUGH_ROUNDS or (settled and "factorise" in process.hints):
            exact, left = chain.solve(paid, near=sweeper.values), 0.0
            if np.isfinite(exact).all():
                sweeper.values = exact
        else:
            aim = max(change * (1e-5 if settled else 0.05), enough / 2)
            left = chain.approach(paid, sweeper.values, aim, (12 if settled else 3) + rounds)
    else:
        change, size = sweeper.sweep(enough, backward=True)
    # Each backup of the last sweep saw values within `change` of the final ones, so that bounds the residual.
    # A backup's rounding is relative to its reward and the values, and a reward that matters is at most twice
    # the largest value.
    error = process.duration * (change + 3 * process.roundoff * (size + change))
    policy, values = sweeper.policy(), sweeper.values
    is_solved = ended and error <= max(PRECISE * size, accuracy)
    return Optimum(
        policy, values, float(process.start @ values), error, Evaluation(process, policy), is_solved
    )


class _Sweeper:
    """It keeps the values so far, and the action that the last sweep chose in each state."""

    def __init__(self, process: Process, rewards: Floats, allowed: Mask) -> None:
        from wmaudit.mdp import sweeps

        self._process, self._improve = process, sweeps.improve
        self._rewards, self._allowed = writable(rewards, float), writable(allowed, bool)
        self.values, self.choices = np.zeros(len(rewards)), np.zeros(len(rewards), np.uint32)
        self._first_rows = np.arange(0, rewards.size, rewards.shape[1])

    def sweep(self, enough: float, *, backward: bool) -> tuple[float, float]:
        """Sweeps the states, and returns the largest change in a value, and the largest value."""
        process, states = self._process, len(self.values)
        entries = len(process.rows[1]) + self._rewards.size

        def over(values: Floats, begin: int, end: int, sweeps: int = 1) -> tuple[float, float]:
            mdp = *process.rows, process.discount, self._rewards, self._allowed
            arguments = *mdp, values, self.choices, begin, end, backward, sweeps, enough, process.roundoff
            return self._improve(*arguments)

        if entries < _SHARED_ENTRIES or process.layered:
            return over(self.values, 0, states, min(1 + _ROUND_ENTRIES // entries, _MOST_SWEEPS))
        # Each half sweeps its own copy once, so the result does not depend on which thread is ahead.
        half, copy = states // 2, self.values.copy()
        low, high = run_jobs(
            [partial(over, self.values, 0, half), partial(over, copy, half, states)], worth_it=True
        )
        self.values[half:] = copy[half:]
        return max(low[0], high[0]), max(low[1], high[1])

    def policy(self) -> Floats:
        policy = np.zeros(self._rewards.shape)
        policy.put(self._first_rows + self.choices, 1.0)
        return policy

    def paid(self) -> Floats:
        return self._rewards.take(self._first_rows + self.choices)


@dataclass(frozen=True)
class Extremes:
    """It holds the best and the worst that any policy does. `worst` maximises the negated rewards."""

    best: Optimum
    worst: Optimum

    @property
    def value_range(self) -> float:
        return max(self.best.value + self.worst.value, 0.0)

    @property
    def error(self) -> float:
        return self.best.error + self.worst.error

    @property
    def ceiling(self) -> Floats:
        return self.best.values + self.best.error

    @property
    def floor(self) -> Floats:
        return -self.worst.values - self.worst.error

    @property
    def largest(self) -> float:
        return float(max(np.abs(self.ceiling).max(), np.abs(self.floor).max()))


def extremes(process: Process, deadline: Deadline = NEVER) -> Extremes:
    sooner = deadline if process.large else deadline.share(0.6)
    best = partial(maximise, process, process.rewards, deadline=sooner)
    worst = partial(maximise, process, -process.rewards, deadline=deadline)
    return Extremes(*run_jobs([best, worst], worth_it=process.large))
