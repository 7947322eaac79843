"""A judgement as the plain records that a report stores."""

import math
from itertools import combinations

import numpy as np

from wmaudit.audits.logs.diagnosis import distance_records, more_data
from wmaudit.audits.logs.judging import Candidate, Judgement
from wmaudit.audits.logs.problem import Problem
from wmaudit.core.stored import Json
from wmaudit.mdp.solving import Evaluation, Optimum, maximise
from wmaudit.mdp.tables import END


def results(judgement: Judgement) -> Json:
    problem, chosen, incumbent = judgement.problem, judgement.recommended, judgement.incumbent
    records = {each: _record(judgement, each) for each in judgement.candidates}
    for each, record in records.items():
        record["improvement"] = (
            None if each is incumbent else _difference(judgement, records, each, incumbent)
        )
    naive = next(each for each in judgement.planned if each.name == "naive")
    ranked = [chosen, *judgement.given, incumbent, judgement.logger] + [naive] * (
        naive.robust is not chosen.robust
    )
    batch = int(10 ** max(np.floor(np.log10(problem.log.rows / np.count_nonzero(problem.tally.visits))), 1))
    studied = {
        each.robust: each
        for each in reversed(ranked)
        if each is chosen or each.role in ("planned", "incumbent")
    }
    found: Json = {
        "recommended": chosen.name,
        "incumbent": incumbent.name,
        "is_incumbent": judgement.is_incumbent(chosen.policy),
        "value": records[chosen]["value"],
        "improvement": records[chosen]["improvement"],
        "policies": list(records.values()),
        "rankings": [_ranking(judgement, records, *both) for both in combinations(dict.fromkeys(ranked), 2)],
        "best_true": _best_true(problem),
        **distance_records(judgement),
        "more_data": [
            row
            for each in dict.fromkeys(ranked)
            if each in studied.values()
            for row in more_data(judgement, each, 8 if each is chosen else 3, batch)
        ],
        "more_data_visits": batch,
        "planning_discounts": [
            {"discount": discount, "validated": score}
            for discount, score in judgement.discount_scores.items()
        ],
        "undeclared": problem.undeclared,
        "doubts": sorted(judgement.doubts),
        "data": _data(problem),
        "states": problem.log.states,
        "actions": problem.log.actions,
        "policy": chosen.policy,
    }
    values = [
        found["best_true"],
        *(each[name] for each in records.values() for name in ("predicted", "true")),
    ]
    values += [each["value"]["estimate"] for each in records.values()]
    unfinished = {
        "bounds": judgement.robust.stopped_early,
        "values": any(value is not None and math.isnan(value) for value in values),
    }
    return found | {"unfinished": [name for name, holds in unfinished.items() if holds]}


def _record(judgement: Judgement, candidate: Candidate) -> Json:
    problem = judgement.problem
    fitted, predicted = (
        _value(Evaluation(model, candidate.policy)) for model in (problem.fitted, judgement.planner.model)
    )
    truth = problem.reference
    certain = candidate.role == "planned" and (candidate.policy.max(axis=1) == 1).all()
    return {
        "name": candidate.name,
        "role": candidate.role,
        "setting": candidate.setting,
        "value": _interval(fitted, candidate.lower, candidate.upper),
        "method": candidate.method,
        "robust_bounds": dict(zip(("lower", "upper"), candidate.robust.interval, strict=True)),
        "predicted": predicted,
        "true": _value(Evaluation(truth.process, candidate.policy)) if truth else None,
        "choices": candidate.policy.argmax(axis=1) if certain else None,
    }


def _interval(estimate: float, lower: float, upper: float) -> Json:
    return {"estimate": min(max(estimate, lower), upper), "lower": lower, "upper": upper}


def _difference(
    judgement: Judgement, records: dict[Candidate, Json], first: Candidate, second: Candidate
) -> Json:
    estimate = records[first]["value"]["estimate"] - records[second]["value"]["estimate"]
    return _interval(estimate, *judgement.gain(first, second))


def _ranking(judgement: Judgement, records: dict[Candidate, Json], *both: Candidate) -> Json:
    """The one that seems better comes first."""
    gain = _difference(judgement, records, *both)
    if gain["estimate"] < 0:
        both, gain = both[::-1], _interval(-gain["estimate"], -gain["upper"], -gain["lower"])
    # What the model says of the logging policy is itself an estimate, so it proves no inversion.
    margin = (
        0.0 if judgement.logger in both else records[both[1]]["predicted"] - records[both[0]]["predicted"]
    )
    return {
        "better": both[0].name,
        "worse": both[1].name,
        "gain": gain,
        "certain": gain["lower"] > 0,
        "inverted": min(gain["lower"], margin) > judgement.problem.settings.tolerance,
    }


def _best_true(problem: Problem) -> float | None:
    if (truth := problem.reference) is None:
        return None
    allowed = truth.known | ~truth.known.any(axis=1, keepdims=True)
    return _value(maximise(truth.process, truth.process.rewards, allowed=allowed))


def _value(found: Evaluation | Optimum) -> float:
    return found.value if found.is_solved else math.nan


def _data(problem: Problem) -> Json:
    log = problem.log
    return {
        "rows": log.rows,
        "episodes": None if log.first is None else int(log.first.sum()),
        "terminated": int((log.successor == END).sum()),
        "states": problem.states,
        "entered_states": int(log.entered.sum()),
        "tried_pairs": int(np.count_nonzero(problem.tally.visits)),
        "pairs_the_model_lacks": int(((problem.tally.visits > 0) & ~problem.model.known).sum())
        if problem.model
        else 0,
        "reward_range": problem.reward_range,
        "value_range": problem.value_range,
    }
