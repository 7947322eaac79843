"""Bounds that hold for every policy at once: the worst and the best of the plausible MDPs."""

from dataclasses import dataclass

import numpy as np

from wmaudit.audits.logs import sweeps
from wmaudit.audits.logs.plausible import Plausible, exactly
from wmaudit.audits.logs.problem import Problem
from wmaudit.audits.logs.settings import Range
from wmaudit.audits.logs.sweeps import Rows
from wmaudit.mdp.tables import Floats, Indices

_MOST_WORK = 100_000_000  # entries visited in one solve. Stopping early only leaves a bound wider.
_ROUNDING = 1e-9  # of the range of values


@dataclass(frozen=True, eq=False)
class Floor:
    """Lower bounds on one policy's values."""

    value: float
    states: Floats  # then the end of the episode, then the states that have no name
    pairs: Floats


@dataclass(frozen=True, eq=False)
class Bounds:
    choices: Rows
    below: Floor
    above: Floor  # of the negated rewards

    @property
    def interval(self) -> Range:
        return self.below.value, -self.above.value


class Robust:
    def __init__(self, problem: Problem, sets: Plausible) -> None:
        self._problem, self.sets = problem, sets
        self._states = len(problem.log.states)
        self._floor, self._ceiling = problem.value_range
        self.stopped_early = False  # some bound is wider than the log alone makes it

    def bounds(self, choices: Rows) -> Bounds:
        least, most = self.sets.rewards
        below = self._solve(choices, least, (self._floor, self._ceiling))
        return Bounds(choices, below, self._solve(choices, -most, (-self._ceiling, -self._floor)))

    def best_policy(self, default: Floats) -> Floats:
        """The policy with the highest lower bound. It follows `default` where no action beats the floor."""
        actions = default.shape[1]
        best = np.arange(self._states) * actions + default.argmax(axis=1)
        choices = exactly(self._problem.tally.allowed.astype(float))
        self._solve(choices, self.sets.rewards[0], (self._floor, self._ceiling), best=best)
        return np.asarray(np.equal.outer(best % actions, np.arange(actions)), dtype=float)

    def least_gain(self, policy: Bounds, other: Bounds) -> float:
        """A lower bound on J(policy) - J(other), which pays only for the states where the two differ.

        The difference is the value, under `policy`, of the reward (policy - other) · Q of the other.
        """
        low, high = other.below.pairs, -other.above.pairs
        shared = np.minimum(self._surely(policy.choices), self._surely(other.choices))
        gains = (
            sweeps.lowest(policy.choices, low, np.full(self._states, self._floor))
            + sweeps.lowest(other.choices, -high, np.full(self._states, -self._ceiling))
            + (shared * (high - low)).reshape(self._states, -1).sum(axis=1)
        )
        span, known = self._ceiling - self._floor, policy.below.states + other.above.states
        return self._solve(policy.choices, np.zeros(len(low)), (-span, span), bonus=gains, known=known).value

    def _surely(self, choices: Rows) -> Floats:
        return np.bincount(
            choices.targets, choices.mass - choices.spare, self._problem.available.size
        ).astype(float)

    def _solve(
        self,
        choices: Rows,
        rewards: Floats,
        within: Range,
        *,
        bonus: Floats | None = None,
        known: Floats | None = None,
        best: Indices | None = None,
    ) -> Floor:
        (floor, ceiling), sets, discount = within, self.sets, self._problem.settings.discount
        unnamed = self._problem.states > self._states
        values = np.r_[np.full(self._states, floor), 0.0, floor * unnamed] if known is None else known
        work = int(np.diff(sets.moves.starts)[choices.targets].sum()) + self._states
        # A large problem has wide bounds, whose last digits are not worth the sweeps.
        settled = np.clip(1e-8 * work, 1e-7, 1e-2) * (ceiling - floor) * max(1 - discount, 1e-2)
        pairs, has_settled = sweeps.raise_bounds(
            sets.moves,
            sets.support,
            choices,
            rewards,
            np.zeros(self._states) if bonus is None else bonus,
            values,
            np.zeros(0, np.intp) if best is None else best,
            (discount, floor, ceiling, float(settled)),
            max(_MOST_WORK // work, 200),
        )
        self.stopped_early |= not has_settled
        anywhere = min(values[: self._states].min(), floor if unnamed else ceiling)
        value = float(sweeps.lowest(sets.start, values, np.array([anywhere]))[0])
        return Floor(max(value - _ROUNDING * (ceiling - floor), floor), values, pairs)
