"""The arrays of a finite MDP, and the checks that every source of one passes."""

from collections.abc import Sequence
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


def as_floats(values: Any, what: str) -> Floats:
    check_dense(what, getattr(values, "shape", ()))
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None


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
) -> dict[str, Any]:
    """An MDP's fields, from one entry a transition.

    Repeated successors add up, and rewards are weighted by probability.
    """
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
    return {
        "name": name,
        "states": tuple(states),
        "actions": tuple(actions),
        "transitions": kernel(probability[~ends], row[~ends], successor[~ends], shape),
        "ending": np.bincount(row[ends], probability[ends], size).astype(float).reshape(shape),
        "rewards": rewards.reshape(shape),
        "available": (terms > 0).reshape(shape),
    }


def kernel(probability: Floats, row: Any, successor: Any, shape: tuple[int, ...]) -> Kernel:
    # SciPy keeps the type of the indices, and narrow ones halve what a sweep reads of them.
    places = np.asarray(row, dtype=np.int32), np.asarray(successor, dtype=np.int32)
    return sparse.csr_array((probability, places), shape=(shape[0] * shape[1], shape[0]))
