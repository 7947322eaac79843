"""The sparse linear system of one policy, solved by iteration where that works and else by factorising."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from wmaudit.mdp.process import Process, writable
from wmaudit.mdp.tables import EPSILON, Floats, Kernel

_CROWDED_STATES = 2000
_WIDEST_BAND = 2500
_ATTEMPTS = 15


class Chain:
    """I - γP, for the transitions P under a policy. It promises nothing: callers bound the residual."""

    def __init__(self, process: Process, policy: Floats) -> None:
        from wmaudit.mdp.solving import kernels

        self._process, self._kernels, self._refine = process, kernels, kernels.refine
        made = kernels.chain(*process.rows, process.discount, writable(policy, float))
        self._matrix, self._stay, self._backward = made[:3], made[3], made[4]

    def approach(self, right: Floats, values: Floats, enough: float, steps: int) -> float:
        """Moves `values` toward the solution, in place. Returns the residual."""
        system = *self._matrix, self._backward, False
        return float(self._refine(*system, right * self._stay, values, enough, EPSILON, steps, False))

    def solve(self, right: Floats, *, transposed: bool = False, near: Floats | None = None) -> Floats:
        """The solution, to rounding on all but the hardest graphs. `near` is a guess at it."""
        stay = self._stay if right.ndim == 1 else self._stay[:, None]
        right = np.array(right, dtype=float) if transposed else right * stay
        hints, solution = self._process.hints, None
        if (
            right.ndim == 1 and self._process.steps
        ):  # every transition leads to a later step, so one sweep is exact
            solution = np.zeros(len(right))
            if transposed:
                self._kernels.push(*self._matrix, True, solution, right)
            else:
                self._kernels.pull(*self._matrix, True, right, solution)
        elif right.ndim == 1 and not ("factorise" in hints and self._factorises_cheaply):
            guess = np.zeros(len(right)) if near is None else near / (stay if transposed else 1)
            if (solution := self._iterate(right, transposed, guess)) is None:
                hints.add("factorise")
        if solution is None:
            solution = self._factorised(right, transposed)
        return solution * stay if transposed else solution

    def _iterate(self, right: Floats, transposed: bool, solution: Floats) -> Floats | None:
        """None if it is slow and factorising is not, as on grids. Otherwise the best that it can do."""
        steps = min(50 + 2 * math.isqrt(len(right)), 600)
        arguments = *self._matrix, self._backward, transposed, right, solution, 0.0, 2 * EPSILON, steps
        # Rounding grows with the terms of a sum, and any number of states may lead to one.
        rounding = 1e-10 if transposed else max(1e-13, self._process.roundoff)
        for attempt in range(_ATTEMPTS):
            if self._refine(*arguments, attempt % 2 == 1) <= rounding * np.abs(solution).max():
                break
            if self._factorises_cheaply:
                return None
        return solution

    @cached_property
    def _moves(self) -> Kernel:
        starts, columns, weights = self._matrix
        shape = (len(self._stay),) * 2
        return sparse.csr_array((weights, columns.view(np.int32), starts.view(np.int32)), shape, copy=True)

    @cached_property
    def _factorises_cheaply(self) -> bool:
        """The factors of a well-connected graph fill in, and take minutes at 20,000 states."""
        states, moves = len(self._stay), self._moves
        if states <= _WIDEST_BAND or self._process.layered or np.diff(moves.indptr).max() <= 1:
            return True
        places, entries = np.argsort(reverse_cuthill_mckee(moves)), moves.tocoo()
        return bool(np.abs(places[entries.row] - places[entries.col]).max() <= _WIDEST_BAND)

    @cached_property
    def _factorised(self) -> Callable[[Floats, bool], Floats]:
        states, matrix = len(self._stay), self._moves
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
