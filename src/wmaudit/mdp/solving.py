"""Evaluating and optimising policies. Each result carries an error bound from its Bellman residual."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import bicgstab, splu

from wmaudit.mdp.clock import NEVER, Deadline
from wmaudit.mdp.model import Floats, Mask
from wmaudit.mdp.process import DENSE_STATES, Process, greedy_policy, uniform_policy

_ITERATIVE_STATES = 700


class Evaluation:
    """One stationary policy in one process. The linear system is factorised once, for all that follows."""

    def __init__(self, process: Process, policy: Floats) -> None:
        self.process, self.policy = process, policy
        states = len(policy)
        self._dense: Any = None
        self._factors: Any = None
        if process.dense is not None:
            flow = (policy[:, None, :] @ process.dense)[:, 0]
        else:
            sparse_flow = process.flow(policy)
            crowded = states <= 2000 and sparse_flow.nnz > states**2 / 25 and not process.layered
            if states > DENSE_STATES and not crowded:
                self._system = sparse.csr_array(sparse.eye_array(states) - process.discount * sparse_flow)
                return
            flow = sparse_flow.toarray()
        self._dense = lapack.dgetrf(np.eye(states) - process.discount * flow)[:2]

    def solve(self, right: Floats, *, transposed: bool = False) -> Floats:
        """x with (I - γP) x = right, or with the transposed system."""
        if self._dense is not None:
            return np.asarray(lapack.dgetrs(self._dense[0], self._dense[1], right, trans=int(transposed))[0])
        process = self.process
        if len(right) > _ITERATIVE_STATES and not process.layered and "factorise" not in process.hints:
            if (solution := self._iterate(right, transposed)) is not None:
                return solution
            # Graphs that mix too slowly for BiCGSTAB, such as grids, are the ones that factorise cheaply.
            process.hints.add("factorise")
        if self._factors is None:
            order: Any = "NATURAL" if process.layered else "COLAMD"
            self._factors = splu(self._system.T, permc_spec=order)
        return np.asarray(self._factors.solve(right, trans="N" if transposed else "T"))

    def _iterate(self, right: Floats, transposed: bool) -> Floats | None:
        system: Any = self._system.T if transposed else self._system
        scale = np.abs(right).max()
        if scale == 0:
            return np.zeros_like(right)
        # BiCGSTAB breaks down on a right side with few nonzeros, unless it starts somewhere generic.
        guess = np.cos(np.arange(len(right), dtype=float))
        with np.errstate(all="ignore"):
            solution = scale * bicgstab(system, right / scale, guess, rtol=1e-14, maxiter=200)[0]
            residual = np.abs(system @ solution - right).max()
            return solution if residual <= 1e-11 * scale * self.process.duration else None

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
        """Discounted visits to each state."""
        return np.maximum(self.solve(self.process.start, transposed=True), 0.0)

    @cached_property
    def advantages(self) -> Floats:
        process = self.process
        return (process.rewards + process.expected(self.values) - self.values[:, None]) * process.available

    @cached_property
    def error(self) -> float:
        """No state's true value is further than this from `values`."""
        process = self.process
        residual = np.abs((self.policy * self.advantages).sum(axis=1)).max()
        size = (self.policy * np.abs(process.rewards)).sum(axis=1).max() + np.abs(self.values).max()
        return float(process.duration * (residual + process.roundoff * size))


@dataclass(frozen=True)
class Optimum:
    """A deterministic policy and its values. No policy, time-varying or not, beats `values + error`."""

    policy: Floats
    values: Floats
    value: float
    error: float
    evaluation: Evaluation


def maximise(
    process: Process,
    rewards: Floats,
    *,
    allowed: Mask | None = None,
    first: Floats | None = None,
    deadline: Deadline = NEVER,
) -> Optimum:
    """Policy iteration. When the deadline cuts it short, the error bound is larger and still holds."""
    allowed = process.available if allowed is None else allowed
    if process.steps:
        first = _backward_induction(process, rewards, allowed)
    policy = greedy_policy(rewards, allowed) if first is None else first
    rounds = 0
    while True:
        evaluation = Evaluation(process, policy)
        values = evaluation.values_of(rewards)
        gains = np.where(allowed, rewards + process.expected(values) - values[:, None], -np.inf)
        noise = process.roundoff * (np.abs(rewards) + np.abs(values).max())
        residual = np.abs(gains[policy > 0]).max()
        improves = (gains - noise).max(axis=1) > 2 * residual
        rounds += 1
        if not improves.any() or rounds > 1000 + len(values) or deadline.passed():
            slack = max((gains + noise).max(), residual + noise[policy > 0].max())
            value = float(process.start @ values)
            return Optimum(policy, values, value, float(process.duration * slack), evaluation)
        # Sweeps cost far less than a solve, and carry a distant reward many states back in one round.
        ahead = gains + values[:, None]
        for _ in range(20 if 2 <= rounds < 200 else 0):
            ahead = np.where(allowed, rewards + process.expected(ahead.max(axis=1)), -np.inf)
        switches = (ahead - noise).max(axis=1) > ahead[policy > 0]
        if not switches.any():
            switches, ahead = improves, gains
        policy = np.where(switches[:, None], greedy_policy(ahead, allowed), policy)


def _backward_induction(process: Process, rewards: Floats, allowed: Mask) -> Floats:
    states, actions = len(rewards) // process.steps, rewards.shape[1]
    values, worth = np.zeros(len(rewards)), rewards.copy()
    for begin in reversed(range(0, len(rewards), states)):
        layer = slice(begin, begin + states)
        ahead = np.asarray(process.transitions[begin * actions : (begin + states) * actions] @ values)
        worth[layer] += process.discount * ahead.reshape(states, actions)
        values[layer] = np.where(allowed[layer], worth[layer], -np.inf).max(axis=1)
    return greedy_policy(worth, allowed)


@dataclass(frozen=True)
class Extremes:
    """The best and the worst that any policy does. `worst` maximises the negated rewards."""

    best: Optimum
    worst: Optimum

    @property
    def spread(self) -> float:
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


def extremes(process: Process, deadline: Deadline = NEVER) -> Extremes:
    best = maximise(process, process.rewards, deadline=deadline.share(0.6))
    return Extremes(best, maximise(process, -process.rewards, deadline=deadline))


def seconds_per_solve(process: Process) -> float:
    began = time.monotonic()
    Evaluation(process, uniform_policy(process.available)).values_of(process.rewards)
    return time.monotonic() - began


def blend(first: Evaluation, second: Evaluation, weight: float) -> Floats:
    """The policy whose visit counts are those of `first` and `second`, mixed with this weight on `second`."""
    counts = (1 - weight) * first.visits[:, None] * first.policy + weight * second.visits[
        :, None
    ] * second.policy
    total = counts.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(counts, total, out=first.policy.copy(), where=total > 1e-250))
