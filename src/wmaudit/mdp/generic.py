"""What the distance between two MDPs guarantees by itself, whatever else they look like."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from wmaudit.mdp.horizon import safe_horizon, safe_tolerance
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.tables import Floats


@dataclass(frozen=True)
class Difference:
    distance: float  # δ, where ending the episode counts as one more successor
    state: str
    action: str
    reward_span: float  # of the reference's rewards
    mismatch_span: float  # of the reference's rewards minus the model's

    def bound_at(self, horizon: float) -> float:
        """The generic bound at an effective horizon."""
        unit = safe_tolerance(horizon=horizon, distance=self.distance)
        return self.reward_span * unit + horizon * self.mismatch_span / 2

    def bound(self, pair: Pair, steps: int | None) -> float:
        discount, duration = pair.reference.discount, max(side.duration for side in pair.sides)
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
        """Where the bound meets the tolerance: infinite if it never does, NaN if it starts above it."""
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
    moved: Floats = np.asarray(abs(reference.transitions - model.transitions).sum(axis=1)).reshape(
        pair.available.shape
    )
    distances = (moved + np.abs(reference.ending - model.ending)) / 2
    state, action = np.unravel_index(distances.argmax(), distances.shape)
    ends = bool(reference.ending.any() or model.ending.any())

    def span(rewards: Floats) -> float:
        return float(np.ptp(np.r_[rewards[pair.available], [0.0] * ends]))

    return Difference(
        distance=min(float(distances.max()), 1.0),
        state=pair.states[state],
        action=pair.actions[action],
        reward_span=span(reference.rewards),
        mismatch_span=span(reference.rewards - model.rewards),
    )
