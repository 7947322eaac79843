"""Plans that hold their actions. Uniform random ones cancel themselves out, and never get far."""

from dataclasses import dataclass, replace

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.planners.base import Best, Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

_MOST_STRETCHES = 4


def constant_plans(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    """Each holds one action throughout: the box's two ends, and then other corners or choices."""
    actions = np.concatenate([[space.low, space.high], _extremes(space, rng, 4 * count)])
    _, firsts = np.unique(actions.reshape(len(actions), -1), axis=0, return_index=True)
    return np.repeat(actions[np.sort(firsts)[:count], None], space.horizon, axis=1)


def held_plans(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    """Each is made of a few stretches. Half of the plans hold extreme actions."""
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
