"""The intervals of the ranking metrics, and the comparison of two models by their picks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import TypeVar

import numpy as np
from scipy import special

from wmaudit.audits.scores.evidence import Evidence
from wmaudit.core import seeds
from wmaudit.judge.claims import Claim, test
from wmaudit.judge.criteria import Criteria
from wmaudit.results.records import Figure, Limits
from wmaudit.results.scores import Comparison, Group, Metrics
from wmaudit.stats import rankings
from wmaudit.stats.intervals import ROUNDING, Estimate, estimate
from wmaudit.stats.inversions import PAIRWISE, Measured, Scores
from wmaudit.stats.rankings import METRICS

MOST_COMPARED = 12  # models
_MOST_PAIRS = 50_000  # of candidates, over all groups and models, whose scores are resampled
_MOST_GROUPS = 200  # past either limit, intervals are over candidates or groups, and no verdict changes
_LEAST_CANDIDATES = 10  # for a normal interval of a mean over their pairs
_LEAST_FOR_MMRV = 5  # with fewer, the jackknife has no spread to speak of

Lead = tuple[Claim, float, str]  # with its standard error, and what that is over
AnyMetrics = TypeVar("AnyMetrics", bound=Metrics)


def is_affordable(sizes: Sequence[int]) -> bool:
    return (
        len(sizes) <= _MOST_GROUPS
        and max(sizes) <= PAIRWISE
        and sum(size**2 for size in sizes) <= _MOST_PAIRS
    )


@dataclass(frozen=True)
class Draws:
    """One model on one group. All models meet the same draws of the real scores."""

    evidence: Evidence
    group: int
    model: int
    is_affordable: bool

    @cached_property
    def scores(self) -> tuple[Scores, Scores] | None:
        """The resampled scores of the model and of reality, or None if intervals are over candidates."""
        evidence, starts = self.evidence, seeds.integer_seed(0, self.group, "starts")
        if evidence.reference.exact or not self.is_affordable:
            return None
        predicted, outcomes = evidence.by_start or (None, None)

        def resampled(side: Measured, by_start: Scores | None, name: str) -> Scores | None:
            own = seeds.generator(0, self.group, name)
            return rankings.resampled(side, by_start, evidence.settings.alpha, own, starts)

        model = resampled(evidence.model, predicted, f"model {self.model}")
        real = resampled(evidence.reference, outcomes, "real")
        return None if model is None or real is None else (model, real)

    @cached_property
    def metrics(self) -> Scores | None:
        return None if self.scores is None else rankings.metrics(*self.scores)

    def gain_by_candidate(self) -> Scores:
        return rankings.gain_by_candidate(self.evidence.model.score, self.evidence.reference.score)


def with_intervals(found: AnyMetrics, groups: Sequence[Group], draws: Sequence[Draws]) -> AnyMetrics:
    """Add the intervals of a group's metrics, or of a model's means over its `groups`."""
    alpha = draws[0].evidence.settings.alpha
    resampled = [own.metrics for own in draws if own.metrics is not None]
    over = "trials" if len(resampled) == len(draws) else "candidates" if len(draws) == 1 else "groups"
    intervals, reasons = {}, dict(found.undefined)
    for place, name in enumerate(METRICS):
        observed, by_group = getattr(found, name), np.array([getattr(group, name) for group in groups])
        if over == "trials":
            defined = [
                own[place] for own, value in zip(resampled, by_group, strict=True) if math.isfinite(value)
            ]
            means = np.nan_to_num(defined).sum(axis=0) / max(len(defined), 1)
            ends = rankings.resampled_limits(observed, means, alpha) if defined else (math.nan,) * 2
        elif over == "groups":
            mean = estimate(by_group, alpha=alpha)
            ends = mean.lower, mean.upper
        elif name == "mmrv":
            ends = _mmrv_limits(draws[0], observed, alpha)
        else:
            ends = rankings.fisher_limits(name, observed, found.candidates, alpha)
        lower, upper = np.clip(ends, *((0, math.inf) if name == "mmrv" else (-1, 1))).tolist()
        intervals[f"{name}_interval"] = Limits(lower=lower, upper=upper)
        if math.isnan(lower):
            why = f"the {over} are too few, too many or too alike to give an interval"
            reasons[f"{name}_interval.lower"] = reasons.get(name, why)
    return found.but(intervals_over=over, undefined=reasons, **intervals)


def _mmrv_limits(draws: Draws, observed: float, alpha: float) -> tuple[float, float]:
    model, real = draws.evidence.model.score, draws.evidence.reference.score
    if not (draws.is_affordable and len(model) >= _LEAST_FOR_MMRV and observed > 0):
        return math.nan, math.nan
    half = -float(special.stdtrit(len(model) - 1, alpha)) * rankings.mmrv_error(model, real)
    return observed - half, observed + half


def comparisons(by_model: dict[str, list[Draws]], criteria: Criteria) -> list[Comparison]:
    """Compare each pair of models, which scored the same candidates. The observed leader is first."""
    return compared([_lead(by_model, *names) for names in combinations(by_model, 2)], criteria)


def compared(leads: Sequence[Lead], criteria: Criteria) -> list[Comparison]:
    found = []
    for tested, (claim, se, over) in zip(
        test([claim for claim, _, _ in leads], criteria), leads, strict=True
    ):
        lead, least = tested.mean, tested.least
        figure = Estimate(lead, se, least, 2 * lead - least, 0)
        found.append(
            Comparison(
                first=claim.arm,
                second=claim.rival,
                lead=Figure.of(
                    figure, "There are too few trials or candidates for a test, or the two rank alike."
                ),
                over=over,
                better=claim.arm if tested.is_established else None,
            )
        )
    return found


def lead_claim(one: str, other: str, lead: float, half_width: Callable[[float], float]) -> Claim:
    """Claim that whichever model leads is the better. `half_width` is by the one-sided error rate."""
    arm, rival = (one, other) if lead >= 0 else (other, one)
    either = Claim("lead", "comparison", arm, rival, np.array([abs(lead)]), 0.0, stands_for=2)
    return replace(either, lower_limit=lambda alpha: abs(lead) - half_width(alpha))


def _lead(by_model: dict[str, list[Draws]], one: str, other: str) -> Lead:
    """Claim a lead in what their picks of two random candidates earn."""
    first, second = by_model[one], by_model[other]
    sides = list(zip(first, second, strict=True))
    by_candidate = [a.gain_by_candidate() - b.gain_by_candidate() for a, b in sides]
    scale = max(float(np.abs(own.evidence.reference.score).max()) for own in first)
    lead = float(np.mean([gains.mean() for gains in by_candidate]))
    lead = lead if abs(lead) > ROUNDING * scale else 0.0
    claim = partial(lead_claim, one, other, lead)
    if not first[0].evidence.reference.exact and first[0].is_affordable:
        gains = [
            rankings.gain(*a.scores) - rankings.gain(*b.scores) for a, b in sides if a.scores and b.scores
        ]
        draws = np.mean(gains, axis=0) if len(gains) == len(sides) else np.array([math.nan])
        se = float(draws.std())

        def half_width(alpha: float) -> float:
            half = max(
                -float(special.ndtri(alpha)) * se, rankings.resampled_limits(lead, draws, alpha)[1] - lead
            )
            return half if se > ROUNDING * scale else math.nan

        return claim(half_width), se, "trials"
    # A mean over pairs varies twice as much as the candidates' own means would suggest.
    se = math.sqrt(sum(4 * gains.var(ddof=1) / len(gains) for gains in by_candidate)) / len(sides)
    free, over = sum(len(gains) - 1 for gains in by_candidate), "candidates"
    if min(map(len, by_candidate)) < _LEAST_CANDIDATES or not se > ROUNDING * scale:
        across = estimate(np.array([gains.mean() for gains in by_candidate]))
        se, free = across.se if len(sides) >= _LEAST_FOR_MMRV and across.se else math.nan, len(sides) - 1
        over = "groups" if free else over
    return claim(lambda alpha: -float(special.stdtrit(free, alpha)) * se), se, over
