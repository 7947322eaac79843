"""The generic bound and the safe horizon: Theorem 2 and Corollary 4 of arXiv 2605.15960."""

import math
from typing import Any

import numpy as np

from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.mdp.model import MDP

Range = tuple[float, float]


def safe_horizon(*, tolerance: float, distance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """The longest effective horizon 1 / (1 - γ) at which no inversion can exceed the tolerance.

    `distance` is δ, the largest total-variation distance between matching rows of two models that share
    their rewards. Where episodes can end, the reward range must include 0. It is infinite at distance 0.
    """
    unit, distance = _unit_tolerance(tolerance, reward_range), _distance(distance)
    if distance == 0 or math.isinf(unit):
        return math.inf
    return (1 + unit + math.hypot(1 - unit, 2 * math.sqrt(unit / distance))) / 2


def safe_tolerance(*, horizon: float, distance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """The generic bound: the largest inversion that is possible at this effective horizon and distance."""
    horizon, distance = _horizon(horizon), _distance(distance)
    # h - 1 / (1 - γ(1 - δ)), in a form that does not cancel for a small δ.
    leak = (horizon - 1) * distance
    return _span(reward_range) * horizon * (leak / (1 + leak))


def safe_distance(*, horizon: float, tolerance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """The largest distance at which no inversion can exceed the tolerance. At 1, any model is safe."""
    horizon, unit = _horizon(horizon), _unit_tolerance(tolerance, reward_range)
    return 1.0 if unit >= horizon - 1 else unit / (horizon - 1) / (horizon - unit)


def square_root_horizon(*, tolerance: float, distance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """The rule of thumb sqrt(ε / δ), which never exceeds the safe horizon."""
    unit, distance = _unit_tolerance(tolerance, reward_range), _distance(distance)
    return math.sqrt(unit / distance) if distance else math.inf


def tight_pair(*, distance: float, reward_range: Range = (0.0, 1.0)) -> dict[str, MDP]:
    """`{"model": ..., "reference": ...}` whose gap equals the generic bound at every discount.

    The start pays the most and a sink the least. One action leaks into the sink with probability δ, and the
    two disagree on which.
    """
    distance = _distance(distance)
    _span(reward_range)

    def leaking(action: int) -> MDP:
        transitions = np.array([[[1.0, 0.0], [1.0, 0.0]], [[0.0, 1.0], [0.0, 1.0]]])
        transitions[0, action] = 1 - distance, distance
        return MDP.from_arrays(
            transitions, reward_range[::-1], layout="quantecon", start=[1, 0], states=["start", "sink"]
        )

    return {"model": leaking(0), "reference": leaking(1)}


def _distance(distance: float) -> float:
    return real("The distance", distance, 0, 1)


def _horizon(horizon: float) -> float:
    return real("The effective horizon", horizon, 1)


def _unit_tolerance(tolerance: float, reward_range: Range) -> float:
    tolerance, span = real("The tolerance", tolerance), _span(reward_range)
    return tolerance / span if span else math.inf


def _span(reward_range: Any) -> float:
    try:
        low, high = map(float, reward_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 <= high - low < math.inf:
        raise InputError(
            f"The reward range must be two finite numbers, the lower first, not {reward_range!r}."
        )
    return high - low
