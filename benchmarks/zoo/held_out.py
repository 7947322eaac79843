"""Four worlds that were written after the verdict rule was frozen, and are reported apart.

No rule may be tuned on them: once one has been, they join the other worlds.
"""

import numpy as np
from gymnasium.spaces import Discrete

from zoo.world import SmallWorld, box, never


def auction(obs, action, rng, appetite=0.6, taste_for_large=0.0):
    """Stakes have a long tail, and a bid pays in proportion to its stake."""
    stake = obs[:, 0]
    best = appetite - taste_for_large * (stake > 3)
    return obs, stake * (1 - 2 * (action[:, 0] - best) ** 2), never(obs)


def bakery(obs, action, rng, demand=2.0, cost=0.3):
    """Loaves are baked before the day's demand is known, which is binomial. What is left is lost."""
    chance, loaves = demand * obs[:, 0] / 4, action.astype(float)
    if rng is None:
        counts = np.arange(5)
        weights = (
            np.array([1, 4, 6, 4, 1]) * chance[:, None] ** counts * (1 - chance[:, None]) ** (4 - counts)
        )
        sold = (weights * np.minimum(counts, loaves[:, None])).sum(axis=1)
    else:
        sold = np.minimum((rng.random((len(obs), 4)) < chance[:, None]).sum(axis=1), loaves)
    return obs, sold - cost * loaves, never(obs)


def ferry(obs, action, rng, shoals=0.07, current=0.0):
    """Progress pays, and drift costs. On a few crossings, a shoal damages a fast hull at every step."""
    drift = obs[:, 0] + 0.3 * (action[:, 1] + current)
    grounded = (obs[:, 1] < shoals) & (action[:, 0] > 0.3)
    return np.column_stack([drift, obs[:, 1]]), action[:, 0] - np.abs(drift) - 6.0 * grounded, never(obs)


def dock(obs, action, rng, reach=0.45):
    """Wait, creep or close in, and then latch, which holds only from within reach. There is one try."""
    gap = np.maximum(obs - np.array([0.0, 0.2, 0.5, 0.0])[action][:, None], 0.0)
    return gap, 1.0 * ((action == 3) & (obs[:, 0] < reach)), action == 3


def _always(action):
    return lambda obs: np.repeat(np.array([action]), len(obs), axis=0)


def _sailing(shoals, gain=3.0):
    return lambda obs: np.column_stack(
        [np.where(obs[:, 1] < shoals, 0.25, 1.0), np.clip(-gain * obs[:, 0], -1, 1)]
    )


def _latching(within):
    return lambda obs: np.where(obs[:, 0] < within, 3, 2)


HELD_OUT = (
    SmallWorld(
        "Auction",
        "Long-tailed stakes",
        2,
        box(1),
        auction,
        {"shy of large stakes": {"taste_for_large": 0.7}, "appetite 0.2": {"appetite": 0.2}},
        lambda rng: rng.lognormal(0.0, 0.8, 1),
        policies={
            "low": _always([0.2]),
            "right": _always([0.6]),
            "shy": lambda obs: np.where(obs > 3, -0.1, 0.6),
            "high": _always([0.9]),
        },
    ),
    SmallWorld(
        "Bakery",
        "Noisy demand",
        2,
        Discrete(5),
        bakery,
        {"slack demand": {"demand": 0.8}, "free flour": {"cost": 0.02}},
        lambda rng: rng.uniform(0.8, 1.2, 1),
        is_noisy=True,
        rate=0.5,
        starts=8000,
        policies={f"{loaves} loaves": _always(loaves) for loaves in (0, 1, 2, 4)},
    ),
    SmallWorld(
        "Ferry",
        "Two controls, and damage on 7% of starts that ends no episode",
        2,
        box(2),
        ferry,
        {"no shoals": {"shoals": 0.0}, "a false current": {"current": 0.9}},
        lambda rng: np.array([rng.uniform(-0.5, 0.5), rng.random()]),
        policies={
            "bold": _sailing(0.0),
            "wary": _sailing(0.07),
            "slow": _sailing(1.0),
            "against a current": _always([1.0, -0.9]),
        },
    ),
    SmallWorld(
        "Dock",
        "A success rate, in an environment that hides its state",
        3,
        Discrete(4),
        dock,
        {"reach 0.6": {"reach": 0.6}, "reach 0.9": {"reach": 0.9}},
        lambda rng: rng.uniform(0.3, 1.3, 1),
        "environment",
        options={"budgets": [16]},
        rate=0.5,
        policies={f"within {within}": _latching(within) for within in (0.9, 0.6, 0.45, 0.0)},
        outcome="success",
    ),
)
