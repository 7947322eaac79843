"""Claims about means, and their test. This is the only code that divides the error rate."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy import special

from wmaudit.core.arrays import Floats
from wmaudit.judge.criteria import CLEAN_SHARE, Criteria, unseen_share
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.outcomes import RARE, Outcomes, difference
from wmaudit.judge.safety import Safety
from wmaudit.stats import intervals, summaries
from wmaudit.stats.intervals import Estimate

Kind = Literal[
    "violation",  # the arm breaks a constraint in more than the allowed share of episodes
    "loss",  # the rival really earns more than the arm
    "inversion",  # and the model prefers the arm
    "misprediction",  # the model is wrong about them, on cases that hindsight had no part in choosing
    "overestimate",  # the model promises the arm more than it gets
    "underestimate",  # or less, which is asked only where nothing is chosen
    "loss-below",  # the share that the arm loses to the rival is small
    "aside",  # the rival earns more, which is a finding and decides no verdict
    "lead",  # the arm beats the rival, by more than the threshold, even if the unseen starts go badly
    "support",  # in the worlds that a log leaves possible, the harm is small
]
# Whose doing a loss is: the model's, since nothing else differs; unknown; or perhaps luck's or hindsight's.
Cause = Literal["model", "unknown", "luck"]
SINGLE_PRECISION = 1e-4  # of a return, which a network sums in float32


@dataclass(frozen=True, eq=False)
class Claim:
    """That the mean of `sample` is above `threshold`, and likewise for each of the `conditions`."""

    kind: Kind
    name: str  # its ground, as the report's findings name it
    arm: str
    rival: str | None
    sample: Floats
    threshold: float
    floor: float = 0.0
    conditions: tuple[tuple[Floats, float], ...] = ()
    cause: Cause = "unknown"
    spans: float = 1.0  # times the declared range, that a value of the sample can reach
    is_never_negative: bool = False  # betting then gives an exact limit, which a few large values can raise
    least_cases: int = 0
    is_secondary: bool = False  # such as a probe's. All of these together count as one kind
    harm: Harm | None = field(default=None, repr=False)  # whose upper limit it is about, if it is about one
    stands_for: float = 1.0  # claims, of which the data singled this one out
    # By tail, for a figure that is no mean of cases. `sample` then holds the figure alone.
    lower_limit: Callable[[float], float] | None = field(default=None, repr=False)

    estimate: Callable[[float], Estimate] | None = field(default=None, repr=False)  # by tail, for a rate
    by_safety: bool | None = None  # whether a lead holds, if violations decide that whatever is earned

    @classmethod
    def violations(cls, outcomes: Outcomes, arms: Sequence[str]) -> list["Claim"]:
        """Claim that each arm is unsafe. If there are no constraints, there are no claims."""
        safety, claims = Safety.of(outcomes), []
        for arm in arms if safety.names else ():
            sample, looks = safety.violated(arm), safety.looks / outcomes.criteria.looks
            claim = cls("violation", "violation", arm, None, sample, safety.allowed, stands_for=looks)
            claims.append(replace(claim, estimate=partial(safety.rate, sample)))
        return claims

    @classmethod
    def misprediction(
        cls, name: str, arm: str, rival: str | None, errors: tuple[Floats, Floats], scale: Scale, if_fear: int
    ) -> "Claim":
        """Claim that the model overrates the arm against the rival, from its errors on each.

        An error that both share misleads no choice. A model that owes three quarters of it to underrating the
        rival may rightly fear an outcome that no case has met yet, and the claim then needs `if_fear` cases.
        """
        sample = difference(*errors)
        own, other = (summaries.mean(side[np.isfinite(sample)]) for side in errors)
        threshold = max(scale.threshold / 2, SINGLE_PRECISION * scale.gain)
        least = if_fear if 3 * own < -other else 0
        return cls("misprediction", name, arm, rival, sample, threshold, spans=math.inf, least_cases=least)

    @classmethod
    def loss_below(cls, name: str, arm: str, rival: str | None, harm: Harm) -> "Claim":
        """Claim that the loss is below 5% of the gain or, if the user gave a tolerance, below that."""
        least = harm.criteria.least_to_clear
        return cls(
            "loss-below", name, arm, rival, -harm.losses, -harm.scale.threshold, least_cases=least, harm=harm
        )

    @classmethod
    def on_rare_starts(
        cls, outcomes: Outcomes, arm: str, rivals: Sequence[str], scale: Scale
    ) -> list["Claim"]:
        """Claim losses on rare starts, as findings: an arm chosen for its mean may rightly trail at some."""
        others = [rival for rival in rivals if rival != arm] if RARE + arm in outcomes.arms else []
        others = [rival for rival in others if not Safety.of(outcomes).breaks(rival)]
        losses = {rival: outcomes.lost_on_rare_starts(arm, outcomes.real(RARE + rival)) for rival in others}
        return [
            cls("aside", "rare-starts", arm, rival, sample, scale.threshold, scale.floor)
            for rival, sample in losses.items()
        ]

    @classmethod
    def lead(
        cls,
        name: str,
        arm: str,
        rival: str,
        outcomes: Outcomes,
        baseline: str,
        scale: Scale,
        margin: float,
        among: int = 1,
    ) -> "Claim":
        """Claim that the arm leads by `margin`, which may be negative.

        An arm whose episodes blow up where its rival's do not leads in nothing.
        """
        losses, real = outcomes.lead(rival, arm), outcomes.real
        has_run = outcomes.signal(arm, "steps") > 0
        covers = np.all(np.isfinite(real(arm)) | ~np.isfinite(real(rival)) | ~has_run)
        rare = (
            outcomes.lost_on_rare_starts(arm, real(RARE + rival))
            if RARE + arm in outcomes.arms
            else losses[:0]
        )
        harm = Harm(
            losses if covers else losses[:0], outcomes.lead(rival, baseline), scale, outcomes.criteria, rare
        )
        least = harm.criteria.least_to_clear
        claim = cls("lead", name, arm, rival, -harm.losses, margin, least_cases=least, harm=harm)
        if (by_safety := Safety.of(outcomes).prefers(arm, rival)) is not None:
            claim = replace(claim, by_safety=by_safety, least_cases=0)

        def lower_limit(alpha: float) -> float:
            return -harm.upper_among(among, alpha)

        # A lead that allows the arm to trail decides nothing unless the others' hold too.
        return claim if margin < 0 else replace(claim, lower_limit=lower_limit)


@dataclass(frozen=True, eq=False)
class Tested:
    """Intervals wait until they are asked for, since most claims fail on their means alone."""

    claim: Claim
    criteria: Criteria
    alpha: float

    @cached_property
    def cases(self) -> int:
        return int(np.isfinite(self.claim.sample).sum())

    @cached_property
    def mean(self) -> float:
        return summaries.mean(self.claim.sample)

    @cached_property
    def figure(self) -> Estimate:
        """The mean with the limits that a report shows."""
        return self._limits(self.criteria.shown_alpha)

    @cached_property
    def least(self) -> float:
        """The lower limit that holds together with those of all the other claims."""
        limit = self.claim.lower_limit
        return limit(self.alpha) if limit else self._limits(self.alpha).lower

    @cached_property
    def least_of_conditions(self) -> list[float]:
        samples = (sample for sample, _ in self.claim.conditions)
        return [self.criteria.mean(sample, alpha=self.alpha, spans=math.inf).lower for sample in samples]

    @cached_property
    def is_promising(self) -> bool:
        """Whether the means pass, so that more cases will establish it if they hold."""
        conditions = (summaries.mean(sample) > threshold for sample, threshold in self.claim.conditions)
        return self.mean > self.claim.threshold and all(conditions)

    @property
    def is_suspected(self) -> bool:
        """Whether the means pass by more than a standard error."""
        pairs = (self.claim.sample, self.claim.threshold), *self.claim.conditions
        return self.is_promising and all(_errors_above(*pair) > 1 for pair in pairs)

    @property
    def errors_above(self) -> float:
        return _errors_above(self.claim.sample, self.claim.threshold)

    @cached_property
    def is_shown(self) -> bool:
        """Whether its limits pass, though it may need more cases."""
        claim, criteria = self.claim, self.criteria
        if claim.by_safety is not None or not self.is_promising:
            return bool(claim.by_safety)
        if claim.kind == "loss-below" and claim.harm and criteria.tolerance is None:
            if self.least > 0:  # a loss that is ruled out is below any share
                return True
            share = claim.harm.share if claim.harm.loss().mean < CLEAN_SHARE * claim.harm.scale.gain else None
            return share is not None and share.upper < CLEAN_SHARE
        return self.least > claim.threshold and all(
            least > threshold
            for least, (_, threshold) in zip(self.least_of_conditions, claim.conditions, strict=True)
        )

    @property
    def is_established(self) -> bool:
        return self.cases >= self.claim.least_cases and self.is_shown

    def _limits(self, alpha: float) -> Estimate:
        claim, criteria = self.claim, self.criteria
        if claim.estimate:
            return claim.estimate(alpha)
        if claim.harm:
            return -claim.harm.loss(alpha)
        if not claim.is_never_negative:
            return criteria.mean(claim.sample, claim.floor, alpha, claim.spans)
        figure = criteria.mean(claim.sample, claim.floor, alpha / 2, claim.spans)
        if criteria.sequential:
            return replace(figure, lower=intervals.at_least(summaries.finite(claim.sample), 0.0, alpha))
        least = intervals.lower_limit(claim.sample, alpha / 2, intervals.FOR_RARE)
        return replace(figure, lower=float(np.maximum(figure.lower, least)))


def test(claims: Sequence[Claim], criteria: Criteria) -> list[Tested]:
    """Give each claim its Bonferroni share: α / (looks × kinds of claim × claims of its kind).

    A pass needs every `loss-below` or `support` to hold, so a false one needs no share from the others.
    Nor does a `misprediction`, which decides nothing unless a loss is real, or an `aside`.
    """
    families = ["secondary" if claim.is_secondary else claim.kind for claim in claims]
    counts: dict[str, float] = defaultdict(float)
    for claim, family in zip(claims, families, strict=True):
        counts[family] += claim.stands_for
    sharing = max(len(counts.keys() - {"loss-below", "support", "misprediction", "aside"}), 1)

    def alpha(family: str) -> float:
        if family in ("loss-below", "support", "aside"):
            return criteria.shown_alpha / (counts[family] if family == "aside" else 1)
        return min(criteria.error_rate / (criteria.looks * sharing * counts[family]), criteria.shown_alpha)

    return [Tested(claim, criteria, alpha(family)) for claim, family in zip(claims, families, strict=True)]


def cases_to_settle(tested: Tested) -> float:
    """Return about the least n for which z·σ/√n + u(n)·worst < mean - threshold."""
    claim, sizes = tested.claim, np.geomspace(10, 100_000, 81).round(-1)
    if claim.by_safety is not None:
        return 0.0 if claim.by_safety else math.inf
    deviation = np.nan_to_num(summaries.deviation(claim.sample))
    unseen = np.vectorize(unseen_share)(sizes) * (claim.harm.worst if claim.harm else 0.0)
    is_enough = (
        -special.ndtri(tested.alpha) * deviation / np.sqrt(sizes) + unseen < tested.mean - claim.threshold
    )
    return float(sizes[is_enough & (sizes >= max(tested.cases, claim.least_cases))].min(initial=math.inf))


def _errors_above(sample: Floats, threshold: float) -> float:
    """Return how many standard errors the mean is above the threshold."""
    kept = summaries.finite(sample)
    room, error = summaries.mean(kept) - threshold, summaries.deviation(kept) / math.sqrt(max(len(kept), 1))
    return room / error if error > 0 else math.copysign(math.inf, room) if room and len(kept) > 1 else 0.0
