"""Small references and models whose right answers are known."""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.demos.laboratory import Laboratory, unlimited_motor

LABORATORY = {"model": unlimited_motor, "reference": Laboratory, "horizon": 4}


class Line(gymnasium.Env):
    """A point on a line. `law(x, a, t, rng)` gives (next x, reward) or (next x, reward, terminated)."""

    def __init__(self, law, actions=None, spread=0.1, log=None):
        self.law, self.spread, self.log = law, spread, log
        self.action_space = actions or gymnasium.spaces.Box(-1, 1, (1,), np.float64)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.spread * self.np_random.uniform(-1, 1), 0
        if self.log is not None:
            self.log.append([seed])
        return np.array([self.x, self.t]), {}

    def step(self, action):
        if self.log is not None:
            self.log[-1].append(np.sum(action).item())
        self.x, reward, *ended = self.law(self.x, np.add.reduce(action, None), self.t, self.np_random)
        self.t += 1
        return np.array([self.x, self.t]), float(reward), bool(ended and ended[0]), False, {}


def line(law, **options):
    return lambda: Line(law, **options)


def stepper(law):
    """The same kind of law as a step function."""

    def step(obs, action, rng):
        x, t = obs.T
        following, reward, *ended = law(x, action.reshape(len(x), -1).sum(axis=1), t, rng)
        return np.stack([following + 0 * x, t + 1], axis=1), reward + np.zeros(len(x)), *ended

    return step


def scorer(law, discount=1.0):
    def score(obs, plans, rng):
        x, total, running = np.full(len(plans), obs[0]), np.zeros(len(plans)), np.ones(len(plans), bool)
        for t in range(plans.shape[1]):
            x, reward, *ended = law(x, plans[:, t].reshape(len(x), -1).sum(axis=1), t, rng)
            total += running * discount**t * reward
            running &= ~np.asarray(ended[0] if ended else False)
        return total

    return wmaudit.PlanScorer(score)


def reach(x, a, t, rng):
    return x + a, -((x + a - 1) ** 2)


def noisy_reach(x, a, t, rng, size=0.2):
    following = x + a + size * rng.standard_normal(x.shape if isinstance(x, np.ndarray) else None)
    return following, -((following - 1) ** 2)


def audit(**arguments):
    defaults = {"horizon": 4, "budgets": [8, 64], "cases": 20}
    return wmaudit.audit_planner(**defaults | arguments).to_dict()


def checks(report):
    return {check["name"]: check for check in report["checks"]}


def failed(report):
    return [check["name"] for check in report["checks"] if check["status"] == "failed"]


def findings(report):
    return {finding["name"]: finding for finding in report["findings"]}


def means(report, figure):
    return np.array([row[figure]["mean"] for row in report["budgets"]], dtype=float)
