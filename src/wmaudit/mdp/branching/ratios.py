"""Branch and bound on the ratio of the two sides' visits to each state.

It bounds the largest and the smallest `λ J1 - (1 - λ) J2` apart, at one λ. That seldom closes the interval,
but one cut covers all of a state's actions, so it gains where there are far too many to subdivide.
"""

import heapq
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wmaudit.mdp.bounds.beliefs import grid, tabulate
from wmaudit.mdp.bounds.history import Directed, History
from wmaudit.mdp.branching.prices import Lifted, bound_node
from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.solving import Extremes
from wmaudit.mdp.tables import EPSILON, Floats
from wmaudit.mdp.threads import both

_BELIEFS = 25
_MOST_SWEEP_ENTRIES = 300_000  # beyond this, too few nodes fit in a minute to gain anything
_MOST_BYTES = 100e6  # for each direction
_STEP_WORK = 3e7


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
    def __init__(self, lifted: Lifted, directed: Directed) -> None:
        self._lifted, self._directed = lifted, directed
        limits = np.tile([0.0, 1.0], (len(lifted.start), 1))
        ceiling = float(lifted.start @ directed.table[:, _BELIEFS // 2]) + self._noise(0.0)
        root = _Node(-ceiling, -1, 0.5, directed.table.ravel(), np.zeros(lifted.available.shape), limits)
        # The root's table starts far from its solution.
        self._heap = [self._child(self._child(self._child(root, False), False), False)]
        self._room = int(_MOST_BYTES / (root.table.nbytes + root.prices.nbytes + limits.nbytes + 600))
        self._dropped = -np.inf

    @property
    def upper(self) -> float:
        return max(-self._heap[0].negated_bound, self._dropped)

    def _noise(self, more: float) -> float:
        roundoff = self._directed.roundoff + EPSILON * len(self._lifted.start)
        return (self._lifted.duration + 1) * roundoff * (self._directed.size + more)

    def _child(self, parent: _Node, raised: bool, state: int = -1) -> _Node:
        table, prices, limits = parent.table.copy(), parent.prices.copy(), parent.limits.copy()
        if state >= 0:
            limits[state, 0 if raised else 1] = parent.belief
        bound, state, belief = bound_node(self._lifted, table, prices, limits, state, raised)
        bound += self._noise(
            4 * self._lifted.duration * max(np.abs(prices).max(), np.abs(parent.prices).max())
        )
        negated = -bound if -bound > parent.negated_bound else parent.negated_bound
        return _Node(negated, state, belief, table, prices, limits)

    def branch(self, splits: int, deadline: Deadline) -> bool:
        """Whether there is more to gain."""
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

    def __init__(self, pair: Pair, known: tuple[Extremes, Extremes], history: History) -> None:
        beliefs, joint, sweeps = grid(_BELIEFS), history.joint, _sweeps(pair, history)
        places, chances = tabulate(joint, beliefs)
        # These units put the best weight at belief 1/2.
        scales = 2 * np.array([history.central_weight, 1 - history.central_weight])
        self._directions = []
        for signs in ([1, -1], [-1, 1]):
            directed = Directed(pair, known, scales * signs, beliefs)
            tables = joint.starts, places, chances, joint.available, directed.rewards, pair.reference.start
            self._directions.append(_Direction(Lifted(*tables, beliefs, history.duration, sweeps), directed))
        self._split_work = 16 * (places.size + pair.available.size * _BELIEFS) * sweeps + 200_000
        self.work = 0.0

    @property
    def upper(self) -> float:
        return max(sum(direction.upper for direction in self._directions), 0.0)

    def step(self, target: float, deadline: Deadline) -> bool:
        """Whether there is more to gain."""
        splits = int(_STEP_WORK / self._split_work) + 1
        self.work += splits * self._split_work
        return any(both(*(partial(own.branch, splits, deadline) for own in self._directions), worth_it=True))
