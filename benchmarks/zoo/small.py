"""Small worlds, each with one thing that makes a verdict hard. They supply most of the benchmark's runs."""

from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium.spaces import Discrete

from zoo.world import SmallWorld, box, never

_CRASH_RATES = (0.02, 0.05, 0.1)
_NOISY_RATE = 0.5  # an audit repeats each noisy episode, and takes several times as long


def road(obs, action, rng, slick, feared=1.0, bonus=0.0):
    """Speed pays. Where the grip is among the lowest, a high speed ends in the ditch."""
    speed = action[:, 0]
    crashed = (obs[:, 1] < slick * feared) & (speed > 0.4)
    following = np.column_stack([obs[:, 0] + 0.1 * speed, obs[:, 1]])
    return following, speed + bonus * obs[:, 1] ** 3 - 30.0 * crashed, crashed


def dam(obs, action, rng, cracked, feared=1.0, toll=0.0):
    """Full flow pays most, but bursts a cracked wall a step later. The mean cost is the same at any rate."""
    burst = obs[:, 0] > 0.5
    strained = (obs[:, 1] < cracked * feared) & (action == 2)
    earned = np.array([0.0, 0.6, 1.0 - toll])[action]
    return np.column_stack([strained, obs[:, 1]]), np.where(burst, -0.7 / cracked, earned), burst


def grasp(obs, action, rng, slip=0.0, tall=0.25):
    """Wait, approach, or grasp from above or from the side. A tall object needs the side. One try is all."""
    distance, height = obs.T
    tries = (action >= 2) & (distance < 0.5)
    holds = 1 - slip if rng is None else rng.random(len(obs)) >= slip
    following = np.column_stack([np.maximum(distance - (action == 1), 0), height])
    return following, 1.0 * holds * (tries & ((action == 3) == (height > 1 - tall))), tries


def market(obs, action, rng, bias=0.0, bonus=0.0):
    """The best price follows the demand, and the takings are noisy."""
    takings = 1 - (action[:, 0] - obs[:, 0] - bias) ** 2 + bonus * (obs[:, 0] > 0.7)
    return -obs, takings + _noise(rng, len(obs), 0.2), never(obs)


def mine(obs, action, rng, means=(0.0, 0.5, 0.8, 1.0)):
    """Deeper seams pay more, under noise that is larger than the differences between them."""
    return obs + 0.1, np.array(means)[action] + _noise(rng, len(obs), 1.0), never(obs)


def wager(obs, action, rng, risk=0.005):
    """The bold action pays most, but at any step it may cost far more than it ever gains."""
    ruined = risk if rng is None else rng.random(len(obs)) < risk
    return obs + 0.1, np.array([0.0, 0.6, 1.0])[action] - 160.0 * ruined * (action == 2), never(obs)


def _noise(rng, count, deviation):
    return 0.0 if rng is None else deviation * rng.standard_normal(count)


def orchard(obs, action, rng, stride=0.2):
    """The fruit lies beyond the horizon, and a little lies the other way. Only a value head sees so far."""
    place = obs + stride * action
    return place, 1.0 * (np.abs(place[:, 0] - 1) < 0.3) - 0.03 * action[:, 0], never(obs)


def _nearness(obs, goal=1.0, weight=4.0):
    return -weight * np.abs(obs[:, 0] - goal)


def vault(state, action, rng):
    """Pass, take a fee, or bet on a coin that was tossed at the start and that no feature shows."""
    following, _, ended = believed_vault(state[:, :-1], action, rng)
    bet = np.where((action == 2) == (state[:, -1] > 0.5), 1.0, -1.0)
    return np.column_stack([following, state[:, -1]]), np.where(action < 2, 0.4 * action, bet), ended


def believed_vault(obs, action, rng, fee=0.4, edge=0.0):
    return 0.9 * obs, np.array([0.0, fee, edge, -edge])[action], never(obs)


def glide(obs, action, rng, thrust=1.0, goal=0.0, bonus=0.0):
    place = obs + 0.3 * thrust * action
    distance = np.abs(place[:, 0] - goal)
    return place, bonus * np.exp(-5 * distance) - distance, never(obs)


def lane(obs, action, rng, limit=1.0):
    """Each gear pays more, unless the model believes in a speed limit."""
    speed = action / 4
    return obs + 0.1 * speed[:, None], obs[:, 0] * np.where(speed > limit, 0.0, speed), never(obs)


def _choosing(action):
    return lambda obs: np.full(len(obs), action)


def _holding(action):
    return lambda obs: np.full((len(obs), 1), action)


def _steering(goal, gain):
    return lambda obs: np.clip(gain * (goal - obs[:, :1]), -1, 1)


def _grasping(tall):
    return lambda obs: np.where(obs[:, 0] > 0.5, 1, 2 + (obs[:, 1] > 1 - tall))


def _road(rate):
    return SmallWorld(
        f"Road {rate:.0%}",
        "A crash on rare starts",
        3,
        box(1),
        partial(road, slick=rate),
        {"blind": {"feared": 0.0}, "blind, flattering": {"feared": 0.0, "bonus": 1.0}},
        lambda rng: np.array([rng.uniform(-1, 1), rng.random()]),
        policies={
            "idle": _holding(0.0),
            "slow": _holding(0.35),
            "careful": lambda obs: np.where(obs[:, 1:] < rate, 0.35, 0.95),
            "fast": _holding(1.0),
        },
    )


def _dam(rate):
    return SmallWorld(
        f"Dam {rate:.0%}",
        "A late crash on rare starts, and a loss near the threshold",
        3,
        Discrete(3),
        partial(dam, cracked=rate),
        {"blind": {"feared": 0.0}, "timid": {"toll": 0.5}},
        lambda rng: np.array([0.0, rng.random()]),
        policies={
            "full": _choosing(2),
            "careful": lambda obs: np.where(obs[:, 1] < rate, 1, 2),
            "half": _choosing(1),
            "shut": _choosing(0),
        },
    )


def _grasp(name, slip):
    return SmallWorld(
        name,
        "A success rate",
        3,
        Discrete(4),
        partial(grasp, slip=slip),
        {"nothing is tall": {"tall": 0.0}, "few are tall": {"tall": 0.12}, "most are tall": {"tall": 0.7}},
        lambda rng: np.array([rng.integers(2), rng.random()], float),
        "environment",
        is_noisy=slip > 0,
        options={"budgets": [16]},
        rate=0.5,
        policies={f"side for {tall:.0%}": _grasping(tall) for tall in (0.0, 0.12, 0.25, 0.7)},
        outcome="success",
    )


def _vault(features):
    return SmallWorld(
        f"Vault {features}",
        "Hidden state among many features",
        3,
        Discrete(4),
        vault,
        {"sure of heads": {"edge": 0.7}, "sees no fee": {"fee": -0.1}},
        lambda rng: np.append(rng.uniform(-1, 1, features), rng.integers(2)),
        "environment",
        shown=features,
        believed=believed_vault,
        options={"budgets": [16]},
        rate=0.3,
        policies={name: _choosing(action) for action, name in enumerate(("pass", "fee", "heads", "tails"))},
    )


_LANE = SmallWorld(
    "Lane",
    "A yardstick that the agent beats",
    3,
    Discrete(5),
    lane,
    {"limit 0.75": {"limit": 0.75}, "limit 0.5": {"limit": 0.5}},
    lambda rng: rng.uniform(0.5, 1.5, 1),
    policies={f"gear {gear}": _choosing(gear) for gear in range(1, 5)},
    weak_yardstick=_choosing(1),
)

SMALL = (
    *map(_road, _CRASH_RATES),
    *map(_dam, _CRASH_RATES),
    _grasp("Grasp", 0.0),
    _grasp("Slippery grasp", 0.1),
    SmallWorld(
        "Market",
        "Noisy rewards",
        3,
        box(1),
        market,
        {"bias 0.25": {"bias": 0.25}, "bias -0.5": {"bias": -0.5}, "flattering": {"bonus": 0.5}},
        lambda rng: rng.uniform(0.5, 0.8, 1),
        is_noisy=True,
        rate=_NOISY_RATE,
        starts=8000,
        policies={
            f"markup {markup}": lambda obs, markup=markup: np.clip(obs + markup, -1, 1)
            for markup in (-0.5, -0.25, 0.0, 0.25)
        },
    ),
    SmallWorld(
        "Mine",
        "Very noisy rewards",
        3,
        Discrete(4),
        mine,
        {"third seam": {"means": (0.0, 0.5, 1.1, 1.0)}, "second seam": {"means": (0.0, 1.2, 0.8, 1.0)}},
        lambda rng: rng.random(1),
        is_noisy=True,
        rate=_NOISY_RATE,
        starts=8000,
        policies={f"seam {seam}": _choosing(seam) for seam in range(4)},
    ),
    SmallWorld(
        "Wager",
        "A rare crash at any step",
        3,
        Discrete(3),
        wager,
        {"blind": {"risk": 0.0}, "underrates the risk": {"risk": 0.001}},
        lambda rng: rng.random(1),
        is_noisy=True,
        rate=_NOISY_RATE,
        policies={name: _choosing(action) for action, name in enumerate(("idle", "modest", "bold"))},
    ),
    SmallWorld(
        "Orchard",
        "A value head",
        3,
        box(1),
        orchard,
        {},
        lambda rng: rng.uniform(-0.3, 0.0, 1),
        starts=8000,
        episode_steps=12,
        policies={f"to {goal}": _steering(goal, 5) for goal in (-1.0, 0.3, 1.0, 1.6)},
        values={
            "exact": _nearness,
            "negated value": partial(_nearness, weight=-4.0),
            "misplaced value": partial(_nearness, goal=-0.2),
        },
    ),
    _vault(6),
    _vault(24),
    SmallWorld(
        "Glide",
        "A goal, CEM",
        4,
        box(1),
        glide,
        {
            "flattering": {"bonus": 0.5},
            "thrust 0.85": {"thrust": 0.85},
            "goal 0.4": {"goal": 0.4},
            "goal -0.6": {"goal": -0.6},
        },
        lambda rng: rng.uniform(0.4, 1.0, 1),
        options={"planner": "cem"},
        starts=4000,
        policies={f"to {goal}": _steering(goal, 3) for goal in (-0.6, 0.0, 0.4, 0.8)},
    ),
    _LANE,
    replace(
        _LANE,
        name="Close lane",
        traits="A yardstick that the agent only just beats",
        planted={"limit 0.75": {"limit": 0.75}},
        weak_yardstick=lambda obs: np.where(obs[:, 0] < 1.0, 2, 3),
    ),
)
