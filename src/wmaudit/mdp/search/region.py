"""The part of policy space that a search may use, and how to get back into it."""

from dataclasses import dataclass

import numpy as np

from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import greedy_policy
from wmaudit.mdp.solving import Evaluation, blend
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.witness import Point


@dataclass(frozen=True)
class Region:
    """Policies that give one action at least `commitment` in each state, and earn `floor` in the model."""

    pair: Pair
    commitment: float = 0.0
    floor: float = -np.inf
    anchor: Evaluation | None = None  # in the model, of a policy of the region that earns the floor

    def project(self, targets: Floats) -> Floats:
        """The nearest policies with enough commitment. The last two axes are states and actions."""
        available = self.pair.available
        targets = np.where(available, targets, -np.inf)
        if not self.commitment:
            return _onto_simplex(targets, 1.0)
        committed = self.commitment * greedy_policy(targets, available)
        if self.commitment == 1:
            return committed
        return committed + _onto_simplex(targets - committed, 1 - self.commitment)

    def point(self, policy: Floats) -> Point:
        """The policy, moved toward the anchor as far as the floor requires."""
        point = Point(self.pair, policy)
        if self.anchor is None or point.values[1] - point.sides[1].error >= self.floor:
            return point
        if not self.commitment and self.anchor.value > point.values[1]:
            # The model's value is linear in its visit counts, so the weight that reaches the floor is exact.
            target = self.floor + 4 * max(point.sides[1].error, self.anchor.error)
            weight = (target - point.values[1]) / (self.anchor.value - point.values[1])
            point = Point(self.pair, blend(point.sides[1], self.anchor, min(weight, 1.0)))
            if point.values[1] - point.sides[1].error >= self.floor:
                return point
        return Point(self.pair, self.anchor.policy)

    def random(self, rng: np.random.Generator) -> Floats:
        """From deterministic to nearly uniform."""
        return self.project(rng.normal(size=self.pair.available.shape) * rng.choice([0.3, 1.0, 100.0]))


def _onto_simplex(targets: Floats, mass: float) -> Floats:
    # Whatever lies `mass` below the largest entry gets nothing, so clipping there changes no answer.
    shifted = np.maximum(targets - targets.max(axis=-1, keepdims=True), -2.0)
    sums = np.cumsum(-np.sort(-shifted, axis=-1), axis=-1) - mass
    level = (sums / np.arange(1, targets.shape[-1] + 1)).max(axis=-1, keepdims=True)
    # A row that sums to just under `mass` must not gain a dust of probability on every other action.
    kept = np.where(shifted - level > 1e-14 * mass, shifted - level, 0.0)
    return np.asarray(kept / kept.sum(axis=-1, keepdims=True) * mass)
