"""Every model on every group, and the figures over all of them."""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.curves import mean_curve
from wmaudit.audits.scores.evidence import Evidence
from wmaudit.audits.scores.group import describe, points
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.stats.best_of_n import Pool
from wmaudit.stats.measurements import Measured

_MEANS = ("mmrv", "mmrv_less_than", "mmrv_strict", "pearson", "spearman", "kendall", "optimism")
_PLANNED_GROUPS = 100
_OVERALL_PAIRS = 20
_MANY_GROUPS = 200  # beyond this, each group keeps three pairs, so that the report stays small
_PLOTTED_GROUPS = 6
_VERDICTS = ("exploitable", "suboptimal", "inconclusive", "clean")


def results(
    candidates: Candidates, models: dict[str, Measured], reference: Measured, settings: Settings
) -> Json:
    members = {label: list(_groups(candidates, model, reference)) for label, model in models.items()}
    compared = {label: sum(len(group) > 1 for group in groups) for label, groups in members.items()}
    for label in [label for label, number in compared.items() if not number]:
        within = f" in any one {candidates.groups.column}" if candidates.groups.column else ""
        raise InputError(
            f"{candidates.rows.table.name} has no two candidates{within} that are scored by both {label} "
            f"and {candidates.rows.reference.label}, so there is nothing to compare."
        )
    alpha = settings.alpha / sum(compared.values())
    most_pairs = _OVERALL_PAIRS if sum(compared.values()) <= _MANY_GROUPS else 3

    def name(group: Indices, index: int) -> str:
        return candidates.name(int(candidates.first_row[group[index]]))

    groups, summaries, every_pool = [], [], []
    for label, model in models.items():
        own, pools = [], []
        for group in members[label]:
            evidence = Evidence(model[group], reference[group], settings, alpha)
            pools.append(Pool(model=evidence.model.score, reference=evidence.reference.score))
            title = {"name": candidates.groups.texts[candidates.group[group[0]]], "model": label}
            own.append(title | describe(evidence, pools[-1], partial(name, group), most_pairs))
        open_groups = [
            at for at, each in enumerate(own) if each["verdict"] == "inconclusive" and each["candidates"] > 1
        ]
        # The search is slow, so it is kept for the groups that are nearest to showing an inversion.
        for place, at in enumerate(sorted(open_groups, key=lambda at: -own[at]["gap"])):
            group = members[label][at]
            plan: Json | str = f"it is worked out for the {_PLANNED_GROUPS} open groups with the largest gaps"
            if place < _PLANNED_GROUPS:
                plan = Evidence(model[group], reference[group], settings, alpha).more_trials()
            _store_plan(own[at], plan)
        summaries.append({"name": label, "uncertainty": model.kind} | _summary(own, pools, settings))
        groups += own
        every_pool += pools
    order = sorted(range(len(groups)), key=lambda at: _concern(groups[at]))
    plotted = [{"group": at} | points(every_pool[at], settings) for at in order[:_PLOTTED_GROUPS]]
    return _totals(groups) | {
        "reference_uncertainty": reference.kind,
        "models": summaries,
        "groups": groups,
        "order_of_concern": order,
        "points": plotted,
    }


def _concern(group: Json) -> tuple[int, float]:
    """Groups may differ in unit, so they are ordered by the share of their pairs that is inverted."""
    inversions = group["inversions"]
    rank = _VERDICTS.index(group["verdict"]) if inversions["pairs"] else len(_VERDICTS)
    return rank, -(inversions["established"] or inversions["observed"]) / max(inversions["pairs"], 1)


def _groups(candidates: Candidates, model: Measured, reference: Measured) -> Iterator[Indices]:
    scored = np.flatnonzero(~np.isnan(model.score) & ~np.isnan(reference.score))
    return filter(len, np.split(scored, np.flatnonzero(np.diff(candidates.group[scored])) + 1))


def _store_plan(group: Json, plan: Json | str) -> None:
    if isinstance(plan, str):
        group["undefined"]["more_trials"] = plan
    else:
        group["more_trials"] = plan
        del group["undefined"]["more_trials"]


def _totals(groups: Sequence[Json]) -> Json:
    """Candidates of different groups are never compared, and a group of one has no say in the verdict."""
    verdicts = {group["verdict"] for group in groups if group["candidates"] > 1}

    def worst(key: str, by: str) -> list[Json]:
        pairs = ((pair, group) for group in groups for pair in group[key])
        largest = heapq.nlargest(_OVERALL_PAIRS, pairs, key=lambda both: both[0][by])
        return [{"model": group["model"], "group": group["name"]} | pair for pair, group in largest]

    interval = {end: max(group["gap_interval"][end] for group in groups) for end in ("lower", "upper")}
    unbounded = {"gap_interval.upper": "some candidates have no measure of uncertainty"}
    return {
        "verdict": next(verdict for verdict in _VERDICTS if verdict in verdicts),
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
