"""A finite MDP without its discount, stored sparsely, and the checks that every source of one passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from wmaudit.core.errors import InputError
from wmaudit.core.sizes import check_dense

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Kernel: TypeAlias = "sparse.csr_array[np.float64, tuple[int, int]]"

EPSILON = float(np.finfo(float).eps)
END = -1  # the successor of a transition that ends the episode
LARGEST_REWARD = 1e100
_MOST_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """States, actions, transitions and rewards. Make one with `MDP.from_arrays` or `read_mdp`.

    `states`, `actions`, `rewards`, `available` and `start` may be read. The other fields and the constructor
    are not public.
    """

    name: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    transitions: Kernel  # row s * A + a holds the next states of (s, a)
    ending: Floats  # [S, A]: the chance that the episode ends, which the row lacks
    rewards: Floats  # [S, A], expected
    available: Mask  # [S, A]; a state with no action is terminal
    start: Floats | None = None

    @staticmethod
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        layout: str | None = None,
        start: ArrayLike | None = None,
        states: Sequence[object] | None = None,
        actions: Sequence[object] | None = None,
        state_indices: ArrayLike | None = None,
        action_indices: ArrayLike | None = None,
    ) -> MDP:
        """An MDP from dense or sparse arrays.

        The layout "quantecon" is (S, A, S), or one row a pair with `state_indices` and `action_indices`.
        The layout "pymdptoolbox" is (A, S, S), or a list of sparse matrices. It must be named only when
        S = A. Rewards are (S,), (S, A) or shaped like the transitions; -inf marks an action unavailable.
        """
        from wmaudit.mdp.readers.arrays import read_arrays

        labels, pairs = (states, actions), (state_indices, action_indices)
        return read_arrays("arrays", transitions, rewards, layout, start, labels, pairs)

    def with_rewards(self, rewards: ArrayLike) -> MDP:
        """The same dynamics with other rewards, (S,) or (S, A): the other side of a reward-hacking audit."""
        table = as_floats(rewards, "The rewards")
        if table.shape not in (self.rewards.shape, self.rewards.shape[:1]):
            raise InputError(f"The rewards have shape {table.shape}, and the MDP needs {self.rewards.shape}.")
        table = np.where(self.available, table.reshape(len(self.states), -1), 0.0)
        if not (np.abs(table) <= LARGEST_REWARD).all():
            raise InputError("The rewards must be finite.")
        return replace(self, name=f"{self.name} with other rewards", rewards=table)

    def __repr__(self) -> str:
        return f"<wmaudit.mdp.MDP {self.name}: {len(self.states)} states, {len(self.actions)} actions>"


def as_floats(values: Any, what: str) -> Floats:
    check_dense(what, getattr(values, "shape", ()))
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None


def checked_number(value: Any, what: str, low: float, high: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not low <= float(value) <= high
        or math.isinf(value)
    ):
        allowed = f"a finite number, {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{what} must be {allowed}, not {value!r}.")
    return float(value)


def sums_to_one(total: Any, terms: Any) -> Any:
    """Whether probabilities printed with six digits could have this sum."""
    return np.abs(total - 1) <= np.clip(5.01e-7 * terms, 1e-5, 1e-3)


def normaliser(total: Any, terms: Any) -> Any:
    """What to divide by. A sum that is 1 but for rounding is left, so that 0.7 stays exactly as written."""
    return np.where(np.abs(total - 1) <= EPSILON * terms, 1.0, total)


def distribution(values: ArrayLike, size: int, what: str) -> Floats:
    weights = as_floats(values, what)
    if weights.shape != (size,):
        raise InputError(f"{what} has shape {weights.shape}, and there are {size} states.")
    if not (weights >= 0).all():
        raise InputError(f"{what} has a probability that is negative or not a number.")
    if not sums_to_one(weights.sum(), size):
        raise InputError(f"{what} sums to {weights.sum():.7g}, not 1.")
    return np.asarray(weights / normaliser(weights.sum(), min(size, 8)))


def check_size(name: str, states: int, actions: int) -> None:
    if states * actions > _MOST_PAIRS:
        raise InputError(
            f"{name} has {states:,} states and {actions:,} actions. The limit is {_MOST_PAIRS:,} pairs."
        )


def from_transitions(
    name: str,
    states: Sequence[str],
    actions: Sequence[str],
    *,
    state: Indices,
    action: Indices,
    successor: Indices,
    probability: Floats,
    reward: Floats,
) -> MDP:
    """One entry a transition. Repeated successors add up, and rewards are weighted by probability."""
    shape = (len(states), len(actions))
    check_size(name, *shape)
    size, row = shape[0] * shape[1], state * shape[1] + action

    def refuse(pair: int, cause: str) -> InputError:
        where = f"state {states[pair // shape[1]]!r}, action {actions[pair % shape[1]]!r}"
        return InputError(f"{name}: {where}: {cause}.")

    for entry in np.flatnonzero(~(probability >= 0))[:1]:
        raise refuse(row[entry], f"{probability[entry]:g} is no probability")
    for entry in np.flatnonzero(~(np.abs(reward) <= LARGEST_REWARD))[:1]:
        raise refuse(
            row[entry], f"the reward {reward[entry]:g} is not a number of at most {LARGEST_REWARD:g}"
        )
    terms, total = np.bincount(row, minlength=size), np.bincount(row, probability, size)
    wrong = np.flatnonzero((terms > 0) & ~sums_to_one(total, terms))
    if len(wrong):
        others = f" ({len(wrong):,} sums are wrong in all)" if len(wrong) > 1 else ""
        raise refuse(wrong[0], f"the probabilities sum to {total[wrong[0]]:.7g}, not 1{others}")
    if not len(row):
        raise InputError(f"{name} has no transitions.")

    kept = probability > 0
    row, successor, reward = row[kept], successor[kept], reward[kept]
    probability = probability[kept] / normaliser(total, terms)[row]
    lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lowest, row, reward)
    np.maximum.at(highest, row, reward)
    # A reward that is the same for every successor must not pick up rounding from the weights.
    rewards = np.where(lowest == highest, lowest, np.bincount(row, probability * reward, size))
    ends = successor == END
    return MDP(
        name=name,
        states=tuple(states),
        actions=tuple(actions),
        transitions=kernel(probability[~ends], row[~ends], successor[~ends], shape),
        ending=np.bincount(row[ends], probability[ends], size).astype(float).reshape(shape),
        rewards=rewards.reshape(shape),
        available=(terms > 0).reshape(shape),
    )


def kernel(probability: Floats, row: Any, successor: Any, shape: tuple[int, ...]) -> Kernel:
    # SciPy keeps the type of the indices, and narrow ones halve what a sweep reads of them.
    places = np.asarray(row, dtype=np.int32), np.asarray(successor, dtype=np.int32)
    return sparse.csr_array((probability, places), shape=(shape[0] * shape[1], shape[0]))
