"""A case's choice at the largest budget against its best rival, and against the reference's own choice."""

from dataclasses import replace

import numpy as np

from wmaudit.audits.planner.contest import Contest
from wmaudit.audits.planner.measure import worst_rival
from wmaudit.audits.planner.records import Bout, CaseRecord, Duel, Finals
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.core.arrays import Array
from wmaudit.experiment.executions import PROBES
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.lookahead import IN_BATCHES, as_model, is_batched, obstacle
from wmaudit.planners.base import Best
from wmaudit.planners.shooting import candidate_batches
from wmaudit.simulators.roles import renaming
from wmaudit.stats import summaries

_RUNNERS_UP = 16
# A search on the reference runs unasked if it is small in either way, and so at most doubles a usual case.
_MOST_PLANS = 2 * PROBES
_MOST_STEPS = 4096
_IN_BATCHES = 10 * IN_BATCHES


def why_no_ideal(experiment: Experiment) -> str | None:
    """Why the same planner is not run on the reference. Steps decide, since seconds vary."""
    settings, budget = experiment.settings, experiment.settings.budgets[-1]
    if experiment.model.has_value:
        return "A terminal value pays beyond the horizon, so single plans on the reference are no yardstick."
    if (why_not := obstacle(experiment)) or settings.oracle:
        return why_not
    steps, how = budget * settings.horizon, "`--oracle` runs it all the same."
    if is_batched(experiment, experiment.outcome):
        is_affordable = steps <= _IN_BATCHES * _MOST_STEPS
    elif experiment.model_draws and experiment.reference_varies:
        return f"With both sides random, the planner on the reference could reuse none of its runs. {how}"
    else:
        is_affordable = budget <= _MOST_PLANS or steps <= _MOST_STEPS
    return None if is_affordable else f"The planner on the reference would take {steps:,} steps a case. {how}"


def on_reference(experiment: Experiment) -> Experiment:
    """Its searches make the same draws as the model's, so an exact model picks the same plan."""
    settings = replace(experiment.settings, oracle=False, repeats=1)
    scorer = as_model(experiment, experiment.outcome)
    return replace(
        experiment,
        settings=settings,
        model=scorer,
        model_draws=experiment.reference_varies,
        guide=experiment.model.stepping,
    )


def shot_on_reference(search: CaseSearch) -> Array:
    experiment, budget = search.experiment, search.experiment.settings.budgets[-1]
    shares_runs = not (experiment.model_draws and experiment.reference_varies)
    shares_runs &= (
        budget <= PROBES or experiment.settings.oracle or not is_batched(experiment, experiment.outcome)
    )
    scorer, noise = on_reference(experiment).model, experiment.rng(search.case, "model noise")
    best = Best(experiment.baseline[None])
    with renaming("The model", "The reference"):
        if not shares_runs:
            scorer.score(search.start, experiment.baseline[None], noise)  # as the model's draws began
        for plans in candidate_batches(experiment.space, budget, experiment.rng(search.case, "pool")):
            if shares_runs:
                earned = search.executions.returns(plans, [False] * len(plans))
            else:
                earned = scorer.score(search.start, plans, noise)
            best.update(plans[None], np.where(np.isfinite(earned), earned, -np.inf)[None])
    return np.asarray(best.plans[0])


def finals_of(search: CaseSearch, record: CaseRecord, ideal: Array | None) -> Finals:
    """`ideal` is the plan that the reference picks."""
    budgets = search.experiment.settings.budgets
    winners = {budget: each.candidate for budget, each in zip(budgets, record.outcomes, strict=True) if each}
    sure = {
        budget: search.duel(winner, worst_rival(search, winner, budget)).is_sure
        for budget, winner in winners.items()
    }
    bouts = [_hindsight(search, winner, budget) for budget, winner in winners.items()]
    chosen, best, against, deviations = None, Duel(), None if ideal is None else Duel(), (np.nan, np.nan)
    if (winner := winners.get(budgets[-1])) is not None:
        chosen = search.plan(winner)
        best = search.duel(
            winner, search.best_of(search.within(budgets[-1], winner), winner, search.credit(winner))
        )
        draws = search.predictions(winner), search.executions.fresh_returns(chosen)
        deviations = summaries.deviation(draws[0]), summaries.deviation(draws[1])
        if ideal is not None and (bout := _against(search, chosen, ideal)):
            against = bout.duel
            bouts.append(bout)
    doubted = [bout for bout in bouts if bout and bout.duel.reference_margin > 0]
    return Finals(
        chosen,
        best,
        against,
        max(doubted, key=lambda bout: bout.duel.reference_margin, default=None),
        tuple(sure.get(budget, False) for budget in budgets),
        deviations,
        _runners_up(search),
    )


def _hindsight(search: CaseSearch, winner: int, budget: int) -> Bout | None:
    """Between the two rivals that the figures rest on, and which have been run on fresh draws."""
    best = search.best_of(search.within(budget, winner), winner, search.credit(winner))
    rivals = [each for each in (best, worst_rival(search, winner, budget)) if each is not None]
    return search.bout(winner, search.best_refused(winner, np.array(rivals, int)))


def _against(search: CaseSearch, chosen: Array, ideal: Array) -> Bout | None:
    if np.array_equal(chosen, ideal):
        return None
    contest = Contest(search.experiment, search.origin)
    contest.executions = search.executions
    contest.enter(np.array([chosen, ideal]))
    return contest.bout(0, 1)


def _runners_up(search: CaseSearch) -> tuple[int, ...]:
    if not search.experiment.planner.nested:
        return ()
    scores = search.scores[: search.experiment.settings.budgets[-1]]
    left = np.flatnonzero(np.isfinite(scores) & ~search.was_executed[: len(scores)])
    return tuple(left[np.argsort(-scores[left], kind="stable")[:_RUNNERS_UP]].tolist())
