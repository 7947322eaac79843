"""Every model on every group, and the figures over all of them."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from wmaudit.audits.scores import precision, trials
from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.curves import mean_curve
from wmaudit.audits.scores.estimates import MOST_ESTIMATES, estimates
from wmaudit.audits.scores.evidence import Evidence
from wmaudit.audits.scores.group import describe, points
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arrays import Flags
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.stats.best_of_n import Pool
from wmaudit.stats.measurements import Measured
from wmaudit.stats.paired import Paired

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
    unscored = np.array([np.isnan(each.score + reference.score) for each in models.values()])
    for label in [label for label, number in compared.items() if not number]:
        if settings.sequential:
            return nothing_ranked() | {"next_trial": _next_trial(candidates, [], unscored)}
        within = f" in any one {candidates.groups.column}" if candidates.groups.column else ""
        raise InputError(
            f"{candidates.rows.table.name} has no two candidates{within} that are scored by both {label} "
            f"and {candidates.rows.reference.label}, so there is nothing to compare."
        )
    sizes = [len(group) for groups in members.values() for group in groups]
    shared = _Shared(candidates, reference, settings, sum(compared.values()), sizes)
    by_model = {
        side.label: [shared.audited(place, models[side.label], group) for group in members[side.label]]
        for place, side in enumerate(candidates.rows.models)
    }
    summaries, draws = [], {}
    for label, own in by_model.items():
        _plan_more_trials(own)
        summary = _summary([each.entry for each in own], [each.pool for each in own], settings)
        ranked = [each for each in own if each.pool.size > 1]
        draws[label] = [each.draws for each in ranked]
        precision.add_intervals(summary, [each.entry for each in ranked], draws[label])
        summaries.append({"name": label, "uncertainty": models[label].kind} | summary)
    audited = list(chain(*by_model.values()))
    groups = [each.entry for each in audited]
    order = sorted(range(len(groups)), key=lambda at: _concern(groups[at]))
    totals, trial = _totals(groups), None
    if settings.sequential and totals["verdict"] in ("inconclusive", "clean"):
        trial = _next_trial(candidates, audited, unscored)
    is_comparable = len(models) <= precision.MOST_COMPARED and (unscored == unscored[0]).all()
    return totals | {
        "verdict": "inconclusive" if trial else totals["verdict"],
        "question": "ranking",
        "next_trial": trial,
        "reference_uncertainty": reference.kind,
        "models": summaries,
        "comparisons": precision.comparisons(draws, settings.alpha) if is_comparable else [],
        "groups": groups,
        "order_of_concern": order,
        "points": [{"group": at} | points(audited[at].pool, settings) for at in order[:_PLOTTED_GROUPS]],
    }


def nothing_ranked() -> Json:
    """The keys of every report, for a table in which no two candidates can be compared."""
    why = "no two candidates are compared"
    return {
        "verdict": "inconclusive",
        "question": "ranking",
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


class _Shared:
    """The error rate, the room in the report and the time for intervals, shared among all groups."""

    def __init__(
        self, candidates: Candidates, reference: Measured, settings: Settings, compared: int, sizes: list[int]
    ) -> None:
        self._candidates, self._reference, self._settings = candidates, reference, settings
        self._alpha, self._is_affordable = settings.alpha / compared, precision.is_affordable(sizes)
        self._most_pairs = _OVERALL_PAIRS if compared <= _MANY_GROUPS else 3
        self._most_estimates = max(MOST_ESTIMATES // (len(sizes) if sum(sizes) > MOST_ESTIMATES else 1), 1)

    def audited(self, place: int, model: Measured, group: Indices) -> _Audited:
        candidates, settings, reference = self._candidates, self._settings, self._reference
        rows, code = candidates.rows, int(candidates.group[group[0]])
        side, whole = rows.models[place], np.arange(*np.searchsorted(candidates.group, [code, code + 1]))
        sides = candidates.paired(side, model, group), candidates.paired(rows.reference, reference, group)
        evidence = Evidence(*sides, settings, self._alpha, settings.sequential and len(group) < len(whole))
        pool = Pool(model=evidence.model.score, reference=evidence.reference.score)
        entry: Json = {
            "name": candidates.groups.texts[code],
            "model": side.label,
            **describe(
                evidence,
                pool,
                lambda at: candidates.name(int(candidates.first_row[group[at]])),
                self._most_pairs,
            ),
            "is_paired": bool(rows.cases) and isinstance(evidence.reference, Paired),
            "estimates": estimates(candidates, side, model, reference, whole, settings, self._most_estimates),
        }
        draws = precision.Draws(evidence, code, place, self._is_affordable)
        precision.add_intervals(entry, [entry], [draws])
        return _Audited(group, entry, pool, draws)


def _plan_more_trials(audited: list[_Audited]) -> None:
    """The search is slow, so it is kept for the groups that are nearest to showing an inversion."""
    undecided = [each for each in audited if each.entry["verdict"] == "inconclusive" and each.pool.size > 1]
    unplanned = f"it is worked out for the {_PLANNED_GROUPS} open groups with the largest gaps"
    for place, each in enumerate(sorted(undecided, key=lambda each: -each.entry["gap"])):
        _store_plan(each.entry, each.draws.evidence.more_trials() if place < _PLANNED_GROUPS else unplanned)


def _next_trial(candidates: Candidates, audited: list[_Audited], unscored: Flags) -> Json | None:
    """A policy rests once all its pairs are settled, unless its group has one that is yet to be tried."""
    is_wanted = np.isin(candidates.group, candidates.group[unscored.any(axis=0)])
    for each in audited:
        if each.entry["verdict"] == "inconclusive":
            is_wanted[each.members[each.draws.evidence.undecided]] = True
    wanted = np.flatnonzero(is_wanted & (np.bincount(candidates.group)[candidates.group] > 1))
    groups = np.split(wanted, np.flatnonzero(np.diff(candidates.group[wanted])) + 1)
    return trials.next_of(candidates, groups) if len(wanted) else None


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
