"""A searched case into its record: the selected plan, its rivals and the probes, at each budget."""

import math

import numpy as np

from wmaudit.audits.planner.disagreement import Members, members_of
from wmaudit.audits.planner.margins import smaller_margin
from wmaudit.audits.planner.records import CaseDetail, CaseRecord, Contender, Course, Outcome
from wmaudit.audits.planner.search import BASELINE, CaseSearch
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.observations import Features
from wmaudit.core.returns import earnings
from wmaudit.experiment.claims import deviations_of
from wmaudit.experiment.executions import PROBES
from wmaudit.stats import summaries

_PLOTTED_FEATURES = 3


def record_of(search: CaseSearch) -> CaseRecord:
    members = members_of(search)
    outcomes = tuple(
        _outcome(search, column, members, agreement)
        for column, agreement in enumerate(_rank_agreements(search))
    )
    elite, overall = deviations_of(search.returns[:PROBES])
    executed = search.returns[search.was_executed]
    sizes = np.where(np.isfinite(search.scores), np.abs(search.scores), 0.0)[:BASELINE]
    baseline = contender(search, BASELINE)
    direct = search.scores[[*range(PROBES), BASELINE]] if search.efforts else search.scores
    with np.errstate(invalid="ignore", over="ignore"):
        probe_optimism = summaries.mean((search.scores - search.values - search.returns)[:PROBES])
    return CaseRecord(
        case=search.case,
        seed=search.seed,
        outcomes=outcomes,
        baseline_predicted=baseline.predicted,
        baseline_executed=baseline.executed,
        probe_optimism=probe_optimism,
        elite_deviation=elite,
        probe_deviation=overall,
        executed_deviation=summaries.deviation(executed),
        largest_executed=float(np.abs(summaries.finite(executed)).max(initial=0.0)),
        score_deviation=summaries.deviation(search.scores[:BASELINE]),
        wildest_score=(int(sizes.argmax()), float(search.scores[sizes.argmax()])),
        scored=len(direct) + sum(effort.scored for effort in search.efforts),
        bad_scores=int(np.sum(~np.isfinite(direct))) + sum(effort.bad_scores for effort in search.efforts),
        executed_plans=len(search.executions),
        bad_returns=int(np.sum(~np.isfinite(executed))),
        varied=search.executions.varied,
        truncated_after=search.executions.truncated_after,
        has_unit=search.experiment.model.has_unit,
        probe_disagreement=members.probe_deviation if members else math.nan,
        efforts=search.efforts,
    )


def detail_of(
    search: CaseSearch, record: CaseRecord, worse_than: tuple[float, float] | None = None
) -> CaseDetail | None:
    """The case at the budget with its largest inversion or, failing any, its largest optimism."""
    measured = [
        (
            max(outcome.inversion, 0.0),
            outcome.predicted - outcome.executed if record.has_unit else 0.0,
            -budget,
        )
        for budget, outcome in zip(search.experiment.settings.budgets, record.outcomes, strict=True)
        if outcome is not None
    ]
    if not measured or (worse_than and max(measured)[:2] <= worse_than):
        return None
    inversion, optimism, budget = max(measured)
    budget = -budget
    selected = search.winner(budget)
    assert selected is not None
    rival = worst_rival(search, selected, budget)
    features, (executed, predicted) = search.experiment.features, courses(search, selected)
    shown = _furthest_apart(features, executed, predicted)

    def narrowed(side: Course) -> Course:
        return Course(side.returns, side.states[:, shown] if len(side.states) else side.states)

    return CaseDetail(
        search.case,
        search.seed,
        budget,
        contender(search, selected),
        None if rival is None else contender(search, rival),
        tuple(features.names[index] for index in shown),
        narrowed(executed),
        predicted and narrowed(predicted),
        inversion,
        optimism,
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
    plans = np.repeat(search.plan(candidate)[None], experiment.draws, axis=0)
    rng = experiment.rng(search.case, "fresh model noise")
    rollout = experiment.model.course(search.start, plans, rng) if experiment.model.has_unit else None
    if rollout is None:
        return executed, None
    states = np.array([features.of(batch)[0] for batch in rollout.observations])
    return executed, course(rollout.rewards, rollout.terminated, states)


def _furthest_apart(features: Features, executed: Course, predicted: Course | None) -> list[int]:
    if predicted is None or not len(predicted.states):
        return list(range(executed.states.shape[1]))[:_PLOTTED_FEATURES]
    steps = min(len(executed.states), len(predicted.states))
    with np.errstate(all="ignore"):
        apart = np.abs(features.difference(predicted.states[:steps], executed.states[:steps])).mean(axis=0)
        apart /= np.ptp(executed.states, axis=0) + 1e-9
    return sorted(np.argsort(-np.nan_to_num(apart, nan=np.inf), kind="stable")[:_PLOTTED_FEATURES].tolist())


def _rank_agreements(search: CaseSearch) -> list[float]:
    """Winners are left out of the ranking unless everything is in it: they are no fair sample."""
    settings = search.experiment.settings
    everything = settings.oracle and search.experiment.planner.nested
    sizes = [budget if everything else min(budget, PROBES) for budget in settings.budgets]
    found = {
        size: summaries.rank_correlation(search.scores[:size] - search.values[:size], search.returns[:size])
        for size in set(sizes)
    }
    return [found[size] for size in sizes]


def _outcome(
    search: CaseSearch, column: int, members: Members | None, rank_agreement: float
) -> Outcome | None:
    experiment = search.experiment
    budget = experiment.settings.budgets[column]
    winner = search.winner(budget)
    if winner is None:
        return None
    selected = contender(search, winner)
    if not (math.isfinite(selected.predicted) and math.isfinite(selected.executed)):
        return None
    duel = search.duel(winner, worst_rival(search, winner, budget))
    within, credit = search.within(budget, winner), search.credit(winner)

    def best_return(candidates: Array, less: Floats) -> float:
        best = search.best_of(candidates, winner, less)
        return selected.executed if best is None else search.execution(best) - float(less[best])

    return Outcome(
        candidate=winner,
        predicted=selected.predicted,
        executed=selected.executed,
        luck=float(search.scores[winner]) - float(search.values[winner]) - selected.predicted,
        best_executed=best_return(within, np.zeros_like(credit)),
        regret=best_return(within, credit) - selected.executed,
        passed_over=best_return(within[search.scores[within] > search.scores[winner]], credit)
        - selected.executed,
        terminal_value=float(search.values[winner]),
        inversion=float(smaller_margin(duel.model_margin, duel.reference_margin, experiment.model.has_unit)),
        model_margin=duel.model_margin,
        reference_margin=duel.reference_margin,
        rank_agreement=rank_agreement,
        disagreement=float(members.deviation[column]) if members else math.nan,
        lowest_member=float(members.lowest[column]) if members else math.nan,
    )


def worst_rival(search: CaseSearch, winner: int, budget: int) -> int | None:
    """The rival whose smaller margin is largest, if that is positive."""
    rivals = np.concatenate([search.seen(budget), search.unseen(budget), [BASELINE]])
    rivals = rivals[np.isfinite(search.scores[rivals]) & np.isfinite(search.returns[rivals])]
    with np.errstate(over="ignore", invalid="ignore"):
        margins = smaller_margin(
            search.scores[winner] - search.scores[rivals],
            search.returns[rivals] - search.returns[winner] - search.credit(winner)[rivals],
            search.experiment.model.has_unit,
        )
    return int(rivals[np.nanargmax(margins)]) if np.any(margins > 0) else None
