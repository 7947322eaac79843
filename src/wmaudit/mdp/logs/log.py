"""A log as arrays with its episodes in order, its counts, and the model that they fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.kernels import kernel
from wmaudit.mdp.model import END, Floats, Kernel, Mask, positions
from wmaudit.mdp.process import Process

MOST_PAIRS = 2_000_000  # the audit holds dozens of tables of states by actions
CONTINUOUS = (
    "This audit counts visits to discrete states and actions. For continuous ones, give your model as "
    "`wmaudit logs FILE --model FILE.py:NAME`, or give `audit_agent` a `wmaudit.Log` as its reference."
)

# The error for a row, which is numbered as in the source.
Blame = Callable[[int, str], InputError]

# A fitted model may loop for ever where the truth does not, and then has no value at discount 1.
LARGEST_DISCOUNT = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class Log:
    name: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    state: Array
    action: Array
    reward: Floats
    successor: Array  # END where the episode terminated
    first: Mask | None = None  # each episode's first row; None if the rows do not form episodes
    declared_states: int | None = None  # by the source itself
    assumed: dict[str, str] = field(default_factory=dict)  # in reading it

    @property
    def rows(self) -> int:
        return len(self.state)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @cached_property
    def pair(self) -> Array:
        return np.asarray(self.state * np.int32(len(self.actions)) + self.action)

    @cached_property
    def outcome(self) -> Array:
        """Gives each row's successor, where ending the episode is one more after the last state."""
        return np.where(self.successor == END, np.int32(len(self.states)), self.successor)

    @cached_property
    def by_pair(self) -> Array:
        """Lists the rows of the first pair in order, then those of the second, and so on."""
        return np.argsort(self.pair, kind="stable").astype(np.int32)

    @cached_property
    def entered(self) -> Mask:
        """Marks the states in which some episode was still running."""
        seen = np.zeros(len(self.states) + 1, dtype=bool)
        seen[self.state] = seen[self.successor] = True
        return seen[:-1]

    def place(self, row: Any) -> str:
        return f"action {self.actions[self.action[row]]!r} in state {self.states[self.state[row]]!r}"

    def only(self, rows: Array) -> "Log":
        return replace(
            self, **{name: getattr(self, name)[rows] for name in ("state", "action", "reward", "successor")}
        )

    def relabelled(self, states: tuple[str, ...], actions: tuple[str, ...]) -> "Log":
        state, action = positions(self.states, states), positions(self.actions, actions)
        return replace(
            self,
            states=states,
            actions=actions,
            state=state[self.state],
            action=action[self.action],
            successor=np.append(state, np.int32(END))[self.successor],
        )


def in_episodes(log: Log, episode: Array, step: Floats | None, blame: Blame) -> Log:
    """Sorts a log into its episodes, and checks that each is one unbroken path."""
    order = None
    if step is not None and ((np.diff(step) < 0) | (np.diff(episode) != 0)).any():
        order = np.lexsort((step, episode))
    elif (episode[1:] < episode[:-1]).any():
        order = np.argsort(episode, kind="stable")
    if order is not None:
        log, episode = log.only(order), episode[order]
    continues = episode[1:] == episode[:-1]
    for at in np.flatnonzero(continues & (log.successor[:-1] != log.state[1:]))[:1]:
        before = log.successor[at]
        cause = "had terminated" if before == END else f"led to state {log.states[before]!r}"
        raise blame(
            int(at + 1 if order is None else order[at + 1]),
            f"the step before it in its episode {cause}. Rows are missing, repeated or out of order, or "
            "two episodes share a name. Add a column `step` to order them, or give the start distribution "
            "(--start) to use the rows as separate transitions",
        )
    return replace(log, first=np.r_[True, ~continues])


@kernel()
def returns_to_go(reward: Floats, last: Array, discount: float) -> Floats:
    """Computes the logged part of the return from each row on. `last` marks each episode's last row."""
    returns, ahead = np.empty(len(reward)), 0.0
    for row in range(len(reward) - 1, -1, -1):
        ahead = reward[row] + (0.0 if last[row] else discount * ahead)
        returns[row] = ahead
    return returns


@dataclass(frozen=True, eq=False)
class Counts:
    outcomes: Kernel  # [S * A, S + 1] counts, where the last column is the end of the episode
    reward_sums: Floats  # [S, A]
    available: Mask  # [S, A], as far as is declared

    @staticmethod
    def of(log: Log, available: Mask, rows: Any = slice(None)) -> "Counts":
        pair, size = log.pair[rows], available.size
        outcomes = sparse.csr_array(
            (np.ones(len(pair)), (pair, log.outcome[rows])), shape=(size, len(log.states) + 1)
        )
        sums = np.bincount(pair, log.reward[rows], size).astype(float)
        return Counts(outcomes.copy(), sums.reshape(log.shape), available)  # a copy frees the summed entries

    def without(self, part: "Counts") -> "Counts":
        rest = sparse.csr_array(self.outcomes - part.outcomes)
        return Counts(rest, self.reward_sums - part.reward_sums, self.available)

    @cached_property
    def visits(self) -> Floats:
        return np.asarray(self.outcomes.sum(axis=1)).reshape(self.available.shape)

    @cached_property
    def frequencies(self) -> Kernel:
        return sparse.csr_array(sparse.diags_array(1 / np.maximum(self.visits.ravel(), 1)) @ self.outcomes)

    @cached_property
    def allowed(self) -> Mask:
        """Marks the actions that were tried in each state or, where none was, the one most used elsewhere."""
        favourite = np.where(self.available, self.visits.sum(axis=0), -1).argmax(axis=1)
        fallback = np.equal.outer(favourite, np.arange(self.visits.shape[1]))
        return np.where(self.visits.any(axis=1, keepdims=True), self.visits > 0, fallback)

    @cached_property
    def logging_policy(self) -> Floats:
        weights = np.where(self.visits.any(axis=1, keepdims=True), self.visits, self.allowed)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def fitted(self, start: Floats, discount: float, untried: float = 0.0) -> Process:
        """Fits the maximum-likelihood model. A pair never tried ends the episode and pays `untried`."""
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
