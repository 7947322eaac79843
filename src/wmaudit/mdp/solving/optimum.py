"""Optimal policies, by modified policy iteration."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.mdp.clock import NEVER, Deadline
from wmaudit.mdp.process import Process, writable
from wmaudit.mdp.solving.chain import Chain
from wmaudit.mdp.solving.evaluation import PRECISE, Evaluation
from wmaudit.mdp.tables import Floats, Mask
from wmaudit.mdp.threads import each

_ROUND_ENTRIES = 100_000  # a round sweeps a small MDP several times, since it has a fixed cost in Python
_MOST_SWEEPS = 16
_TINY_ENTRIES = 2000  # up to here, a precise evaluation costs less than another round
_SHARED_ENTRIES = 500_000  # from here on, half a sweep is worth a thread
_ROUGH_ROUNDS = 60


@dataclass(frozen=True)
class Optimum:
    """A deterministic policy, whose values are within `error` of `values`.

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
    """The values so far, and the action that the last sweep chose in each state."""

    def __init__(self, process: Process, rewards: Floats, allowed: Mask) -> None:
        from wmaudit.mdp.solving import kernels

        self._process, self._improve = process, kernels.improve
        self._rewards, self._allowed = writable(rewards, float), writable(allowed, bool)
        self.values, self.choices = np.zeros(len(rewards)), np.zeros(len(rewards), np.uint32)
        self._first_rows = np.arange(0, rewards.size, rewards.shape[1])

    def sweep(self, enough: float, *, backward: bool) -> tuple[float, float]:
        """The largest change in a value, and the largest value."""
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
        low, high = each(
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
    sooner = deadline if process.large else deadline.share(0.6)
    best = partial(maximise, process, process.rewards, deadline=sooner)
    worst = partial(maximise, process, -process.rewards, deadline=deadline)
    return Extremes(*each([best, worst], worth_it=process.large))
