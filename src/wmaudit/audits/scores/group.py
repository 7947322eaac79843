"""One model on one group: its pairs, metrics, best-of-n curve and real values, in the scores' own signs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wmaudit.audits.scores import training
from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.columns import Side
from wmaudit.audits.scores.evidence import UNKNOWN_PRECISION, Evidence, name_of
from wmaudit.audits.scores.settings import Settings
from wmaudit.judge.verdicts import Verdict
from wmaudit.results.records import Figure, Limits
from wmaudit.results.scores import BestOf, Group, Loss, Pair, PairCounts, Parting, Peak, RealValue, Regret
from wmaudit.stats import rankings
from wmaudit.stats.intervals import ROUNDING, Estimate, prediction_powered_mean
from wmaudit.stats.inversions import UNKNOWN, Measured, Scores, inversions
from wmaudit.stats.pools import Pools
from wmaudit.stats.rankings import LEAST_DRAWS, Pool, expected, peak, shown_sizes

MOST_ESTIMATES = 2000  # of real values, in a report

Curve = tuple[list[BestOf], Peak]


def describe(
    candidates: Candidates,
    members: Indices,
    label: str,
    evidence: Evidence,
    verdict: Verdict,
    pool: Pool,
    most_pairs: int,
    steps: Scores | None,
) -> Group:
    """Describe how the model of this `label` ranks these members of a group. Checkpoints have `steps`."""
    settings, model, reference = evidence.settings, evidence.model.score, evidence.reference.score
    threshold, at_least = evidence.scale.threshold, evidence.lower(verdict)
    is_tested = not evidence.reference.exact  # nothing is established without a measure of chance

    def candidate(place: int) -> Pair.Candidate:
        return Pair.Candidate(
            name=candidates.name_in(members, place),
            model=settings.sign("model") * model[place],
            reference=settings.sign("reference") * reference[place],
        )

    def pairs(places: list[tuple[int, int]]) -> list[Pair]:
        if not places:
            return []
        first, second = np.array(places).T
        sizes, lower = evidence.observed(first, second).tolist(), at_least(first, second).tolist()
        return [
            Pair(
                model_prefers=candidate(preferred),
                reference_prefers=candidate(better),
                size=size,
                lower=max(least, 0.0),
                established=is_tested and least > threshold,
            )
            for (preferred, better), size, least in zip(places, sizes, lower, strict=True)
        ]

    # Kendall's count is of the candidates' own scores, whatever starts they share.
    discordant = inversions(evidence.model, evidence.reference, settings.ranks).count(0)
    pearson, spearman, kendall = rankings.correlations(pool.model, pool.reference, discordant=discordant)
    mmrv, less_than, strict = rankings.mmrv(pool) if pool.size > 1 else (math.nan,) * 3
    span, picks = float(np.ptp(reference)), np.flatnonzero(model == model.max())
    observed, established = evidence.loss(verdict)
    curve, best = _curve(pool, evidence.reference, settings)
    group = Group(
        name=candidates.group_name(members[0]),
        model=label,
        verdict=name_of(verdict),
        candidates=pool.size,
        tolerance=evidence.scale.tolerance,
        pick=candidates.name_in(members, int(picks[0])) if len(picks) == 1 else None,
        gap=evidence.observed.gap(),
        gap_interval=Limits(lower=at_least.gap(), upper=evidence.gap_upper),
        inversions=PairCounts(
            observed=evidence.observed.count(threshold),
            established=at_least.count(threshold) if is_tested else 0,
            pairs=math.comb(pool.size, 2),
        ),
        worst_pairs=pairs(evidence.observed.worst(most_pairs, threshold)),
        established_pairs=pairs(at_least.worst(most_pairs, threshold) if is_tested else []),
        loss=Loss(observed=observed, lower=established),
        harm=evidence.harm(verdict) if pool.size > 1 else None,
        more_trials=None,
        mmrv=mmrv,
        mmrv_less_than=less_than,
        mmrv_strict=strict,
        pearson=pearson,
        spearman=spearman,
        kendall=kendall,
        regret=[_regret(pool, k, span) for k in settings.top],
        model_ties_all=bool(len(picks) == pool.size and span),
        optimism=None if settings.ranks else np.mean(model - reference),
        best_of_n=curve,
        peak=best,
        is_paired=bool(candidates.rows.cases and evidence.by_start),
    )
    if steps is not None:
        places = training.parting(evidence, steps)
        parted = places and Parting(**pairs([places])[0].stored(), step=steps[places[1]])
        group = group.but(is_ordered=True, parting=parted)
    return group.but(undefined=_reasons(group, pool))


def _regret(pool: Pool, k: int, span: float) -> Regret:
    found = rankings.regret(pool, k)
    normalised = found.mean / span if span else None
    return Regret(k=k, value=found.mean, normalised=normalised, least=found.least, most=found.most)


def _reasons(group: Group, pool: Pool) -> dict[str, str]:
    """Say why each null is null, by the path of its key."""
    alone = "there is only one candidate" if pool.size == 1 else ""
    constant = "model" if pool.model[0] == pool.model[-1] else "reference"
    reasons = {
        ("mmrv", "mmrv_less_than", "mmrv_strict"): (alone, alone),
        ("pearson", "spearman", "kendall"): (
            math.isnan(group.pearson),
            alone or f"the {constant} gives every candidate the same score",
        ),
        ("regret.normalised",): (
            math.isnan(group.regret[0].normalised),
            alone or "the reference gives every candidate the same score",
        ),
        ("optimism",): (math.isnan(group.optimism), "the scores are on different scales"),
        ("harm",): (not group.harm, alone or "the trials are not paired by start"),
        ("gap_interval.upper",): (math.isinf(group.gap_interval.upper), UNKNOWN_PRECISION),
        ("best_of_n.lower",): (math.isnan(group.best_of_n[0].lower), UNKNOWN_PRECISION),
        ("best_of_n.fresh_lower",): (
            True,
            f"it needs at least {LEAST_DRAWS} candidates for each one of the n",
        ),
        ("more_trials",): (True, alone or "the verdict is settled"),
    }
    return {key: why for keys, (is_null, why) in reasons.items() if is_null for key in keys}


def _curve(pool: Pool, reference: Measured, settings: Settings) -> Curve:
    best = peak(lambda sizes: expected(pool.shared, sizes), pool.size)
    sizes, alpha = shown_sizes(pool.size, best), settings.alpha
    predicted, executed = expected(np.stack([pool.model, pool.shared]), sizes)
    below, above = _measured_widths(pool, reference, sizes, executed, alpha)
    fresh = pool.fresh_width(sizes, alpha)
    return _stored(sizes, best, predicted, executed, (below, above), (fresh, fresh), settings)


def _measured_widths(
    pool: Pool, reference: Measured, sizes: list[int], executed: Scores, alpha: float
) -> tuple[Scores, Scores]:
    if reference.exact:
        return np.zeros(len(sizes)), np.zeros(len(sizes))
    # The wider side stands for both: a rate's short side, next to 0 or 1, would shrink too fast in a sum.
    widths = np.maximum(*reference.widths(alpha))[pool.order]
    # One candidate of unknown precision, however light its weight, leaves the whole sum unbounded.
    spread = pool.spread(widths, sizes) if widths.max() < UNKNOWN else np.full(len(sizes), np.nan)
    low, high = reference.ends
    return np.clip(executed - low, 0, spread), np.clip(high - executed, 0, spread)


def mean_curve(pools: Pools, most: int, level: Callable[[Scores], Estimate], settings: Settings) -> Curve:
    """Average the groups' curves, up to n = `most`. `level` gives the limits of a mean over groups."""
    best = pools.peak(most)
    sizes = shown_sizes(most, best)
    by_group = pools.curves(pools.shared, sizes)
    limits, executed = list(map(level, by_group)), by_group.mean(axis=1)
    fresh = executed - [limit.lower for limit in limits], [limit.upper for limit in limits] - executed
    return _stored(
        sizes, best, pools.curves(pools.model, sizes).mean(axis=1), executed, None, fresh, settings
    )


def _stored(
    sizes: list[int],
    best: int,
    predicted: Scores,
    executed: Scores,
    measured: tuple[Scores, Scores] | None,
    fresh: tuple[Scores, Scores],
    settings: Settings,
) -> Curve:
    sign = settings.sign("reference")
    columns = {
        "n": sizes,
        "predicted": (settings.sign("model") * predicted).tolist(),
        "executed": (sign * executed).tolist(),
        "optimism": [None] * len(sizes) if settings.ranks else (predicted - executed).tolist(),
    }
    for prefix, widths in (("", measured), ("fresh_", fresh)):
        if widths is not None:
            ends = [(sign * (executed - widths[0])).tolist(), (sign * (executed + widths[1])).tolist()]
            columns[f"{prefix}lower"], columns[f"{prefix}upper"] = ends if sign > 0 else ends[::-1]
    top = float(executed[sizes.index(best)])
    loss = 0.0 if np.isclose(top, executed[-1], rtol=ROUNDING, atol=0) else top - float(executed[-1])
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [BestOf(**row) for row in rows], Peak(n=best, executed=sign * top, loss_beyond=loss)


def real_values(
    candidates: Candidates,
    side: Side,
    model: Measured,
    real: Measured,
    group: Indices,
    settings: Settings,
    most: int,
) -> list[RealValue]:
    """Estimate each candidate's real value, with the model's help where it scored starts that were not tried.

    They are in the table's order. Of more than `most`, the model's favourites are kept.
    """
    if len(group) > most:
        group = group[np.sort(np.argpartition(-np.nan_to_num(model.score[group], nan=-np.inf), most)[:most])]
    rows, alpha, found = candidates.rows, settings.alpha, []
    are_trials = real.kind != "exact" and not rows.reference.is_counted
    for candidate, alone in zip(group.tolist(), _alone(real[group], alpha), strict=True):
        own = candidates.rows_of(candidate)
        scores = model.sign * candidates.values(side)[own]
        outcomes = real.sign * candidates.values(rows.reference)[own]
        helped = (
            prediction_powered_mean(scores, outcomes, real.ends, alpha)
            if are_trials and side.trials is None
            else None
        )
        best = helped.real if helped else alone
        if settings.sequential:  # only these limits may be looked at after each trial
            watched = settings.criteria(real.ends).level(outcomes)
            alone = replace(alone, lower=watched.lower, upper=watched.upper)
            best = replace(alone, mean=float(np.clip(best.mean, alone.lower, alone.upper)), se=best.se)
        trials = np.isfinite(outcomes).sum() if are_trials else real.trials[candidate]
        why = _why(alone, real)
        found.append(
            RealValue(
                name=candidates.name(int(own[0])),
                model=model.sign * model.score[candidate],
                real=Figure.of(best if real.sign > 0 else -best, why),
                real_alone=Figure.of(alone if real.sign > 0 else -alone, why),
                trials=int(trials) if np.isfinite(trials) else None,
                model_only=int(np.sum(np.isfinite(scores) & ~np.isfinite(outcomes))),
                worth=helped.worth if helped else 0.0,
                is_drawn_fairly=helped.is_drawn_fairly if helped else None,
            )
        )
    return found


def _alone(real: Measured, alpha: float) -> Iterator[Estimate]:
    below, above = real.widths(alpha)
    low, high = real.ends
    for at, mean in enumerate(real.score.tolist()):
        se = float(real.se[at])
        if real.kind == "trials" and real.trials[at] > 0:
            se = math.sqrt((mean - low) * (high - mean) / real.trials[at])
        if real.exact or not max(below[at], above[at]) < UNKNOWN:
            yield Estimate(mean, se, math.nan, math.nan, 0)
        else:
            yield Estimate(mean, se, max(mean - below[at], low), min(mean + above[at], high), 0)


def _why(alone: Estimate, real: Measured) -> str:
    if math.isnan(alone.mean):
        return "It has no real score."
    return "No uncertainty is given." if real.exact else "Too little is known of its trials."
