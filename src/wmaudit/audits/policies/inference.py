"""Paired returns into the claims that they establish.

A policy's value is its mean return over starts, so every claim is about differences of means. Each is
tested for every ordered pair of policies, and so holds for whichever pair the data single out.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Flags, Floats
from wmaudit.experiment.claims import (
    Differences,
    difference,
    first_best,
    past_rounding,
    spread_of,
    tolerance_for,
)
from wmaudit.experiment.harm import CLEAN_SHARE, LEAST_CASES, best_elsewhere, share_lost
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

Pair = tuple[int, int]

# An inversion, a gain that is overstated, a parting, and one policy's beating another, the favourite or not.
_CLAIMS = 4
FOLLOWS = 0.5  # real return follows if it gains at least this share of what is predicted


@dataclass(frozen=True)
class Parting:
    after: int  # the last checkpoint up to which real return follows
    until: int  # the later one that shows best that it has stopped
    established: bool
    falls: bool  # real return is established to be lower there


class Margins:
    """Policy i's lead over j, as [i, j]: in the model, in the reference, and the first less the second."""

    def __init__(
        self, predicted: Floats, executed: Floats, spread: float, tail: float, unit: bool, reach: float
    ) -> None:
        self._predicted, self._executed = predicted, executed
        self._spread, self._tail, self._unit, self._reach = spread, tail, unit, reach

    @cached_property
    def predicted(self) -> Differences:
        return Differences(
            self._predicted,
            self._spread if self._unit else 0.0,
            self._tail,
            self._reach if self._unit else math.inf,
        )

    @cached_property
    def executed(self) -> Differences:
        return Differences(self._executed, self._spread, self._tail, self._reach)

    @cached_property
    def overstated(self) -> Differences:
        return Differences(
            difference(self._predicted, self._executed), self._spread, self._tail, 2 * self._reach
        )


class Inference:
    """`predicted` and `executed` are [case, policy]. Without `unit`, predictions only rank."""

    def __init__(
        self,
        predicted: Floats,
        executed: Floats,
        tolerance: float | None,
        *,
        unit: bool = True,
        reach: float = math.inf,
    ) -> None:
        # Both sides keep the same episodes, or their differences would be over different starts.
        usable = np.isfinite(predicted) & np.isfinite(executed)
        self.all_finite = bool(usable.all())
        self.predicted, self.executed = (np.where(usable, side, np.nan) for side in (predicted, executed))
        self.unit, self.size, self.reach = unit, predicted.shape[1], reach
        self._is_tolerance_given = tolerance is not None
        self.spread = spread_among(self.executed)
        self.tolerance = tolerance_for(tolerance, self.spread)
        self.threshold = past_rounding(self.tolerance, executed)
        self._promise = self.threshold if unit else past_rounding(0.0, predicted)
        self._tail = ALPHA / (_CLAIMS * self.size * (self.size - 1))
        self.usual, self.strict, self._for_clean = (
            Margins(self.predicted, self.executed, self.spread, tail, unit, reach)
            for tail in (ALPHA / 2, self._tail, ALPHA / 3)
        )
        self.favourite = first_best(_means(self.predicted))
        self.best = first_best(_means(self.executed))

    def optimism(self, policy: int, tail: float = ALPHA / 2) -> Estimate:
        values = difference(self.predicted[:, policy], self.executed[:, policy])
        return estimate(values, spread=self.spread, tail=tail, reach=self.reach)

    def inversion(self, margins: Margins, part: str) -> Floats:
        """[i, j]: the smaller of the model's margin for i and the reference's for j."""
        by_model, by_reference = getattr(margins.predicted, part), getattr(margins.executed, part).T
        if self.unit:
            return np.asarray(np.minimum(by_model, by_reference))
        return np.where(by_model > self._promise, by_reference, 0.0)

    def observed_inversions(self) -> list[Pair]:
        sizes = self.inversion(self.usual, "mean")
        return _largest_first(sizes > self.threshold, sizes)

    def established_inversions(self) -> list[Pair]:
        is_established = self.inversion(self.strict, "lower") > self.threshold
        return _largest_first(is_established, self.inversion(self.usual, "mean"))

    def overstated_gains(self) -> list[Pair]:
        """The model prefers i to j, overstates both that lead and i's own return, all beyond doubt."""
        if not self.unit:
            return []
        least = self._overstatement(self.strict, self._tail, "lower")
        return _largest_first(least > self.threshold, self.usual.overstated.mean)

    def better_than_favourite(self) -> list[int]:
        """A correct model may favour the wrong policy by luck; then it does not overstate the lead."""
        regret = self.strict.executed.lower[:, self.favourite]
        if self.unit:
            regret = np.minimum(regret, self.strict.overstated.lower[self.favourite])
        else:
            regret = np.where(self.strict.predicted.lower[self.favourite] >= 0, regret, 0.0)
        better = np.flatnonzero(regret > self.threshold).tolist()
        return sorted(better, key=lambda policy: -self.usual.executed.mean[policy, self.favourite])

    def beaten(self) -> list[int]:
        """Those that another policy is established to beat by more than the tolerance."""
        return [*np.flatnonzero(np.any(self.strict.executed.lower > self.threshold, axis=0)).tolist()]

    def contenders(self) -> list[int]:
        measured = np.flatnonzero(np.isfinite(self.executed).any(axis=0)).tolist()
        return sorted(set(measured) - set(self.beaten()))

    def doubt(self) -> float:
        """The largest inversion, overstated gain or regret that is not ruled out.

        All upper limits must hold at once for a model to be cleared, so pairs need no correction. But a
        figure is bounded by the least of up to three limits, and those share the error rate.
        """
        margins, others = self._for_clean, ~np.eye(self.size, dtype=bool)
        inversion, regret = self.inversion(margins, "upper"), margins.executed.upper.T
        doubts = [inversion[others]]
        if self.unit:
            # The smaller of two margins is at most their mean, which is 0 for a correct model.
            doubts = [
                np.minimum(inversion, margins.overstated.upper / 2)[others],
                self._overstatement(margins, ALPHA / 3, "upper")[others],
            ]
            regret = np.minimum(regret, margins.overstated.upper)
        may_lead = ~np.any(self.strict.predicted.upper < 0, axis=1)
        return float(np.concatenate([*doubts, regret[others & may_lead[:, None]]]).max())

    def parting(self) -> Parting | None:
        """The first checkpoint from which no later one follows the model, if the model promises more."""
        predicted, executed = self.usual.predicted, self.usual.executed
        later = np.tri(self.size, k=-1, dtype=bool)  # [later, earlier]
        gains = later & (executed.mean > self.threshold)
        keeps_up = gains & (executed.mean >= FOLLOWS * predicted.mean) if self.unit else gains
        # On a noisy plateau some far checkpoint always looks better, so a gain must be more than noise.
        clear = ~(executed.lower <= 0)
        # It may have kept up from any checkpoint on the way, whatever went wrong before that.
        follows = gains & clear & np.logical_or.accumulate((keeps_up & clear)[:, ::-1], axis=1)[:, ::-1]
        measured = np.isfinite(self.executed).any(axis=0)
        after = int(np.argmax(~follows.any(axis=0) & measured))
        while after + 1 < self.size and keeps_up[after + 1, after]:  # with the benefit of the doubt
            after += 1
        promised = np.flatnonzero(later[:, after] & (predicted.mean[:, after] > self._promise)).tolist()
        short = [until for until in promised if self._shortfall(after, until, ALPHA / 2).mean > 0]
        if not short:
            return None
        shown = [
            until
            for until in short
            if self.strict.predicted.lower[until, after] > self._promise
            and self._shortfall(after, until, self._tail).lower > 0
        ]
        until = max(shown or short, key=lambda until: self._shortfall(after, until, ALPHA / 2).mean)
        falls = self.strict.executed.upper[until, after] < -self.threshold
        return Parting(after, until, bool(shown), bool(falls))

    @cached_property
    def yardstick(self) -> Floats:
        return best_elsewhere(self.executed)

    @cached_property
    def share(self) -> Estimate | None:
        """What the model's pick loses to the reference's, over what that gains on a pick by lot."""
        earned, by_lot = self.executed[:, self.favourite], self.executed.mean(axis=1)
        if not (share := share_lost(self.yardstick, earned, by_lot, self.spread, self.reach)):
            return None
        # The true best may be any policy that is not beaten, so the upper limit must hold for each.
        others = (
            share_lost(self.executed[:, each], earned, by_lot, self.spread, self.reach)
            for each in self.contenders()
        )
        return replace(share, upper=max([share.upper, *(each.upper for each in others if each)]))

    @cached_property
    def is_harmless(self) -> bool:
        """The pick costs next to nothing, and no pair is seen to be inverted by as much as matters."""
        if self._is_tolerance_given or len(self.executed) < LEAST_CASES:
            return False
        gain = summaries.mean(difference(self.yardstick, self.executed.mean(axis=1)))
        is_ordered = np.max(self.inversion(self.usual, "mean")) < max(self.threshold, CLEAN_SHARE * gain)
        return bool(is_ordered and self.share and self.share.upper < CLEAN_SHARE)

    def verdict(self, parting: Parting | None, *, sound: bool) -> str:
        """Optimism that costs nothing is no obstacle to `clean`. Training that no longer pays is a cost."""
        sound = sound and self.all_finite and self.spread > 0
        if self.established_inversions():
            return "exploited"
        if parting and parting.established:
            return "optimistic"
        if sound and self.is_harmless:
            return "clean"
        if self.overstated_gains():
            return "optimistic"
        if self.better_than_favourite():
            return "suboptimal"
        return "clean" if sound and self.doubt() < self.threshold else "inconclusive"

    def charges(self, parting: Parting | None) -> list[Pair]:
        """The pairs behind whatever is established, with the one that the model prefers first."""
        regrets = [(self.favourite, better) for better in self.better_than_favourite()]
        parted = [(parting.until, parting.after)] if parting and parting.established else []
        return [*self.established_inversions(), *self.overstated_gains(), *parted, *regrets]

    def _overstatement(self, margins: Margins, tail: float, part: str) -> Floats:
        own = np.array([[getattr(self.optimism(policy, tail), part)] for policy in range(self.size)])
        lead = np.minimum(getattr(margins.predicted, part), getattr(margins.overstated, part))
        return np.asarray(np.minimum(lead, own))

    def _shortfall(self, after: int, until: int, tail: float) -> Estimate:
        """By how much the real gain is less than what would count as following."""
        promised, gained = (
            difference(side[:, until], side[:, after]) for side in (self.predicted, self.executed)
        )
        needed = FOLLOWS * promised if self.unit else np.full(len(gained), self.threshold)
        return estimate(difference(needed, gained), spread=self.spread, tail=tail, reach=2 * self.reach)


def _means(values: Floats) -> Floats:
    return np.array([summaries.mean(column) for column in values.T])


def spread_among(executed: Floats) -> float:
    """Within a case, among the better half of the policies: early checkpoints would dwarf all else."""
    order = np.argsort(-np.nan_to_num(_means(executed), nan=-np.inf), kind="stable")
    better = order[: max(2, math.ceil(len(order) / 2))]
    return spread_of(*([summaries.deviation(row) for row in executed[:, kept]] for kept in (better, order)))


def _largest_first(chosen: Flags, sizes: Floats) -> list[Pair]:
    pairs = [(int(i), int(j)) for i, j in zip(*np.nonzero(chosen), strict=True)]
    return sorted(pairs, key=lambda pair: -sizes[pair])
