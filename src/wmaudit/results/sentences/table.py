"""The one table of sentences. A summary, findings and next steps are read off a typed result, and nothing
else, so they cannot contradict its figures."""

from collections.abc import Callable, Sequence
from typing import Any

from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import count, listing, number
from wmaudit.results import schema
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult
from wmaudit.results.sentences import (
    agents,
    causes,
    choices,
    estimates,
    fixes,
    gaps,
    logs,
    planners,
    pooled,
    safety,
    scores,
    verdicts,
)
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units

Row = Callable[[Any, Units], Lines]

_FAULTS: Sequence[Row] = verdicts.repair, verdicts.failed_cases
# By the kind of result: its rows, with the most urgent advice first. A row that does not apply says nothing.
_TABLE: dict[str, Sequence[Row]] = {
    "agent": (
        *(
            *_FAULTS,
            agents.returns,
            verdicts.claims,
            agents.part_at_fault,
            causes.cause,
            agents.promises,
            agents.parting,
        ),
        *(agents.endings, agents.overruled, agents.reused, agents.meanwhile, agents.further_audits),
        *(verdicts.failed_checks, fixes.to_fix, verdicts.cases_left_out),
    ),
    "planner": (
        *(
            *_FAULTS,
            verdicts.failed_checks,
            planners.returns,
            verdicts.claims,
            causes.cause,
            planners.mending,
        ),
        *(planners.inverted_cases, planners.search, planners.baseline, planners.feedback, planners.starts),
        *(planners.errors, planners.scores, planners.conduct, planners.hunt, planners.further_audits),
        *(fixes.to_fix, verdicts.cases_left_out),
    ),
    "unsafe": (*_FAULTS, verdicts.failed_checks, verdicts.cases_left_out),
    "safest": (*_FAULTS, safety.choice, verdicts.failed_checks, verdicts.cases_left_out),
    "checks": (verdicts.repair, verdicts.failed_checks, verdicts.checks_alone),
    "policies": (
        *(*_FAULTS, verdicts.failed_checks, choices.policy_pick, choices.checkpoints, verdicts.claims),
        *(choices.policy_choice, choices.policy_remarks, verdicts.cases_left_out),
    ),
    "compare": (*_FAULTS, choices.comparison, verdicts.failed_checks, verdicts.cases_left_out),
    "fix": (fixes.gain, fixes.correction, causes.of_fix, verdicts.failed_checks),
    "estimate": (
        *_FAULTS,
        verdicts.failed_checks,
        estimates.verdict,
        estimates.coverage,
        estimates.validation,
    ),
    "sequential": (
        *(*_FAULTS, choices.trials, verdicts.claims, choices.after_trials, verdicts.failed_checks),
        verdicts.cases_left_out,
    ),
    "ranking": (
        *(scores.unfair_starts, scores.over_groups, scores.ranking, scores.training, scores.inversions),
        *(
            scores.models,
            scores.selecting,
            scores.more_trials,
            scores.caveats,
            scores.left_out,
            scores.trials_saved,
            scores.picks,
            scores.next_trial,
        ),
    ),
    "pooled": (pooled.verdict, pooled.advice, scores.models, scores.left_out),
    "calibration": (
        scores.unfair_starts,
        scores.over_groups,
        scores.bias,
        scores.trials_saved,
        scores.next_trial,
    ),
    "empty sheet": (scores.empty_sheet, scores.picks, scores.next_trial),
    "mdp": (gaps.summary, gaps.findings, gaps.advice),
    "logs": (logs.summary, logs.findings, logs.advice),
}


def report_of(result: ExperimentResult | ScoresResult) -> Json:
    """Return a fresh result as it is stored, with its sentences."""
    return result.stored() | said_of(result)


def said_of(result: Result) -> Json:
    """Return the summary, findings and next steps of a fresh result, as they are stored.

    Any that it already has are remarks on how it was run, and are kept after the others.
    """
    units, scope = Units.of(result), _scope(result)
    rows = _TABLE[kind := _kind_of(result)]
    if isinstance(result, ExperimentResult) and result.safety:
        own: list[Row] = [safety.constraints, *([safety.margins] if result.audit == "fix" else [])]
        rows = [*rows, fixes.correction] if result.audit == "fix" and kind != "fix" else rows
        rows = [*own, *rows] if kind == "unsafe" else [*rows, *own]
    lines = [line for row in rows for line in row(result, units)]
    again = list(verdicts.audit_again(result)) if isinstance(result, ExperimentResult) else []
    advice = [line for line in lines if isinstance(line, Advice) and (line.stands or not again)]
    measured = iter(sorted((line for line in advice if line.wins > 0), key=lambda line: -line.wins))
    advice = [next(measured) if line.wins > 0 else line for line in advice]
    first, last = ([line.text for line in advice if line.is_last == is_last] for is_last in (False, True))
    steps = list(dict.fromkeys([*first, *again, *result.next_steps, *last]))
    findings = [
        Finding(line.name, line.evidence, line.text, line.scope or scope)
        for line in lines
        if isinstance(line, Found)
    ]
    summary = [*(line.text for line in lines if isinstance(line, Summary)), *filter(None, [result.summary])]
    return {
        "summary": " ".join(summary),
        "findings": plain([*findings, *result.findings]),
        "next_steps": [
            step for step in steps if step and not any(step in other for other in steps if other != step)
        ],
    }


def _kind_of(result: Result) -> str:
    if isinstance(result, ScoresResult):
        return result.question if result.models else "empty sheet"
    if not isinstance(result, ExperimentResult):
        return result.audit
    if result.verdict == "unsafe" or safety.is_decisive(result):  # what is earned is then not praised
        return "unsafe" if result.verdict == "unsafe" else "safest"
    if isinstance(result, schema.SequentialResult):
        return "sequential"
    if isinstance(result, EstimateResult):
        return "estimate"
    return "checks" if result.settings.check_only else result.audit


def _scope(result: Result) -> str:
    """Say what a finding holds for. The rows of other results give their own."""
    if not isinstance(result, ExperimentResult):
        return ""
    settings = result.settings
    episodes = f"episodes of up to {count(settings.episode_steps or settings.horizon, 'step')}"
    search = f"{settings.planner} at horizon {settings.horizon}"
    match result:
        case EstimateResult():
            what = ["worlds that were learned from the log", episodes]
        case schema.AgentResult() | schema.FixResult() if settings.planner:
            what = [search, f"replanning after {count(settings.replan_every, 'step')}", episodes]
        case schema.AgentResult():
            what = [f"the agent {settings.model}", episodes]
        case schema.PlannerResult():
            what = [search, f"budgets {listing(settings.budgets, most=12)}"]
        case schema.PoliciesResult():
            what = [f"these {len(result.policies)} policies", episodes]
        case schema.CompareResult():
            what = [f"the {settings.planner} planner" if settings.planner else "these agents", episodes]
        case _:
            what = []
    cases = count(len(result.cases) or settings.cases, "case")
    return listing([*what, cases, f"a tolerance of {number(settings.tolerance)}"])
