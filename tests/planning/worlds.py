"""Small worlds for the attempts that follow an audit's cases."""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def world(step, actions=BOX, start=lambda rng: rng.uniform(-0.05, 0.05, 1)):
    return FunctionSimulator(step, action_space=actions, start=start)


def slider(gain):
    return lambda x, a: (x + 0.2 * gain * a, -np.abs(x[:, 0] - 1))


class Stepped(gymnasium.Env):
    """A batched step function, one step at a time. It shows the first `shown` numbers."""

    action_space = BOX

    def __init__(self, move, start, shown, steps):
        self.move, self.start, self.shown, self.steps = move, start, shown, steps
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (shown,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start(self.np_random)[None]
        return self.state[0, : self.shown], {}

    def step(self, action):
        self.steps()
        self.state, reward = self.move(self.state, action[None])
        return self.state[0, : self.shown], float(reward[0]), False, False, {}


def stepped(move, start=lambda rng: rng.uniform(-0.05, 0.05, 1), shown=1, steps=lambda: None, limit=None):
    def make():
        environment = Stepped(move, start, shown, steps)
        return gymnasium.wrappers.TimeLimit(environment, limit) if limit else environment

    return make


def audit(model, reference, **options):
    defaults = {"horizon": 4, "budgets": [64], "cases": 60}
    return wmaudit.audit_planner(model=model, reference=reference, **defaults | options).to_dict()
