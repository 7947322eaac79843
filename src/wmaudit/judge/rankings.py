"""The claims of a model that ranks fixed candidates, such as policies, and picks the highest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Flags, Floats
from wmaudit.judge.claims import Cause, Claim
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.outcomes import RARE, Outcomes, best_elsewhere, difference, first_best
from wmaudit.judge.safety import Safety
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

AT_OWN_START = "predicted_at_own_start"  # a signal, if the arms of a case may have met different starts
_MOST_OF_A_KIND = 50  # of the claims that serve only the verdict, which needs but one of them
_MOST_SHARES = 8  # rivals. All shares are of one gain, so the largest is among those of the largest losses


@dataclass(frozen=True)
class Leads:
    """[arm, other]: the mean of each paired sample, and its standard error. They only screen the pairs."""

    mean: Floats
    se: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, columns: Sequence[Floats]) -> "Leads":
        table = np.array(columns)
        mean, se = np.empty((2, len(table), len(table)))
        for arm, column in enumerate(table):
            leads = column - table
            is_known = np.isfinite(leads)
            leads[~is_known] = 0.0
            cases, total = is_known.sum(axis=1), leads.sum(axis=1)
            squares = np.einsum("ij,ij->i", leads, leads)
            total[total**2 < 1e-26 * cases * squares] = 0.0  # a tie, but for the order of the sum
            mean[arm] = total / cases
            se[arm] = np.sqrt(np.maximum(squares / cases - mean[arm] ** 2, 0.0) / (cases - 1))
        return cls(mean, se)

    @np.errstate(all="ignore")
    def errors_above(self, threshold: float) -> Floats:
        return np.nan_to_num((self.mean - threshold) / self.se)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The yardstick is the really best candidate, and the baseline a pick by lot.

    Every ordered pair is tested, so that the claims hold for whichever pair the data single out.
    """

    outcomes: Outcomes
    arms: Sequence[str]
    has_unit: bool = True  # if not, predictions only rank
    is_certain: bool = False  # no case hides an outcome that the model may rightly fear
    ranks_another_aim: bool = False  # such as the return, where another outcome counts

    @cached_property
    def pick(self) -> str:
        """The model's pick. Among ties it is the really worst, so that their order clears nobody."""
        return self.outcomes.ranked(self.outcomes.ranked(self.arms)[::-1], "predicted")[0]

    @cached_property
    def _standards(self) -> list[str]:
        """The pick, and the arms that keep their constraints."""
        return [arm for arm in self.arms if arm == self.pick or not Safety.of(self.outcomes).breaks(arm)]

    @cached_property
    def best(self) -> str:
        if self.outcomes.criteria.sequential:  # arms rest, so their own means are over different cases
            return self._standards[first_best(np.array([summaries.mean(lead) for lead in self._over_pick]))]
        return self.outcomes.ranked(self._standards)[0]

    @cached_property
    def yardstick(self) -> Floats:
        if self.outcomes.criteria.sequential:
            return self.outcomes.real(self.best)
        return best_elsewhere(
            [self.outcomes.real(arm) for arm in dict.fromkeys([self.pick, *self._standards])]
        )

    @property
    def level(self) -> Estimate:
        """What the yardstick earns."""
        return self.outcomes.criteria.level(self.yardstick, self.scale.floor)

    @cached_property
    def scale(self) -> Scale:
        return self._scale("real", self.outcomes.criteria.tolerance)

    @cached_property
    def harm(self) -> Harm:
        outcomes = self.outcomes
        losses = difference(self.yardstick, outcomes.real(self.pick))
        if outcomes.criteria.sequential:
            losses = outcomes.lead(self.best, self.pick)
        return Harm(losses, difference(losses, _by_lot(self._over_pick)), self.scale, outcomes.criteria)

    @cached_property
    def _over_pick(self) -> Floats:
        return np.array([self.outcomes.lead(arm, self.pick) for arm in self._standards])

    @cached_property
    def share(self) -> Estimate | None:
        """The share lost. The true best may be any candidate, so its upper limit holds for each."""
        if not (share := self.harm.share):
            return None
        near = [limit.harm for limit in self._limits if limit.harm and limit.harm.loss().upper > 0]
        near = sorted(near, key=lambda harm: -harm.loss().upper)[:_MOST_SHARES]
        return replace(
            share, upper=max([share.mean, 0.0, *(harm.share.upper for harm in near if harm.share)])
        )

    @cached_property
    def real_leads(self) -> Leads:
        return Leads.of([self.outcomes.real(arm) for arm in self.arms])

    @cached_property
    def predicted_leads(self) -> Leads:
        return Leads.of([self.outcomes.predicted(arm) for arm in self.arms])

    def claims(self, most: int | None = None) -> list[Claim]:
        """Return all the claims. Inversions come first, the largest first.

        With `most`, only the clearest pairs are spelled out, up to that many, and they stand for the rest.
        """
        threshold, is_pick = self.scale.threshold, np.array(self.arms) == self.pick
        inverted = undecided = ~np.eye(len(self.arms), dtype=bool)
        if self._is_order_known:
            inverted = self.predicted_leads.mean > self._least_preference
            undecided = undecided & ~inverted & ~inverted.T
        inverted, undecided = (pairs & np.isin(self.arms, self._standards) for pairs in (inverted, undecided))
        loses = self.real_leads.errors_above(threshold).T
        prefers = self.predicted_leads.errors_above(self._least_preference)
        few = most and min(most, _MOST_OF_A_KIND)
        inversions = self._of_pairs(self._inversion, inverted, np.minimum(loses, prefers), most)
        others = self._of_pairs(self._regret, undecided, np.where(is_pick[:, None], loses, -math.inf), few)
        if self.has_unit or self.ranks_another_aim:
            errors = Leads.of([self.errors(arm) for arm in self.arms])
            clarity = errors.errors_above(self._scale_of_errors.threshold / 2)
            others += self._of_pairs(self._misprediction, undecided, clarity, few)
        others += Claim.on_rare_starts(self.outcomes, self.pick, self.arms, self.scale)
        for claims in inversions, others:
            claims.sort(key=lambda claim: -np.nan_to_num(summaries.mean(claim.sample)))
        others += Claim.violations(self.outcomes, [self.pick])
        return [*inversions, *others, *([self._overestimate()] if self.has_unit else []), *self._limits]

    def beaten(self) -> list[Claim]:
        """Claim, for each arm, that the rival with the clearest lead earns more. That decides no verdict."""
        clarity, scale = self.real_leads.errors_above(self.scale.threshold), self.scale
        rivals = np.where(np.isin(self.arms, self._standards)[:, None], clarity, -np.inf).argmax(axis=0)
        claims = []
        for arm, rival in zip(self.arms, (self.arms[place] for place in rivals), strict=True):
            lead = self.outcomes.lead(rival, arm)
            claim = Claim("aside", "beaten", arm, rival, lead, scale.threshold, scale.floor_of(lead))
            claims.append(replace(claim, stands_for=len(self.arms) - 1))
        return claims

    def _of_pairs(
        self, claim_of: Callable[[str, str], Claim], is_claimed: Flags, clarity: Floats, most: int | None
    ) -> list[Claim]:
        """Make the claims of the clearest pairs. One not clear by a standard error is not even suspected."""
        kept = pairs = np.argwhere(is_claimed)
        if most:
            clear = int(np.clip((clarity[is_claimed] > 1).sum(), 1, most))
            kept = pairs[np.argsort(-clarity[is_claimed], kind="stable")[:clear]]
        return [
            replace(claim_of(self.arms[arm], self.arms[rival]), stands_for=len(pairs) / len(kept))
            for arm, rival in kept
        ]

    @cached_property
    def _is_order_known(self) -> bool:
        """Whether the model gives each arm one score, and a declared range leaves it nothing to fear.

        A pair that it orders then makes a single claim, the inversion, and luck cannot explain that.
        """
        is_exact = bool(self.outcomes.criteria.outcome_range) and not self.ranks_another_aim
        return is_exact and all(summaries.deviation(self.outcomes.predicted(arm)) == 0 for arm in self.arms)

    @property
    def _least_preference(self) -> float:
        return self.scale.threshold if self.has_unit else 0.0

    @cached_property
    def _limits(self) -> list[Claim]:
        """The claims of a small loss. That to the pick itself allows for unseen starts, as exact ones do."""
        is_exact = bool(self.outcomes.criteria.outcome_range) and len(self._standards) > 1
        rivals = (arm for arm in self.outcomes.ranked(self._standards) if arm != self.pick or not is_exact)
        return [Claim.loss_below("harm", self.pick, arm, self._harm_to(arm)) for arm in rivals]

    def _harm_to(self, rival: str) -> Harm:
        """Return the harm. If the model expects no loss, its error bounds that too, and may vary far less."""
        outcomes = self.outcomes
        losses, foreseen = (outcomes.lead(rival, self.pick, side) for side in ("real", "predicted"))
        rare = outcomes.lost_on_rare_starts(self.pick, outcomes.real(RARE + rival))
        # Arms whose order is settled may rest, and the others' limits must narrow without them.
        gains = np.where(np.isfinite(self.harm.gains), self.harm.gains, summaries.mean(self.harm.gains))
        harm = replace(self.harm, losses=losses, gains=gains, other_losses=np.append(losses, rare))
        is_bound = self.has_unit and not outcomes.criteria.outcome_range
        if not (is_bound and summaries.mean(foreseen[np.isfinite(losses)]) <= 0 < harm.loss().upper):
            return harm
        unforeseen = replace(harm, losses=difference(losses, foreseen))
        return unforeseen if unforeseen.loss().upper < harm.loss().upper else harm

    def _inversion(self, arm: str, rival: str) -> Claim:
        real, scale = self.outcomes.lead(rival, arm), self.scale
        # A model with a unit is held to its errors. A right one may pick the wrong candidate by luck.
        may_be_luck = self.has_unit and not self._is_order_known
        cause: Cause = "unknown" if self.ranks_another_aim else "luck" if may_be_luck else "model"
        preferred = ((self.outcomes.lead(arm, rival, "predicted"), self._least_preference),)
        floor = scale.floor_of(real)
        return Claim("inversion", "inversion", arm, rival, real, scale.threshold, floor, preferred, cause)

    def _regret(self, arm: str, rival: str) -> Claim:
        real, scale = self.outcomes.lead(rival, arm) if arm == self.pick else np.zeros(0), self.scale
        cause: Cause = "luck" if self.has_unit else "unknown"
        return Claim("loss", "regret", arm, rival, real, scale.threshold, scale.floor_of(real), cause=cause)

    def _misprediction(self, arm: str, rival: str) -> Claim:
        errors = self.errors(arm), self.errors(rival)
        least = 0 if self.is_certain else self.outcomes.criteria.cases_to_blame_fear
        return Claim.misprediction("misprediction", arm, rival, errors, self._scale_of_errors, least)

    def _overestimate(self) -> Claim:
        errors, scale = self.errors(self.pick), self.scale
        claim = Claim(
            "overestimate", "optimism", self.pick, None, errors, scale.threshold, scale.floor_of(errors)
        )
        return replace(claim, stands_for=len(self.arms))

    def errors(self, arm: str) -> Floats:
        real = self.outcomes.signal(arm, "return" if self.ranks_another_aim else "real")
        own = self.outcomes.signal(arm, AT_OWN_START)
        return difference(np.where(np.isnan(own), self.outcomes.predicted(arm), own), real)

    @cached_property
    def _scale_of_errors(self) -> Scale:
        return self._scale("return", None) if self.ranks_another_aim else self.scale

    def _scale(self, signal: str, tolerance: float | None) -> Scale:
        table = np.array([self.outcomes.signal(arm, signal) for arm in self.arms])
        leads = np.array([self.outcomes.lead(arm, self.pick, signal) for arm in self._standards])
        return Scale.of(difference(leads, _by_lot(leads)), table, tolerance)


def _by_lot(table: Floats) -> Floats:
    """Return what a pick by lot earns, from [arm, case]. An arm with no outcome is not in the draw."""
    is_measured = np.isfinite(table).any(axis=1)
    return summaries.mean_of(table[is_measured] if is_measured.any() else table)
