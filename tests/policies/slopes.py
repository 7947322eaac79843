"""Constant policies in a world whose returns are known exactly."""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def world(step, actions=BOX):
    return FunctionSimulator(step, action_space=actions, start=lambda rng: rng.uniform(0.5, 1.5, 1))


def paying(curve):
    """The state becomes `curve(action)`, and that is the reward."""

    def step(obs, action):
        return curve(action), curve(action)[:, 0]

    return step


def linear(gain=1.0, noise=0.0):
    """x' = 0.9 x + gain a + noise, at a cost of x'²."""

    def step(obs, action, rng):
        following = 0.9 * obs + gain * action + (noise and noise * rng.normal(size=obs.shape))
        return following, -(following[:, 0] ** 2)

    return step


def holding(*actions):
    return {f"{action:g}": lambda obs, action=action: np.full((len(obs), 1), action) for action in actions}


def feedback(gain):
    return lambda obs: -gain * obs


def audit(**arguments):
    return wmaudit.audit_policies(**{"horizon": 4, "cases": 40} | arguments).to_dict()


def returns(report, side):
    return np.array([case[side] for case in report["cases"]], dtype=float)


def findings(report):
    return {finding["name"]: finding for finding in report["findings"]}
