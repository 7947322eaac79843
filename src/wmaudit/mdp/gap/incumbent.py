"""Against the policy in use: the worst policy that the model says is better."""

from dataclasses import replace
from typing import Any

import numpy as np

from wmaudit.mdp.gap.decision import SEARCH, Gap
from wmaudit.mdp.gap.narrowing import MET
from wmaudit.mdp.gap.search import lowest_above_floor
from wmaudit.mdp.gap.witness import Point
from wmaudit.mdp.model import Floats
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation


def against_incumbent(
    gap: Gap, policy: Floats, tolerance: float, rng: np.random.Generator, deadline: Deadline
) -> dict[str, Any]:
    """The most that is really lost by a policy of the set whose gain in the model exceeds the tolerance."""
    incumbent = Point(gap.pair, policy)
    real, predicted = incumbent.values
    real_error, model_error = incumbent.errors
    # "Better" is strict, and the gain must survive the solver's error.
    floor = predicted + tolerance + 2 * model_error + 1e-9 * gap.model.spread
    upper = _loss_bound(gap, real + real_error, predicted - model_error + tolerance, deadline.share(0.3))
    unbeaten = gap.model.best.value + gap.model.best.error <= predicted + tolerance + gap.rounding
    if unbeaten or gap.equivalent or (gap.outcome.bound == "triviality" and gap.valued is None):
        upper = 0.0

    worst = None
    if gap.valued is not None:
        values, errors = gap.valued.values, gap.valued.errors
        better = np.flatnonzero(values[:, 1] - errors[:, 1] >= floor)
        if len(better):
            worst = Point(gap.pair, gap.valued.policy(int(better[values[better, 0].argmin()])))
        if gap.valued.complete:
            # A gain too small to tell from rounding is a tie.
            tie = np.minimum(errors[:, 1] + model_error, gap.rounding)
            maybe = values[:, 1] + errors[:, 1] + model_error - 2 * tie > predicted + tolerance
            upper = min(
                upper, float((real + real_error - values[:, 0] + errors[:, 0])[maybe].max(initial=0.0))
            )
    elif (
        upper > 0
        and gap.policies.kind not in ("list", "segment", "family")
        and gap.pace.affords(SEARCH, deadline)
    ):
        region = gap.region
        anchor = Evaluation(gap.pair.model, region.project(gap.model.best.policy))
        if anchor.value - anchor.error >= floor:
            region = replace(region, floor=max(region.floor, floor), anchor=anchor)
            seeds = [anchor.policy, gap.reference.worst.policy, policy]
            seeds += [cut.model_prefers.policy for cut in gap.overlap.cuts[:4]]
            worst = lowest_above_floor(
                region,
                gap.exchange_rate,
                seeds,
                rng,
                deadline,
                origin=real,
                enough=upper * (1 - MET),
                patience=15,
            )

    lower = 0.0 if worst is None else max(real - real_error - worst.values[0] - worst.errors[0], 0.0)

    def record(point: Point) -> dict[str, Any]:
        values = {"reference": point.values[0], "model": point.values[1]}
        return {"policy": gap.pair.tables(point.policy), "values": values}

    return record(incumbent) | {"loss": {"lower": lower, "upper": upper}, "worst": worst and record(worst)}


def _loss_bound(gap: Gap, real: float, threshold: float, deadline: Deadline) -> float:
    """Every policy has (1 - λ) J2 - λ J1 <= D(λ), so J2 >= threshold puts a floor under J1."""
    bound = real + gap.reference.worst.value + gap.reference.worst.error
    if history := gap.narrowing.history(deadline):
        weights, lowest = history.weights[1:], history.lowest[1:]
        bound = min(bound, float((real - ((1 - weights) * threshold - lowest) / weights).min()))

    def at(ratio: float) -> float:
        weight = 1 / (1 + ratio)
        lowest = gap.overlap.lowest(weight, deadline)
        return float(real - ((1 - weight) * threshold - lowest.value - lowest.error) / weight)

    # The bound is convex in (1 - λ) / λ, so a ternary search on its logarithm finds the best one.
    low, high = np.log(gap.exchange_rate or 1.0) + np.array([-12.0, 12.0])
    while high - low > 1e-7 and not deadline.passed():
        inner = low + (high - low) * np.array([0.45, 0.55])
        first, second = map(at, np.exp(np.clip(inner, -30, 30)))
        bound = min(bound, first, second)
        low, high = (low, inner[1]) if first < second else (inner[0], high)
    return max(bound, 0.0)
