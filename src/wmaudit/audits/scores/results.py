"""Every model on every group, and the figures over all of them."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TypeVar

import numpy as np
from scipy import special

from wmaudit.audits.scores import trials
from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.evidence import (
    UNDECIDED,
    UNKNOWN_PRECISION,
    VERDICTS,
    Evidence,
    Paired,
    Unpaired,
    gravest,
    unsettled_arms,
)
from wmaudit.audits.scores.group import MOST_ESTIMATES, describe, mean_curve, real_values
from wmaudit.audits.scores.settings import Settings
from wmaudit.core import seeds
from wmaudit.core.arrays import Flags
from wmaudit.core.errors import InputError
from wmaudit.judge.claims import Claim, test
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.verdicts import Obstacle, Verdict, verdicts
from wmaudit.results.records import Figure, Limits
from wmaudit.results.scores import (
    Comparison,
    Group,
    Metrics,
    Model,
    NextTrial,
    Pair,
    PairCounts,
    Points,
    Regret,
    ScoresResult,
    Totals,
)
from wmaudit.stats import rankings
from wmaudit.stats.intervals import Estimate, estimate
from wmaudit.stats.inversions import PAIRWISE, Measured, Scores
from wmaudit.stats.rankings import METRICS, Pool

MOST_COMPARED = 12  # models

_MOST_PAIRS = 50_000  # of candidates, over all groups and models, whose scores are resampled
_MOST_GROUPS = 200  # past either limit, intervals are over candidates or groups, and no verdict changes
_LEAST_CANDIDATES = 10  # for a normal interval of a mean over their pairs
_LEAST_FOR_MMRV = 5  # with fewer, the jackknife has no spread to speak of

AnyMetrics = TypeVar("AnyMetrics", bound=Metrics)
PLOTTED_GROUPS = 6
_MOST_POINTS = 1000
_MEANS = ("mmrv", "mmrv_less_than", "mmrv_strict", "pearson", "spearman", "kendall", "optimism")
_PLANNED_GROUPS = 100  # for which the further trials are worked out, by bisection
_OVERALL_PAIRS = 20
_MANY_GROUPS = 200  # beyond this, each group keeps three pairs, so that the report stays small
_UNTRIED = Obstacle("untried", "a policy is yet to be tried", passes_with_cases=True)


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
    leads = [_lead(by_model, *names) for names in combinations(by_model, 2)]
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


def _lead(by_model: dict[str, list[Draws]], one: str, other: str) -> tuple[Claim, float, str]:
    """Claim a lead in what their picks of two random candidates earn. Give its error, and its basis."""
    first, second = by_model[one], by_model[other]
    sides = list(zip(first, second, strict=True))
    by_candidate = [a.gain_by_candidate() - b.gain_by_candidate() for a, b in sides]
    scale = max(float(np.abs(own.evidence.reference.score).max()) for own in first)
    lead = float(np.mean([gains.mean() for gains in by_candidate]))
    lead = lead if abs(lead) > 1e-12 * scale else 0.0

    def claim(half_width: Callable[[float], float]) -> Claim:
        arm, rival = (one, other) if lead >= 0 else (other, one)
        either = Claim("lead", "comparison", arm, rival, np.array([abs(lead)]), 0.0, stands_for=2)
        return replace(either, lower_limit=lambda alpha: abs(lead) - half_width(alpha))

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
            return half if se > 1e-12 * scale else math.nan

        return claim(half_width), se, "trials"
    # A mean over pairs varies twice as much as the candidates' own means would suggest.
    se = math.sqrt(sum(4 * gains.var(ddof=1) / len(gains) for gains in by_candidate)) / len(sides)
    free, over = sum(len(gains) - 1 for gains in by_candidate), "candidates"
    if min(map(len, by_candidate)) < _LEAST_CANDIDATES or not se > 1e-12 * scale:
        across = estimate(np.array([gains.mean() for gains in by_candidate]))
        se, free = across.se if len(sides) >= _LEAST_FOR_MMRV and across.se else math.nan, len(sides) - 1
        over = "groups" if free else over
    return claim(lambda alpha: -float(special.stdtrit(free, alpha)) * se), se, over


@dataclass
class _Audited:
    """One model on one group."""

    members: Indices
    group: Group
    pool: Pool
    draws: Draws
    verdict: Verdict


def ranked(
    empty: ScoresResult,
    candidates: Candidates,
    models: dict[str, Measured],
    reference: Measured,
    settings: Settings,
) -> ScoresResult:
    """Fill a result in which nothing is compared with how each model ranks each group."""
    members = {label: list(_groups(candidates, model, reference)) for label, model in models.items()}
    unscored = np.array([np.isnan(model.score + reference.score) for model in models.values()])
    for label in [label for label, groups in members.items() if all(len(group) < 2 for group in groups)]:
        if settings.sequential:
            return empty.but(next_trial=_next_trial(candidates, [], unscored))
        within = f" in any one {candidates.groups.column}" if candidates.groups.column else ""
        raise InputError(
            f"{candidates.rows.table.name} has no two candidates{within} that are scored by both {label} "
            f"and {candidates.rows.reference.label}, so there is nothing to compare."
        )
    criteria = settings.criteria(reference.ends)
    audited = _audited(candidates, members, models, reference, settings, criteria)
    summaries, draws = [], {}
    for label, model in models.items():
        own = [part for part in audited if part.group.model == label]
        _plan_more_trials(own, settings)
        summaries.append(_over_groups(label, model, own, settings))
        draws[label] = [part.draws for part in own if part.pool.size > 1]
    groups = [part.group for part in audited]
    order = sorted(range(len(groups)), key=lambda place: _concern(groups[place], settings))
    totals, trial = _totals(groups), None
    if settings.sequential and totals.verdict not in ("exploitable", "suboptimal"):
        trial = _next_trial(candidates, audited, unscored)
    is_comparable = len(models) <= MOST_COMPARED and (unscored == unscored[0]).all()
    signs, pools = (settings.sign("model"), settings.sign("reference")), [part.pool for part in audited]
    return empty.but(**vars(totals)).but(
        verdict=gravest([totals.verdict, "inconclusive"]) if trial else totals.verdict,
        harm=groups[order[0]].harm,
        next_trial=trial,
        reference_uncertainty=reference.kind,
        models=summaries,
        comparisons=comparisons(draws, criteria) if is_comparable else [],
        groups=groups,
        order_of_concern=order,
        points=[
            points(place, signs[0] * pools[place].model, signs[1] * pools[place].reference)
            for place in order[:PLOTTED_GROUPS]
        ],
    )


def points(place: int, model: Scores, real: Scores) -> Points:
    """Keep all the scores for a plot or, of too many, some evenly by their order."""
    shown = np.linspace(0, len(model) - 1, min(len(model), _MOST_POINTS)).round().astype(np.intp)
    return Points(group=place, model=model[shown], reference=real[shown])


def _audited(
    candidates: Candidates,
    members: dict[str, list[Indices]],
    models: dict[str, Measured],
    reference: Measured,
    settings: Settings,
    criteria: Criteria,
) -> list[_Audited]:
    """Audit all groups. They share the error rate, the room in the report and the time for intervals."""
    sides = candidates.rows.models
    parts = [(place, group) for place, side in enumerate(sides) for group in members[side.label]]
    sizes, whole_sizes = [len(group) for _, group in parts], np.bincount(candidates.group)
    can_resample = is_affordable(sizes)
    most_pairs = _OVERALL_PAIRS if len(parts) <= _MANY_GROUPS else 3
    most_estimates = max(MOST_ESTIMATES // (len(sizes) if sum(sizes) > MOST_ESTIMATES else 1), 1)
    evidences: list[Evidence] = []
    claims = []
    for place, group in parts:
        model = models[sides[place].label]
        by_start = None if reference.exact else candidates.by_start(sides[place], model, group)
        kind = Paired if by_start else Unpaired
        evidences.append(kind(model[group], reference[group], by_start, settings, criteria))
        is_untried = settings.sequential and len(group) < whole_sizes[candidates.group[group[0]]]
        claims.append((evidences[-1].claims() if len(group) > 1 else [], [_UNTRIED] if is_untried else []))
    audited = []
    for (place, group), evidence, verdict in zip(parts, evidences, verdicts(claims, criteria), strict=True):
        side, code = sides[place], int(candidates.group[group[0]])
        whole = np.arange(*np.searchsorted(candidates.group, [code, code + 1]))
        pool = Pool(model=evidence.model.score, reference=evidence.reference.score)
        found = describe(candidates, group, side.label, evidence, verdict, pool, most_pairs).but(
            estimates=real_values(
                candidates, side, models[side.label], reference, whole, settings, most_estimates
            )
        )
        draws = Draws(evidence, code, place, can_resample)
        audited.append(_Audited(group, with_intervals(found, [found], [draws]), pool, draws, verdict))
    return audited


def _plan_more_trials(audited: list[_Audited], settings: Settings) -> None:
    """Say what would settle each open group. That is slow, so those nearest to an inversion come first."""
    undecided = [part for part in audited if part.group.verdict in UNDECIDED and part.pool.size > 1]
    for place, part in enumerate(sorted(undecided, key=lambda part: -part.group.gap)):
        reasons = part.group.undefined
        if settings.sequential:
            reasons["more_trials"] = "the trials go on one at a time, until the verdict is settled"
        elif place >= _PLANNED_GROUPS:
            reasons["more_trials"] = (
                f"it is worked out for the {_PLANNED_GROUPS} open groups with the largest gaps"
            )
        elif isinstance(plan := part.draws.evidence.more_trials(part.verdict), str):
            reasons["more_trials"] = plan
        else:
            del reasons["more_trials"]
            part.group = part.group.but(more_trials=plan)


def _next_trial(candidates: Candidates, audited: list[_Audited], unscored: Flags) -> NextTrial | None:
    """A policy rests once all its pairs are settled, unless its group has one that is yet to be tried."""
    is_wanted = np.isin(candidates.group, candidates.group[unscored.any(axis=0)])
    for part in audited:
        if part.group.verdict in UNDECIDED:
            is_wanted[part.members[unsettled_arms(part.verdict) or slice(None)]] = True
    wanted = np.flatnonzero(is_wanted & (np.bincount(candidates.group)[candidates.group] > 1))
    groups = np.split(wanted, np.flatnonzero(np.diff(candidates.group[wanted])) + 1)
    return trials.next_of(candidates, groups) if len(wanted) else None


def _concern(group: Group, settings: Settings) -> tuple[int, float, float]:
    """Order groups by verdict, then by the share that their pick loses, then by the share inverted."""
    counts = group.inversions
    rank = VERDICTS.index(group.verdict) if counts.pairs else len(VERDICTS)
    inverted = (counts.established or counts.observed) / max(counts.pairs, 1)
    return rank, -group.concern(settings.sign("reference")), -inverted


def _groups(candidates: Candidates, model: Measured, reference: Measured) -> Iterator[Indices]:
    scored = np.flatnonzero(~np.isnan(model.score) & ~np.isnan(reference.score))
    return filter(len, np.split(scored, np.flatnonzero(np.diff(candidates.group[scored])) + 1))


def _totals(groups: Sequence[Group]) -> Totals:
    """Candidates of different groups are never compared, and a group of one has no say in the verdict."""

    def largest(is_tested: bool, size: Callable[[Pair], float]) -> list[Pair]:
        pairs = ((pair, group) for group in groups for pair in group.pairs(is_tested))
        kept = heapq.nlargest(_OVERALL_PAIRS, pairs, key=lambda both: size(both[0]))
        return [pair.but(model=group.model, group=group.name) for pair, group in kept]

    counts, upper = [group.inversions for group in groups], max(group.gap_interval.upper for group in groups)
    return Totals(
        verdict=gravest(group.verdict for group in groups if group.candidates > 1),
        gap=max(group.gap for group in groups),
        gap_interval=Limits(lower=max(group.gap_interval.lower for group in groups), upper=upper),
        inversions=PairCounts(
            observed=sum(own.observed for own in counts),
            established=sum(own.established for own in counts),
            pairs=sum(own.pairs for own in counts),
        ),
        worst_pairs=largest(False, lambda pair: pair.size),
        established_pairs=largest(True, lambda pair: pair.lower),
        undefined={"gap_interval.upper": UNKNOWN_PRECISION} if math.isinf(upper) else {},
    )


def _over_groups(name: str, model: Measured, audited: Sequence[_Audited], settings: Settings) -> Model:
    """Total a model's inversions, and average its metrics over the groups in which they are defined."""
    totals, compared = (
        _totals([part.group for part in audited]),
        [part for part in audited if part.pool.size > 1],
    )
    groups = [part.group for part in compared]
    means = {key: _mean([getattr(group, key) for group in groups]) for key in _MEANS}
    regret = [
        Regret(
            k=rows[0].k,
            value=_mean([row.value for row in rows]),
            normalised=_mean([row.normalised for row in rows]),
        )
        for rows in zip(*(group.regret for group in groups), strict=True)
    ]
    nulls = [
        key for key, mean in (means | {"regret.normalised": regret[0].normalised}).items() if math.isnan(mean)
    ]
    curve, peak = groups[0].best_of_n, groups[0].peak
    if len(groups) > 1:
        curve, peak = mean_curve([part.pool for part in compared], settings)
    else:
        nulls += [key for key in groups[0].undefined if key.startswith("best_of_n")]
    totals.undefined.update((key, groups[0].undefined[key]) for key in nulls)
    found = Model(
        name=name,
        uncertainty=model.kind,
        candidates=sum(part.group.candidates for part in audited),
        regret=regret,
        best_of_n=curve,
        peak=peak,
        **vars(totals),
        **means,
    )
    return with_intervals(found, groups, [part.draws for part in compared])


def _mean(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return math.fsum(defined) / len(defined) if defined else math.nan
