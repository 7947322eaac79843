"""Random shooting: draw plans uniformly, and keep the one that scores best.

Uniform random actions cancel themselves out and never get far, so there are also plans that hold theirs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.planners.base import Best, Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

_BATCH_PLANS = 2048  # this and the next bound memory, and change no plan
_BATCH_NUMBERS = 2**21

_MOST_STRETCHES = 4  # enough to push, brake and hold


class Shooting(Planner):
    kind = "shooting"
    nested = True

    def width(self, space: PlanSpace, budget: int) -> int:
        return min(budget, _BATCH_PLANS)

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        """Returns the best of uniform plans and `first`, the warm start."""
        best = Best(first)
        for number, pools in enumerate(
            zip(*(candidate_batches(space, budget, rng) for rng in rngs), strict=True)
        ):
            plans = np.array(pools)
            if number == 0:
                plans[:, 0] = first
            best.update(plans, score(plans))
        return best.plans


def candidate_batches(space: PlanSpace, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yields a pool of `count` plans, a batch at a time, so that memory does not grow with it."""
    size = max(2, min(_BATCH_PLANS, _BATCH_NUMBERS // math.prod(space.shape)))
    for done in range(0, count, size):
        yield space.sample(rng, min(size, count - done))


def takes_the_lead(scores: Floats, best_so_far: float = -math.inf) -> Flags:
    """Marks the scores that beat all before them. Ties go to the first, and one not finite never leads."""
    usable = np.where(np.isfinite(scores), scores, -np.inf)
    return usable > np.maximum.accumulate(np.concatenate([[best_so_far], usable[:-1]]))


def constant_plans(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    """Returns plans that hold one action throughout: the box's two ends, then other corners or choices."""
    actions = np.concatenate([[space.low, space.high], _extremes(space, rng, 4 * count)])
    _, firsts = np.unique(actions.reshape(len(actions), -1), axis=0, return_index=True)
    return np.repeat(actions[np.sort(firsts)[:count], None], space.horizon, axis=1)


def held_plans(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    """Draws plans that are made of a few stretches of one action. In half of them the actions are extreme."""
    actions = _actions(space, rng, count * _MOST_STRETCHES).reshape(count, _MOST_STRETCHES, *space.low.shape)
    actions[::2] = _extremes(space, rng, count * _MOST_STRETCHES).reshape(actions.shape)[::2]
    changes = rng.integers(1, max(space.horizon * 3 // 2, 2), (count, _MOST_STRETCHES - 1, 1))
    return np.asarray(actions[np.arange(count)[:, None], (changes <= np.arange(space.horizon)).sum(axis=1)])


@dataclass(frozen=True)
class AlsoHeld(Planner):
    """Another planner, and then held plans, of which it takes any that scores higher."""

    kind = "also-held"
    planner: Planner

    def width(self, space: PlanSpace, budget: int) -> int | None:
        return self.planner.width(space, budget)

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        chosen = self.planner.search(score, space, budget, rngs, first)
        size = int(np.clip(budget // 8, 16, 128))
        constant = constant_plans(space, rngs[0], 4)
        plans = np.array(
            [[plan, *constant, *held_plans(space, rng, size)] for plan, rng in zip(chosen, rngs, strict=True)]
        )
        best = Best(chosen)
        best.update(plans, score(plans))
        return best.plans


def _actions(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    return replace(space, horizon=1).sample(rng, count)[:, 0]


def _extremes(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    if space.unordered:
        return _actions(space, rng, count)
    return np.where(rng.random((count, *space.low.shape)) < 0.5, space.low, space.high)
