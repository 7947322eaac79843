"""The gap on one policy set, and the loss against an incumbent: which bounds and searches to run.

The shares of time, the seeds and the patience here decide how narrow an interval is, and never whether it
holds.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.text import number
from wmaudit.mdp.gap.bounds import Overlap, balanced_pair
from wmaudit.mdp.gap.enumeration import SIDES, Segment, Valued, search_family, value_deterministic, value_list
from wmaudit.mdp.gap.equivalence import is_equivalent, is_trivial
from wmaudit.mdp.gap.narrowing import MET, Bracket, Narrowing
from wmaudit.mdp.gap.policy_sets import PolicySet
from wmaudit.mdp.gap.search import lowest_above_floor
from wmaudit.mdp.gap.search.ascent import Region
from wmaudit.mdp.gap.witness import Outcome, Point
from wmaudit.mdp.horizon import difference
from wmaudit.mdp.model import Floats
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import Process, greedy_policy
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation, extremes
from wmaudit.results import finite
from wmaudit.results.finite import GIVEN_SETS, Incumbent, Interval, ValuedPolicy

# In solves of one policy's values.
OPTIMAL = 4  # valuing the model's optimal policy
OVERLAP = 14  # the exact tests and the first cut of the overlap bound
SEARCH = 24  # trying the first seeds
CLOSING = 30  # to finish the search's step, then check and explain its witness
EQUIVALENCE = 5  # comparing the two sides' updates on one policy

_PILOT_ENTRIES = 100_000  # transitions that are solved to time a horizon

# "Allowing for rounding" forgives the errors of the many solves in a bound, but never a noticeable part of
# either side's range.
_SOLVES_IN_A_BOUND, UNNOTICEABLE = 100, 1e-6
_STRICTLY = 1e-9  # of the model's range, so that a policy that ties with the incumbent is no better


@dataclass(frozen=True)
class Pace:
    """It knows what the steps of an audit cost, so that none begins which cannot end in time."""

    seconds: float  # of one solve

    @classmethod
    def of(cls, process: Process, deadline: Deadline) -> "Pace":
        """Times the solve of a deterministic policy, which is close to what searches end with."""
        if process.large and not deadline.affords(1e-3):
            return cls(math.inf)
        return cls(
            _timed(lambda: Evaluation(process, greedy_policy(process.rewards, process.available)).value)
        )

    def affords(self, solves: int, deadline: Deadline) -> bool:
        return deadline.affords(solves * self.seconds)


def refuse_too_long(pair: Pair, horizon: int, deadline: Deadline) -> None:
    """Refuses a horizon whose first solve, which cannot be cut short, would pass the time limit."""
    steps = max(_PILOT_ENTRIES // pair.entries, 1)
    if horizon < 4 * steps:
        return
    pair.require_expandable(horizon)

    def least(steps: int) -> object:
        sides = pair.expanded(steps, repeats=False).sides
        reference, _ = map(extremes, sides)
        return reference.best.evaluation.value

    least(1)  # loads the kernels
    needed = _timed(lambda: least(steps)) * horizon / steps
    if not deadline.affords(needed):
        raise InputError(
            f"Solving {horizon:,} steps once takes about {number(needed, 2)} s here, and the time limit "
            f"leaves {number(deadline.remaining, 2)} s. Give a longer --time-limit, or fewer steps."
        )


def _timed(work: Callable[[], object]) -> float:
    """Times some work, leaving out most of any moment in which the machine ran something else."""
    wall, processor = time.monotonic(), time.process_time()
    work()
    return min(time.monotonic() - wall, 2 * (time.process_time() - processor))


class GapSolver:
    """It bounds the gap of a pair on a policy set, and keeps what it solved for the rest of the report."""

    def __init__(
        self,
        base: Pair,
        horizon: int | None,
        policies: PolicySet,
        tolerance: float,
        rng: np.random.Generator,
        deadline: Deadline,
        show: Callable[[float, float], None] = lambda lower, upper: None,
    ) -> None:
        """Solves each side alone, which gives the first bounds. `show` is given both ends as they move."""
        self.base, self.policies, self.tolerance, self.rng = base, policies, tolerance, rng
        steps = horizon or policies.steps
        pair = self.pair = base.expanded(steps, repeats=not horizon) if horizon or steps > 1 else base
        self.difference = difference(base)
        self.generic_bound = self.difference.bound(base, horizon)
        # Nothing can be said without these four solves, so they may run a little past the limit.
        self.reference = extremes(pair.reference, deadline.share(0.5).at_least(0.25))
        self.model = extremes(pair.model, deadline.at_least(0.25))
        self.pace = Pace.of(pair.reference, deadline)
        self.valued: Valued | None = None
        self.segment: Segment | None = None
        self.equivalent = False  # on every policy that the pair can express, not only on the set

        known = (self.reference, self.model)
        noise = sum(
            side.duration * side.roundoff * ends.largest for side, ends in zip(pair.sides, known, strict=True)
        )
        value_range = min(ends.value_range for ends in known)
        self.rounding = float(min(_SOLVES_IN_A_BOUND * noise, UNNOTICEABLE * value_range))
        bracket = self.bracket = Bracket(tolerance, value_range, show)
        bracket.bound("generic", self.generic_bound + noise)
        bracket.bound("range", min(ends.value_range + ends.error for ends in known))
        if policies.kind == "near-optimal":
            bracket.bound("slack", policies.level)
        self.narrowing = Narrowing(self.region, known, bracket, self.rounding, rng)
        self.outcome = Outcome(upper=bracket.upper, bound=bracket.in_force)

    def narrow(self, deadline: Deadline, claim: finite.Gap | None = None) -> None:
        """Sets `outcome` to the narrowest interval that it can prove, or stops at the ends of a `claim`."""
        found, bracket = self._decide(deadline, claim), self.bracket
        bracket.offer(found.witness)
        if found.bound:
            bracket.bound(found.bound, found.upper)
        stopped = "closed" if bracket.closed else found.stopped
        if stopped == "time-limit" and deadline.clock.interrupted:
            stopped = "interrupted"
        upper, bound = bracket.upper, bracket.in_force
        if bracket.witness is None and (found.trivial or found.equivalent):
            upper, bound = 0.0, "triviality" if found.trivial else "equivalence"
        self.outcome = replace(found, witness=bracket.witness, upper=upper, bound=bound, stopped=stopped)

    def listed(self, deadline: Deadline) -> Valued:
        """Values the members of a list, at the first call."""
        self.valued = self.valued or value_list(self.pair, self.policies.members, deadline.at_least(0.25))
        return self.valued

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap(self.pair, self.reference, self.model)

    @property
    def region(self) -> Region:
        kind, level = self.policies.kind, self.policies.level
        if kind == "near-optimal":
            best = self.model.best
            return Region(self.pair, floor=best.value + best.error - level, anchor=best.evaluation)
        return Region(self.pair, {"deterministic": 1.0, "nearly-deterministic": level}.get(kind, 0.0))

    @property
    def exchange_rate(self) -> float:
        """Estimates what one unit of the model's value is in the reference's."""
        return self.reference.value_range / self.model.value_range if self.model.value_range else 1.0

    def _decide(self, whole: Deadline, claim: finite.Gap | None) -> Outcome:
        if not self.pace.affords(OVERLAP + OPTIMAL, whole):
            return Outcome(stopped="time-limit")
        deadline = whole.reserving(CLOSING * self.pace.seconds)
        pair, kind, rng = self.pair, self.policies.kind, self.rng
        exact = deadline.share(0.5).at_least(0.05)
        sides = zip(SIDES, pair.sides, (self.reference, self.model), strict=True)
        if trivial := tuple(name for name, side, ends in sides if is_trivial(side, ends, rng, exact)):
            return Outcome(trivial=trivial)
        # The test covers time-varying policies only where stationary ones can match their values.
        stationary = kind != "non-stationary" and self.policies.steps == 1
        covered = stationary or pair.shares_dynamics or pair.reference.steps > 0
        self.equivalent = covered and is_equivalent(pair, self.reference, rng, exact)
        if self.equivalent and kind != "list":
            return Outcome(equivalent=True)

        left, right = self.overlap.tighten(deadline.share(0.3).at_least(0.05))
        self.bracket.bound("weighted" if pair.shares_dynamics else "overlap", self.overlap.bound)
        if not self.pace.affords(SEARCH + CLOSING // 2, whole):
            return Outcome(stopped="time-limit", equivalent=self.equivalent)
        if kind == "list":
            found = self.listed(deadline).outcome(pair, self.rounding)
            return replace(found, equivalent=found.equivalent or self.equivalent)
        if kind == "segment":
            segment = self.segment = Segment(pair, *map(pair.stationary, self.policies.members.values()))
            found = segment.outcome(self.rounding, deadline.at_least(0.05))
            self.valued = segment.valued()
            return found
        narrowing = self.narrowing
        if kind == "deterministic" and narrowing.condensed is not None:
            self.valued = value_deterministic(narrowing.condensed, deadline)
            if self.valued is not None:
                return self.valued.outcome(pair, self.rounding)
        if self.policies.member_at is not None and self.policies.box is not None:
            narrowing.history(deadline)
            found, self.valued = search_family(
                pair, self.policies.member_at, self.policies.box, rng, deadline
            )
            return found
        seeds = [] if claim and not claim.lower else [balanced_pair(left, right), *self._seeds(deadline)]
        if kind == "non-stationary" and not pair.reference.steps:
            return narrowing.time_varying(seeds, deadline)
        return narrowing.again(claim, seeds, deadline) if claim else narrowing.stationary(seeds, deadline)

    def _seeds(self, deadline: Deadline) -> list[list[Floats]]:
        """Lists pairs for the search to start from: the bounds' policies and the optimal ones."""
        reference, model = self.reference, self.model
        seeds = [
            [model.best.policy, reference.best.policy],
            [reference.worst.policy, model.worst.policy],
            [model.best.policy, model.worst.policy],
            [reference.worst.policy, reference.best.policy],
            *([cut.model_prefers.policy, cut.reference_prefers.policy] for cut in self.overlap.cuts[:6]),
        ]
        if self.policies.kind == "near-optimal":
            # The slack is best spent by the policy that the reference prefers, so start with it spent.
            starts = [reference.best.policy, model.best.policy]
            aims = {"sign": -1.0, "origin": -reference.worst.value, "enough": reference.value_range}
            rate, soon = self.exchange_rate, deadline.share(0.3)
            rival = lowest_above_floor(self.region, rate, starts, self.rng, soon, patience=5, **aims)
            seeds += [[model.best.policy, rival.policy]] if rival else []
        return seeds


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
    floor = incumbent.values[1] + solver.tolerance + 2 * incumbent.errors[1]
    floor += _STRICTLY * solver.model.value_range
    if valued := solver.valued:
        better = np.flatnonzero(valued.values[:, 1] - valued.errors[:, 1] > floor)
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
    bound = real + solver.reference.worst.value + solver.reference.worst.error
    threshold = to_beat - model_error
    if valued and valued.complete:
        values, errors = valued.values, valued.errors
        # A gain this small cannot be told from rounding.
        tie = np.minimum(errors[:, 1] + model_error, solver.rounding)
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
