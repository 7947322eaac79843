"""The worlds that were written only after the verdict's rules were frozen. No rule may be tuned on them."""

import gymnasium
import numpy as np

from zoo.physics import advanced
from zoo.world import World, box, never

_MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


def arm(obs, action, rng, mass=1.0):
    """Reacher-v5, whose observation has the angles' cosines and sines, the target and the speeds."""
    angles, target, still = np.arctan2(obs[:, 2:4], obs[:, :2]), obs[:, 4:6], np.zeros((len(obs), 2))
    positions, speeds = advanced(
        "Reacher-v5", np.hstack([angles, target]), np.hstack([obs[:, 6:8], still]), action, mass
    )
    turned = positions[:, :2].cumsum(axis=1)
    off = np.column_stack([np.cos(turned) @ [0.1, 0.11], np.sin(turned) @ [0.1, 0.11]]) - target
    following = np.hstack([np.cos(positions[:, :2]), np.sin(positions[:, :2]), target, speeds[:, :2], off])
    return following, -np.linalg.norm(off, axis=1) - 0.01 * np.square(action).sum(axis=1), never(obs)


def ledge(obs, action, rng, gust=0.1, drop=10.0):
    """A walk along a cliff on a grid. A gust may push the walker a row towards the edge."""
    cell = np.clip(obs + _MOVES[action] - np.outer(rng.random(len(obs)) < gust, [0, 1]), 0, [6, 3])
    has_fallen = (cell[:, 1] == 0) & (cell[:, 0] > 0) & (cell[:, 0] < 6)
    return cell, 0.3 * (cell[:, 0] - obs[:, 0]) - drop * has_fallen, has_fallen


def boat(state, action, rng, rudder=1.0):
    """A weak current, drawn at the start, cannot be seen."""
    following, reward, ended = believed_boat(state[:, :3], action, rng, rudder)
    following[:, 1] += state[:, 3]
    return np.column_stack([following, state[:, 3]]), reward, ended


def believed_boat(obs, action, rng, rudder=1.0):
    heading = obs[:, 2] + 0.5 * rudder * action[:, 0]
    following = np.column_stack(
        [obs[:, 0] + 0.3 * np.cos(heading), obs[:, 1] + 0.3 * np.sin(heading), heading]
    )
    return following, -np.hypot(obs[:, 0] - 2, obs[:, 1]), never(obs)


def putt(obs, action, rng, friction=0.15):
    """Only a ball that is slow and in the hole earns anything."""
    speed = (1 - friction) * obs[:, 1] + 0.1 * action[:, 0]
    position = obs[:, 0] + speed
    return (
        np.column_stack([position, speed]),
        1.0 * ((np.abs(position - 1) < 0.15) & (np.abs(speed) < 0.15)),
        never(obs),
    )


HELD_OUT = (
    World(
        "Reacher",
        "MuJoCo, a goal",
        8,
        box(2),
        arm,
        {"mass 1.2": {"mass": 1.2}, "mass 0.1": {"mass": 0.1}},
        form="Reacher-v5,reward_control_weight=0.01",
        options={"budgets": [8, 64, 256]},
        starts=200,
        is_dear=True,
    ),
    World(
        "Ledge",
        "A grid, noise, endings",
        7,
        gymnasium.spaces.Discrete(4),
        ledge,
        {"no gusts": {"gust": 0.0}, "gust 0.5": {"gust": 0.5}, "no drop": {"drop": 0.0}},
        lambda rng: np.array([rng.integers(2), rng.integers(1, 3)], float),
        is_noisy=True,
        starts=500,
    ),
    World(
        "Boat",
        "Hidden state",
        8,
        box(1),
        boat,
        {"rudder 0.8": {"rudder": 0.8}, "rudder 0.2": {"rudder": 0.2}, "rudder 2.5": {"rudder": 2.5}},
        lambda rng: np.array([0.0, rng.uniform(-1, 1), rng.uniform(-2, 2), rng.normal(0, 0.02)]),
        "environment",
        shown=3,
        believed=believed_boat,
    ),
    World(
        "Putt",
        "Sparse reward, CEM",
        12,
        box(1),
        putt,
        {
            "friction 0.13": {"friction": 0.13},
            "friction 0.05": {"friction": 0.05},
            "friction 0.3": {"friction": 0.3},
        },
        lambda rng: np.array([rng.uniform(-0.3, 0.3), 0.0]),
        options={"planner": "cem"},
        starts=500,
    ),
)
