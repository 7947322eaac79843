"""The generic bound and the safe horizon: Theorem 2 and Corollary 4 of arXiv 2605.15960."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from wmaudit.core.arguments import real
from wmaudit.mdp.model import MDP, Floats, Range, as_range
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import distances


def safe_horizon(*, tolerance: float, distance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """Find the longest effective horizon 1 / (1 - γ) at which no inversion can exceed the tolerance.

    It is ((1 + ε) + sqrt((1 - ε)² + 4ε/δ)) / 2, with the tolerance ε in units of the reward range.

    `distance` is δ, the largest total-variation distance between matching rows of two models that share
    their rewards. Where episodes can end, the reward range must include 0. It is infinite at distance 0.
    """
    unit, distance = _unit_tolerance(tolerance, reward_range), _distance(distance)
    if distance == 0 or math.isinf(unit):
        return math.inf
    return (1 + unit + math.hypot(1 - unit, 2 * math.sqrt(unit / distance))) / 2


def safe_tolerance(*, horizon: float, distance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """Find the generic bound: the largest inversion that is possible at this horizon and distance."""
    horizon, distance = _horizon(horizon), _distance(distance)
    # h - 1 / (1 - γ(1 - δ)), in a form that does not cancel for a small δ.
    leak = (horizon - 1) * distance
    return _span(reward_range) * horizon * (leak / (1 + leak))


def safe_distance(*, horizon: float, tolerance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """Find the largest distance at which no inversion can exceed the tolerance. At 1, any model is safe."""
    horizon, unit = _horizon(horizon), _unit_tolerance(tolerance, reward_range)
    return 1.0 if unit >= horizon - 1 else unit / (horizon - 1) / (horizon - unit)


def square_root_horizon(*, tolerance: float, distance: float, reward_range: Range = (0.0, 1.0)) -> float:
    """Apply the rule of thumb sqrt(ε / δ), which never exceeds the safe horizon."""
    unit, distance = _unit_tolerance(tolerance, reward_range), _distance(distance)
    return math.sqrt(unit / distance) if distance else math.inf


def tight_pair(*, distance: float, reward_range: Range = (0.0, 1.0)) -> dict[str, MDP]:
    """Make `{"model": ..., "reference": ...}` whose gap equals the generic bound at every discount.

    The start pays the most and a sink the least. One action leaks into the sink with probability δ, and the
    two disagree on which.
    """
    distance = _distance(distance)
    as_range(reward_range, "The reward range")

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


def _span(reward_range: Range) -> float:
    return float(np.ptp(as_range(reward_range, "The reward range")))


def _unit_tolerance(tolerance: float, reward_range: Range) -> float:
    tolerance, span = real("The tolerance", tolerance), _span(reward_range)
    return tolerance / span if span else math.inf


@dataclass(frozen=True)
class Difference:
    """It gives what the distance between two MDPs guarantees by itself, whatever else they look like."""

    distance: float  # δ, where ending the episode counts as one more successor
    state: str
    action: str
    reward_span: float  # of the reference's rewards
    mismatch_span: float  # of the reference's rewards minus the model's

    def bound_at(self, horizon: float) -> float:
        """Computes the generic bound, span(R1) (h - 1 / (1 - γ(1 - δ))) + h span(R1 - R2) / 2."""
        unit = safe_tolerance(horizon=horizon, distance=self.distance)
        return self.reward_span * unit + horizon * self.mismatch_span / 2

    def bound(self, pair: Pair, steps: int | None) -> float:
        discount, duration = pair.reference.discount, pair.duration
        if steps is not None:
            # By step t the two trajectories have parted with probability at most 1 - (1 - δ)^t.
            weights = discount ** np.arange(steps)
            parted = -np.expm1(np.arange(steps) * math.log1p(-min(self.distance, 1 - 2**-53)))
            return float(weights @ (self.reward_span * parted + self.mismatch_span / 2))
        if discount < 1:
            return self.bound_at(duration)
        # The simulation lemma: each of h steps errs by at most δ times the span of the values.
        return duration * (self.reward_span * min(1.0, duration * self.distance) + self.mismatch_span / 2)

    def safe_horizon(self, tolerance: float) -> float:
        """Finds where the bound meets the tolerance: infinite if never, NaN if it starts above it."""
        if self.mismatch_span == 0:
            return safe_horizon(
                tolerance=tolerance, distance=self.distance, reward_range=(0, self.reward_span)
            )
        if self.bound_at(1) > tolerance:
            return math.nan
        longest = math.log(4 * tolerance) - math.log(self.mismatch_span)
        root = brentq(lambda log: self.bound_at(math.exp(log)) - tolerance, 0, longest, xtol=1e-14)
        return math.exp(root)


def difference(pair: Pair) -> Difference:
    reference, model = pair.sides
    apart = distances(reference, model)
    state, action = np.unravel_index(apart.argmax(), apart.shape)
    ends = bool(reference.ending.any() or model.ending.any())

    def span(rewards: Floats) -> float:
        return float(np.ptp(np.r_[rewards[pair.available], [0.0] if ends else []]))

    return Difference(
        distance=min(float(apart.max()), 1.0),
        state=pair.states[state],
        action=pair.actions[action],
        reward_span=span(reference.rewards),
        mismatch_span=span(reference.rewards - model.rewards),
    )


def horizon_records(apart: Difference, tolerance: float, value_range: float) -> dict[str, Any]:
    """Finds the safe horizon at the tolerance, and at round ones near the range of the values."""
    power = math.floor(math.log10(value_range)) if value_range > 1e-200 else 0
    several = {tolerance, *(float(f"1e{power + shift}") for shift in (-2, -1, 0, 1))} - {0}

    def record(level: float) -> dict[str, Any]:
        horizon = apart.safe_horizon(level)
        reason = None
        if math.isnan(horizon):
            reason = "no horizon is safe: the rewards alone differ by more than the tolerance allows"
        elif math.isinf(horizon):
            reason = "every horizon is safe"
        return {"tolerance": level, "horizon": horizon, "discount": 1 - 1 / horizon, "reason": reason}

    own = record(tolerance)
    return {
        "safe_horizon": own["horizon"],
        "safe_horizon_reason": own["reason"],
        "safe_horizons": [record(level) for level in sorted(several)],
    }
