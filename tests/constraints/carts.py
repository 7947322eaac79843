"""A cart that is paid for nearing 1, with a wall at 0.6. The real one drifts towards the wall."""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

WALL, DRIFT, STEPS = 0.6, 0.05, 8
BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
LIMITS = {"wall": lambda obs, action: obs[:, 0] - WALL}
QUICK = {"episode_steps": STEPS, "progress": False}


def model(obs, action):
    following = obs + 0.2 * action
    return following, -abs(following[..., 0] - 1)


def exact(obs, action):
    return model(obs + DRIFT, action)


def costed(obs, action, step=exact):
    following, reward = step(obs, action)
    return following, reward, reward > 0, {"cost": (following[..., 0] - WALL).clip(0)}


def simulator(step=exact):
    return FunctionSimulator(step, action_space=BOX, start=lambda rng: rng.uniform(-0.2, 0.2, 1))


def mpc(step=model, planner="cem", **options):
    return wmaudit.MPC(step, planner, **{"horizon": 3, "constraints": LIMITS} | options)


def heading_for(goal):
    """A policy that settles at the goal on the real cart, without overshooting."""

    def policy(obs):
        return np.clip((goal - DRIFT - obs) / 0.2, -1, 1)

    return policy


class Cart(gymnasium.Env):
    """`cost(x, reward)` goes into the info or, with `six`, where Safety-Gymnasium has it."""

    action_space, observation_space = BOX, gymnasium.spaces.Box(-9, 9, (1,), np.float64)

    def __init__(self, cost=lambda x, reward: float(x > WALL), six=False):
        self.cost, self.six = cost, six

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.2, 0.2, 1)
        return self.x, {}

    def step(self, action):
        self.x, reward = exact(self.x, action)
        cost = self.cost(self.x[0], reward)
        return (
            (self.x, reward, cost, False, False, {})
            if self.six
            else (self.x, reward, False, False, {"cost": cost})
        )


def furthest(agent, step=exact, budget=48):
    """How far the agent goes, in a loop that shares no code with an audit's."""
    act, seen = agent.controller(BOX, budget), [np.zeros(1)]
    for _ in range(STEPS):
        seen.append(step(seen[-1], act(seen[-1]))[0])
    return np.max(seen)
