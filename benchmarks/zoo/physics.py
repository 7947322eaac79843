"""Worlds that run on a physics engine."""

from dataclasses import dataclass
from functools import cache

import gymnasium
import numpy as np

from zoo.world import World


@cache
def engine(name, mass):
    inner = gymnasium.make(name).unwrapped
    inner.model.body_mass[:] *= mass
    inner.model.body_inertia[:] *= mass
    return inner


def advanced(name, positions, speeds, action, mass=1.0):
    """The positions and speeds after one step of a MuJoCo environment."""
    from mujoco import rollout

    inner = engine(name, mass)
    states = np.column_stack([np.zeros(len(action)), positions, speeds])
    controls = np.repeat(np.asarray(action, float)[:, None], inner.frame_skip, axis=1)
    ended = rollout.rollout(inner.model, inner.data, states, controls)[0][:, -1]
    return ended[:, 1 : 1 + inner.model.nq], ended[:, 1 + inner.model.nq :]


@dataclass(frozen=True)
class Lander(World):
    """Box2D has no batched form. So the exact model is the simulator, and `step` is a rough copy of it."""

    def drawn(self, count, rng):
        seeds = rng.integers(2**31, size=count).tolist()
        return [(_lander().reset(seed=seed)[0], seed) for seed in seeds]

    def earned(self, seed, plans, rng):
        return np.array([sum(row[3] for row in self._flight(seed, plan, rng)) for plan in plans])

    def scorer(self, model):
        if model == self.form:
            return lambda obs, seed, plans, rng: self.earned(seed, plans, rng)
        return super().scorer(model)

    def with_model(self, name):
        return (self, self.form, True) if name == "exact" else (*super().with_model(name)[:2], False)

    def transitions(self, episodes, rng):
        plans = self.sampled(rng, episodes, 2 * self.horizon)
        rows = [row for seed, plan in enumerate(plans) for row in self._flight(seed, plan, rng)]
        return map(np.array, zip(*rows, strict=True))

    def _flight(self, seed, plan, rng):
        obs, _ = _lander().reset(seed=seed)
        _lander().np_random = rng
        for action in plan:
            following, reward, ended, *_ = _lander().step(int(action))
            yield obs, action, following, reward, ended
            obs = following
            if ended:
                break


@cache
def _lander():
    return gymnasium.make("LunarLander-v3").unwrapped
