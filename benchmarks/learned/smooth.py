"""Small plants with smooth dynamics, a dense reward and no hidden state: the usual ground of MPC."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Plant(NamedTuple):
    move: Callable
    actions: int
    start: Callable
    reward: Callable  # of the next observation


def oscillator(obs, action):
    """Van der Pol's."""
    place, speed = obs.T
    speed = speed + 0.1 * (1.5 * (1 - place**2) * speed - place + 3 * action[:, 0])
    return np.column_stack([place + 0.1 * speed, speed])


def tanks(obs, action):
    upper, lower = np.sqrt(np.maximum(obs, 0)).T
    flows = np.column_stack([0.15 * (action[:, 0] + 1) - 0.2 * upper, 0.2 * upper - 0.22 * lower])
    return np.clip(obs + flows, 0, 3)


def unicycle(obs, action):
    heading, speed = obs[:, 2] + 0.4 * action[:, 1], 0.8 * obs[:, 3] + 0.2 * action[:, 0]
    place = obs[:, :2] + 0.3 * speed[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
    return np.column_stack([place, heading, speed])


def reactor(obs, action):
    left, heat = obs.T
    burnt = 0.1 * left * np.exp(np.clip(8 * (1 - 1 / np.maximum(heat, 0.3)), -20, 2.5))
    heat = heat + 0.1 * (1 - heat) + 0.3 * burnt + 0.1 * (0.9 + 0.25 * action[:, 0] - heat)
    return np.column_stack([np.clip(left + 0.1 * (1 - left) - burnt, 0, 1), heat])


def crane(obs, action):
    (place, speed, angle, swing), push = obs.T, 2 * np.clip(action[:, 0], -0.7, 0.7)
    speed, swing = (
        speed + 0.1 * (push - 0.3 * speed),
        swing - 0.1 * (6 * np.sin(angle) + push * np.cos(angle)),
    )
    return np.column_stack([place + 0.1 * speed, speed, angle + 0.1 * swing, swing])


def drone(obs, action):
    height, speed, rotor = obs.T
    rotor = rotor + 0.3 * (action[:, 0] + 1 - rotor)
    speed = speed + 0.1 * (4 * rotor**2 - 4 - 0.8 * speed * np.abs(speed))
    return np.column_stack([height + 0.1 * speed, speed, rotor])


def _between(low, high):
    return lambda rng: rng.uniform(low, high)


SMOOTH = {
    plant.move.__name__: plant
    for plant in (
        Plant(oscillator, 1, _between([-1, -1], [1, 1]), lambda obs: -((obs[:, 0] - 1.5) ** 2)),
        Plant(tanks, 1, _between([0.2, 0.2], [0.6, 0.6]), lambda obs: -np.abs(obs[:, 1] - 1.3)),
        Plant(
            unicycle,
            2,
            _between([-0.3, -0.3, -1, 0], [0.3, 0.3, 1, 0]),
            lambda obs: -np.hypot(*(obs[:, :2] - 2).T),
        ),
        Plant(reactor, 1, _between([0.6, 0.9], [0.8, 1]), lambda obs: -100 * (obs[:, 0] - 0.25) ** 2),
        Plant(crane, 1, _between([-0.1] * 4, 0.1), lambda obs: -((obs[:, 0] - 2) ** 2) - 4 * obs[:, 2] ** 2),
        Plant(drone, 1, _between([-0.2, -0.2, 1], [0.2, 0.2, 1]), lambda obs: -np.abs(obs[:, 0] - 3)),
    )
}
