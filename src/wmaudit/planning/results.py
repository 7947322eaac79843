"""The planner audit's own keys in the stored report."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.planners.own import OwnPlanner
from wmaudit.planning.assessment import Assessment
from wmaudit.planning.checks import NAMES, Check
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.inference import FIGURES
from wmaudit.planning.records import PROBES, SAMPLED, CaseDetail, Course
from wmaudit.stats.intervals import Estimate

_PLOTTED_FEATURES = 3
_NEED_A_UNIT = ("optimism", "selection_optimism", "lowest_member_optimism")
_NO_UNIT = dict.fromkeys(("mean", "se", "lower", "upper")) | {"reason": "The model's scores have no unit."}


def settings_of(experiment: Experiment, tolerance: float, bounds_given: bool) -> Json:
    space = experiment.space
    return {
        "model": experiment.model.name,
        "reference": experiment.reference.name,
        "planner": experiment.planner.name,
        "planner_is_built_in": not isinstance(experiment.planner, OwnPlanner),
        **dataclasses.asdict(experiment.settings),
        "tolerance": tolerance,
        "tolerance_is_default": experiment.settings.tolerance is None,
        "baseline": experiment.baseline,
        "action_bounds": [space.low, space.high] if bounds_given else None,
    }


def of_checks(experiment: Experiment, checks: Sequence[Check]) -> Json:
    unmeasured = ("baseline", "search", "inverted_cases", "diagnosis", "closed_loop", "ensemble")
    empty: Json = {name: [] for name in ("budgets", "cases", "worst", "planners")}
    return _premises(experiment, checks, experiment.is_noisy) | empty | dict.fromkeys(unmeasured)


def of_audit(chosen: Assessment, assessments: Sequence[Assessment]) -> Json:
    """The top level describes the planner that decides the verdict."""
    experiment, inference = chosen.experiment, chosen.inference
    ensemble = isinstance(experiment.model, EnsembleModel) and {
        "members": experiment.model.size,
        "probe_disagreement": inference.figure("probe_disagreement", 0),
    }
    results: Json = _with_reasons(
        {
            **_premises(experiment, chosen.checks, inference.noisy),
            **_measured(chosen),
            "worst": [_worst(detail, experiment) for detail in chosen.worst],
            "diagnosis": chosen.diagnosis,
            "closed_loop": chosen.closed_loop,
            "ensemble": ensemble or None,
            "planners": [_planner(each, assessments[0]) for each in assessments]
            if len(assessments) > 1
            else [],
        }
    )
    return results


def _premises(experiment: Experiment, checks: Sequence[Check], noisy: bool) -> Json:
    cache = experiment.cache
    return {
        "checks": sorted(checks, key=lambda check: NAMES.index(check.name)),
        "noisy": noisy,
        "has_unit": experiment.model.has_unit,
        "nested": experiment.planner.nested,
        "starts": experiment.reference.starts,
        "restores": experiment.reference.restores,
        "cache": {"reused": cache.reused, "stored": cache.stored} if cache else None,
    }


def _planner(assessment: Assessment, first: Assessment) -> Json:
    entry = _measured(assessment)
    for column, row in enumerate(entry["budgets"]):
        row["gain_over_first_planner"] = assessment.gain_over(first, column)
    return {
        "name": assessment.experiment.planner.name,
        "verdict": assessment.verdict,
        "nested": assessment.experiment.planner.nested,
        **entry,
        "closed_loop": assessment.closed_loop,
    }


def _budget(assessment: Assessment, column: int) -> Json:
    experiment, inference = assessment.experiment, assessment.inference
    model, budget, nested = experiment.model, inference.budgets[column], experiment.planner.nested
    names = [
        *FIGURES,
        *(("terminal_value", "regret_within_horizon") if model.has_value else ()),
        *(("disagreement", "lowest_member_optimism") if isinstance(model, EnsembleModel) else ()),
    ]
    scored = budget if nested else np.mean([record.efforts[column].scored for record in inference.records])
    all_executed = experiment.settings.oracle or max(budget, scored) <= (PROBES if nested else SAMPLED)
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
    limit = inference.search_limit()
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
                "case": record.case,
                "seed": record.seed,
                **{name: inference.per_case[name][row] for name in ("predicted", "executed", "inversion")},
            }
            for row, record in enumerate(inference.records)
        ],
    }


def _worst(detail: CaseDetail, experiment: Experiment) -> Json:
    executed, predicted = detail.executed, detail.predicted
    shown = _furthest_apart(experiment, executed, predicted)

    def course(side: Course | None) -> Json | None:
        if side is None:
            return None
        return {"returns": side.returns, "states": side.states[:, shown].T if len(side.states) else None}

    return {
        "case": detail.case,
        "seed": detail.seed,
        "budget": detail.budget,
        "inversion": detail.inversion,
        "selected": detail.selected,
        "rival": detail.rival,
        "trajectory": {
            "features": [experiment.features.names[index] for index in shown],
            "executed": course(executed),
            "predicted": course(predicted),
        },
    }


def _furthest_apart(experiment: Experiment, executed: Course, predicted: Course | None) -> list[int]:
    if predicted is None or not len(predicted.states):
        return list(range(executed.states.shape[1]))[:_PLOTTED_FEATURES]
    steps = min(len(executed.states), len(predicted.states))
    with np.errstate(all="ignore"):
        apart = np.abs(
            experiment.features.difference(predicted.states[:steps], executed.states[:steps])
        ).mean(axis=0)
        apart /= np.ptp(executed.states, axis=0) + 1e-9
    return sorted(np.argsort(-np.nan_to_num(apart, nan=np.inf), kind="stable")[:_PLOTTED_FEATURES].tolist())


def _with_reasons(value: Any) -> Any:
    """An estimate with undefined parts, which are stored as null, says why."""
    if isinstance(value, dict):
        return {key: _with_reasons(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_reasons(item) for item in value]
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
