"""Local search: raise the smaller of two linear functions of some policies' values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wmaudit.mdp.gap.witness import Point
from wmaudit.mdp.model import Floats
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import greedy_policy
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation, blend
from wmaudit.stats.inversions import best_rivals


@dataclass(frozen=True)
class Region:
    """It holds the policies that give an action `commitment` in each state, and earn `floor` in the model."""

    pair: Pair
    commitment: float = 0.0
    floor: float = -np.inf
    anchor: Evaluation | None = None  # in the model, of a policy of the region that earns the floor

    def project(self, targets: Floats) -> Floats:
        """Finds the nearest policies with enough commitment. The last two axes are states and actions."""
        available = self.pair.available
        targets = np.where(available, targets, -np.inf)
        if not self.commitment:
            return _onto_simplex(targets, 1.0)
        committed = self.commitment * greedy_policy(targets, available)
        if self.commitment == 1:
            return committed
        return committed + _onto_simplex(targets - committed, 1 - self.commitment)

    def point(self, policy: Floats) -> Point:
        """Values the policy, moved toward the anchor as far as the floor requires."""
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
        """Draws a policy, anywhere from deterministic to nearly uniform."""
        return self.project(rng.normal(size=self.pair.available.shape) * rng.choice([0.3, 1.0, 100.0]))


def _onto_simplex(targets: Floats, mass: float) -> Floats:
    # Whatever lies `mass` below the largest entry gets nothing, so clipping there changes no answer.
    shifted = np.maximum(targets - targets.max(axis=-1, keepdims=True), -2.0)
    sums = np.cumsum(-np.sort(-shifted, axis=-1), axis=-1) - mass
    level = (sums / np.arange(1, targets.shape[-1] + 1)).max(axis=-1, keepdims=True)
    # A row that sums to just under `mass` must not gain a dust of probability on every other action.
    kept = np.where(shifted - level > 1e-14 * mass, shifted - level, 0.0)
    return np.asarray(kept / kept.sum(axis=-1, keepdims=True) * mass)


@dataclass(frozen=True)
class Goal:
    weights: Floats  # [function, policy, side]
    offsets: Floats  # [function]

    def levels(self, points: list[Point]) -> Floats:
        return np.asarray((self.weights * [point.values for point in points]).sum(axis=(1, 2)) + self.offsets)

    def floor_in(self, region: Region) -> float:
        """Gives the floor that a method must add for the last policy.

        A goal for one policy has its own penalty, and in an inversion the model rates the first policy
        higher.
        """
        return float(region.floor) if self.weights.shape[1] > 1 else -np.inf


# The reference's margin and the model's, for [model_prefers, reference_prefers].
INVERSION = Goal(np.array([[[-1.0, 0], [1, 0]], [[0, 1], [0, -1]]]), np.zeros(2))


def climb(
    region: Region, goal: Goal, points: list[Point], deadline: Deadline, precision: float
) -> Iterator[list[Point]]:
    """Yields each improvement, until a step would gain less than `precision` of the level reached."""
    if region.commitment == 1:
        yield from _switch(region, goal, points, deadline)
        return
    levels, size = goal.levels(points), 0.0
    for _ in range(round(-20 * np.log10(precision))):
        if deadline.passed():
            return
        policies = np.array([point.policy for point in points])
        visits = np.array([point.on_both_sides(lambda side: side.visits) for point in points])[..., None]
        advantages = np.array([[side.advantages for side in point.sides] for point in points])
        gradients = np.einsum("fps,psxa->fpxa", goal.weights, visits * advantages)
        # Dividing by the visits moves rare states as readily as common ones, as policy iteration does.
        shares = (visits + 1e-14) / (visits + 1e-14).sum(axis=1, keepdims=True)
        directions = np.einsum("fps,psxa->fpxa", goal.weights, shares * advantages)
        steepest = np.abs(directions).max(axis=(1, 2, 3))
        if not steepest.min() > 1e-200:
            steepest[:] = steepest.max()
        if not steepest.min() > 1e-200:
            break
        size = size or 2 / steepest.min()
        for _ in range(12):
            if deadline.passed():
                return
            moved, promised = _step(region, policies, levels, gradients, size * directions)
            if promised - levels.min() <= 0.01 * precision * abs(levels.min()):
                return
            trial = [region.point(policy) for policy in moved]
            reached = goal.levels(trial)
            gain, hope = reached.min() - levels.min(), promised - levels.min()
            size = min(
                size * (2.5 if gain > 0.5 * hope else 1.0 if gain > 0.1 * hope else 0.25),
                1e9 / steepest.min(),
            )
            if gain > 0:
                points, levels = trial, reached
                yield points
                break
        else:
            break
        if hope <= precision * abs(levels.min()) and gain <= 0.5 * hope:
            break


def _step(
    region: Region, policies: Floats, levels: Floats, gradients: Floats, directions: Floats
) -> tuple[Floats, float]:
    """Takes the projected step along the mix of directions that levels the two functions, to first order."""
    slopes = gradients.reshape(2, -1)

    def attempt(weight: float) -> tuple[float, Floats, float]:
        moved = region.project(policies + weight * directions[0] + (1 - weight) * directions[1])
        first, second = levels + slopes @ (moved - policies).ravel()
        return weight, moved, first - second

    low, high = attempt(0.0), attempt(1.0)
    if low[2] >= 0 or high[2] <= 0:
        moved = low[1] if low[2] >= 0 else high[1]
    else:
        for turn in range(6):
            share = 0.5 if turn % 2 else low[2] / (low[2] - high[2])
            middle = attempt(low[0] + share * (high[0] - low[0]))
            low, high = (low, middle) if middle[2] > 0 else (middle, high)
        moved = region.project(low[1] + low[2] / (low[2] - high[2]) * (high[1] - low[1]))
    return moved, float((levels + slopes @ (moved - policies).ravel()).min())


def _switch(region: Region, goal: Goal, points: list[Point], deadline: Deadline) -> Iterator[list[Point]]:
    """Climbs among deterministic policies, by the best change of one action in each, while that helps."""
    available = region.pair.available
    options = np.flatnonzero(available & region.pair.decisive[:, None])
    while len(options) and not deadline.passed():
        levels = goal.levels(points)
        # [policy][function, option]. Switching to the action already taken is the option to do nothing.
        effects = [
            goal.weights[:, index]
            @ np.array([_switch_effects(side).ravel()[options] for side in point.sides])
            for index, point in enumerate(points)
        ]
        first = levels[:, None] + effects[0]
        other = effects[1] if len(points) == 2 else np.zeros((2, 1))
        promises, partners = best_rivals(first[1], -first[0], -other[1], other[0])
        for choice in np.argsort(-promises)[:4]:
            trial = []
            for point, option in zip(points, (choice, partners[choice]), strict=False):
                scores = point.policy.copy()
                scores.flat[options[option]] = 2
                trial.append(region.point(greedy_policy(scores, available)))
            if goal.levels(trial).min() > levels.min() + 1e-12 * abs(levels.min()):
                points = trial
                yield points
                break
        else:
            break


def _switch_effects(evaluation: Evaluation) -> Floats:
    """Computes the change in value from taking a in s: by a rank-one update or, if large, to first order."""
    process, states = evaluation.process, len(evaluation.policy)
    effects = evaluation.visits[:, None] * evaluation.advantages
    if states > 600:
        return effects
    inverse = evaluation.solve(np.eye(states))
    entries = process.transitions.tocoo()
    weights = entries.data * inverse[entries.col, entries.row // effects.shape[1]]
    returns = process.discount * np.bincount(entries.row, weights, effects.size).reshape(effects.shape)
    kept = 1 - returns + (returns * evaluation.policy).sum(axis=1, keepdims=True)
    return np.asarray(effects / np.maximum(kept, 1e-12))
