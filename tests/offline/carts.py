"""A damped cart that should stand at 0, with logs of it and a loop that shares no code with the audit."""

import gymnasium
import numpy as np

import wmaudit

BOX = gymnasium.spaces.Box(-1, 1, (1,), float)
STEPS = 12
PLANNING = {"planner": "shooting", "horizon": 6, "replan_every": 3}


def cart(obs, action, gain=1.0, drift=0.0):
    speed = 0.8 * obs[:, 1] + 0.4 * gain * action[:, 0] + drift
    following = np.stack([obs[:, 0] + 0.3 * speed, speed], axis=1)
    return following, -(following[:, 0] ** 2)


def backwards(obs, action):
    return cart(obs, action, gain=-1.0)


def drifting(obs, action):
    return cart(obs, action, drift=0.35)


def rows(act=lambda obs, rng: rng.uniform(-1, 1, (len(obs), 1)), episodes=60, noise=0.003, seed=0):
    rng = np.random.default_rng(seed)
    obs, steps = rng.uniform(-1, 1, (episodes, 2)), []
    for _ in range(STEPS):
        action = act(obs, rng)
        following = cart(obs, action)[0] + rng.normal(0, noise, obs.shape)
        steps.append((obs, action, following, -(following[:, 0] ** 2), np.arange(episodes)))
        obs = following
    keys = "observations", "actions", "next_observations", "rewards", "episode"
    return {key: np.concatenate(part) for key, part in zip(keys, zip(*steps, strict=True), strict=True)}


def timid(obs, rng):
    return rng.uniform(-0.1, 0.1, (len(obs), 1))


def log(arrays=None, **options):
    return wmaudit.Log(arrays or rows(), **{"action_space": BOX} | options)


def audit(model=cart, reference=None, **options):
    agent = wmaudit.MPC(model, **PLANNING)
    options = {"budgets": [32], "cases": 32} | options
    return wmaudit.audit_agent(agent=agent, reference=reference or log(), **options)


def earned(act, episodes=4000):
    """The real mean return of a policy."""
    obs, total = np.random.default_rng(1).uniform(-1, 1, (episodes, 2)), 0.0
    for _ in range(STEPS):
        obs, reward = cart(obs, np.clip(act(obs), -1, 1))
        total += reward
    return total.mean()


def returns(obs, plans):
    obs, total = np.tile(obs, (len(plans), 1)), 0.0
    for action in plans.swapaxes(0, 1):
        obs, reward = cart(obs, action)
        total += reward
    return total
