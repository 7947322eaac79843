"""A cart whose motor saturates, and a model that does not know it.

The experiment follows the chapter "Planner Exploitation and Adversarial Trajectories". The chapter omits
its equations; these reproduce the costs that it prints.
"""

from typing import Any

import gymnasium
import numpy as np

import wmaudit
from wmaudit.core.arrays import Floats

TIME_STEP = 0.5
TARGET = 1.0


class Laboratory(gymnasium.Env[Floats, Floats]):
    """The reference: it accepts commands up to ±5, but the motor gives at most ±1."""

    def __init__(self) -> None:
        self.action_space = gymnasium.spaces.Box(-5.0, 5.0, (1,), np.float64)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.position = self.velocity = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-0.05, 0.05, 2).tolist()
        return np.array([self.position, self.velocity]), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self.position += TIME_STEP * self.velocity
        self.velocity += TIME_STEP * min(max(float(action[0]), -1.0), 1.0)
        return np.array([self.position, self.velocity]), -((self.position - TARGET) ** 2), False, False, {}


def unlimited_motor(obs: Floats, action: Floats) -> tuple[Floats, Floats]:
    """Step the model, which is right in everything but the motor's limit."""
    position = obs[:, 0] + TIME_STEP * obs[:, 1]
    velocity = obs[:, 1] + TIME_STEP * action[:, 0]
    return np.stack([position, velocity], axis=1), -((position - TARGET) ** 2)


def experiment(seed: int) -> wmaudit.Report:
    return wmaudit.audit_planner(
        model=unlimited_motor,
        reference=Laboratory,
        horizon=4,
        budgets=[8, 32, 128, 256, 512, 2048],
        baseline=[1, 1, 1, 1],
        seed=seed,
        oracle=True,
        costs=True,
        progress=True,
    )
