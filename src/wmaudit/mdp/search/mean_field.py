"""Annealing for large pairs: the policies follow a cooling softmax, their values and visits by sweeps."""

import math
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.process import writable
from wmaudit.mdp.search.ascent import Goal
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.threads import each
from wmaudit.mdp.witness import Point

_COOLING = 60
_SETTLING = 0.15  # the last part of a run, in which the steps shrink so that the two functions end level


class _Follower:
    """One policy, with estimates of its values and visits on both sides."""

    def __init__(self, point: Point) -> None:
        from wmaudit.mdp.search import soft_sweeps

        self._sweeps, self._sides = soft_sweeps, [side.process for side in point.sides]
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
        found = self._sweeps.respond(*problem, *estimates, *schedule)
        self._carry(known=False)
        return found

    def result(self) -> Floats:
        return np.asarray(self.policy / self.policy.sum(axis=1, keepdims=True))

    def _carry(self, *, known: bool) -> None:
        for side, visits, arriving in zip(self._sides, self.visits, self._arriving, strict=True):
            self._sweeps.carry(side.rows, side.discount, self._start, self.policy, visits, arriving, known)


class MeanField:
    """It keeps its multipliers from run to run."""

    def __init__(self, goal: Goal, floor: float, multiplier: float) -> None:
        # Compiled here, and not on a thread that Ctrl-C cannot reach.
        import_module("wmaudit.mdp.search.soft_sweeps")
        self._goal, self._floor = goal, floor
        self._multiplier, self._push = multiplier, 0.0

    @property
    def _weights(self) -> Floats:
        """Of each policy's value on each side, in the Lagrangian."""
        weights = self._multiplier * self._goal.weights[0] + (1 - self._multiplier) * self._goal.weights[1]
        weights[-1, 1] += self._push
        return np.asarray(weights)

    def stakes(self, points: list[Point]) -> float:
        """About how much the choices of action are worth to the Lagrangian, to first order."""
        total = 0.0
        for weights, point in zip(self._weights, points, strict=True):
            slopes = point.on_both_sides(lambda side: side.visits[:, None] * side.advantages)
            total += float(np.abs(weights[0] * slopes[0] + weights[1] * slopes[1]).mean(axis=1).sum())
        return total

    def cool(
        self, points: list[Point], heat: float, step: float, sweeps: int, deadline: Deadline
    ) -> tuple[list[Floats], bool]:
        """The policies at the end, and whether the run was hurried in order to end by the deadline.

        `heat` is the first temperature, as a change in the goal if it applied at every visit.
        """
        threaded = points[0].sides[0].process.transitions.nnz > 30_000
        followers = each([partial(_Follower, point) for point in points], worth_it=threaded)
        temperature = heat * len(points) / sum(follower.visits.sum() for follower in followers)
        parting = self._goal.weights[0] - self._goal.weights[1]
        allowed, progress, hurried = deadline.remaining, 0.0, False
        for sweep in range(1, sweeps + 1):
            cooled = temperature / _COOLING ** min(progress / (1 - _SETTLING), 1.0)
            damped = step * min(1.0, 0.2 + 0.8 * (1 - progress) / _SETTLING)
            jobs = [
                partial(follower.step, weights, own, cooled, damped)
                for follower, weights, own in zip(followers, self._weights, parting, strict=True)
            ]
            self._rebalance(np.array(each(jobs, worth_it=threaded)))
            if deadline.passed():
                return [follower.result() for follower in followers], True
            spent = 1 - deadline.remaining / allowed if 0 < allowed < math.inf else 0.0
            # Only a run that is clearly behind follows the clock, and from then on it is not reproducible.
            hurried |= spent > sweep / sweeps + 0.05
            progress = min(max(sweep / sweeps, spent * hurried), 1.0)
        return [follower.result() for follower in followers], hurried

    def _rebalance(self, found: Floats) -> None:
        """Half of Newton's step toward the multipliers at which the softmax would level the two functions."""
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
