"""A puck on a table, whose equations every repaired model is held against."""

from unittest import mock

import gymnasium
import numpy as np

import wmaudit
from wmaudit.core.checks import passed
from wmaudit.simulators import FunctionSimulator

ACTIONS = gymnasium.spaces.Box(-2, 2, (2,), np.float64)
RNG = np.random.default_rng(5)
STATES, PUSHES = RNG.uniform(-1, 1, (40, 4)), RNG.uniform(-2, 2, (40, 2))


def puck(obs, action, dt=0.1, drag=0.4, gain=1.0, xp=np):
    """The observation is (x, y, vx, vy). It is paid for being near (0.8, -0.3)."""
    x, y, across, up = (obs[..., at] for at in range(4))
    forces = (
        gain * 1.5 * action[..., 0] - drag * across - 0.7 * x,
        gain * action[..., 1] - 0.2 * up - xp.sin(y),
    )
    following = [x + dt * across, y + dt * up, across + dt * forces[0], up + dt * forces[1]]
    return xp.stack(following, -1), -((x - 0.8) ** 2) - 2 * (y + 0.3) ** 2


def table(step=puck, actions=ACTIONS, start=lambda rng: rng.uniform(-1, 1, 4)):
    return FunctionSimulator(step, action_space=actions, start=start)


class Late(gymnasium.Env):
    """Each push acts `steps` later."""

    action_space, observation_space = ACTIONS, gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def __init__(self, steps=1, gain=1.0):
        self.steps, self.gain, self.drag = steps, gain, 0.4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.waiting = self.np_random.uniform(-1, 1, 4), [np.zeros(2)] * self.steps
        return self.state, {}

    def step(self, action):
        acting, *self.waiting = *self.waiting, np.array(action)
        self.state, reward = puck(self.state, acting, drag=self.drag, gain=self.gain)
        return self.state, float(reward), False, False, {}


def seen_through(into, out_of, step=puck):
    def model(obs, action):
        following, reward = step(into(obs), action)
        return out_of(following), reward

    return model


def reversed_motor(obs, action):
    return puck(obs, action * [1, -1])


def scorer_of(step):
    def returns(obs, plans):
        obs, total = np.tile(obs, (len(plans), 1)), 0.0
        for t in range(plans.shape[1]):
            obs, reward = step(obs, plans[:, t])
            total = total + reward
        return total

    return wmaudit.PlanScorer(returns)


def audit(model, reference=None, **options):
    options = {"horizon": 8, "budgets": [8, 64], "cases": 12} | options
    return wmaudit.audit_planner(model=model, reference=reference or table(), **options)


def repair_of(model, reference=None, **options):
    # That check takes half of the time, and the search does not read it.
    with mock.patch("wmaudit.checks.conventions.check_repeats", return_value=passed("action-repeat", "")):
        return audit(model, reference, check_only=True, **options).to_dict()["repair"]


def mended(model, repair):
    names = {"model": model}
    exec(repair["code"], names)
    return names["repaired"]


def worst_miss(model, reference=None, **options):
    """Between predicted and real returns, over the plans that a small audit chooses."""
    with mock.patch("wmaudit.checks.conventions.check_conventions", return_value=([], 0.0, None)):
        cases = audit(model, reference, budgets=[4], cases=3, **options).to_dict()["cases"]
    return max(abs(case["predicted"][0] - case["executed"][0]) for case in cases)
