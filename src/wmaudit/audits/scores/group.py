"""The figures and best-of-n curves of one model on one group, as stored: in the scores' own signs."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from wmaudit.audits.scores.evidence import Evidence, name_of
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.stored import Json
from wmaudit.judge.verdicts import Verdict
from wmaudit.stats import rankings
from wmaudit.stats.intervals import estimate
from wmaudit.stats.inversions import UNKNOWN, Measured, Scores, inversions
from wmaudit.stats.rankings import LEAST_DRAWS, Pool, expected, peak, shown_sizes

_MOST_POINTS = 1000


def describe(
    evidence: Evidence, verdict: Verdict, pool: Pool, name: Callable[[int], str], most_pairs: int
) -> Json:
    settings, model, reference = evidence.settings, evidence.model.score, evidence.reference.score
    threshold, at_least = evidence.scale.threshold, evidence.lower(verdict)
    is_tested = not evidence.reference.exact  # nothing is established without a measure of chance
    # Kendall's count is of the candidates' own scores, whatever starts they share.
    discordant = inversions(evidence.model, evidence.reference, settings.ranks).count(0)

    def pairs(members: list[tuple[int, int]]) -> list[Json]:
        if not members:
            return []
        first, second = np.array(members).T
        sizes, lower = evidence.observed(first, second).tolist(), at_least(first, second).tolist()
        return [
            {
                "model_prefers": candidate(i),
                "reference_prefers": candidate(j),
                "size": size,
                "lower": max(least, 0.0),
                "established": is_tested and least > threshold,
            }
            for (i, j), size, least in zip(members, sizes, lower, strict=True)
        ]

    def candidate(index: int) -> Json:
        return {
            "name": name(index),
            "model": settings.sign("model") * float(model[index]),
            "reference": settings.sign("reference") * float(reference[index]),
        }

    worst = pairs(evidence.observed.worst(most_pairs, threshold))
    group = {
        "verdict": name_of(verdict),
        "candidates": pool.size,
        "gap": evidence.observed.gap(),
        "gap_interval": {"lower": at_least.gap(), "upper": evidence.gap_upper},
        "inversions": {
            "observed": evidence.observed.count(threshold),
            "established": at_least.count(threshold) if is_tested else 0,
            "pairs": math.comb(pool.size, 2),
        },
        "worst_pairs": worst,
        "established_pairs": pairs(at_least.worst(most_pairs, threshold) if is_tested else []),
        "loss": dict(zip(("observed", "lower"), evidence.loss(verdict), strict=True)),
        "harm": evidence.harm(verdict) if pool.size > 1 else None,
        "more_trials": None,
        **_metrics(pool, settings.top, discordant),
        "optimism": None if settings.ranks else float(np.mean(model - reference)),
        **group_curve(pool, evidence.reference, settings),
    }
    return group | {"undefined": _reasons(group, pool)}


def points(pool: Pool, settings: Settings) -> Json:
    """What is plotted: all the candidates, or some of them evenly by the model's rank."""
    shown = np.linspace(0, pool.size - 1, min(pool.size, _MOST_POINTS)).round().astype(np.intp)
    return {
        "model": settings.sign("model") * pool.model[shown],
        "reference": settings.sign("reference") * pool.reference[shown],
    }


def _metrics(pool: Pool, top: Sequence[int], discordant: int) -> Json:
    violations = rankings.mmrv(pool) if pool.size > 1 else (math.nan,) * 3
    correlations = rankings.correlations(pool.model, pool.reference, discordant=discordant)
    span = float(np.ptp(pool.reference))
    regrets = {k: rankings.regret(pool, k) for k in top}
    return {
        **dict(zip(("mmrv", "mmrv_less_than", "mmrv_strict"), violations, strict=True)),
        **dict(zip(("pearson", "spearman", "kendall"), correlations, strict=True)),
        "regret": [
            {
                "k": k,
                "value": regret.mean,
                "normalised": regret.mean / span if span else None,
                "least": regret.least,
                "most": regret.most,
            }
            for k, regret in regrets.items()
        ],
        "model_ties_all": bool(pool.model[0] == pool.model[-1] and span),
    }


def _reasons(group: Json, pool: Pool) -> dict[str, str]:
    """Why each null is null, by the path of its key."""
    reasons: dict[str, str] = {}
    alone = "there is only one candidate" if pool.size == 1 else ""
    if alone:
        reasons |= dict.fromkeys(("mmrv", "mmrv_less_than", "mmrv_strict"), alone)
    if math.isnan(group["pearson"]):
        side = "model" if pool.model[0] == pool.model[-1] else "reference"
        constant = alone or f"the {side} gives every candidate the same score"
        reasons |= dict.fromkeys(("pearson", "spearman", "kendall"), constant)
    if group["regret"][0]["normalised"] is None:
        reasons["regret.normalised"] = alone or "the reference gives every candidate the same score"
    if group["optimism"] is None:
        reasons["optimism"] = "the scores are on different scales"
    if group["harm"] is None:
        reasons["harm"] = alone or "the trials are not paired by start"
    unknown = "some candidates have no measure of uncertainty"
    if math.isinf(group["gap_interval"]["upper"]):
        reasons["gap_interval.upper"] = unknown
    if math.isnan(group["best_of_n"][0]["lower"]):
        reasons["best_of_n.lower"] = unknown
    reasons["best_of_n.fresh_lower"] = f"it needs at least {LEAST_DRAWS} candidates for each one of the n"
    reasons["more_trials"] = alone or "the verdict is settled"
    return reasons


def group_curve(pool: Pool, reference: Measured, settings: Settings) -> Json:
    best = peak(lambda sizes: expected(pool.shared, sizes), pool.size)
    sizes, tail = shown_sizes(pool.size, best), settings.tail
    predicted, executed = expected(np.stack([pool.model, pool.shared]), sizes)
    below, above = _measured_widths(pool, reference, sizes, executed, tail)
    fresh = pool.fresh_width(sizes, tail)
    return _stored(sizes, best, predicted, executed, (below, above), (fresh, fresh), settings)


def _measured_widths(
    pool: Pool, reference: Measured, sizes: list[int], executed: Scores, tail: float
) -> tuple[Scores, Scores]:
    if reference.exact:
        return np.zeros(len(sizes)), np.zeros(len(sizes))
    # The wider side stands for both: a rate's short side, next to 0 or 1, would shrink too fast in a sum.
    widths = np.maximum(*reference.widths(tail))[pool.order]
    # One candidate of unknown precision, however light its weight, leaves the whole sum unbounded.
    spread = pool.spread(widths, sizes) if widths.max() < UNKNOWN else np.full(len(sizes), np.nan)
    low, high = reference.ends
    return np.clip(executed - low, 0, spread), np.clip(high - executed, 0, spread)


def mean_curve(pools: Sequence[Pool], settings: Settings) -> Json:
    """The mean over groups, up to the size of the smallest. Its interval treats the groups as a sample."""
    by_size = defaultdict(list)
    for pool in pools:
        by_size[pool.size].append(pool)
    real = [np.stack([pool.shared for pool in same]) for same in by_size.values()]
    real_sums = [stack.sum(axis=0) for stack in real]
    model_sums = [np.sum([pool.model for pool in same], axis=0) for same in by_size.values()]

    def mean(sums: list[Scores], sizes: Sequence[int]) -> Scores:
        return np.asarray(np.sum([expected(ranked, sizes) for ranked in sums], axis=0) / len(pools))

    best = peak(lambda sizes: mean(real_sums, sizes), min(by_size))
    sizes = shown_sizes(min(by_size), best)
    each = np.concatenate([expected(stack, sizes) for stack in real])
    limits = [estimate(column, alpha=settings.tail) for column in each.T]
    executed = each.mean(axis=0)
    fresh = executed - [limit.lower for limit in limits], [limit.upper for limit in limits] - executed
    return _stored(sizes, best, mean(model_sums, sizes), executed, None, fresh, settings)


def _stored(
    sizes: list[int],
    best: int,
    predicted: Scores,
    executed: Scores,
    measured: tuple[Scores, Scores] | None,
    fresh: tuple[Scores, Scores],
    settings: Settings,
) -> Json:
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
    loss = 0.0 if np.isclose(top, executed[-1], rtol=1e-12, atol=0) else top - float(executed[-1])
    return {
        "best_of_n": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "peak": {"n": best, "executed": sign * top, "loss_beyond": loss},
    }
