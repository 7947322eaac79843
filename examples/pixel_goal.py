"""Pictures in a Dict observation, and a scorer with no unit: the distance to a goal in pixel space.

python examples/pixel_goal.py
"""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

GRID = np.linspace(-1, 1, 16)


def render(position):
    """A blob at each position[N, 2], as pictures[N, 16, 16]."""
    across, down = (np.exp(-(((GRID - position[:, axis, None]) / 0.4) ** 2)) for axis in range(2))
    return (255 * down[:, :, None] * across[:, None, :]).astype(np.uint8)


def step(obs, action):
    """A wall at x = 0 stops the puck. It is paid for being near the goal."""
    position = (obs["position"] + 0.15 * action).clip(-1, [0, 1])
    reward = -np.linalg.norm(position - obs["target"], axis=1)
    return obs | {"position": position, "pixels": render(position)}, reward


def start(rng):
    position, target = rng.uniform([-0.3, -0.5], [0, 0.5]), rng.uniform([0.2, -0.5], [0.6, 0.5])
    pixels, goal = render(np.array([position, target]))
    return {"position": position, "target": target, "pixels": pixels, "goal": goal}


def closeness(obs, plans):
    """How like the goal the last picture would be, if there were no wall."""
    weights = obs["pixels"] / obs["pixels"].sum()
    seen = np.array([weights.sum(axis=0) @ GRID, weights.sum(axis=1) @ GRID])
    imagined = render(seen + 0.15 * plans.sum(axis=1))
    return -np.square(imagined.astype(float) - obs["goal"]).mean(axis=(1, 2))


def main(**options):
    return wmaudit.audit_planner(
        model=wmaudit.PlanScorer(closeness, unit=False),
        reference=FunctionSimulator(step, action_space=gymnasium.spaces.Box(-1, 1, (2,)), start=start),
        **{"horizon": 8, "budgets": [8, 64, 512]} | options,
    )


if __name__ == "__main__":
    print(main())
