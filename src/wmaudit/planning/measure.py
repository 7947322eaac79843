"""A searched case into its record: the selected plan, its rivals and the probes, at each budget."""

import math

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.returns import earnings
from wmaudit.planning.records import PROBES, CaseDetail, CaseRecord, Contender, Course, Outcome
from wmaudit.planning.search import BASELINE, CaseSearch
from wmaudit.stats import summaries


def record_of(search: CaseSearch) -> CaseRecord:
    outcomes = tuple(_outcome(search, budget) for budget in search.experiment.settings.budgets)
    probes = np.sort(summaries.finite(search.returns[:PROBES]))
    executed = search.returns[search.was_executed]
    sizes = np.where(np.isfinite(search.scores), np.abs(search.scores), 0.0)[:BASELINE]
    baseline = contender(search, BASELINE)
    with np.errstate(invalid="ignore", over="ignore"):
        probe_optimism = summaries.mean(search.scores[:PROBES] - search.returns[:PROBES])
    return CaseRecord(
        case=search.case,
        seed=search.seed,
        outcomes=outcomes,
        baseline_predicted=baseline.predicted,
        baseline_executed=baseline.executed,
        probe_optimism=probe_optimism,
        elite_deviation=summaries.deviation(probes[len(probes) * 3 // 4 :]),
        probe_deviation=summaries.deviation(probes),
        executed_deviation=summaries.deviation(executed),
        largest_executed=float(np.abs(summaries.finite(executed)).max(initial=0.0)),
        score_deviation=summaries.deviation(search.scores[:BASELINE]),
        wildest_score=(int(sizes.argmax()), float(search.scores[sizes.argmax()])),
        scored=len(search.scores),
        bad_scores=int(np.sum(~np.isfinite(search.scores))),
        executed_plans=search.distinct_executed,
        bad_returns=int(np.sum(~np.isfinite(executed))),
        varied=search.varied,
        truncated_after=search.truncated_after,
    )


def detail_of(search: CaseSearch, record: CaseRecord) -> CaseDetail | None:
    """The case at the budget with its largest inversion or, failing any, its largest optimism."""
    measured = [
        (
            max(min(outcome.model_margin, outcome.reference_margin), 0.0),
            outcome.predicted - outcome.executed,
            -budget,
        )
        for budget, outcome in zip(search.experiment.settings.budgets, record.outcomes, strict=True)
        if outcome is not None
    ]
    if not measured:
        return None
    budget = -max(measured)[-1]
    selected = search.winner(budget)
    assert selected is not None
    rival = _worst_rival(search, selected, budget)
    return CaseDetail(
        search.case,
        search.seed,
        budget,
        contender(search, selected),
        None if rival is None else contender(search, rival),
        *courses(search, selected),
    )


def contender(search: CaseSearch, candidate: int) -> Contender:
    place = None if candidate == BASELINE else candidate
    return Contender(place, search.plan(candidate), search.prediction(candidate), search.execution(candidate))


def courses(search: CaseSearch, candidate: int) -> tuple[Course, Course | None]:
    """Executed and predicted. With noise, returns are means over the repeats and states are one draw's."""
    experiment = search.experiment
    features, discount = experiment.features, experiment.settings.discount

    def course(rewards: Floats, terminated: Flags, states: Floats) -> Course:
        with np.errstate(invalid="ignore", over="ignore"):
            returns = np.cumsum(earnings(rewards, terminated, discount).mean(axis=0))
        steps = int(terminated[0].argmax()) + 1 if terminated[0].any() else len(returns)
        return Course(np.concatenate([[0.0], returns]), states[: steps + 1])

    runs = search.runs(candidate)
    executed = course(
        np.array([run.rewards for run in runs]),
        np.array([run.terminated for run in runs]),
        features.of(observations.stack(runs[0].observations)),
    )
    if experiment.step_model is None:
        return executed, None
    plans = np.repeat(
        search.plan(candidate)[None], experiment.settings.repeats if experiment.model_draws else 1, axis=0
    )
    rng = experiment.rng(search.case, "fresh model noise")
    rollout = experiment.step_model.roll_out(search.start, plans, rng, observe=True)
    states = np.array([features.of(batch)[0] for batch in rollout.observations])
    return executed, course(rollout.rewards, rollout.terminated, states)


def _outcome(search: CaseSearch, budget: int) -> Outcome | None:
    winner = search.winner(budget)
    if winner is None:
        return None
    selected = contender(search, winner)
    if not (math.isfinite(selected.predicted) and math.isfinite(selected.executed)):
        return None
    worst = _worst_rival(search, winner, budget)
    rival = selected if worst is None else contender(search, worst)
    within = _executed_within(search, budget)
    best = int(within[search.returns[within].argmax()]) if within.size else winner
    # Winners are left out of the ranking unless everything is in it: they are no fair sample.
    ranked = slice(budget if search.experiment.settings.oracle else min(budget, PROBES))
    return Outcome(
        candidate=winner,
        predicted=selected.predicted,
        executed=selected.executed,
        luck=float(search.scores[winner]) - selected.predicted,
        best_executed=search.execution(best)
        if search.returns[best] > search.returns[winner]
        else selected.executed,
        model_margin=selected.predicted - rival.predicted,
        reference_margin=rival.executed - selected.executed,
        rank_agreement=summaries.rank_correlation(search.scores[ranked], search.returns[ranked]),
        leaves_box=not search.experiment.declared.contains(selected.actions[None])[0],
    )


def _executed_within(search: CaseSearch, budget: int) -> Array:
    return np.flatnonzero(np.isfinite(search.returns[:budget]))


def _worst_rival(search: CaseSearch, winner: int, budget: int) -> int | None:
    """The rival whose smaller margin is largest, if that is positive."""
    rivals = np.append(_executed_within(search, budget), BASELINE)
    rivals = rivals[np.isfinite(search.scores[rivals]) & np.isfinite(search.returns[rivals])]
    with np.errstate(over="ignore", invalid="ignore"):
        margins = np.minimum(
            search.scores[winner] - search.scores[rivals], search.returns[rivals] - search.returns[winner]
        )
    return int(rivals[margins.argmax()]) if np.any(margins > 0) else None
