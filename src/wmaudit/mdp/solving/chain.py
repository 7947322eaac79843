"""The sparse linear system of one policy, solved by iteration where that works and else by factorising."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from wmaudit.mdp.model import EPSILON, Floats
from wmaudit.mdp.process import Process, writable

_CROWDED_STATES = 2000


class Chain:
    """I - γP, for the transitions P under a policy. It promises nothing: callers bound the residual."""

    def __init__(self, process: Process, policy: Floats) -> None:
        from wmaudit.mdp.solving import kernels

        self._process, self._refine = process, kernels.refine
        made = kernels.chain(*process.rows, process.discount, writable(policy, float))
        self._matrix, self._stay, self._backward = made[:3], made[3], made[4]

    def approach(self, right: Floats, values: Floats, enough: float, steps: int) -> float:
        """Moves `values` toward the solution, in place. Returns the residual."""
        system = *self._matrix, self._backward, False
        return float(self._refine(*system, right * self._stay, values, enough, EPSILON, steps))

    def solve(self, right: Floats, *, transposed: bool = False, near: Floats | None = None) -> Floats:
        """The solution to rounding. `near` is a guess at it."""
        stay = self._stay if right.ndim == 1 else self._stay[:, None]
        right = np.array(right, dtype=float) if transposed else right * stay
        solution = None
        if right.ndim == 1 and "factorise" not in self._process.hints:
            guess = np.zeros(len(right)) if near is None else near / (stay if transposed else 1)
            if (solution := self._iterate(right, transposed, guess)) is None:
                # Graphs that mix too slowly for iteration, such as grids, are those that factorise cheaply.
                self._process.hints.add("factorise")
        if solution is None:
            solution = self._factorised(right, transposed)
        return solution * stay if transposed else solution

    def _iterate(self, right: Floats, transposed: bool, solution: Floats) -> Floats | None:
        steps = min(50 + 2 * math.isqrt(len(right)), 600)
        system = *self._matrix, self._backward, transposed
        residual = self._refine(*system, right, solution, 0.0, 2 * EPSILON, steps)
        return solution if residual <= 1e-13 * np.abs(solution).max() else None

    @cached_property
    def _factorised(self) -> Callable[[Floats, bool], Floats]:
        starts, columns, weights = self._matrix
        states = len(self._stay)
        matrix = sparse.csr_array((weights, columns.view(np.int32), starts.view(np.int32)), (states, states))
        if states <= _CROWDED_STATES and matrix.nnz > states**2 / 25 and not self._process.layered:
            return factorised(np.eye(states) - matrix.toarray())
        order: Any = "NATURAL" if self._process.layered else "COLAMD"
        factors: Any = splu(sparse.csr_array(sparse.eye_array(states) - matrix).T, permc_spec=order)
        return lambda right, transposed: np.asarray(factors.solve(right, trans="N" if transposed else "T"))


def factorised(system: Floats) -> Callable[[Floats, bool], Floats]:
    """What solves a dense system, or its transpose."""
    factors, pivots, _ = lapack.dgetrf(system)
    return lambda right, transposed: np.asarray(
        lapack.dgetrs(factors, pivots, right, trans=int(transposed))[0]
    )
