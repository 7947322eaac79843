"""Branch and bound on the ratio of the two sides' visits to each state.

It bounds the largest and the smallest `λ J1 - (1 - λ) J2` apart, at one λ. That seldom closes the interval,
but one cut covers all of a state's actions, so it gains where there are far too many to subdivide.
"""

import heapq
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from wmaudit.core.kernels import kernel
from wmaudit.mdp.gap.bounds import History, Objective, grid, tabulate
from wmaudit.mdp.model import EPSILON, Floats, Indices, Mask
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.scheduling import Deadline, run_jobs
from wmaudit.mdp.solving import Extremes

# Any prices give a valid bound, so these three only say how fast it falls.
_ROUNDS = 3
_EVENING = 0.7  # how far a new cut's first prices go toward evening out the actions
_STEP = 1.5

_BELIEFS = 25
_MOST_SWEEP_ENTRIES = 300_000  # beyond this, too few nodes fit in a minute to gain anything
_MOST_BYTES = 100e6  # for each direction
_STEP_WORK = 3e7


class BeliefMDP(NamedTuple):
    """It is the MDP whose states are (state, belief)."""

    starts: Indices
    places: Indices
    chances: Floats
    available: Mask
    rewards: Floats  # [side, state, action]
    start: Floats
    beliefs: Floats
    duration: float
    sweeps: int


@kernel(nogil=True, error_model="numpy", fastmath={"contract"}, inner=True)
def _back_up(
    mdp: BeliefMDP, table: Floats, prices: Floats, limits: Floats, greedy: Indices, slopes: Floats
) -> float:
    """Makes one sweep, and returns the largest rise, which bounds the Bellman residual of the new table."""
    beliefs, (states, actions) = mdp.beliefs, mdp.available.shape
    size, rise = len(beliefs), 0.0
    best, worth = np.empty(size), np.empty(size)
    for state in range(states - 1, -1, -1):
        for at in range(size):
            best[at] = -np.inf
        for action in range(actions):
            if not mdp.available[state, action]:
                continue
            price, row = prices[state, action], state * actions + action
            base = mdp.rewards[1, state, action] - price * limits[state, 0 if price > 0 else 1]
            tilt = mdp.rewards[0, state, action] - mdp.rewards[1, state, action] + price
            for at in range(size):
                worth[at] = base + tilt * beliefs[at]
            for entry in range(mdp.starts[row], mdp.starts[row + 1]):
                for at in range(size):
                    place = np.uintp(mdp.places[entry, at])
                    worth[at] += mdp.chances[entry, at, 0] * table[place]
                    worth[at] += mdp.chances[entry, at, 1] * table[place + np.uintp(1)]
            for at in range(size):
                if worth[at] > best[at]:
                    best[at], greedy[state, at] = worth[at], action
            left, right = size // 4, size - 1 - size // 4
            slopes[state, action] = (worth[right] - worth[left]) / (beliefs[right] - beliefs[left])
        for at in range(size):
            rise = max(rise, best[at] - table[state * size + at])
            table[state * size + at] = best[at]
    return rise


@kernel(nogil=True, error_model="numpy", inner=True)
def _occupy(mdp: BeliefMDP, greedy: Indices) -> Floats:
    """Estimates the greedy policy's visits to each [state, action], and their sum of beliefs."""
    (states, actions), size = mdp.available.shape, len(mdp.beliefs)
    waiting, totals = np.zeros(states * size), np.zeros((2, states, actions))
    for state in range(states):
        waiting[state * size + size // 2] = mdp.start[state]
    for _ in range(mdp.sweeps):
        for state in range(states):
            for at in range(size):
                mass, action = waiting[state * size + at], greedy[state, at]
                if mass < 1e-7:
                    continue
                waiting[state * size + at] = 0.0
                totals[0, state, action] += mass
                totals[1, state, action] += mass * mdp.beliefs[at]
                row = state * actions + action
                for entry in range(mdp.starts[row], mdp.starts[row + 1]):
                    waiting[mdp.places[entry, at]] += mass * mdp.chances[entry, at, 0]
                    waiting[mdp.places[entry, at] + 1] += mass * mdp.chances[entry, at, 1]
    return totals


@kernel(nogil=True, error_model="numpy", inner=True)
def _ends(slopes: Floats, available: Mask) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for action in range(len(slopes)):
        if available[action]:
            low, high = min(low, slopes[action]), max(high, slopes[action])
    return low, high


@kernel(nogil=True, error_model="numpy")
def bound_node(
    mdp: BeliefMDP, table: Floats, prices: Floats, limits: Floats, cut_state: int, raised: bool
) -> tuple[float, int, float]:
    """Computes the history bound for one node of the search over visit ratios.

    A stationary policy takes each action of a state with the same chance on both sides, so the mean belief
    with which it takes that action is the state's own. A node confines that mean to `limits`. The limits
    enter the backup through a price on each action, and any prices give a valid bound.

    Returns the bound before rounding, and the state and belief at which to cut next, or the state -1.

    The table and prices are the parent's, and are improved in place. `cut_state` is the one whose lower limit
    was just `raised`, or whose upper one was lowered.
    """
    (states, actions), size = mdp.available.shape, len(mdp.beliefs)
    greedy, slopes = np.zeros((states, size), np.intp), np.zeros((states, actions))
    _back_up(mdp, table, prices, limits, greedy, slopes)
    if cut_state >= 0:
        # Prices that even out the actions' slopes leave nothing to gain by choosing them according to belief.
        low, high = _ends(slopes[cut_state], mdp.available[cut_state])
        for action in range(actions):
            if mdp.available[cut_state, action]:
                prices[cut_state, action] += _EVENING * (
                    (high if raised else low) - slopes[cut_state, action]
                )
    bound, most, next_state, next_belief = np.inf, 0.0, -1, 0.5
    for turn in range(_ROUNDS):
        rise = value = most = 0.0
        for _ in range(mdp.sweeps):
            rise = _back_up(mdp, table, prices, limits, greedy, slopes)
        for state in range(states):
            value += mdp.start[state] * table[state * size + size // 2]
        bound = min(bound, value + mdp.duration * rise)
        visits, sums = _occupy(mdp, greedy)
        for state in range(states):
            total = mean = apart = 0.0
            for action in range(actions):
                total += visits[state, action]
                mean += sums[state, action]
            if total == 0:
                continue
            least, greatest = limits[state, 0], limits[state, 1]
            mean = min(max(mean / total, 0.8 * least + 0.2 * greatest), 0.2 * least + 0.8 * greatest)
            for action in range(actions):
                apart += abs(sums[state, action] - mean * visits[state, action])
                slopes[state, action] -= prices[state, action]
            low, high = _ends(slopes[state], mdp.available[state])
            gain = (high - low) * min(apart, total * (greatest - least) / 5)
            if gain > most:
                most, next_state, next_belief = gain, state, mean
            for action in range(actions if turn < _ROUNDS - 1 else 0):
                # A subgradient step. A price's sign says which limit it enforces.
                step = _STEP * (high - low) / total / np.sqrt(1 + turn)
                price, own = prices[state, action], sums[state, action]
                above = price - step * (own - least * visits[state, action])
                below = price - step * (own - greatest * visits[state, action])
                prices[state, action] = above if above > 0 else min(below, 0.0)
    return bound, next_state, next_belief


def _sweeps(pair: Pair, history: History) -> int:
    return 1 if pair.reference.steps else int(1.2 * history.duration) + 1


def suits(pair: Pair, history: History) -> bool:
    return (
        max(len(history.joint.targets), pair.available.size) * _sweeps(pair, history) <= _MOST_SWEEP_ENTRIES
    )


@dataclass(order=True)
class _Node:
    negated_bound: float
    state: int = field(compare=False)
    belief: float = field(compare=False)
    table: Floats = field(compare=False)
    prices: Floats = field(compare=False)
    limits: Floats = field(compare=False)


class _Direction:
    def __init__(self, mdp: BeliefMDP, objective: Objective) -> None:
        self._belief_mdp, self._objective = mdp, objective
        limits = np.tile([0.0, 1.0], (len(mdp.start), 1))
        ceiling = float(mdp.start @ objective.table[:, _BELIEFS // 2]) + self._noise(0.0)
        root = _Node(-ceiling, -1, 0.5, objective.table.ravel(), np.zeros(mdp.available.shape), limits)
        # The root's table starts far from its solution.
        self._heap = [self._child(self._child(self._child(root, False), False), False)]
        self._room = int(_MOST_BYTES / (root.table.nbytes + root.prices.nbytes + limits.nbytes + 600))
        self._dropped = -np.inf

    @property
    def upper(self) -> float:
        return max(-self._heap[0].negated_bound, self._dropped)

    def _noise(self, more: float) -> float:
        roundoff = self._objective.roundoff + EPSILON * len(self._belief_mdp.start)
        return (self._belief_mdp.duration + 1) * roundoff * (self._objective.size + more)

    def _child(self, parent: _Node, raised: bool, state: int = -1) -> _Node:
        table, prices, limits = parent.table.copy(), parent.prices.copy(), parent.limits.copy()
        if state >= 0:
            limits[state, 0 if raised else 1] = parent.belief
        bound, state, belief = bound_node(self._belief_mdp, table, prices, limits, state, raised)
        bound += self._noise(
            4 * self._belief_mdp.duration * max(np.abs(prices).max(), np.abs(parent.prices).max())
        )
        negated = -bound if -bound > parent.negated_bound else parent.negated_bound
        return _Node(negated, state, belief, table, prices, limits)

    def branch(self, splits: int, deadline: Deadline) -> bool:
        """Splits the nodes with the highest bounds, and returns whether there is more to gain."""
        heap = self._heap
        for _ in range(splits):
            parent = heap[0]
            if parent.state < 0 or -parent.negated_bound <= self._dropped:
                return False
            if deadline.passed():
                break
            first, second = (self._child(parent, raised, parent.state) for raised in (False, True))
            heapq.heapreplace(heap, first)
            heapq.heappush(heap, second)
            if len(heap) > self._room:
                heap.sort()
                self._dropped = max(self._dropped, -heap[len(heap) // 2].negated_bound)
                del heap[len(heap) // 2 :]
        return True


class RatioTree:
    name = "visit-ratios"

    def __init__(
        self, pair: Pair, known: tuple[Extremes, Extremes], history: History, weight: float | None = None
    ) -> None:
        self.weight = history.central_weight if weight is None else weight
        beliefs, joint, sweeps = grid(_BELIEFS), history.joint, _sweeps(pair, history)
        places, chances = tabulate(joint, beliefs)
        # These units put the best weight at belief 1/2.
        scales = 2 * np.array([self.weight, 1 - self.weight])
        self._directions = []
        for signs in ([1, -1], [-1, 1]):
            objective = Objective(pair, known, scales * signs, beliefs)
            tables = joint.starts, places, chances, joint.available, objective.rewards, pair.reference.start
            self._directions.append(
                _Direction(BeliefMDP(*tables, beliefs, history.duration, sweeps), objective)
            )
        self._split_work = 16 * (places.size + pair.available.size * _BELIEFS) * sweeps + 200_000
        self.work = 0.0

    @property
    def upper(self) -> float:
        return max(sum(direction.upper for direction in self._directions), 0.0)

    def step(self, target: float, deadline: Deadline) -> bool:
        """Branches in both directions, and returns whether there is more to gain."""
        splits = int(_STEP_WORK / self._split_work) + 1
        self.work += splits * self._split_work
        return any(
            run_jobs((partial(own.branch, splits, deadline) for own in self._directions), worth_it=True)
        )
