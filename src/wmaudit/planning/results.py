"""The planner audit's own keys in the stored report."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.planning.checks import NAMES, Check
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.inference import FIGURES, Inference
from wmaudit.planning.records import PROBES, CaseDetail, Course
from wmaudit.stats.intervals import Estimate

_PLOTTED_FEATURES = 3


def settings_of(experiment: Experiment, tolerance: float, bounds_given: bool) -> Json:
    space = experiment.space
    return {
        "model": experiment.model.name,
        "reference": experiment.reference.name,
        "planner": "shooting",
        **dataclasses.asdict(experiment.settings),
        "tolerance": tolerance,
        "tolerance_is_default": experiment.settings.tolerance is None,
        "baseline": experiment.baseline,
        "action_bounds": [space.low, space.high] if bounds_given else None,
    }


def results_of(
    experiment: Experiment,
    checks: Sequence[Check],
    inference: Inference | None = None,
    worst: Sequence[CaseDetail] = (),
    diagnosis: Json | None = None,
    closed_loop: Json | None = None,
) -> Json:
    """With no inference, only the checks were run."""
    measured: Json = {"budgets": [], "baseline": None, "search": None, "inverted_cases": None, "cases": []}
    if inference:
        measured = _measured(inference, experiment.settings.oracle)
    results: Json = _with_reasons(
        {
            "checks": sorted(checks, key=lambda check: NAMES.index(check.name)),
            "noisy": inference.noisy if inference else experiment.is_noisy,
            **measured,
            "worst": [_worst(detail, experiment) for detail in worst],
            "diagnosis": diagnosis,
            "closed_loop": closed_loop,
        }
    )
    return results


def _measured(inference: Inference, oracle: bool) -> Json:
    limit = inference.search_limit()
    return {
        "budgets": [
            {
                "budget": budget,
                **{name: inference.figure(name, column) for name in FIGURES},
                "regret_is_lower_bound": inference.noisy or not (oracle or budget <= PROBES),
            }
            for column, budget in enumerate(inference.budgets)
        ],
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
        return None if side is None else {"returns": side.returns, "states": side.states[:, shown].T}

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
    if predicted is None:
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
