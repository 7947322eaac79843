"""Every model on every group, and the figures over all of them."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.audits.scores import precision, trials
from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.estimates import MOST_ESTIMATES, estimates
from wmaudit.audits.scores.evidence import (
    UNDECIDED,
    VERDICTS,
    Evidence,
    Paired,
    Unpaired,
    gravest,
    unsettled_arms,
)
from wmaudit.audits.scores.group import describe, mean_curve, points
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arrays import Flags
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.verdicts import Obstacle, Verdict, verdicts
from wmaudit.stats.inversions import Measured
from wmaudit.stats.rankings import Pool

_MEANS = ("mmrv", "mmrv_less_than", "mmrv_strict", "pearson", "spearman", "kendall", "optimism")
_PLANNED_GROUPS = 100
_OVERALL_PAIRS = 20
_MANY_GROUPS = 200  # beyond this, each group keeps three pairs, so that the report stays small
_PLOTTED_GROUPS = 6
_UNTRIED = Obstacle("untried", "a policy is yet to be tried", passes_with_cases=True)


def results(
    candidates: Candidates, models: dict[str, Measured], reference: Measured, settings: Settings
) -> tuple[Json, list[float]]:
    """With the tolerance of each group."""
    members = {label: list(_groups(candidates, model, reference)) for label, model in models.items()}
    compared = {label: sum(len(group) > 1 for group in groups) for label, groups in members.items()}
    unscored = np.array([np.isnan(each.score + reference.score) for each in models.values()])
    for label in [label for label, number in compared.items() if not number]:
        if settings.sequential:
            return nothing_ranked() | {"next_trial": _next_trial(candidates, [], unscored)}, []
        within = f" in any one {candidates.groups.column}" if candidates.groups.column else ""
        raise InputError(
            f"{candidates.rows.table.name} has no two candidates{within} that are scored by both {label} "
            f"and {candidates.rows.reference.label}, so there is nothing to compare."
        )
    criteria = settings.criteria(reference.ends)
    audited = _audited(candidates, members, models, reference, settings, criteria)
    summaries, draws = [], {}
    for label in models:
        own = [group for group in audited if group.entry["model"] == label]
        _plan_more_trials(own)
        summary = _summary([each.entry for each in own], [each.pool for each in own], settings)
        ranked = [each for each in own if each.pool.size > 1]
        draws[label] = [each.draws for each in ranked]
        precision.add_intervals(summary, [each.entry for each in ranked], draws[label])
        summaries.append({"name": label, "uncertainty": models[label].kind} | summary)
    groups = [each.entry for each in audited]
    order = sorted(range(len(groups)), key=lambda at: _concern(groups[at]))
    totals, trial = _totals(groups), None
    if settings.sequential and totals["verdict"] not in ("exploitable", "suboptimal"):
        trial = _next_trial(candidates, audited, unscored)
    is_comparable = len(models) <= precision.MOST_COMPARED and (unscored == unscored[0]).all()
    found = totals | {
        "verdict": gravest([totals["verdict"], "inconclusive"]) if trial else totals["verdict"],
        "question": "ranking",
        "harm": groups[order[0]]["harm"],
        "next_trial": trial,
        "reference_uncertainty": reference.kind,
        "models": summaries,
        "comparisons": precision.comparisons(draws, criteria) if is_comparable else [],
        "groups": groups,
        "order_of_concern": order,
        "points": [{"group": at} | points(audited[at].pool, settings) for at in order[:_PLOTTED_GROUPS]],
    }
    return found, [group.draws.evidence.scale.tolerance for group in audited if group.pool.size > 1]


def nothing_ranked() -> Json:
    """The keys of every report, for a table in which no two candidates can be compared."""
    why = "no two candidates are compared"
    return {
        "verdict": "inconclusive",
        "question": "ranking",
        "harm": None,
        "gap": 0.0,
        "gap_interval": {"lower": 0.0, "upper": None},
        "inversions": {"observed": 0, "established": 0, "pairs": 0},
        "undefined": {"gap_interval.upper": why},
        **{key: [] for key in ("worst_pairs", "established_pairs", "models", "comparisons", "groups")},
    }


@dataclass(frozen=True)
class _Audited:
    """One model on one group."""

    members: Indices
    entry: Json
    pool: Pool
    draws: precision.Draws
    verdict: Verdict


def _audited(
    candidates: Candidates,
    members: dict[str, list[Indices]],
    models: dict[str, Measured],
    reference: Measured,
    settings: Settings,
    criteria: Criteria,
) -> list[_Audited]:
    """All groups share the error rate, the room in the report and the time for intervals."""
    sides = candidates.rows.models
    parts = [(place, group) for place, side in enumerate(sides) for group in members[side.label]]
    sizes, whole_sizes = [len(group) for _, group in parts], np.bincount(candidates.group)
    is_affordable = precision.is_affordable(sizes)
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
        entry: Json = {
            "name": candidates.groups.texts[code],
            "model": side.label,
            **describe(evidence, verdict, pool, partial(candidates.name_in, group), most_pairs),
            "is_paired": bool(candidates.rows.cases and evidence.by_start),
            "estimates": estimates(
                candidates, side, models[side.label], reference, whole, settings, most_estimates
            ),
        }
        draws = precision.Draws(evidence, code, place, is_affordable)
        precision.add_intervals(entry, [entry], [draws])
        audited.append(_Audited(group, entry, pool, draws, verdict))
    return audited


def _plan_more_trials(audited: list[_Audited]) -> None:
    """The search is slow, so it is kept for the groups that are nearest to showing an inversion."""
    undecided = [group for group in audited if group.entry["verdict"] in UNDECIDED and group.pool.size > 1]
    for place, group in enumerate(sorted(undecided, key=lambda group: -group.entry["gap"])):
        plan: Json | str = f"it is worked out for the {_PLANNED_GROUPS} open groups with the largest gaps"
        if group.draws.evidence.settings.sequential:
            plan = "the trials go on one at a time, until the verdict is settled"
        elif place < _PLANNED_GROUPS:
            plan = group.draws.evidence.more_trials(group.verdict)
        if isinstance(plan, str):
            group.entry["undefined"]["more_trials"] = plan
        else:
            group.entry["more_trials"] = plan
            del group.entry["undefined"]["more_trials"]


def _next_trial(candidates: Candidates, audited: list[_Audited], unscored: Flags) -> Json | None:
    """A policy rests once all its pairs are settled, unless its group has one that is yet to be tried."""
    is_wanted = np.isin(candidates.group, candidates.group[unscored.any(axis=0)])
    for group in audited:
        if group.entry["verdict"] in UNDECIDED:
            is_wanted[group.members[unsettled_arms(group.verdict) or slice(None)]] = True
    wanted = np.flatnonzero(is_wanted & (np.bincount(candidates.group)[candidates.group] > 1))
    groups = np.split(wanted, np.flatnonzero(np.diff(candidates.group[wanted])) + 1)
    return trials.next_of(candidates, groups) if len(wanted) else None


def _concern(group: Json) -> tuple[int, float]:
    """Groups may differ in unit, so they are ordered by the share of their pairs that is inverted."""
    inversions = group["inversions"]
    rank = VERDICTS.index(group["verdict"]) if inversions["pairs"] else len(VERDICTS)
    return rank, -(inversions["established"] or inversions["observed"]) / max(inversions["pairs"], 1)


def _groups(candidates: Candidates, model: Measured, reference: Measured) -> Iterator[Indices]:
    scored = np.flatnonzero(~np.isnan(model.score) & ~np.isnan(reference.score))
    return filter(len, np.split(scored, np.flatnonzero(np.diff(candidates.group[scored])) + 1))


def _totals(groups: Sequence[Json]) -> Json:
    """Candidates of different groups are never compared, and a group of one has no say in the verdict."""

    def worst(key: str, by: str) -> list[Json]:
        pairs = ((pair, group) for group in groups for pair in group[key])
        largest = heapq.nlargest(_OVERALL_PAIRS, pairs, key=lambda both: both[0][by])
        return [{"model": group["model"], "group": group["name"]} | pair for pair, group in largest]

    interval = {end: max(group["gap_interval"][end] for group in groups) for end in ("lower", "upper")}
    unbounded = {"gap_interval.upper": "some candidates have no measure of uncertainty"}
    return {
        "verdict": gravest(group["verdict"] for group in groups if group["candidates"] > 1),
        "gap": max(group["gap"] for group in groups),
        "gap_interval": interval,
        "inversions": {
            key: sum(group["inversions"][key] for group in groups) for key in groups[0]["inversions"]
        },
        "worst_pairs": worst("worst_pairs", "size"),
        "established_pairs": worst("established_pairs", "lower"),
        "undefined": unbounded if math.isinf(interval["upper"]) else {},
    }


def _summary(groups: list[Json], pools: list[Pool], settings: Settings) -> Json:
    """A model's totals, and its metrics averaged over the groups in which they are defined."""
    summary: Json = _totals(groups) | {"candidates": sum(group["candidates"] for group in groups)}
    groups = [group for group in groups if group["candidates"] > 1]
    for key in _MEANS:
        summary[key] = _mean([group[key] for group in groups])
        if summary[key] is None:
            summary["undefined"][key] = groups[0]["undefined"][key]
    summary["regret"] = [
        {"k": k}
        | {key: _mean([group["regret"][at][key] for group in groups]) for key in ("value", "normalised")}
        for at, k in enumerate(settings.top)
    ]
    if summary["regret"][0]["normalised"] is None:
        summary["undefined"]["regret.normalised"] = groups[0]["undefined"]["regret.normalised"]
    if len(groups) > 1:
        return summary | mean_curve([pool for pool in pools if pool.size > 1], settings)
    summary["undefined"] |= {
        key: why for key, why in groups[0]["undefined"].items() if key.startswith("best_of_n")
    }
    return summary | {key: groups[0][key] for key in ("best_of_n", "peak")}


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None and not math.isnan(value)]
    return math.fsum(defined) / len(defined) if defined else None
