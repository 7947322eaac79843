"""Bounds that hold for every policy at once: the worst and the best of the MDPs that the log allows.

The compiled updates find lower bounds; an upper one is that of the negated problem.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wmaudit.core.arrays import Array
from wmaudit.core.kernels import kernel
from wmaudit.mdp.logs import intervals
from wmaudit.mdp.logs.problem import Problem
from wmaudit.mdp.model import Floats, Indices, Kernel, Range

_REWARD_KNOTS = 8  # rewards are shared between this many values a pair, which can only widen their limits

_MOST_WORK = 100_000_000  # entries visited in one solve. Stopping early only leaves a bound wider.
_ROUNDING = 1e-9  # of the range of values


class Rows(NamedTuple):
    """It holds one set of distributions a row: those that moving probability away from `mass` can reach."""

    starts: Indices  # row r holds the entries from starts[r] to starts[r + 1]; with none, anything goes
    targets: Indices
    mass: Floats
    spare: Floats  # how much each entry may lose
    room: Floats  # how much each entry may gain
    unseen: Floats  # how much of each row may go to targets that have no entry
    budget: Floats  # how much of each row may move in all


@kernel(inner=True)
def _sort(keys: Floats, order: Indices, begin: int, end: int) -> None:
    """Sorts both in place by Shell's method. A row nearly in order from the last sweep needs one pass."""
    gap = (end - begin) // 64 + 1
    while gap:
        for at in range(begin + gap, end):
            key, entry, hole = keys[at], order[at], at
            while hole - gap >= begin and keys[hole - gap] > key:
                keys[hole], order[hole] = keys[hole - gap], order[hole - gap]
                hole -= gap
            keys[hole], order[hole] = key, entry
        gap = 0 if gap == 1 else gap // 3 + 1


@kernel(inner=True)
def _lowest(rows: Rows, keys: Floats, order: Indices, row: int, values: Floats, elsewhere: float) -> float:
    """Finds a row's least expected value. `elsewhere` is at most the value of any possible target.

    Probability moves from the best entries to the worst, for as long as the set allows.
    """
    starts, targets, mass, spares, rooms, unseen, budgets = rows
    begin, end = starts[row], starts[row + 1]
    if begin == end:
        return elsewhere
    total, budget = 0.0, float(budgets[row])
    for at in range(begin, end):
        keys[at] = values[targets[order[at]]]
        total += mass[order[at]] * keys[at]
    if budget == 0:
        return total
    _sort(keys, order, begin, end)
    taker, giver = begin - 1, end - 1
    low, room, spare = elsewhere, unseen[row], spares[order[giver]]
    while budget > 0 and taker < giver:
        moved = min(room, spare, budget)
        total -= moved * (keys[giver] - low)
        room, spare, budget = room - moved, spare - moved, budget - moved
        if room <= 0:
            taker += 1
            low, room = keys[taker], rooms[order[taker]]
        else:
            giver -= 1
            spare = spares[order[max(giver, begin)]]
    return total


@kernel()
def lowest(rows: Rows, values: Floats, elsewhere: Floats) -> Floats:
    keys, order, least = np.empty(len(rows.targets)), np.arange(len(rows.targets)), np.empty(len(elsewhere))
    for row in range(len(least)):
        least[row] = _lowest(rows, keys, order, row, values, elsewhere[row])
    return least


@kernel()
def raise_bounds(
    moves: Rows,
    support: tuple[Indices, Indices],
    choices: Rows,
    rewards: Floats,
    bonus: Floats,
    values: Floats,
    best: Indices,
    limits: tuple[float, float, float, float],
    sweeps: int,
) -> tuple[Floats, bool]:
    """Runs robust value iteration in place. If `values` are lower bounds, they are after every single update.

    `values` has one entry a state, then the episode's end, then the states that have no name. A state
    pays `bonus`, and a pair `rewards`. If `best` is not empty, each state takes the best of its `choices`,
    and records it there. Returns a lower bound for each pair, and whether the sweeps were enough to settle.
    """
    discount, floor, ceiling, settled = limits
    move_order, choice_order = np.arange(len(moves.targets)), np.arange(len(choices.targets))
    move_keys, choice_keys = np.empty(len(move_order)), np.empty(len(choice_order))
    worth, states = np.full(len(rewards), floor), len(bonus)
    for sweep in range(sweeps + 1):
        anywhere, rise, last = values.min(), 0.0, sweep == sweeps or settled < 0
        for turn in range(states):
            state = states - 1 - turn if sweep % 2 else turn
            begin, end = choices.starts[state], choices.starts[state + 1]
            if last:
                begin, end = state * len(worth) // states, (state + 1) * len(worth) // states
            for entry in range(begin, end):
                pair, elsewhere = entry if last else choices.targets[entry], anywhere
                if len(support[0]) and support[0][pair] < support[0][pair + 1]:
                    elsewhere = np.inf
                    for possible in range(support[0][pair], support[0][pair + 1]):
                        elsewhere = min(elsewhere, values[support[1][possible]])
                ahead = _lowest(moves, move_keys, move_order, pair, values, elsewhere)
                worth[pair] = min(max(rewards[pair] + discount * ahead, floor), ceiling)
            if last:
                continue
            value = values[state]
            if len(best):
                for entry in range(begin, end):
                    # Switching only on a gain keeps an endless loop from tying with the way out of it.
                    if worth[choices.targets[entry]] > value:
                        value, best[state] = worth[choices.targets[entry]], choices.targets[entry]
            else:
                value = max(
                    value, bonus[state] + _lowest(choices, choice_keys, choice_order, state, worth, floor)
                )
            rise, values[state] = max(rise, min(value, ceiling) - values[state]), min(value, ceiling)
        if last:
            break
        if rise <= settled:
            settled = -1.0
    return worth, settled < 0


@dataclass(frozen=True, eq=False)
class ConfidenceSets:
    """With probability at least the confidence, the truth is in all of these sets at once."""

    moves: Rows  # a row for each pair; the targets are states, then the end of the episode
    support: tuple[Indices, Indices]  # each pair's possible targets, as in a CSR matrix; empty if undeclared
    rewards: tuple[Floats, Floats]  # the least and the most that each pair's mean can be
    start: Rows
    logging_policy: Rows  # a row for each state; the targets are pairs


def confidence_sets(problem: Problem, times: int = 1, known: ConfidenceSets | None = None) -> ConfidenceSets:
    """Builds the log's sets or, given those as `known`, the sets of a like log `times` the size."""
    log, counts, alpha = problem.log, problem.counts, problem.settings.alpha
    if known:
        counts = replace(counts, outcomes=counts.outcomes * times, reward_sums=counts.reward_sums * times)
    # The j-th action to be tried in a state gets 1 / (j (j + 1)) of that state's share, so the number of
    # actions need not be declared. No pair's share is less than that of its state's last.
    tried = np.maximum((counts.visits > 0).sum(axis=1), 1.0)
    share = np.repeat(1 / (problem.states * tried * (tried + 1)), len(log.actions))

    outcomes: Array = np.full(len(share), problem.states + 1)
    actions: Array = np.full(len(log.states), np.inf)
    support = (np.zeros(0, np.intp), np.zeros(0, np.intp))
    if problem.support is not None:
        possible = problem.support.possible
        support = possible.indptr.astype(np.intp), possible.indices.astype(np.intp)
        outcomes, actions = np.diff(support[0]), problem.support.available.sum(axis=1)
    moves = _estimated(
        counts.outcomes, outcomes, alpha("successors") * share, alpha("unseen successors") * share
    )
    radius = intervals.variation_limit(outcomes, counts.visits.ravel(), alpha("total variation") * share)

    low, high = problem.reward_range
    levels = alpha("rewards") / 2 * share
    if known:
        mean = (counts.reward_sums / np.maximum(counts.visits, 1)).ravel()
        kept = np.where(counts.visits.ravel() > 0, times**-0.5, 1.0)
        rewards = mean + kept * (known.rewards[0] - mean), mean + kept * (known.rewards[1] - mean)
    else:
        rewards = (
            intervals.mean_floors(log.reward, log.pair, low, levels, _REWARD_KNOTS),
            -intervals.mean_floors(-log.reward, log.pair, -high, levels, _REWARD_KNOTS),
        )

    if problem.given_start is None:
        half = np.array([alpha("start") / 2])
        start = _estimated(
            sparse.csr_array(times * problem.start_counts[None]), np.array([problem.states]), half, half
        )
    else:
        start = exactly(problem.given_start[None])
    half = np.full(len(log.states), alpha("logging policy") / 2 / problem.states)
    logger = _estimated(_by_pair(counts.visits), actions, half, half)
    return ConfidenceSets(moves._replace(budget=radius), support, rewards, start, logger)


def exactly(table: Floats) -> Rows:
    """Makes the sets of a known policy or, with one row, of a known start distribution."""
    rows = _by_pair(table)
    nothing, none = np.zeros(rows.nnz), np.zeros(len(table))
    return Rows(
        rows.indptr.astype(np.intp), rows.indices.astype(np.intp), rows.data, nothing, nothing, none, none
    )


def variation_radius(rows: Rows) -> Floats:
    """Gives the largest total-variation distance from each row's centre to a member of its set."""
    sizes = np.diff(rows.starts)
    row = np.repeat(np.arange(len(sizes)), sizes)
    spare, room = (np.bincount(row, amounts, len(sizes)) for amounts in (rows.spare, rows.room))
    return np.where(sizes > 0, np.minimum(rows.budget, np.minimum(spare, room + rows.unseen)), 1.0)


def _by_pair(table: Floats) -> Kernel:
    pair = np.flatnonzero(table)
    return sparse.csr_array(
        (table.ravel()[pair], (pair // table.shape[1], pair)), shape=(len(table), table.size)
    )


def _estimated(counts: Kernel, possible: Array, alpha_seen: Floats, alpha_unseen: Floats) -> Rows:
    distinct = np.diff(counts.indptr)
    draws: Floats = np.asarray(counts.sum(axis=1))
    row = np.repeat(np.arange(len(draws)), distinct)
    mass = counts.data / draws[row]
    lower, upper = intervals.probability_limits(counts.data, draws[row], alpha_seen[row])
    unseen = np.where(distinct < possible, intervals.unseen_limit(distinct, draws, alpha_unseen), 0.0)
    starts, targets = counts.indptr.astype(np.intp), counts.indices.astype(np.intp)
    return Rows(starts, targets, mass, mass - lower, upper - mass, unseen, np.ones(len(draws)))


@dataclass(frozen=True, eq=False)
class LowerBounds:
    """It holds lower bounds on one policy's values."""

    value: float
    states: Floats  # then the end of the episode, then the states that have no name
    pairs: Floats


@dataclass(frozen=True, eq=False)
class Bounds:
    choices: Rows
    below: LowerBounds
    above: LowerBounds  # of the negated rewards

    @property
    def interval(self) -> Range:
        return self.below.value, -self.above.value


class Robust:
    def __init__(self, problem: Problem, sets: ConfidenceSets) -> None:
        self._problem, self.sets = problem, sets
        self._states = len(problem.log.states)
        self._floor, self._ceiling = problem.value_range
        self.stopped_early = False  # some bound is wider than the log alone makes it

    def bounds(self, choices: Rows) -> Bounds:
        least, most = self.sets.rewards
        below = self._solve(choices, least, (self._floor, self._ceiling))
        return Bounds(choices, below, self._solve(choices, -most, (-self._ceiling, -self._floor)))

    def best_policy(self, default: Floats) -> Floats:
        """Finds the policy with the highest lower bound, or `default` where no action beats the floor."""
        actions = default.shape[1]
        best = np.arange(self._states) * actions + default.argmax(axis=1)
        choices = exactly(self._problem.counts.allowed.astype(float))
        self._solve(choices, self.sets.rewards[0], (self._floor, self._ceiling), best=best)
        return np.asarray(np.equal.outer(best % actions, np.arange(actions)), dtype=float)

    def least_gain(self, policy: Bounds, other: Bounds) -> float:
        """Bounds J(policy) - J(other) from below, paying only for the states where the two differ.

        The difference is the value, under `policy`, of the reward (policy - other) · Q of the other.
        """
        low, high = other.below.pairs, -other.above.pairs
        shared = np.minimum(self._surely(policy.choices), self._surely(other.choices))
        gains = (
            lowest(policy.choices, low, np.full(self._states, self._floor))
            + lowest(other.choices, -high, np.full(self._states, -self._ceiling))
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
    ) -> LowerBounds:
        (floor, ceiling), sets, discount = within, self.sets, self._problem.settings.discount
        unnamed = self._problem.states > self._states
        values = np.r_[np.full(self._states, floor), 0.0, floor * unnamed] if known is None else known
        work = int(np.diff(sets.moves.starts)[choices.targets].sum()) + self._states
        # A large problem has wide bounds, whose last digits are not worth the sweeps.
        settled = np.clip(1e-8 * work, 1e-7, 1e-2) * (ceiling - floor) * max(1 - discount, 1e-2)
        pairs, has_settled = raise_bounds(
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
        value = float(lowest(sets.start, values, np.array([anywhere]))[0])
        return LowerBounds(max(value - _ROUNDING * (ceiling - floor), floor), values, pairs)
