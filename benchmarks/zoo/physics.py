"""Worlds that run on a physics engine."""

from dataclasses import dataclass
from functools import cache

import gymnasium
import numpy as np

from zoo.world import World

_SEED_OF_START = {}  # Box2D cannot be put into a state, so the simulator plans only from starts that it drew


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
        starts = [(_lander("real").reset(seed=seed)[0], seed) for seed in seeds]
        _SEED_OF_START.update({obs.tobytes(): seed for obs, seed in starts})
        return starts

    def real_returns(self, starts, make_act, steps, rng, value=None):
        return np.array([_total(_flight("real", seed, make_act(), steps, rng)) for _, seed in starts])

    def predicted_returns(self, model, starts, policy, rng):
        if model == self.form:
            return self.real_returns(starts, lambda: policy, self.steps, rng)
        return super().predicted_returns(model, starts, policy, rng)

    def scores(self, model, obs, plans, rng, value=None):
        if model != self.form:
            return super().scores(model, obs, plans, rng, value)
        seeds = [_SEED_OF_START[start.tobytes()] for start in obs]
        return np.array([_total(flown(seed, plan, rng)) for seed, plan in zip(seeds, plans, strict=True)])

    def with_model(self, name):
        return (self, self.form, True) if name == "exact" else (*super().with_model(name)[:2], False)

    def transitions(self, episodes, rng):
        plans = self.sampled(rng, episodes, 2 * self.horizon)
        rows = [row for seed, plan in enumerate(plans) for row in flown(seed, plan, rng)]
        return map(np.array, zip(*rows, strict=True))


def _flight(role, seed, act, steps, rng):
    obs, _ = _lander(role).reset(seed=seed)
    _lander(role).np_random = rng
    for _ in range(steps):
        action = act(obs[None])[0]
        following, reward, ended, *_ = _lander(role).step(int(action))
        yield obs, action, following, reward, ended
        obs = following
        if ended:
            break


def flown(seed, plan, rng):
    actions = iter(plan[:, None])
    return _flight("imagined", seed, lambda _: next(actions), len(plan), rng)


def _total(flight):
    return sum(row[3] for row in flight)


@cache
def _lander(role):
    """One for each role, since plans are tried in the middle of a real flight."""
    return gymnasium.make("LunarLander-v3").unwrapped
