"""A reference whose right answers are known: one step pays `truth(action)`, plus the start's own level."""

import gymnasium
import numpy as np

QUICK = {"horizon": 2, "budgets": (4, 32), "sequential": True}


class Dial(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, repeats=True, noise=0.0, log=None, seed=0, crash=0.0):
        self.repeats, self.noise, self.crash = repeats, noise, crash
        self.log, self.world = [] if log is None else log, np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.t = (self.np_random if self.repeats else self.world).uniform(-1, 1, 1), 0
        return self.level.copy(), {}

    def step(self, action):
        self.t += 1
        if self.t == 1:
            self.log.append(float(action[0]))
        reward = right(self.level[None], action[None])[1][0]
        if self.noise:
            reward += self.noise * self.world.normal()
        if self.crash and action[0] > 0 and self.world.random() < self.crash:
            reward -= 1000
        return self.level.copy(), float(reward), False, self.t >= 2, {}


def right(obs, action):
    return obs, 5 * obs[:, 0] - (action[:, 0] - 0.5) ** 2


def wrong(obs, action):
    """Its favourite, -1, really earns 2.25 a step less than the best action."""
    return obs, 5 * obs[:, 0] - action[:, 0]


def held(action):
    return lambda obs: np.full((*np.shape(obs)[:-1], 1), action)
