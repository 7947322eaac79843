"""The gap on one policy set: which bounds and searches to run, and the verdict that they support."""

from dataclasses import replace

import numpy as np

from wmaudit.mdp.bounds import Overlap, balanced_pair
from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.equivalence import is_equivalent, is_trivial
from wmaudit.mdp.families import Segment, search_family
from wmaudit.mdp.finite import SIDES, Valued, value_deterministic, value_list
from wmaudit.mdp.model import Floats, Mask
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.policy_sets import PolicySet
from wmaudit.mdp.search.region import Region
from wmaudit.mdp.search.restarts import PATIENCE, find_witness, lowest_above_floor
from wmaudit.mdp.solving import extremes, seconds_per_solve
from wmaudit.mdp.witness import Outcome, Point, Witness

CLOSED = 1e-6  # the search stops once the witness is this close to the upper end
_CLOSING_SOLVES = 20  # about how many follow the search: to finish its step, then check and explain it
_LONG_HORIZON_STATES = 3000
_PREFIXES = (2, 4, 12, 48)
_MOST_PREFIX_ENTRIES = 1_000_000


class Gap:
    """One decision. It keeps what it solved on the way, for the rest of the report."""

    def __init__(
        self,
        pair: Pair,
        policies: PolicySet,
        generic_bound: float,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> None:
        self.pair, self.policies, self._rng = pair, policies, rng
        # Nothing can be said without these four solves, so they may run a little past the limit.
        self.reference = extremes(pair.reference, deadline.share(0.5).at_least(0.25))
        self.model = extremes(pair.model, deadline.at_least(0.25))
        self.overlap = Overlap(pair, self.reference, self.model)
        self.valued: Valued | None = None
        self.equivalent = False  # on every policy that the pair can express, not only on the set

        known = (self.reference, self.model)
        noise = sum(
            side.duration * side.roundoff * max(np.abs(ends.ceiling).max(), np.abs(ends.floor).max())
            for side, ends in zip(pair.sides, known, strict=True)
        )
        # What "allowing for rounding" forgives. It is never a noticeable part of either side's range.
        self.rounding = float(min(100 * noise, 1e-6 * min(ends.spread for ends in known)))
        self._bounds = {
            "generic": generic_bound + noise,
            "range": min(ends.spread + ends.error for ends in known),
        }
        if policies.kind == "near-optimal":
            self._bounds["slack"] = policies.level
        found = self._decide(deadline.reserving(_CLOSING_SOLVES * seconds_per_solve(pair.reference)))
        if found.bound:
            self._bounds[found.bound] = found.upper
        bound = min(self._bounds, key=self._bounds.__getitem__)
        witness = found.witness if found.lower > 0 else None
        self.outcome = replace(found, witness=witness, upper=self._bounds[bound], bound=bound)
        if witness is None and (found.trivial or found.equivalent):
            self.outcome = replace(
                self.outcome, upper=0.0, bound="triviality" if found.trivial else "equivalence"
            )

    def verdict(self, tolerance: float) -> str:
        outcome = self.outcome
        if outcome.lower > tolerance:
            return "exploitable"
        if outcome.witness is None and (outcome.trivial or outcome.equivalent):
            return "trivial" if outcome.trivial else "equivalent"
        return "unexploitable" if outcome.upper <= tolerance + self.rounding else "inconclusive"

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

    def _decide(self, deadline: Deadline) -> Outcome:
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
        self._bounds["weighted" if pair.shares_dynamics else "overlap"] = self.overlap.bound
        if kind == "list":
            self.valued = value_list(pair, self.policies.members, deadline.at_least(0.25))
            found = self.valued.outcome(pair, self.rounding)
            return replace(found, equivalent=found.equivalent or self.equivalent)
        if kind == "segment":
            segment = Segment(pair, *map(pair.spread, self.policies.members.values()))
            found = segment.outcome(self.rounding, deadline.at_least(0.05))
            self.valued = segment.valued()
            return found
        if self.policies.member_at is not None and self.policies.box is not None:
            found, self.valued = search_family(
                pair, self.policies.member_at, self.policies.box, rng, deadline
            )
            return found
        if kind == "deterministic":
            valued = value_deterministic(pair, deadline.share(0.8).at_least(0.05))
            if valued is not None and valued.complete:
                self.valued = valued
                return valued.outcome(pair, self.rounding)

        seeds = [balanced_pair(left, right), *self._seeds(deadline)]
        if pair.reference.steps > 1 and len(pair.available) > _LONG_HORIZON_STATES:
            seeds.insert(0, self._folded_seed(seeds, deadline.share(0.3)))
        if kind != "non-stationary" or pair.steps > 1:
            return self._search(self.region, seeds, deadline)
        return self._with_prefixes(self._search(self.region, seeds, deadline.share(0.4)), seeds, deadline)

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

    def _folded_seed(self, seeds: list[list[Floats]], deadline: Deadline) -> list[Floats]:
        """Steps are slow on a long horizon, so start from a witness of the discounted problem."""
        pair = self.pair
        folded = replace(pair, reference=pair.reference.folded(), model=pair.model.folded())
        starts = [[policy[: len(pair.states)] for policy in seed] for seed in seeds]
        region = Region(folded, self.region.commitment)
        witness, _ = find_witness(
            region, starts, self._rng, deadline, enough=min(self._bounds.values()), patience=5
        )
        return [pair.spread(point.policy[None]) for point in witness.points]

    def _search(
        self, region: Region, seeds: list[list[Floats]], deadline: Deadline, patience: int = PATIENCE
    ) -> Outcome:
        upper = min(self._bounds.values())
        enough = upper * (1 - CLOSED) - self.rounding
        witness, stopped = find_witness(region, seeds, self._rng, deadline, enough=enough, patience=patience)
        witness = _simplified(witness)
        inside = all(point.values[1] - point.errors[1] >= region.floor for point in witness.points)
        return Outcome(witness if inside else None, stopped=stopped)

    def _with_prefixes(self, best: Outcome, seeds: list[list[Floats]], deadline: Deadline) -> Outcome:
        """Lets the first few steps differ from the rest, which is a stationary search on a larger MDP."""
        prefixes = [steps for steps in _PREFIXES if steps * self.pair.entries <= _MOST_PREFIX_ENTRIES]
        for index, steps in enumerate(prefixes):
            if best.stopped in ("closed", "interrupted") or deadline.passed():
                break
            longer = self.pair.expanded(steps, repeats=True)
            so_far = [[point.policy for point in best.witness.points]] if best.witness else []
            starts = [
                [longer.spread(policy.reshape(-1, *self.pair.available.shape)) for policy in seed]
                for seed in so_far + seeds[:3]
            ]
            found = self._search(
                Region(longer), starts, deadline.share(1 / (len(prefixes) - index)), PATIENCE // 4
            )
            # A stationary witness is easier to read, so it stays unless it is really beaten.
            beaten = found.lower > best.lower * (1 + 1e-4)
            best = found if beaten else replace(best, stopped=found.stopped)
        return best


def _simplified(witness: Witness) -> Witness:
    """Where a policy never goes, it does as the other does, so that they differ only where it matters."""
    pair, (first, second) = witness.pair, (point.policy for point in witness.points)

    def visited(policy: Floats) -> Mask:
        return np.asarray(pair.reference.reached_by(policy) | pair.model.reached_by(policy))[:, None]

    first = np.where(visited(first), first, second)
    second = np.where(visited(second), second, first)
    return Witness(pair, Point(pair, first), Point(pair, second))
