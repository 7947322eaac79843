"""The agent audit's own keys in the stored report."""

from collections.abc import Sequence

import numpy as np

from wmaudit.audits.agent.diagnosis import Diagnosis
from wmaudit.audits.agent.inference import Inference
from wmaudit.audits.agent.records import BASELINE, CaseResult, Collection, Parting, searching
from wmaudit.audits.agent.reusing import rivals_in
from wmaudit.core.arrays import Floats
from wmaudit.core.checks import Check
from wmaudit.core.stored import Json
from wmaudit.experiment.harm import NO_GAIN, harm_record
from wmaudit.results.figures import undefined
from wmaudit.results.reports import AgentResults, Harm
from wmaudit.stats.intervals import estimate

_MOST_FEATURES = 16
_NO_VALUE = (
    "The agent gave no value that could be held against what followed. A wmaudit.Decision carries one."
)


def results_of(
    inference: Inference, collection: Collection, checks: Sequence[Check], diagnosis: Diagnosis
) -> AgentResults:
    records, arms = inference.records, inference.setup.arms
    branches = np.nansum(inference.promises(inference.audited, "branches"))
    warm_ups = sum(record.prefix is not None for record in records)
    further = sum(each["episodes"] for each in (diagnosis.parts, diagnosis.overruled) if each)
    reused = inference.setup.reused
    promised = [inference.promised_and_realised(searching("model", each)) for each in inference.budgets]
    return {
        "harm": harm_of(inference),
        "budgets": [_budget(inference, budget) for budget in inference.budgets],
        "baseline": {"executed": inference.mean(BASELINE)},
        "parting": parting_of(inference),
        "endings": endings_of(inference),
        "worst": [_worst(record, collection) for record in collection.worst],
        "parts": diagnosis.parts,
        "overruled": diagnosis.overruled,
        "reused": reused,
        "real_episodes": len(records) * len(arms)
        + warm_ups
        + further
        - (reused["episodes"] if reused else 0),
        "branches": int(branches),
        "checks": list(checks),
        "failed_cases": collection.failures(),
        "cases": [
            {
                "case": record.case,
                "seed": record.seed,
                "executed": [record.arms[searching("model", budget)].outcome for budget in inference.budgets],
                "promised": [each[0][row] for each in promised],
                "realised": [each[1][row] for each in promised],
                "baseline": record.arms[BASELINE].outcome,
                "yardstick": inference.yardstick[row],
                "rivals": rivals_in({arm: record.arms[arm] for arm in arms}),
                "searched_among": record.searched_among,
                **({} if record.prefix is None else {"prefix": record.prefix}),
            }
            for row, record in enumerate(records)
        ],
    }


def why_no_share(inference: Inference) -> str:
    return NO_GAIN if inference.is_finished else "The run is unfinished."


def harm_of(inference: Inference) -> Harm:
    return harm_record(
        inference.yardstick,
        inference.outcomes[inference.audited],
        inference.spread,
        inference.share or why_no_share(inference),
        against=inference.setup.against,
        is_whole=inference.is_whole,
        reference_skipped=inference.setup.why_not_on_reference,
        reach=inference.reach,
    )


def parting_of(inference: Inference) -> Json | None:
    """Over the episodes in which a plan fell short by more than the tolerance."""
    promises = [record.arms[inference.audited].promise for record in inference.records]
    partings = [each.parting for each in promises if each and each.parting]
    partings = [each for each in partings if each.gap > inference.optimism_tolerance]
    # Nothing says whether a black box was wrong or unlucky, unless it is accused.
    errs = (
        inference.verdict not in ("clean", "inconclusive") if inference.setup.is_own else inference.model_errs
    )
    if not (partings and errs):
        return None

    def typical(values: Sequence[float]) -> Json:
        known = [value for value in values if np.isfinite(value)] or [np.nan]
        return dict(
            zip(("low", "median", "high"), np.quantile(known, (0.1, 0.5, 0.9), method="nearest"), strict=True)
        )

    names = inference.setup.features[:_MOST_FEATURES]
    return {
        "episodes": len(partings),
        "step": typical([each.step for each in partings]),
        "gap": typical([each.gap for each in partings]),
        "state": [
            {"name": name, **typical([each.state[at] for each in partings])} for at, name in enumerate(names)
        ],
    }


def endings_of(inference: Inference) -> Json:
    """Over every budget. `foreseen` is null for a model that shows no steps."""
    played = [
        record.arms[searching("model", each)] for record in inference.records for each in inference.budgets
    ]
    foresaw = [each.promise and each.promise.foresaw_end for each in played if each.terminated]
    return {
        "episodes": len(played),
        "ended": len(foresaw),
        "foreseen": None if None in foresaw or inference.setup.is_own else sum(map(bool, foresaw)),
    }


def _budget(inference: Inference, budget: int) -> Json:
    arm, setup = searching("model", budget), inference.setup
    promised, realised = inference.promised_and_realised(arm)
    promises: Json = {
        "promised": estimate(promised),
        "realised": estimate(realised),
        "optimism": inference.optimism(arm),
    }
    if not np.isfinite(promised).any():
        reason = (
            setup.why_no_promise
            or _NO_VALUE * setup.is_own
            or "No decision had a whole plan's steps before the time limit, and a finite score."
        )
        promises = dict.fromkeys(promises, undefined(reason))
    on_reference = searching("reference", budget)
    return {
        "budget": setup.given(budget),
        "executed": inference.mean(arm),
        "gain_over_baseline": inference.lead(arm, BASELINE),
        **promises,
        "on_reference": inference.mean(on_reference) if on_reference in setup.arms else None,
        "episode_steps": np.mean([record.arms[arm].steps for record in inference.records]),
    }


def _states(seen: Floats, names: Sequence[str]) -> Json:
    features = [{"name": name, "values": values} for name, values in zip(names, seen.T[1:], strict=False)]
    return {"steps": seen[:, 0].astype(int), "features": features}


def _worst(record: CaseResult, collection: Collection) -> Json:
    setup = collection.setup
    played = record.arms[setup.audited]
    assert played.course
    course, before = played.course, len(played.course.actions) - played.steps

    def where(parting: Parting) -> Json:
        state = dict(zip(setup.features[:_MOST_FEATURES], parting.state, strict=False))
        return {"step": parting.step, "decided_at": parting.decided_at, "gap": parting.gap, "state": state}

    return {
        "case": record.case,
        "seed": record.seed,
        "budget": setup.given(setup.settings.budgets[-1]),
        "executed": played.outcome,
        "shortfall": collection.shortfall(record),
        "steps": played.steps,
        "terminated": played.terminated,
        "parting": where(played.promise.parting) if played.promise and played.promise.parting else None,
        "prefix": course.actions[:before],
        "actions": course.actions[before:],
        "rewards": course.rewards,
        **({} if course.seen is None else {"states": _states(course.seen, setup.features)}),
        "decisions": {"steps": course.decided_at, "promised": course.promised, "realised": course.realised},
    }
