"""Small worlds whose best returns are known in closed form."""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.models import LatentModel
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
FORWARD = lambda obs: np.ones((len(obs), 1))  # noqa: E731


def road(x, action):
    return x + 0.25 * action, x[:, 0] + 0.0


def cliff(x, action):
    """Further than any first plan reaches."""
    return np.where(x > 2.1, -10.0, x + 0.25 * action), x[:, 0] + 0.0


def slider(gain=1.0, noise=0.0):
    def step(x, action, rng):
        x = x + 0.2 * gain * action + (noise * rng.normal(size=x.shape) if noise else 0.0)
        return x, -np.abs(x[:, 0] - 1)

    return step


def world(step, spread=0.05):
    return FunctionSimulator(step, action_space=BOX, start=lambda rng: rng.uniform(-spread, spread, 1))


def held(score, space, budget, rng):
    """The best of full reverse, nothing and full throttle, held throughout."""
    plans = np.array([np.full(space.shape, level) for level in (0.0, -1.0, 1.0)])
    return plans[score(plans).argmax()]


class Cart(gymnasium.Env):
    """It starts at rest and shows only its position. It is paid for being near the goal."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64), BOX

    def __init__(self, goal_in=None, ends_past=np.inf):
        self.goal_in, self.ends_past = goal_in, ends_past
        if goal_in == "observation":
            parts = dict.fromkeys(("observation", "desired_goal"), self.observation_space)
            self.observation_space = gymnasium.spaces.Dict(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-0.2, 0.2), 0.0
        self.goal = self.np_random.choice([-1.0, 1.0]) if self.goal_in else 1.0
        return self.seen(), {"goal": np.array([self.goal])} if self.goal_in == "info" else {}

    def step(self, action):
        self.x, self.v = self.x + 0.3 * self.v, self.v + 0.3 * float(action[0])
        miss = abs(self.x - self.goal)
        return self.seen(), -miss, bool(self.x > self.ends_past), False, {"is_success": miss < 0.1}

    def seen(self):
        x = np.array([self.x])
        return (
            {"observation": x, "desired_goal": np.array([self.goal])} if self.goal_in == "observation" else x
        )


def at_rest(obs):
    return obs[:, 0], 0 * obs[:, 0]


def roll(state, action, goal=None):
    x, v = state[0] + 0.3 * state[1], state[1] + 0.3 * action[:, 0]
    return (x, v), -abs(x - (1 if goal is None else goal[:, 0]))


def roll_to_one(state, action):
    return roll(state, action)


def follow(state, action, obs):
    return obs[:, 0], state[1] + 0.3 * action[:, 0]


REMEMBERS = LatentModel(encode=at_rest, step=roll_to_one, observe=follow)
FORGETS = LatentModel(encode=at_rest, step=roll_to_one)


def report(model=road, reference=None, planner="cem", horizon=5, replan_every=2, plans=None, **options):
    agent = wmaudit.MPC(model, planner, horizon=horizon, replan_every=replan_every, **plans or {})
    options = {"budgets": [16], "cases": 8, "episode_steps": 20} | options
    return wmaudit.audit_agent(agent=agent, reference=reference or world(cliff), **options)


def audit(*arguments, **options):
    return report(*arguments, **options).to_dict()


def top(stored, name):
    return stored["budgets"][-1][name]["mean"]


def findings(stored):
    return {finding["name"]: finding["statement"] for finding in stored["findings"]}
