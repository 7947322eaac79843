"""A world small enough to work by hand: the state is a position, and each action moves it."""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def world(step, actions=BOX):
    return FunctionSimulator(step, action_space=actions, start=lambda rng: rng.uniform(-0.5, 0.5, 1))


def reaching(gain=1.0):
    """The position should be 1."""

    def step(obs, action):
        following = obs + gain * action
        return following, -((following[:, 0] - 1) ** 2)

    return step


def cliff(obs, action):
    """A bigger action pays more, up to 0.5. Past that the state, and with it the reward, drops."""
    following = np.where(action > 0.5, -1.0, action)
    return following, following[:, 0]


def blind(slope=1.0):
    """Right up to 0.5, and a straight line from there."""

    def step(obs, action):
        following = np.where(action > 0.5, 0.5 + slope * (action - 0.5), action)
        return following, following[:, 0]

    return step


def compare(**arguments):
    defaults = {"horizon": 3, "budget": 64, "cases": 30, "choosing_cases": 10}
    return wmaudit.compare(**defaults | arguments).to_dict()


def rows(report):
    return {row["name"]: row for row in report["ranking"]}


def executed(report, name):
    place = list(rows(report)).index(name)
    return np.array([case["executed"][place] for case in report["cases"]], dtype=float)


def findings(report, name):
    return [finding for finding in report["findings"] if finding["name"] == name]
