"""Against the policy in use: the worst policy that the model says is better."""

from dataclasses import replace

import numpy as np

from wmaudit.mdp.gap.decision import SEARCH, GapSolver
from wmaudit.mdp.gap.narrowing import MET
from wmaudit.mdp.gap.search import lowest_above_floor
from wmaudit.mdp.gap.witness import Point
from wmaudit.mdp.model import Floats
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation
from wmaudit.results.finite import GIVEN_SETS, Incumbent, Interval, ValuedPolicy


def against_incumbent(
    solver: GapSolver, policy: Floats, deadline: Deadline, *, searches: bool = True
) -> Incumbent:
    """Bounds the real loss of any policy of the set whose gain in the model exceeds the tolerance."""
    incumbent = Point(solver.pair, policy)
    upper = _most_lost(solver, incumbent, deadline.share(0.3))
    worst = _worst_rival(solver, incumbent, upper, deadline) if searches else None
    lower, rival = 0.0, None
    if worst:
        lower = max(incumbent.values[0] - incumbent.errors[0] - worst.values[0] - worst.errors[0], 0.0)
        rival = ValuedPolicy(policy=solver.pair.tables(worst.policy), values=worst.record)
    loss = Interval(lower=lower, upper=upper)
    return Incumbent(policy=solver.pair.tables(policy), values=incumbent.record, loss=loss, worst=rival)


def _worst_rival(solver: GapSolver, incumbent: Point, upper: float, deadline: Deadline) -> Point | None:
    # "Better" is strict, and the gain must survive the solver's error.
    floor = incumbent.values[1] + solver.tolerance + 2 * incumbent.errors[1] + 1e-9 * solver.model.value_range
    if valued := solver.valued:
        better = np.flatnonzero(valued.values[:, 1] - valued.errors[:, 1] >= floor)
        if not len(better):
            return None
        return Point(solver.pair, valued.policy(int(better[valued.values[better, 0].argmin()])))
    if not upper > 0 or solver.policies.kind in GIVEN_SETS or not solver.pace.affords(SEARCH, deadline):
        return None
    anchor = Evaluation(solver.pair.model, solver.region.project(solver.model.best.policy))
    if anchor.value - anchor.error < floor:
        return None
    region = replace(solver.region, floor=max(solver.region.floor, floor), anchor=anchor)
    seeds = [anchor.policy, solver.reference.worst.policy, incumbent.policy]
    seeds += [cut.model_prefers.policy for cut in solver.overlap.cuts[:4]]
    aims = {"origin": incumbent.values[0], "enough": upper * (1 - MET)}
    return lowest_above_floor(region, solver.exchange_rate, seeds, solver.rng, deadline, patience=15, **aims)


def _most_lost(solver: GapSolver, incumbent: Point, deadline: Deadline) -> float:
    """Bounds the loss. Every policy has (1 - λ) J2 - λ J1 <= D(λ), so a floor under J2 puts one under J1."""
    real, model_error = incumbent.values[0] + incumbent.errors[0], incumbent.errors[1]
    to_beat, valued = incumbent.values[1] + solver.tolerance, solver.valued
    unbeaten = solver.model.best.value + solver.model.best.error <= to_beat + solver.rounding
    if unbeaten or solver.equivalent or (solver.outcome.bound == "triviality" and valued is None):
        return 0.0
    bound, threshold = (
        real + solver.reference.worst.value + solver.reference.worst.error,
        to_beat - model_error,
    )
    if valued and valued.complete:
        values, errors = valued.values, valued.errors
        tie = np.minimum(
            errors[:, 1] + model_error, solver.rounding
        )  # a gain too small to tell from rounding
        maybe = values[:, 1] + errors[:, 1] + model_error - 2 * tie > to_beat
        bound = min(bound, float((real - values[:, 0] + errors[:, 0])[maybe].max(initial=0.0)))
    if history := solver.narrowing.history(deadline):
        weights, lowest = history.weights[1:], history.lowest[1:]
        bound = min(bound, float((real - ((1 - weights) * threshold - lowest) / weights).min()))

    def at(log_odds: float) -> float:
        weight = 1 / (1 + np.exp(np.clip(log_odds, -30, 30)))
        lowest = solver.overlap.lowest(weight, deadline)
        return float(real - ((1 - weight) * threshold - lowest.value - lowest.error) / weight)

    # The bound is convex in (1 - λ) / λ, so a ternary search on its logarithm finds the best one. For a model
    # that is right, that is the exchange rate itself.
    centre = np.log(solver.exchange_rate or 1.0)
    low, high = centre - 12, centre + 12
    while high - low > 1e-7 and not deadline.passed():
        left, right = low + 0.45 * (high - low), low + 0.55 * (high - low)
        first, second = at(left), at(right)
        bound = min(bound, first, second)
        low, high = (low, right) if first < second else (left, high)
    return max(bound if deadline.passed() else min(bound, at(centre)), 0.0)
