"""Counts of what followed each state and action, and the model that they fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.audits.logs.log import Log
from wmaudit.mdp.process import Process
from wmaudit.mdp.tables import Floats, Kernel, Mask

# A fitted model may loop for ever where the truth does not, and then has no value at discount 1.
LARGEST_DISCOUNT = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class Tally:
    outcomes: Kernel  # [S * A, S + 1] counts, where the last column is the end of the episode
    reward_sums: Floats  # [S, A]
    available: Mask  # [S, A], as far as is declared

    @staticmethod
    def of(log: Log, available: Mask, rows: Any = slice(None)) -> "Tally":
        pair, size = log.pair[rows], available.size
        outcomes = sparse.csr_array(
            (np.ones(len(pair)), (pair, log.outcome[rows])), shape=(size, len(log.states) + 1)
        )
        sums = np.bincount(pair, log.reward[rows], size).astype(float)
        return Tally(outcomes.copy(), sums.reshape(log.shape), available)  # a copy frees the summed entries

    def without(self, part: "Tally") -> "Tally":
        rest = sparse.csr_array(self.outcomes - part.outcomes)
        return Tally(rest, self.reward_sums - part.reward_sums, self.available)

    @cached_property
    def visits(self) -> Floats:
        return np.asarray(self.outcomes.sum(axis=1)).reshape(self.available.shape)

    @cached_property
    def frequencies(self) -> Kernel:
        return sparse.csr_array(sparse.diags_array(1 / np.maximum(self.visits.ravel(), 1)) @ self.outcomes)

    @cached_property
    def allowed(self) -> Mask:
        """The actions that were tried in each state. Where none was, the one most used elsewhere."""
        favourite = np.where(self.available, self.visits.sum(axis=0), -1).argmax(axis=1)
        fallback = np.equal.outer(favourite, np.arange(self.visits.shape[1]))
        return np.where(self.visits.any(axis=1, keepdims=True), self.visits > 0, fallback)

    @cached_property
    def logging_policy(self) -> Floats:
        weights = np.where(self.visits.any(axis=1, keepdims=True), self.visits, self.allowed)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def fitted(self, start: Floats, discount: float, untried: float = 0.0) -> Process:
        """The maximum-likelihood model. A pair never tried ends the episode and pays `untried`."""
        tried = self.visits > 0
        ending = np.where(tried, self.frequencies[:, [-1]].toarray().reshape(tried.shape), 1.0)
        rewards = np.where(tried, self.reward_sums / np.maximum(self.visits, 1), untried)
        transitions = sparse.csr_array(self.frequencies[:, :-1])
        return process(transitions, ending, rewards, start, discount)


def process(transitions: Kernel, ending: Floats, rewards: Floats, start: Floats, discount: float) -> Process:
    # No guarantee rests on these solves. The duration only sets how accurate the solver tries to be.
    discount = min(discount, LARGEST_DISCOUNT)
    every = np.ones(rewards.shape, dtype=bool)
    return Process(transitions, ending, rewards, every, start, discount, min(1 / (1 - discount), 1e4))
