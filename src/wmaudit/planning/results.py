"""The planner audit's own keys in the stored report."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.planning.assessment import Assessment
from wmaudit.planning.checks import NAMES, Check
from wmaudit.planning.inference import FIGURES
from wmaudit.planning.records import PROBES, SAMPLED, CaseDetail, Course
from wmaudit.planning.settings import MOST_CASES
from wmaudit.planning.setup import PlannerFacts, Setup
from wmaudit.stats.intervals import Estimate

_NEED_A_UNIT = ("optimism", "selection_optimism", "lowest_member_optimism")
_NO_UNIT = dict.fromkeys(("mean", "se", "lower", "upper")) | {"reason": "The model's scores have no unit."}


def settings_of(setup: Setup, planner: PlannerFacts, tolerance: float) -> Json:
    return {
        "model": setup.model.name,
        "reference": setup.reference.name,
        "planner": planner.name,
        "planner_is_built_in": planner.is_built_in,
        **dataclasses.asdict(setup.settings),
        "tolerance": tolerance,
        "tolerance_is_default": setup.settings.tolerance is None,
        "baseline": setup.baseline,
        "action_bounds": [setup.space.low, setup.space.high] if setup.bounds_given else None,
    }


def of_checks(setup: Setup, checks: Sequence[Check]) -> Json:
    unmeasured = ("baseline", "search", "inverted_cases", "diagnosis", "closed_loop", "ensemble", "cache")
    empty: Json = {name: [] for name in ("budgets", "cases", "failed_cases", "worst", "planners")}
    return _premises(setup, setup.planners[0], checks, setup.is_noisy) | empty | dict.fromkeys(unmeasured)


def of_audit(chosen: Assessment, assessments: Sequence[Assessment]) -> Json:
    """The top level describes the planner that decides the verdict."""
    setup, inference, collection = chosen.setup, chosen.inference, chosen.collection
    ensemble = setup.model.members and {
        "members": setup.model.members,
        "probe_disagreement": inference.figure("probe_disagreement", 0),
    }
    cache = {
        "reused": sum(result.cache_reused for result in collection.finished),
        "stored": sum(result.cache_stored for result in collection.finished),
    }
    results: Json = with_reasons(
        {
            **_premises(setup, chosen.planner, chosen.checks, inference.noisy),
            "cache": cache if setup.reference.is_cached else None,
            **_measured(chosen),
            "failed_cases": [
                {"case": result.case, "seed": result.seed, **dataclasses.asdict(result.failure)}
                for result in collection.failed
                if result.failure
            ],
            "worst": [_worst(detail) for detail in chosen.worst],
            "diagnosis": chosen.diagnosis,
            "closed_loop": chosen.closed_loop,
            "ensemble": ensemble or None,
            "planners": [_planner(each, assessments[0]) for each in assessments]
            if len(assessments) > 1
            else [],
        }
    )
    return results


def _premises(setup: Setup, planner: PlannerFacts, checks: Sequence[Check], noisy: bool) -> Json:
    return {
        "checks": sorted(checks, key=lambda check: NAMES.index(check.name)),
        "noisy": noisy,
        "has_unit": setup.model.has_unit,
        "nested": planner.nested,
        "starts": setup.reference.starts,
        "restores": setup.reference.restores,
    }


def _planner(assessment: Assessment, first: Assessment) -> Json:
    entry = _measured(assessment)
    for column, row in enumerate(entry["budgets"]):
        row["gain_over_first_planner"] = assessment.gain_over(first, column)
    return {
        "name": assessment.planner.name,
        "verdict": assessment.verdict,
        "nested": assessment.planner.nested,
        **entry,
        "closed_loop": assessment.closed_loop,
    }


def _budget(assessment: Assessment, column: int) -> Json:
    setup, inference = assessment.setup, assessment.inference
    model, budget, nested = setup.model, inference.budgets[column], assessment.planner.nested
    names = [
        *FIGURES,
        *(("terminal_value", "regret_within_horizon") if model.has_value else ()),
        *(("disagreement", "lowest_member_optimism") if model.members else ()),
    ]
    scored = budget if nested else np.mean([record.efforts[column].scored for record in inference.records])
    all_executed = setup.settings.oracle or max(budget, scored) <= (PROBES if nested else SAMPLED)
    return {
        "budget": budget,
        "scored": scored,
        **{
            name: inference.figure(name, column) if model.has_unit or name not in _NEED_A_UNIT else _NO_UNIT
            for name in names
        },
        "regret_is_lower_bound": inference.noisy or not all_executed,
    }


def _measured(assessment: Assessment) -> Json:
    inference = assessment.inference
    limit, total = inference.search_limit(), assessment.setup.settings.cases
    usual = range(MOST_CASES + 1) if assessment.planner.nested else [total]  # shooting shares no batches
    return {
        "budgets": [_budget(assessment, column) for column in inference.columns],
        "baseline": {side: inference.baseline(side) for side in ("predicted", "executed")},
        "search": limit
        and {
            "best_budget": limit.best,
            "enough_budget": limit.enough,
            "change_beyond": limit.change,
            "hurts": limit.harm is not None,
        },
        "inverted_cases": inference.inverted_cases(),
        "cases": [
            {
                "case": result.case,
                "seed": result.seed,
                **{name: inference.per_case[name][row] for name in ("predicted", "executed", "inversion")},
                **({} if result.searched_among in usual else {"searched_among": result.searched_among}),
            }
            for row, result in enumerate(assessment.collection.finished)
        ],
    }


def _worst(detail: CaseDetail) -> Json:
    def course(side: Course | None) -> Json | None:
        if side is None:
            return None
        return {"returns": side.returns, "states": side.states.T if len(side.states) else None}

    return {
        "case": detail.case,
        "seed": detail.seed,
        "budget": detail.budget,
        "inversion": detail.inversion,
        "selected": detail.selected,
        "rival": detail.rival,
        "trajectory": {
            "features": detail.features,
            "executed": course(detail.executed),
            "predicted": course(detail.predicted),
        },
    }


def with_reasons(value: Any) -> Any:
    """An estimate with undefined parts, which are stored as null, says why."""
    if isinstance(value, dict):
        return {key: with_reasons(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_reasons(item) for item in value]
    if not isinstance(value, Estimate):
        return value
    stored: Json = {"mean": value.mean, "se": value.se, "lower": value.lower, "upper": value.upper}
    if all(map(math.isfinite, stored.values())):
        return stored
    reasons = (
        "It is undefined in every case.",
        "One case gives no interval.",
        "It is too large to represent.",
    )
    return stored | {"reason": reasons[min(value.cases, 2)]}
