"""`audit_logs`, and the records of its report, with where more data would help and how much."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import combinations
from os import PathLike
from typing import Any, Literal

import numpy as np

from wmaudit.core.arguments import lookalikes
from wmaudit.core.kernels import compiling_noted
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import Json, stored_report
from wmaudit.mdp.horizon import Difference, horizon_records
from wmaudit.mdp.logs.judging import Candidate, Judgement
from wmaudit.mdp.logs.problem import Problem, Settings, read_problem
from wmaudit.mdp.logs.robust import Bounds, Robust, confidence_sets, variation_radius
from wmaudit.mdp.model import END
from wmaudit.mdp.solving import Evaluation, Optimum, maximise
from wmaudit.report.report import Report
from wmaudit.results import sentences
from wmaudit.results.logs import LogsResult

_ROUNDING = 1e-12  # of a sum of probabilities, so that a right model has no lower limit above 0

# The rest only shape advice on more data.
_FACTORS = [2**power for power in range(1, 25)]
_MOST_ENTRIES = 50_000  # of the counts, for which the bounds are solved again
_MOST_STATES = 5
_NO_NARROWING = 1e-9  # of the width


def distance_records(judgement: Judgement) -> Json:
    """Bounds δ and the safe horizon, over the logged states and those that the model leads to from them.

    The model's other rows never enter its values, so they might as well be exact.
    """
    problem, sets, planner = judgement.problem, judgement.robust.sets, judgement.planner
    log, model = problem.log, planner.model
    begun = replace(model, start=np.maximum(log.entered, problem.start))
    covered = begun.reached_by(problem.available.astype(float))[:, None] & problem.available
    if problem.support is not None:
        covered &= problem.support.available | (planner.visits > 0)
    radius = variation_radius(sets.moves).reshape(log.shape)
    most = np.where(covered, np.minimum(planner.misfit + radius, 1.0), 0.0)
    state, action = np.unravel_index(most.argmax(), log.shape)
    low, high = (end.reshape(log.shape)[covered] for end in sets.rewards)
    paid = model.rewards[covered]
    apart = Difference(
        distance=float(most.max()),
        state=log.states[state],
        action=log.actions[action],
        reward_span=max(problem.reward_range[1], 0.0) - min(problem.reward_range[0], 0.0),
        mismatch_span=float(np.max(high - paid, initial=0.0) - np.min(low - paid, initial=0.0)),
    )
    visits = int(planner.visits[state, action])
    worth = max(abs(judgement.recommended.lower), abs(judgement.recommended.upper))
    return {
        "distance": apart.distance,
        "distance_lower": float(np.max((planner.misfit - radius)[covered] - _ROUNDING, initial=0.0)),
        "distance_at": {"state": apart.state, "action": apart.action, "visits": visits},
        "untried_pairs": int((covered & (planner.visits == 0)).sum()),
        **horizon_records(apart, problem.settings.tolerance, worth),
    }


def more_data(judgement: Judgement, candidate: Candidate, most: int, batch: int) -> list[Json]:
    """Finds the pairs at which `batch` more visits would narrow a policy's robust bounds the most.

    By the simulation lemma, each bound's distance from the fitted value is a sum over pairs: the visits in
    the fitted model, times what the robust update gives up there.
    """
    problem, bounds = judgement.problem, candidate.robust
    log, fitted, seen = problem.log, problem.fitted, problem.counts.visits
    ahead = fitted.expected((bounds.below.states + bounds.above.states)[: len(log.states)])
    given_up = ahead - (bounds.below.pairs + bounds.above.pairs).reshape(log.shape)
    width = max(bounds.interval[1] - bounds.interval[0], 1e-300)
    weights = Evaluation(fitted, candidate.policy).visits[:, None] * candidate.policy
    share = np.clip(weights * given_up / width, 0.0, 1.0)
    narrowing = share * (1 - np.sqrt(seen / (seen + batch)))
    return [
        {
            "policy": candidate.name,
            "state": log.states[state],
            "action": log.actions[action],
            "visits": int(seen[state, action]),
            "share": share[state, action],
            "narrowing": narrowing[state, action],
        }
        for pair in np.argsort(-narrowing, axis=None, kind="stable")[:most]
        for state, action in [divmod(pair, len(log.actions))]
        if narrowing[state, action] > _NO_NARROWING
    ]


def more_needed(judgement: Judgement) -> Json | None:
    """Estimates how large a log would have to be to certify anything, if it went on as it has.

    It is None if no policy looks better than the incumbent, or if no amount of such data would show it.
    """
    problem = judgement.problem
    held = Evaluation(problem.fitted, judgement.incumbent.policy).value
    rivals = [
        rival for rival in (*judgement.planned, *judgement.given) if not judgement.is_incumbent(rival.policy)
    ]
    at = {rival: Evaluation(problem.fitted, rival.policy) for rival in rivals}
    best = max(rivals, key=lambda rival: at[rival].value, default=None)
    if best is None or not (margin := at[best].value - held + problem.settings.tolerance) > 0:
        return None
    if not (factor := _factor(judgement, best, margin)):
        return None
    visits, matters = problem.counts.visits.sum(axis=1), at[best].visits
    # An error weighs as much as the policy is there, and falls as the root of the visits.
    wanting = np.argsort(-matters / np.sqrt(visits + 1), kind="stable")[:_MOST_STATES]
    more = (factor - 1) * np.maximum(visits, 1)
    states = [
        {"state": problem.log.states[state], "visits": int(visits[state]), "more": int(more[state])}
        for state in wanting[matters[wanting] > 0]
    ]
    return {"policy": best.name, "factor": factor, "steps": (factor - 1) * problem.log.rows, "states": states}


def _factor(judgement: Judgement, policy: Candidate, margin: float) -> int | None:
    problem, incumbent, known = judgement.problem, judgement.incumbent, judgement.robust.sets
    tolerance, factors = problem.settings.tolerance, []

    def suffices(times: int) -> bool:
        robust = Robust(problem, confidence_sets(problem, times, known))
        held = robust.sets.logging_policy if incumbent is judgement.logger else incumbent.robust.choices
        ours, theirs = robust.bounds(policy.robust.choices), robust.bounds(held)
        return max(ours.interval[0] - theirs.interval[1], robust.least_gain(ours, theirs)) >= -tolerance

    is_small = len(known.moves.targets) <= _MOST_ENTRIES
    if is_small:
        factors += _FACTORS[bisect_left(_FACTORS, True, key=suffices) :][:1]
    if not is_small or judgement.recommended.method == "replay":  # its width falls as the root of the log
        short = -tolerance - judgement.gain(judgement.recommended, incumbent)[0]
        factors.append(max(math.ceil(((margin + short) / margin) ** 2), 2))
    return min(factors, default=None)


def results(judgement: Judgement) -> Json:
    problem, chosen, incumbent = judgement.problem, judgement.recommended, judgement.incumbent
    records = {candidate: _record(judgement, candidate) for candidate in judgement.candidates}
    for candidate, record in records.items():
        gain = None if candidate is incumbent else _difference(judgement, records, candidate, incumbent)
        record["improvement"] = gain
    naive = [one for one in judgement.planned if one.name == "naive" and one.robust is not chosen.robust]
    ranked = list(dict.fromkeys([chosen, *judgement.given, incumbent, judgement.logger, *naive]))
    # The advice is for a round number of visits, near the mean of a pair that was tried.
    batch = int(10 ** max(np.floor(np.log10(problem.log.rows / np.count_nonzero(problem.counts.visits))), 1))
    studied: dict[Bounds, list[Json]] = {}
    for candidate in ranked:
        if candidate.robust not in studied and (
            candidate is chosen or candidate.role in ("planned", "incumbent")
        ):
            studied[candidate.robust] = more_data(
                judgement, candidate, 8 if candidate is chosen else 3, batch
            )
    scores = judgement.discount_scores
    found: Json = {
        "recommended": chosen.name,
        "incumbent": incumbent.name,
        "is_incumbent": judgement.is_incumbent(chosen.policy),
        "value": records[chosen]["value"],
        "improvement": records[chosen]["improvement"],
        "policies": list(records.values()),
        "rankings": [_ranking(judgement, records, *both) for both in combinations(ranked, 2)],
        "best_true": _best_true(problem),
        **distance_records(judgement),
        "more_data": [row for rows in studied.values() for row in rows],
        "more_data_visits": batch,
        "planning_discounts": [{"discount": discount, "validated": scores[discount]} for discount in scores],
        "undeclared": problem.undeclared,
        "doubts": sorted(judgement.doubts),
        "data": _data(problem),
        "states": problem.log.states,
        "actions": problem.log.actions,
        "policy": chosen.policy,
    }
    values = [found["best_true"]]
    for record in records.values():
        values += [record["predicted"], record["true"], record["value"]["estimate"]]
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
    """Compares two policies, with the one that seems better first."""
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
    log, tried = problem.log, problem.counts.visits > 0
    return {
        "rows": log.rows,
        "episodes": None if log.first is None else int(log.first.sum()),
        "terminated": int((log.successor == END).sum()),
        "states": problem.states,
        "entered_states": int(log.entered.sum()),
        "tried_pairs": int(tried.sum()),
        "pairs_the_model_lacks": int((tried & ~problem.model.known).sum()) if problem.model else 0,
        "reward_range": problem.reward_range,
        "value_range": problem.value_range,
    }


def audit_logs(
    log: Any,
    *,
    discount: float,
    reward_range: Sequence[float] | None = None,
    states: int | None = None,
    return_range: Sequence[float] | None = None,
    support: Any = None,
    start: Any = None,
    model: Any = None,
    reference: Any = None,
    incumbent: Any = None,
    policies: Any = None,
    independent: bool = False,
    tolerance: float = 0.0,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool | None = None,
    columns: Mapping[str, str] | str | None = None,
    done: Literal["ending", "time-limit"] | None = None,
    rows_per_episode: int | None = None,
    na_values: str | float | Iterable[str | float] | None = None,
) -> Report:
    """Find what logged transitions guarantee without a simulator, and the policy that keeps the guarantee.

    States and actions are discrete. For continuous ones, give `audit_agent` a `Log` as its reference.

    Args:
        log: A file, a pandas or Polars frame, or a dict of arrays, with one row a step: `episode`, `state`,
            `action`, `reward`, `next_state` and `terminated`. Or a Minari data set, its folder or its id.
        discount: From 0 to 1. A discount of 1 needs `return_range`.
        reward_range: (low, high), which holds every possible reward. Nothing is certified without it.
        states: How many states there are, seen or not. Nothing is certified without it.
        return_range: (low, high), which holds the return from any step on, under any policy.
        support: Every possible transition: a file of `state,action,next_state`, or an MDP.
        start: A file, a mapping from states to probabilities, or an array. By default, as the log's episodes.
        model: An MDP to plan in, instead of the one fitted to the log.
        reference: The true MDP, if it is known. The report then adds each policy's true value.
        incumbent: The policy to beat. By default, the logging policy.
        policies: More policies to bound and rank: a file, a mapping by name, or a list.
        independent: `incumbent` and `policies` were chosen without this log, which narrows their bounds.
        tolerance: A loss to the incumbent up to this size is allowed.
        confidence: It holds for all bounds of the report together.
        seed: The root of the random draws, in cross-validation and replay.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.
        columns: The log's own names, such as `{"state": "s", "next_state": "sp"}`.
        done: What a lone column `done` marks: the task's own ending, or a time limit.
        rows_per_episode: The length of the episodes, if no column tells them apart.
        na_values: Further words or numbers that mark a missing cell of the log.
    """
    ranges: list[Any] = [reward_range, return_range]
    checked = Settings(discount, ranges[0], states, ranges[1], bool(independent), tolerance, confidence, seed)
    given = {"support": support, "start": start, "model": model, "reference": reference}
    given |= {"incumbent": incumbent, "policies": policies}
    with progress_bar(progress) as bar, compiling_noted(bar.console):
        stage = bar.add_task("Reading the log", total=3)
        reading = {"done": done, "rows_per_episode": rows_per_episode, "na_values": na_values}
        problem = read_problem(log, checked, given, mapped=columns, **reading)
        bar.update(stage, advance=1, description="Bounding the policies")
        judgement = Judgement(problem)
        bar.update(stage, advance=1, description="Ranking them")
        found = results(judgement)
        is_sound = not problem.undeclared and "conflict" not in judgement.doubts
        best = judgement.recommended
        is_enough = judgement.gain(best, judgement.incumbent)[0] >= -checked.tolerance
        is_certified = is_sound and is_enough and not judgement.is_incumbent(best.policy)
        found["more_needed"] = more_needed(judgement) if is_sound and not is_certified else None
        bar.update(stage, visible=False)

    log = problem.log
    described = {role: _described(source) for role, source in given.items()}
    settings = {"log": log.name, **asdict(problem.settings), **described}
    verdict = "certified" if is_certified else "inconclusive"
    slips = lookalikes(log.states, "the states") + lookalikes(log.actions, "the actions")
    remarks = " ".join(filter(None, [log.assumed.get("terminal"), *slips]))
    stored = stored_report("logs", verdict, remarks, [], [], settings, {"assumptions": [], **found})
    result = LogsResult.model_validate(stored)
    in_reading = ((name, "assumed", text) for name, text in log.assumed.items())
    stored["assumptions"] = [
        {"name": name, "basis": basis, "statement": text}
        for name, basis, text in (*in_reading, *sentences.assumptions(result))
    ]
    return Report(stored | sentences.said_of(result))


def _described(source: Any) -> str | None:
    if source is None:
        return None
    return str(source) if isinstance(source, str | PathLike) else f"a given {type(source).__name__}"
