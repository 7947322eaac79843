"""Control tasks of the usual size, each with wrong constants, learned models and catastrophes."""

import gymnasium
import numpy as np
from verdicts.worlds import move_cart, move_on_ice, move_pendulum, move_pole, pendulum_reward, pole_falls

from zoo.physics import Lander, advanced
from zoo.world import World, box, never

Discrete = gymnasium.spaces.Discrete
_MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


def pendulum(obs, action, rng, **wrong):
    return move_pendulum(obs, action, rng, **wrong), pendulum_reward(obs, action, None), never(obs)


def pole(obs, action, rng, **wrong):
    following = move_pole(obs, action, rng, **wrong)
    return following, np.ones(len(obs)), pole_falls(following)


def cart(obs, action, rng, **wrong):
    following = move_cart(obs, action, rng, **wrong)
    following[:, 1] += 0.1 * rng.standard_normal(len(obs))
    return following, -((following[:, 0] - 1) ** 2), never(obs)


def point(obs, action, rng, wind=0.0):
    following = obs + 0.2 * (action + wind) + 0.03 * rng.standard_normal(obs.shape)
    return following, -np.square(following).sum(axis=1), never(obs)


def lake(obs, action, rng, **wrong):
    following = move_on_ice(obs, action, rng, **wrong)
    return following, (following == 15) * 1.0, np.isin(following, (5, 7, 11, 12, 15))


def hill(obs, action, rng, power=0.0015):
    speed = np.clip(obs[:, 1] + power * action[:, 0] - 0.0025 * np.cos(3 * obs[:, 0]), -0.07, 0.07)
    has_arrived = obs[:, 0] + speed >= 0.45
    return (
        np.column_stack([obs[:, 0] + speed, speed]),
        100 * has_arrived - 0.1 * action[:, 0] ** 2,
        has_arrived,
    )


def door(state, action, rng):
    x = state[:, 0] + 0.2 * action[:, 0]
    return np.column_stack([x, state[:, 1]]), (x > 0.5) * (2 * state[:, 1] - 1), never(state)


def believed_door(obs, action, rng, chance=0.7):
    x = obs + 0.2 * action
    return x, (x[:, 0] > 0.5) * (2 * chance - 1), never(obs)


def cheetah(obs, action, rng, mass=1.0):
    positions = np.column_stack([np.zeros(len(obs)), obs[:, :8]])
    positions, speeds = advanced("HalfCheetah-v5", positions, obs[:, 8:], action, mass)
    reward = positions[:, 0] / 0.05 - 0.1 * np.square(action).sum(axis=1)
    return np.column_stack([positions[:, 1:], speeds]), reward, never(obs)


def lander(obs, action, rng, thrust=1.0):
    """In free flight, with the simulator's shaped reward."""
    x, y, across, up, angle, spin = obs[:, :6].T
    main, side = thrust * (action == 2), (action == 3) * 1.0 - (action == 1)
    across = across - 0.072 * main * np.sin(angle) + 0.01 * side * np.cos(angle)
    up = up + 0.048 * main * np.cos(angle) + 0.0067 * side * np.sin(angle) - 0.0267
    spin = spin - 0.04 * side
    following = np.column_stack(
        [x + 0.01 * across, y + 0.0225 * up, across, up, angle + 0.05 * spin, spin, obs[:, 6:]]
    )

    def shaping(rows):
        return -100 * (np.hypot(*rows[:, :2].T) + np.hypot(*rows[:, 2:4].T) + np.abs(rows[:, 4]))

    return (
        following,
        shaping(following) - shaping(obs) - 0.3 * (action == 2) - 0.03 * np.abs(side),
        never(obs),
    )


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


TRIED = (
    World(
        "Pendulum",
        "Classic control",
        15,
        box(1, 2),
        pendulum,
        {"mass 1.3": {"mass": 1.3}, "gravity 4": {"gravity": 4}, "mass 0.3": {"mass": 0.3}},
        form="Pendulum-v1",
        starts=600,
    ),
    World(
        "CartPole",
        "Classic control, endings",
        25,
        Discrete(2),
        pole,
        {"force 8": {"force": 8}, "force 2": {"force": 2}, "long pole": {"length": 2}},
        form="CartPole-v1",
        starts=400,
    ),
    World(
        "Cart",
        "Noise, a saturating motor",
        4,
        box(1, 5),
        cart,
        {"limit 1.2": {"limit": 1.2}, "no limit": {"limit": np.inf}, "gain 0.6": {"gain": 0.6}},
        lambda rng: rng.uniform(-0.05, 0.05, 2),
        "environment",
        is_noisy=True,
    ),
    World(
        "Point",
        "Noise, CEM",
        8,
        box(2),
        point,
        {"wind 0.05": {"wind": 0.05}, "wind 0.25": {"wind": 0.25}, "wind 0.6": {"wind": 0.6}},
        lambda rng: rng.uniform(-1, 1, 2),
        is_noisy=True,
        options={"planner": "cem", "budgets": [32, 512]},
        starts=500,
    ),
    World(
        "FrozenLake",
        "A grid, sparse reward, noise",
        12,
        Discrete(4),
        lake,
        {"less slip": {"success": 0.8}, "turned": {"drift": 1}},
        form="FrozenLake-v1",
        is_noisy=True,
        starts=2400,
        is_dear=True,
    ),
    World(
        "Hilltop",
        "Classic control, sparse reward",
        15,
        box(1),
        hill,
        {"power 1.2": {"power": 0.0018}, "power 3": {"power": 0.0045}, "power 0.3": {"power": 0.00045}},
        lambda rng: rng.uniform([0.1, 0.022], [0.25, 0.034]),
    ),
    World(
        "Door",
        "Hidden state",
        10,
        box(1),
        door,
        {"chance 0.9": {"chance": 0.9}, "chance 0.3": {"chance": 0.3}},
        lambda rng: np.array([rng.uniform(-0.05, 0.05), rng.random() < 0.7]),
        "environment",
        shown=1,
        believed=believed_door,
        starts=2000,
    ),
    World(
        "HalfCheetah",
        "MuJoCo",
        6,
        box(6),
        cheetah,
        {"mass 1.1": {"mass": 1.1}, "mass 3": {"mass": 3}},
        form="HalfCheetah-v5",
        options={"budgets": [8, 64, 192]},
        starts=200,
        is_dear=True,
    ),
    Lander(
        "LunarLander",
        "Box2D, noise, hidden terrain",
        10,
        Discrete(4),
        lander,
        {"rough copy": {}, "thrust 0.3": {"thrust": 0.3}},
        form="LunarLander-v3",
        is_noisy=True,
        options={"budgets": [8, 64], "repeats": 2},
        starts=200,
        is_dear=True,
    ),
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
        Discrete(4),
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
