"""The values and visits of one policy."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from wmaudit.mdp.process import Process
from wmaudit.mdp.solving.chain import Chain, factorised
from wmaudit.mdp.tables import Floats

PRECISE = 1e-4  # of the largest value: a figure with more error than this is given as bounds


class Evaluation:
    """One stationary policy in one process. Nothing is solved until it is asked for."""

    def __init__(self, process: Process, policy: Floats) -> None:
        self.process, self.policy = process, policy
        self._chain: Chain | None = None

    def solve(self, right: Floats, *, transposed: bool = False) -> Floats:
        """x with (I - γP) x = right, or with the transposed system."""
        if self.process.dense is not None:
            return self._factorised(right, transposed)
        chain = self._chain or Chain(self.process, self.policy)
        solution = chain.solve(right, transposed=transposed)
        # A large chain without factors is cheaper to make again than to keep.
        if "factorise" in self.process.hints or not self.process.large:
            self._chain = chain
        return solution

    @cached_property
    def _factorised(self) -> Callable[[Floats, bool], Floats]:
        assert self.process.dense is not None
        flow = (self.policy[:, None, :] @ self.process.dense)[:, 0]
        return factorised(np.eye(len(flow)) - self.process.discount * flow)

    def values_of(self, rewards: Floats) -> Floats:
        return self.solve((self.policy * rewards).sum(axis=1))

    @cached_property
    def values(self) -> Floats:
        return self.values_of(self.process.rewards)

    @cached_property
    def value(self) -> float:
        return float(self.process.start @ self.values)

    @cached_property
    def visits(self) -> Floats:
        """Discounted visits to each state."""
        return np.maximum(self.solve(self.process.start, transposed=True), 0.0)

    @cached_property
    def advantages(self) -> Floats:
        process = self.process
        return (process.rewards + process.expected(self.values) - self.values[:, None]) * process.available

    @cached_property
    def error(self) -> float:
        """No state's true value is further than this from `values`."""
        process = self.process
        residual = np.abs((self.policy * self.advantages).sum(axis=1)).max()
        size = (self.policy * np.abs(process.rewards)).sum(axis=1).max() + np.abs(self.values).max()
        return float(process.duration * (residual + process.roundoff * size))

    @property
    def is_solved(self) -> bool:
        """The linear solver gives up on the hardest graphs."""
        return bool(self.error <= PRECISE * np.abs(self.values).max())


def blend(first: Evaluation, second: Evaluation, weight: float) -> Floats:
    """The policy whose visit counts are those of `first` and `second`, mixed with this weight on `second`."""
    counts = (1 - weight) * first.visits[:, None] * first.policy + weight * second.visits[
        :, None
    ] * second.policy
    total = counts.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(counts, total, out=first.policy.copy(), where=total > 1e-250))
