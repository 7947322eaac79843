"""The planner audit's own keys in the stored report."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.follow_up_results import challenge_of, hindsight_of, hunt_of, rare_starts_of
from wmaudit.audits.planner.follow_ups import LATER
from wmaudit.audits.planner.inference import FIGURES
from wmaudit.audits.planner.records import SAMPLED, CaseDetail, Course
from wmaudit.audits.planner.setup import PlannerFacts, Setup
from wmaudit.core.checks import Check
from wmaudit.core.stored import Json
from wmaudit.experiment.error_rates import error_rate
from wmaudit.experiment.executions import PROBES
from wmaudit.experiment.settings import MOST_CASES
from wmaudit.results.figures import undefined
from wmaudit.results.reports import PlannerFigures, PlannerResults

_NEED_A_UNIT = ("optimism", "selection_optimism", "lowest_member_optimism")
_UNMEASURED = PlannerFigures(
    harm=None,
    budgets=[],
    baseline=None,
    search=None,
    inverted_cases=None,
    challenge=None,
    hindsight=None,
    hunt=None,
    rare_starts=None,
    cases=[],
)
_NO_UNIT = undefined("The model's scores have no unit.")


def settings_of(setup: Setup, planner: PlannerFacts, tolerance: float | None) -> Json:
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


def of_checks(setup: Setup, checks: Sequence[Check]) -> PlannerResults:
    return {
        "checks": list(checks),
        "noisy": setup.is_noisy,
        "has_unit": setup.model.has_unit,
        "nested": setup.planners[0].nested,
        "starts": setup.reference.starts,
        "restores": setup.reference.restores,
        **_UNMEASURED,
        "failed_cases": [],
        "worst": [],
        "planners": [],
        "diagnosis": None,
        "closed_loop": None,
        "ensemble": None,
        "cache": None,
        "error_rate": None,
        "is_pending": False,
    }


def of_audit(chosen: Assessment, assessments: Sequence[Assessment]) -> PlannerResults:
    """The top level describes the planner that decides the verdict."""
    setup, inference, collection = chosen.setup, chosen.inference, chosen.collection
    ensemble = {
        "members": setup.model.members,
        "probe_disagreement": inference.figure("probe_disagreement", 0),
    }
    cache = {
        "reused": sum(result.cache_reused for result in collection.finished),
        "stored": sum(result.cache_stored for result in collection.finished),
    }
    return {
        **of_checks(setup, chosen.checks),
        "noisy": inference.noisy,
        "error_rate": error_rate(setup.settings, len(inference.records)),
        "is_pending": collection.is_pending,
        "nested": chosen.planner.nested,
        "cache": cache if setup.reference.is_cached else None,
        **_measured(chosen),
        "failed_cases": collection.failures(),
        "worst": [worst_of(detail) for detail in chosen.worst],
        "diagnosis": chosen.diagnosis,
        "closed_loop": chosen.closed_loop,
        "ensemble": ensemble if setup.model.members else None,
        "planners": [_planner(each, assessments[0]) for each in assessments] if len(assessments) > 1 else [],
    }


def real_episodes(assessment: Assessment) -> int:
    """Those of the cases: each plan, on each draw of the noise, and each whole episode."""
    records, loop, repeats = (
        assessment.inference.records,
        assessment.planner.loop,
        assessment.setup.settings.repeats,
    )
    plans = sum(record.executed_plans * (repeats if record.varied else 1) for record in records)
    return plans + len(records) * len(loop.controllers if loop else ())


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


def _measured(assessment: Assessment) -> PlannerFigures:
    inference = assessment.inference
    limit, total = inference.search_limit(), assessment.setup.settings.cases
    usual = range(MOST_CASES + 1) if assessment.planner.nested else [total]  # shooting shares no batches
    harm = assessment.harm.copy()
    harm["is_lower_bound"] |= assessment.ruling.ground == LATER  # first plans are not all that is lost
    return {
        "harm": harm,
        "budgets": [_budget(assessment, column) for column in inference.columns],
        "baseline": {side: inference.baseline(side) for side in ("predicted", "executed")},
        "search": None
        if limit is None
        else {
            "best_budget": limit.best,
            "enough_budget": limit.enough,
            "change_beyond": limit.change,
            "hurts": limit.harm is not None,
        },
        "inverted_cases": inference.inverted_cases(),
        "challenge": challenge_of(assessment),
        "hindsight": hindsight_of(assessment),
        "rare_starts": rare_starts_of(assessment),
        "hunt": hunt_of(assessment),
        "cases": [
            {
                "case": result.case,
                "seed": result.seed,
                **{name: inference.per_case[name][row] for name in ("predicted", "executed", "inversion")},
                **({} if result.prefix is None else {"prefix": result.prefix}),
                **({} if result.searched_among in usual else {"searched_among": result.searched_among}),
            }
            for row, result in enumerate(assessment.collection.finished)
        ],
    }


def worst_of(detail: CaseDetail) -> Json:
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
