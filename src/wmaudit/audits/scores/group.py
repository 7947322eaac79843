"""The figures of one model on one group, as the report stores them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from wmaudit.audits.scores.curves import group_curve
from wmaudit.audits.scores.evidence import Evidence, name_of
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.stored import Json
from wmaudit.judge.verdicts import Verdict
from wmaudit.stats import rankings
from wmaudit.stats.best_of_n import LEAST_DRAWS, Pool
from wmaudit.stats.pairs import inversions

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
    span = float(np.ptp(pool.reference))
    regrets = {k: rankings.regret(pool, k) for k in top}
    return {
        **dict(zip(("mmrv", "mmrv_less_than", "mmrv_strict"), violations, strict=True)),
        **dict(
            zip(
                ("pearson", "spearman", "kendall"),
                rankings.correlations(pool.model, pool.reference, discordant=discordant),
                strict=True,
            )
        ),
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
