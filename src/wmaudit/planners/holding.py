"""Plans that hold their actions. Uniform random ones cancel themselves out, and never get far."""

from dataclasses import replace

import numpy as np

from wmaudit.core.arrays import Array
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


def varied(plan: Array, space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    """The plan with one stretch drawn towards a held action, or for choices set to it."""
    steps, spare = np.arange(space.horizon), [1] * space.low.ndim
    first = rng.integers(-space.horizon // 2, space.horizon, (count, 1)).clip(0)
    inside = (first <= steps) & (steps <= first + space.horizon * rng.random((count, 1)) ** 2)
    pull = inside * (rng.uniform(0.1, 0.8, (count, 1)) if space.is_continuous else 1.0)
    towards = _extremes(space, rng, count)[:, None].astype(float) - plan
    return space.nearest(plan + pull.reshape(count, -1, *spare) * towards)


def _actions(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    return replace(space, horizon=1).sample(rng, count)[:, 0]


def _extremes(space: PlanSpace, rng: np.random.Generator, count: int) -> Array:
    if space.unordered:
        return _actions(space, rng, count)
    return np.where(rng.random((count, *space.low.shape)) < 0.5, space.low, space.high)
