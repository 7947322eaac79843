"""Every model on every group, and the figures over all of them."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.audits.scores import training, trials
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
from wmaudit.audits.scores.metrics import MOST_COMPARED, Draws, comparisons, is_affordable, with_intervals
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arguments import spelled_alike
from wmaudit.core.arrays import Flags
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.verdicts import Obstacle, Verdict, verdicts
from wmaudit.results.records import Limits
from wmaudit.results.scores import (
    Group,
    Model,
    NextTrial,
    Pair,
    PairCounts,
    Points,
    Regret,
    ScoresResult,
    Totals,
)
from wmaudit.stats.intervals import estimate
from wmaudit.stats.inversions import Measured, Scores
from wmaudit.stats.pools import Pools
from wmaudit.stats.rankings import Pool

PLOTTED_GROUPS = 6
_MOST_POINTS = 1000
_MEANS = ("mmrv", "mmrv_less_than", "mmrv_strict", "pearson", "spearman", "kendall", "optimism")
_PLANNED_GROUPS = 100  # for which the further trials are worked out, by bisection
_OVERALL_PAIRS = 20
_MANY_GROUPS = 200  # beyond this, each group keeps three pairs, so that the report stays small
_UNTRIED = Obstacle("untried", "a policy is yet to be tried", passes_with_cases=True)
_SPLIT = Obstacle(
    "split",
    "two groups have nearly the same name, so a flip between them would go unseen. Spell them alike, or "
    "make them differ by more than case",
)


@dataclass
class _Audited:
    """One model on one group."""

    members: Indices
    group: Group
    pool: Pool
    draws: Draws
    verdict: Verdict
    steps: Scores | None  # of training, in the pool's order


def ranked(
    empty: ScoresResult,
    candidates: Candidates,
    models: dict[str, Measured],
    reference: Measured,
    settings: Settings,
) -> ScoresResult:
    """Fill a result in which nothing is compared with how each model ranks each group."""
    unscored = np.array([np.isnan(model.score + reference.score) for model in models.values()])
    members = dict(zip(models, map(candidates.by_group, ~unscored), strict=True))
    if not all(len(candidates.compared(label, model, reference)) for label, model in models.items()):
        return empty.but(next_trial=_next_trial(candidates, [], unscored))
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
            points(
                place, signs[0] * pools[place].model, signs[1] * pools[place].reference, audited[place].steps
            )
            for place in order[:PLOTTED_GROUPS]
        ],
    )


def points(place: int, model: Scores, real: Scores, steps: Scores | None = None) -> Points:
    """Keep all the scores for a plot or, of too many, some evenly by their order."""
    shown = np.linspace(0, len(model) - 1, min(len(model), _MOST_POINTS)).round().astype(np.intp)
    found = Points(group=place, model=model[shown], reference=real[shown])
    return found if steps is None else found.but(steps=steps[shown].tolist())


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
    claims, split = [], [_SPLIT] if spelled_alike(candidates.groups.texts) else []
    for place, group in parts:
        model = models[sides[place].label]
        by_start = None if reference.exact else candidates.by_start(sides[place], model, group)
        kind = Paired if by_start else Unpaired
        evidences.append(kind(model[group], reference[group], by_start, settings, criteria))
        is_untried = settings.sequential and len(group) < whole_sizes[candidates.group[group[0]]]
        obstacles = [_UNTRIED, *split] if is_untried else split
        claims.append((evidences[-1].claims() if len(group) > 1 else [], obstacles))
    audited = []
    for (place, group), evidence, verdict in zip(parts, evidences, verdicts(claims, criteria), strict=True):
        side, code = sides[place], int(candidates.group[group[0]])
        whole = np.arange(*np.searchsorted(candidates.group, [code, code + 1]))
        pool = Pool(model=evidence.model.score, reference=evidence.reference.score)
        steps = training.steps_of(candidates, group, settings.ordered)
        found = describe(candidates, group, side.label, evidence, verdict, pool, most_pairs, steps).but(
            estimates=real_values(
                candidates, side, models[side.label], reference, whole, settings, most_estimates
            )
        )
        draws = Draws(evidence, code, place, can_resample)
        found, steps = with_intervals(found, [found], [draws]), None if steps is None else steps[pool.order]
        audited.append(_Audited(group, found, pool, draws, verdict, steps))
    return audited


def _plan_more_trials(audited: list[_Audited], settings: Settings) -> None:
    """Say what would settle each open group. That is slow, so those nearest to an inversion come first."""
    undecided = [part for part in audited if part.group.verdict in UNDECIDED and part.pool.size > 1]
    for place, part in enumerate(sorted(undecided, key=lambda part: -part.group.gap)):
        reasons = part.group.undefined
        if _SPLIT in part.verdict.obstacles:
            reasons["more_trials"] = _SPLIT.cause
        elif settings.sequential:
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
    groups = candidates.by_group(is_wanted & (np.bincount(candidates.group)[candidates.group] > 1))
    return trials.next_of(candidates, groups) if groups else None


def _concern(group: Group, settings: Settings) -> tuple[int, float, float]:
    """Order groups by verdict, then by the share that their pick loses, then by the share inverted."""
    counts = group.inversions
    rank = VERDICTS.index(group.verdict) if counts.pairs else len(VERDICTS)
    inverted = (counts.established or counts.observed) / max(counts.pairs, 1)
    return rank, -group.concern(settings.sign("reference")), -inverted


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
    totals = _totals([part.group for part in audited])
    compared = [part for part in audited if part.pool.size > 1]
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
        own = [part.pool for part in compared]
        pools = Pools(
            model=np.concatenate([pool.model for pool in own]),
            reference=np.concatenate([pool.reference for pool in own]),
            sizes=np.array([pool.size for pool in own]),
        )
        curve, peak = mean_curve(
            pools, int(pools.sizes.min()), partial(estimate, alpha=settings.alpha), settings
        )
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
