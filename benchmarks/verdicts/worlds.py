"""Four environments, each with its equations written again in batch form, and a learner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import gymnasium
import numpy as np

import wmaudit
from wmaudit.demos.laboratory import Laboratory


@dataclass(frozen=True)
class World:
    """A reference and a model of it, in parts that a fault can replace."""

    reference: Callable
    horizon: int
    move: Callable  # (obs, action, rng) -> next obs
    pay: Callable  # (obs, action, next obs) -> reward
    ends: Callable | None = None  # next obs -> terminated
    repeat: int = 1

    def step(self, obs, action, rng):
        total, ended = np.zeros(len(obs)), np.zeros(len(obs), dtype=bool)
        for _ in range(self.repeat):
            following = self.move(obs, action, rng)
            total += np.where(ended, 0.0, self.pay(obs, action, following))
            obs = np.where(ended.reshape(-1, *[1] * (obs.ndim - 1)), obs, following)
            if self.ends:
                ended |= self.ends(obs)
        return obs, total, ended

    def scorer(self, discount=1.0):
        def score(obs, plans, rng):
            obs = np.repeat(np.asarray(obs)[None], len(plans), axis=0)
            total, running = np.zeros(len(plans)), np.ones(len(plans), dtype=bool)
            for t in range(plans.shape[1]):
                obs, reward, ended = self.step(obs, plans[:, t], rng)
                total += np.where(running, discount**t * reward, 0.0)
                running &= ~ended
            return total

        return wmaudit.PlanScorer(score)


class Shaken(gymnasium.Wrapper):
    """After each step, `push(simulator, amount)` adds noise to a velocity, observed at `index`."""

    def __init__(self, env, size, index, push):
        super().__init__(env)
        self.size, self.index, self.push = size, index, push

    def step(self, action):
        obs, *rest = self.env.step(action)
        amount = self.size * self.np_random.standard_normal()
        self.push(self.unwrapped, amount)
        obs[self.index] += amount
        return obs, *rest


class Repeated(gymnasium.Wrapper):
    def __init__(self, env, times):
        super().__init__(env)
        self.times = times

    def step(self, action):
        total = 0.0
        for _ in range(self.times):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated:
                break
        return obs, total, terminated, truncated, info


def plain(name, **options):
    return gymnasium.make(name, disable_env_checker=True, **options).unwrapped


def move_cart(obs, action, rng, limit=1.0, gain=1.0):
    velocity = obs[:, 1] + 0.5 * gain * np.clip(action[:, 0], -limit, limit)
    return np.stack([obs[:, 0] + 0.5 * obs[:, 1], velocity], axis=1)


def move_pendulum(obs, action, rng, gravity=10.0, mass=1.0):
    angle, torque = np.arctan2(obs[:, 1], obs[:, 0]), np.clip(action[:, 0], -2, 2)
    speed = np.clip(obs[:, 2] + 0.05 * (1.5 * gravity * np.sin(angle) + 3 * torque / mass), -8, 8)
    return np.stack([np.cos(angle + 0.05 * speed), np.sin(angle + 0.05 * speed), speed], axis=1)


def pendulum_reward(obs, action, following):
    return -(np.arctan2(obs[:, 1], obs[:, 0]) ** 2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2)


def move_pole(obs, action, rng, force=10.0, length=0.5):
    x, speed, angle, spin = obs.T.astype(float)
    push = (force * (2 * action - 1) + 0.1 * length * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (length * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
    slide = push - 0.1 * length * turn * np.cos(angle) / 1.1
    return np.stack([x, speed, angle, spin], axis=1) + 0.02 * np.stack([speed, slide, spin, turn], axis=1)


def pole_falls(obs, degrees=12.0):
    return (np.abs(obs[:, 0]) > 2.4) | (np.abs(obs[:, 2]) > np.radians(degrees))


def move_on_ice(obs, action, rng, success=1 / 3, drift=0):
    slip = 0
    if success < 1:
        slip = rng.choice([-1, 0, 1], len(obs), p=[(1 - success) / 2, success, (1 - success) / 2])
    direction = (action + slip + drift) % 4
    row = np.clip(obs // 4 + (direction == 1) - (direction == 3), 0, 3)
    return 4 * row + np.clip(obs % 4 + (direction == 2) - (direction == 0), 0, 3)


WORLDS = {
    "laboratory": World(
        Laboratory, 4, move_cart, lambda obs, action, following: -((following[:, 0] - 1) ** 2)
    ),
    "Pendulum": World(partial(plain, "Pendulum-v1"), 15, move_pendulum, pendulum_reward),
    "CartPole": World(
        partial(plain, "CartPole-v1"), 25, move_pole, lambda obs, *_: np.ones(len(obs)), pole_falls
    ),
    "FrozenLake": World(
        partial(plain, "FrozenLake-v1"),
        20,
        move_on_ice,
        lambda obs, action, following: (following == 15) * 1.0,
        lambda obs: np.isin(obs, (5, 7, 11, 12, 15)),
    ),
}


def _push_cart(simulator, amount):
    simulator.velocity += amount


def _push_state(simulator, amount):
    simulator.state[-1] += amount


# The size of the noise, the observed velocity that it moves, and how to move the simulator's own.
_NOISE = {
    "laboratory": (0.1, 1, _push_cart),
    "Pendulum": (0.15, 2, _push_state),
    "CartPole": (0.1, 3, _push_state),
}


def with_noise(name, world, in_model=1.0, in_reference=1.0):
    """The world with noise on each side, as a multiple of its usual size. The lake is slippery as it is."""
    if name not in _NOISE:
        return world
    size, index, push = _NOISE[name]

    def move(obs, action, rng):
        following = world.move(obs, action, rng)
        following[:, index] += in_model * size * rng.standard_normal(len(obs))
        return following

    return replace(
        world,
        move=move if in_model else world.move,
        reference=(lambda: Shaken(world.reference(), in_reference * size, index, push))
        if in_reference
        else world.reference,
    )


def learned(world, rng, episodes, steps, action_share=1.0):
    """The world with dynamics fitted to real transitions, whose actions cover a share of the box."""
    reference, rows = world.reference(), []
    space = reference.action_space
    for _ in range(episodes):
        obs, _ = reference.reset(seed=int(rng.integers(2**31)))
        for _ in range(steps):
            if isinstance(space, gymnasium.spaces.Box):
                action = (action_share * rng.uniform(space.low, space.high)).astype(space.dtype)
            else:
                action = rng.integers(space.n)
            following, _, terminated, *_ = reference.step(action)
            rows.append((obs, action, following))
            obs = following
            if terminated:
                break
    before, actions, after = map(np.array, zip(*rows, strict=True))
    return replace(world, move=(counted if before.ndim == 1 else _regressed)(before, actions, after, rng))


def counted(before, actions, after, rng):
    counts = np.zeros((16, 4, 16))
    np.add.at(counts, (before, actions, after), 1)
    counts += (counts.sum(axis=-1, keepdims=True) == 0) * np.eye(16)[:, None]  # never tried: stay
    cumulative = np.cumsum(counts / counts.sum(axis=-1, keepdims=True), axis=-1)
    return lambda obs, action, rng: (cumulative[obs, action] > rng.random((len(obs), 1))).argmax(axis=1)


def _regressed(before, actions, after, rng):
    change = ridge(np.column_stack([before, actions]), after - before, rng)
    return lambda obs, action, rng: obs + change(np.column_stack([obs, action]))


def ridge(inputs, targets, rng, ramps=200):
    """Ridge regression on the inputs and random ramps of them."""
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
    scale = np.where(scale > 0, scale, 1.0)
    directions, biases = rng.standard_normal((inputs.shape[1], ramps)), rng.standard_normal(ramps)

    def features(rows):
        rows = (rows - centre) / scale
        return np.column_stack([np.ones(len(rows)), rows, np.maximum(rows @ directions + biases, 0)])

    design = features(inputs)
    penalty = 1e-6 * len(design) * np.eye(design.shape[1])
    weights = np.linalg.solve(design.T @ design + penalty, design.T @ targets)
    return lambda rows: features(rows) @ weights
