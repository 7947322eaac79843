"""One side of an audit as the solvers see it: arrays with a start and a discount, and no labels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from wmaudit.mdp.model import EPSILON, Floats, Kernel, Mask

DENSE_STATES = 120  # up to here LAPACK is faster than the sparse sweeps. It changes speed alone


@dataclass(frozen=True, eq=False)
class Process:
    transitions: Kernel
    ending: Floats
    rewards: Floats
    available: Mask  # every state has an action; in a terminal state it ends the episode
    start: Floats
    discount: float
    duration: float  # h: no policy's discounted number of steps is larger, from any state
    layered: bool = False  # time-expanded, so that transitions never lead to an earlier layer
    steps: int = 0  # of a finite horizon; 0 if there is none
    hints: set[str] = field(default_factory=set)  # what the linear solver has learned about this graph

    @cached_property
    def dense(self) -> Floats | None:
        """Gives the transitions as [S, A, S], where that is faster."""
        states, actions = self.available.shape
        if states > DENSE_STATES or states * states * actions > 1_000_000:
            return None
        return self.transitions.toarray().reshape(states, actions, states)

    @cached_property
    def rows(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]:
        """Gives the transitions as the kernels take them."""
        matrix = self.transitions
        starts, columns = (
            writable(part, np.int32).view(np.uint32) for part in (matrix.indptr, matrix.indices)
        )
        return starts, columns, writable(matrix.data, float)

    @property
    def large(self) -> bool:
        """Says whether a solve takes much longer than starting a thread."""
        return self.transitions.nnz > 100_000

    @cached_property
    def roundoff(self) -> float:
        """Bounds the relative error of one Bellman backup, with that of storing the data as floats."""
        widest = int(np.diff(self.transitions.indptr).max())
        return 2 * EPSILON * (widest + len(self.available[0]) + 4)

    @cached_property
    def reachable(self) -> Mask:
        return self.reached_by(self.available.astype(float))

    def expected(self, values: Floats) -> Floats:
        """Computes γ Σ P(s, a, t) V(t) for each state and action."""
        ahead = self.transitions @ values if self.dense is None else self.dense @ values
        return np.asarray(self.discount * ahead.reshape(self.available.shape))

    def flow(self, policy: Floats) -> Kernel:
        """Computes the state-to-state transitions under a policy."""
        states, actions = policy.shape
        taken = np.flatnonzero(policy)
        starts = np.searchsorted(taken, np.arange(states + 1) * actions)
        weights = sparse.csr_array((policy.ravel()[taken], taken, starts), shape=(states, states * actions))
        return sparse.csr_array(weights @ self.transitions)

    def reached_by(self, policy: Floats) -> Mask:
        if self.discount == 0 or self.start.all():
            return self.start > 0
        return _reached(self.flow(policy), self.start)

    def leading_to(self, states: Mask) -> Mask:
        return _reached(sparse.csr_array(self.flow(self.available.astype(float)).T), states.astype(float))

    def expanded(self, steps: int, *, repeats: bool) -> "Process":
        """Copies the states for each step. After the last, the episode ends or that copy repeats."""
        advance = np.arange(steps if repeats else steps - 1)
        clock = sparse.csr_array(
            (np.ones(len(advance)), (advance, np.minimum(advance + 1, steps - 1))), shape=(steps, steps)
        )
        ending, duration = np.tile(self.ending, (steps, 1)), self.duration
        if not repeats:
            ending[-len(self.start) :] = self.available
            duration = float(np.sum(self.discount ** np.arange(steps)))
        transitions = sparse.csr_array(sparse.kron(clock, self.transitions, format="csr"))
        return Process(
            transitions=transitions,
            ending=ending,
            rewards=np.tile(self.rewards, (steps, 1)),
            available=np.tile(self.available, (steps, 1)),
            start=np.r_[self.start, np.zeros((steps - 1) * len(self.start))],
            discount=self.discount,
            duration=duration,
            layered=not repeats or len(self.start) <= 1000,
            steps=0 if repeats else steps,
        )

    def folded(self) -> "Process":
        """Makes a discounted stand-in for a horizon of two steps or more, on one copy of the states."""
        states, actions = len(self.start) // self.steps, self.available.shape[1]
        discount = min(self.discount, 1 - 1 / self.steps)
        transitions = sparse.csr_array(self.transitions[: states * actions, states : 2 * states])
        first = slice(states)
        tables = self.ending[first], self.rewards[first], self.available[first], self.start[first]
        return Process(transitions, *tables, discount, 1 / (1 - discount))


def _reached(edges: Kernel, first: Floats) -> Mask:
    graph, size = sparse.vstack([edges, sparse.csr_array(first[None])], format="csr"), len(first)
    graph.resize(size + 1, size + 1)
    reached = np.zeros(size + 1, dtype=bool)
    reached[breadth_first_order(graph, size, return_predecessors=False)] = True
    return reached[:size]


def writable(array: NDArray[Any], kind: type) -> NDArray[Any]:
    """Gives the array as the kernels take it, which is a copy only if it has to be."""
    array = np.ascontiguousarray(array, kind)
    return array if array.flags.writeable else array.copy()


def random_policy(available: Mask, rng: np.random.Generator) -> Floats:
    weights = rng.exponential(size=available.shape) * available
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def greedy_policy(scores: Floats, available: Mask) -> Floats:
    best = np.where(available, scores, -np.inf).argmax(axis=-1)
    return np.asarray(np.equal.outer(best, np.arange(available.shape[-1])), dtype=float)


def distances(first: Process, second: Process) -> Floats:
    """Computes the total-variation distance between matching rows, where ending is one more successor."""
    moved: Floats = np.asarray(abs(first.transitions - second.transitions).sum(axis=1))
    return np.asarray((moved.reshape(first.ending.shape) + np.abs(first.ending - second.ending)) / 2)
