"""The MDPs, start distributions and logging policies that the log does not rule out."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from wmaudit.audits.logs import intervals
from wmaudit.audits.logs.problem import Problem
from wmaudit.audits.logs.sweeps import Rows
from wmaudit.core.arrays import Array
from wmaudit.mdp.tables import Floats, Indices, Kernel

_REWARD_KNOTS = 8


@dataclass(frozen=True, eq=False)
class Plausible:
    """With probability at least the confidence, the truth is in all of these sets at once."""

    moves: Rows  # a row for each pair; the targets are states, then the end of the episode
    support: tuple[Indices, Indices]  # each pair's possible targets, as in a CSR matrix; empty if undeclared
    rewards: tuple[Floats, Floats]  # the least and the most that each pair's mean can be
    start: Rows
    logging_policy: Rows  # a row for each state; the targets are pairs


def plausible(problem: Problem, times: int = 1, known: Plausible | None = None) -> Plausible:
    """With the log's own sets as `known`, those that a like log of `times` the size would give."""
    log, tally, alpha = problem.log, problem.tally, problem.settings.alpha
    if known:
        tally = replace(tally, outcomes=tally.outcomes * times, reward_sums=tally.reward_sums * times)
    # The j-th action to be tried in a state gets 1 / (j (j + 1)) of that state's share, so the number of
    # actions need not be declared. No pair's share is less than that of its state's last.
    tried = np.maximum((tally.visits > 0).sum(axis=1), 1.0)
    share = np.repeat(1 / (problem.states * tried * (tried + 1)), len(log.actions))

    outcomes: Array = np.full(len(share), problem.states + 1)
    actions: Array = np.full(len(log.states), np.inf)
    support = (np.zeros(0, np.intp), np.zeros(0, np.intp))
    if problem.support is not None:
        possible = problem.support.possible
        support = possible.indptr.astype(np.intp), possible.indices.astype(np.intp)
        outcomes, actions = np.diff(support[0]), problem.support.available.sum(axis=1)
    moves = _estimated(
        tally.outcomes, outcomes, alpha("successors") * share, alpha("unseen successors") * share
    )
    radius = intervals.variation_limit(outcomes, tally.visits.ravel(), alpha("total variation") * share)

    low, high = problem.reward_range
    levels = alpha("rewards") / 2 * share
    if known:
        mean = (tally.reward_sums / np.maximum(tally.visits, 1)).ravel()
        kept = np.where(tally.visits.ravel() > 0, times**-0.5, 1.0)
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
    logger = _estimated(_by_pair(tally.visits), actions, half, half)
    return Plausible(moves._replace(budget=radius), support, rewards, start, logger)


def exactly(table: Floats) -> Rows:
    """A known policy, or with one row a known start distribution."""
    rows = _by_pair(table)
    nothing, none = np.zeros(rows.nnz), np.zeros(len(table))
    return Rows(
        rows.indptr.astype(np.intp), rows.indices.astype(np.intp), rows.data, nothing, nothing, none, none
    )


def movable(rows: Rows) -> Floats:
    """The largest total-variation distance from each row's centre to a member of its set."""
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
