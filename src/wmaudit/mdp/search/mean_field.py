"""Annealing for large pairs: the policies follow a cooling softmax, their values and visits by sweeps."""

import time
from functools import partial
from typing import Any

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.model import Floats
from wmaudit.mdp.process import writable
from wmaudit.mdp.search.ascent import Goal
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
        arguments: Any = reference.rows, model.rows, reference.discount, *tables, self._start
        arguments += (
            self.policy,
            self.values,
            self.visits,
            self._arriving,
            weights,
            parting,
            temperature,
            step,
        )
        found = self._sweeps.respond(*arguments)
        self._carry(known=False)
        return found

    def _carry(self, *, known: bool) -> None:
        for side, visits, arriving in zip(self._sides, self.visits, self._arriving, strict=True):
            self._sweeps.carry(side.rows, side.discount, self._start, self.policy, visits, arriving, known)


def cool(
    goal: Goal, floor: float, points: list[Point], heat: float, step: float, sweeps: int, deadline: Deadline
) -> tuple[list[Floats], bool]:
    """The policies at the end, and whether the run was hurried in order to end by the deadline.

    `heat` is the first temperature, as a change in the goal if it applied at every visit.
    """
    began, allowed = time.monotonic(), deadline.remaining
    threaded = points[0].sides[0].process.transitions.nnz > 30_000
    followers = each([partial(_Follower, point) for point in points], worth_it=threaded)
    temperature = heat * len(points) / sum(follower.visits.sum() for follower in followers)
    parting = goal.weights[0] - goal.weights[1]
    multiplier, push, progress, hurried = 0.5, 0.0, 0.0, False
    for sweep in range(1, sweeps + 1):
        cooled = temperature / _COOLING ** min(progress / (1 - _SETTLING), 1.0)
        damped = step * min(1.0, 0.2 + 0.8 * (1 - progress) / _SETTLING)
        weights = goal.weights[1] + multiplier * parting
        weights[-1, 1] += push
        jobs = [
            partial(follower.step, weights[index], parting[index], cooled, damped)
            for index, follower in enumerate(followers)
        ]
        found = np.array(each(jobs, worth_it=threaded))
        apart = goal.offsets[0] - goal.offsets[1] + (parting * found[:, :2]).sum() + found[:, 2].sum()
        # Newton's step toward the multiplier at which the softmax would level the two functions.
        change = np.clip(-0.5 * apart / (found[:, 3].sum() + 1e-300), -0.05, 0.05)
        multiplier = float(np.clip(multiplier + change, 0, 1))
        if floor > -np.inf:
            change = np.clip((floor - found[-1, 1]) / (found[-1, 3] + 1e-300), -0.05, 0.05)
            push = max(push + float(change), 0.0)
        spent = (time.monotonic() - began) / (allowed + 1e-9)
        if deadline.passed():
            return [follower.policy for follower in followers], True
        # Only a run that is clearly behind follows the clock, and from then on it is not reproducible.
        hurried |= spent > sweep / sweeps + 0.05
        progress = min(max(sweep / sweeps, spent * hurried), 1.0)
    return [follower.policy for follower in followers], hurried
