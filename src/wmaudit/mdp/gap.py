"""The gap on one policy set: which bounds and searches to run, and the verdict that they support."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from wmaudit.mdp import pacing
from wmaudit.mdp.bounds.overlap import Overlap, balanced_pair
from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.equivalence import is_equivalent, is_trivial
from wmaudit.mdp.families import Segment, search_family
from wmaudit.mdp.finite import SIDES, Valued, value_deterministic, value_list
from wmaudit.mdp.interval import Interval
from wmaudit.mdp.narrowing import Narrowing
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.policy_sets import PolicySet
from wmaudit.mdp.search.region import Region
from wmaudit.mdp.search.restarts import lowest_above_floor
from wmaudit.mdp.solving import extremes
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.witness import Outcome


class Gap:
    """One decision. It keeps what it solved on the way, for the rest of the report."""

    def __init__(
        self,
        pair: Pair,
        policies: PolicySet,
        generic_bound: float,
        tolerance: float,
        rng: np.random.Generator,
        deadline: Deadline,
        show: Callable[[float, float], None] = lambda lower, upper: None,
    ) -> None:
        """`show` is given both ends whenever one of them moves."""
        self.pair, self.policies, self._rng = pair, policies, rng
        # Nothing can be said without these four solves, so they may run a little past the limit.
        self.reference = extremes(pair.reference, deadline.share(0.5).at_least(0.25))
        self.model = extremes(pair.model, deadline.at_least(0.25))
        self.pace = pacing.Pace.of(pair.reference, deadline)
        self.valued: Valued | None = None
        self.equivalent = False  # on every policy that the pair can express, not only on the set

        known = (self.reference, self.model)
        noise = sum(
            side.duration * side.roundoff * max(np.abs(ends.ceiling).max(), np.abs(ends.floor).max())
            for side, ends in zip(pair.sides, known, strict=True)
        )
        # What "allowing for rounding" forgives. It is never a noticeable part of either side's range.
        self.rounding = float(min(100 * noise, 1e-6 * min(ends.spread for ends in known)))
        interval = self._interval = Interval(tolerance, min(ends.spread for ends in known), show)
        interval.bound("generic", generic_bound + noise)
        interval.bound("range", min(ends.spread + ends.error for ends in known))
        if policies.kind == "near-optimal":
            interval.bound("slack", policies.level)
        self.narrowing = Narrowing(self.region, known, interval, self.rounding, rng)
        found = self._decide(deadline)
        interval.offer(found.witness)
        if found.bound:
            interval.bound(found.bound, found.upper)
        stopped = "closed" if interval.closed else found.stopped
        if stopped == "time-limit" and deadline.clock.interrupted:
            stopped = "interrupted"
        self.outcome = replace(
            found, witness=interval.witness, upper=interval.upper, bound=interval.in_force, stopped=stopped
        )
        if interval.witness is None and (found.trivial or found.equivalent):
            self.outcome = replace(
                self.outcome, upper=0.0, bound="triviality" if found.trivial else "equivalence"
            )

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap(self.pair, self.reference, self.model)

    @property
    def bounds(self) -> dict[str, float]:
        return self._interval.bounds

    def verdict(self, tolerance: float, loss: dict[str, Any]) -> str:
        """`loss` bounds what choosing by the model loses."""
        outcome = self.outcome
        if outcome.lower > tolerance:
            return "exploitable"
        if outcome.witness is None and (outcome.trivial or outcome.equivalent):
            return "trivial" if outcome.trivial else "equivalent"
        if outcome.upper > tolerance + self.rounding:
            return "inconclusive"
        # A model may prefer the worse policy by a hair, or tie it with the best. Neither is an inversion.
        if loss["lower"] > tolerance + self.rounding:
            return "suboptimal"
        return (
            "unexploitable"
            if loss["is_solved"] or loss["upper"] <= tolerance + self.rounding
            else "inconclusive"
        )

    @property
    def region(self) -> Region:
        kind, level = self.policies.kind, self.policies.level
        if kind == "near-optimal":
            best = self.model.best
            return Region(self.pair, floor=best.value + best.error - level, anchor=best.evaluation)
        return Region(self.pair, {"deterministic": 1.0, "nearly-deterministic": level}.get(kind, 0.0))

    @property
    def exchange_rate(self) -> float:
        """Roughly what one unit of the model's value is in the reference's."""
        return self.reference.spread / self.model.spread if self.model.spread else 1.0

    def _decide(self, whole: Deadline) -> Outcome:
        if not self.pace.affords(pacing.OVERLAP + pacing.OPTIMAL, whole):
            return Outcome(stopped="time-limit")
        deadline = whole.reserving(pacing.CLOSING * self.pace.seconds)
        pair, kind, rng = self.pair, self.policies.kind, self._rng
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
        self._interval.bound("weighted" if pair.shares_dynamics else "overlap", self.overlap.bound)
        if not self.pace.affords(pacing.SEARCH + pacing.CLOSING // 2, whole):
            return Outcome(stopped="time-limit", equivalent=self.equivalent)
        if kind == "list":
            self.valued = value_list(pair, self.policies.members, deadline.at_least(0.25))
            found = self.valued.outcome(pair, self.rounding)
            return replace(found, equivalent=found.equivalent or self.equivalent)
        if kind == "segment":
            segment = Segment(pair, *map(pair.spread, self.policies.members.values()))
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
        seeds = [balanced_pair(left, right), *self._seeds(deadline)]
        if kind == "non-stationary" and not pair.reference.steps:
            return narrowing.time_varying(seeds, deadline)
        return narrowing.stationary(seeds, deadline)

    def _seeds(self, deadline: Deadline) -> list[list[Floats]]:
        """The bounds' policies and the optimal ones."""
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
            rival = lowest_above_floor(
                self.region,
                self.exchange_rate,
                [reference.best.policy, model.best.policy],
                self._rng,
                deadline.share(0.3),
                sign=-1.0,
                origin=-reference.worst.value,
                enough=reference.spread,
                patience=5,
            )
            seeds += [[model.best.policy, rival.policy]] if rival else []
        return seeds
