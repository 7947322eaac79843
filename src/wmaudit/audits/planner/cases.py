"""The work of one case: each planner's searches on the model and on the reference, as episodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.audits.planner import diagnosis
from wmaudit.audits.planner.search import BASELINE, CaseSearch, Pool, group_size, search_group
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import renaming
from wmaudit.experiment import lookahead, onsets
from wmaudit.experiment.arms import Arm
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.promises import Signals, Trace, error_of
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.rounds import Pieces
from wmaudit.experiment.signatures import TAKEN
from wmaudit.judge.outcomes import Episode, difference
from wmaudit.models.forms import EnsembleModel
from wmaudit.planners.shooting import candidate_batches, takes_the_lead
from wmaudit.stats import summaries

_PLOTTED_FEATURES = 3


@dataclass(frozen=True)
class Searching:
    """One budget's search, for a planner whose pools do not nest. An ideal one runs on the reference."""

    planner: int
    budget: int
    is_ideal: bool = False

    def __call__(self, bench: Bench[Players], cases: range) -> list[Pool]:
        experiment = bench.parts.experiments[self.planner]
        if not self.is_ideal:
            return search_group(experiment, cases, self.budget)
        # Its searches make the same draws as the model's, so an exact model picks the same plan.
        ideal = replace(
            experiment,
            search=experiment.search.but(oracle=False, repeats=1),
            model=lookahead.as_model(experiment),
            model_draws=experiment.reference_varies,
            guide=experiment.model.stepping,
        )
        with renaming("The model", "The reference"):
            return search_group(ideal, cases, self.budget)

    def together(self, bench: Bench[Players], among: range) -> int:
        experiment = bench.parts.experiments[self.planner]
        is_alone = self.is_ideal and (
            experiment.reference_varies or not lookahead.is_batched(lookahead.as_model(experiment))
        )
        return 1 if is_alone else group_size(experiment, self.budget)


def record_of(lineups: Sequence[Lineup], bench: Bench[Players], case: int, pieces: Pieces) -> dict[str, Any]:
    experiments, cache = bench.parts.experiments, bench.experiment.cache
    if len(experiments) > 1 and bench.experiment.replays.runs and bench.experiment.reference.caches:
        shared: dict[bytes, Any] = {}
        experiments = [replace(experiment, shared_returns=shared) for experiment in experiments]
    if cache:
        cache.reused = cache.stored = 0
    episodes = {arm.name: episode for arm, episode in pieces.items() if isinstance(arm, Arm)}
    for lineup, experiment in zip(lineups, experiments, strict=True):
        episodes |= _episodes(lineup, experiment, case, pieces)
    signed = set()  # a plan that several budgets chose is signed once
    for lineup in lineups if bench.signs else ():
        for name, arm in signed_by(lineup).items():
            plan = episodes[name].trace.get(ACTIONS) if name in episodes else None
            if plan is not None and (key := (arm.role == "oracle", plan.tobytes())) not in signed:
                signed.add(key)
                episodes[name].trace.update(arm.signer(bench).again(case, {TAKEN: plan}))
    return {"episodes": episodes, "cached": (cache.reused, cache.stored) if cache else (0, 0)}


def signed_by(lineup: Lineup) -> dict[str, Arm]:
    """Return, for each of a search's episodes, the arm that would have played it. The largest come first."""
    arms = {}
    for budget in reversed(lineup.budgets):
        arms[lineup.name("model", budget)] = lineup.arm("model", budget)
        arms[lineup.name("reference", budget)] = lineup.arm("reference", budget)
        arms[lineup.name("best", budget)] = lineup.arm("model", lineup.budgets[0])
    return arms | {lineup.baseline: lineup.arm("baseline")}


def yardstick_of(lineup: Lineup, bench: Bench[Players], case: int, _: Pieces) -> dict[str, Any]:
    """Run the planner on the reference alone, at the largest budget."""
    experiment, budget = bench.parts.experiments[lineup.planner], lineup.budgets[-1]
    executions = Executions(experiment, experiment.case(case))
    if experiment.planner.nested:
        plan = _ideal_plans(experiment, case, [budget], executions)[budget]
    else:
        plan = Searching(lineup.planner, budget, is_ideal=True)(bench, range(case, case + 1))[0].returned
    return {"episodes": {lineup.name("reference"): executed(executions, plan)}}


def _episodes(lineup: Lineup, experiment: Experiment, case: int, pieces: Pieces) -> dict[str, Episode]:
    own = [work for work in pieces if isinstance(work, Searching) and work.planner == lineup.planner]
    own.sort(key=lambda work: work.budget)
    search = CaseSearch(experiment, case, {work.budget: pieces[work] for work in own if not work.is_ideal})
    ideals = {work.budget: pieces[work].returned for work in own if work.is_ideal}
    if experiment.planner.nested and lineup.on_reference:
        ideals = _ideal_plans(experiment, case, lineup.budgets, search.executions)
    elif experiment.planner.nested:
        search.execute_runners_up()
    return episodes_of(search, lineup, ideals)


def _ideal_plans(
    experiment: Experiment, case: int, budgets: Sequence[int], executions: Executions
) -> dict[int, Array]:
    """Return what shooting picks from the same pool on the reference, as an exact model would."""
    scorer, search = lookahead.as_model(experiment), experiment.search
    start, noise = experiment.start(case), experiment.rng(case, "model noise")
    shares_runs = (
        not lookahead.samples_alike(experiment)
        and lookahead.objective_of(experiment) == experiment.outcome
        and (budgets[-1] <= search.probes or search.oracle or not lookahead.is_batched(scorer))
    )
    leaders, best, done = {0: experiment.baseline}, -math.inf, 0
    with renaming("The model", "The reference"):
        if not shares_runs:
            scorer.score(start, experiment.baseline[None], noise)  # as the model's draws began
        for plans in candidate_batches(experiment.space, budgets[-1], experiment.rng(case, "pool")):
            if shares_runs:
                earned = executions.returns(plans, [False] * len(plans))
            else:
                earned = scorer.score(start, plans, noise)
            for place in np.flatnonzero(takes_the_lead(earned, best)).tolist():
                leaders[done + place], best = plans[place].copy(), earned[place]
            done += len(plans)
    return {budget: leaders[max(place for place in leaders if place < budget)] for budget in budgets}


def episodes_of(search: CaseSearch, lineup: Lineup, ideals: Mapping[int, Array]) -> dict[str, Episode]:
    """Return a search's episodes by arm. `ideals` holds the reference's own pick, by budget."""
    episodes = {lineup.baseline: _episode(search, BASELINE)}
    shared, agreements = _members(search), _rank_agreements(search)
    for column, budget in enumerate(lineup.budgets):
        chosen = search.winner(budget)
        episode = Episode(math.nan, steps=lineup.steps) if chosen is None else _episode(search, chosen)
        if chosen is not None and math.isfinite(episode.predicted + episode.real):
            rival, signals = _against_rivals(search, chosen, budget, episode)
            episode.signals.update(signals | shared[column] | {"rank_agreement": agreements[column]})
            episodes[lineup.name("best", budget)] = rival
        if effort := search.efforts.get(budget):
            episode.signals.update({name: float(value) for name, value in vars(effort).items()})
        episodes[lineup.name("model", budget)] = episode
        if budget in ideals:
            episodes[lineup.name("reference", budget)] = executed(search.executions, ideals[budget])
    episodes[lineup.baseline].signals.update(_of_the_case(search))
    episodes[lineup.audited].signals["drew"] = float(search.executions.drew)
    episodes[lineup.audited].trace.update(diagnosis.steps_of(search))
    if measured := [budget for budget in lineup.budgets if lineup.name("best", budget) in episodes]:
        worst = max(measured, key=lambda budget: (*badness(episodes[lineup.name("model", budget)]), -budget))
        episodes[lineup.name("model", worst)].trace.update(_detail(search, worst))
    return episodes


def executed(executions: Executions, plan: Array) -> Episode:
    executions.returns(plan[None], [False])
    episode = Episode(executions.fresh_return(plan), steps=len(plan), trace={ACTIONS: plan})
    return executions.held_to_constraints(episode, plan)


def badness(episode: Episode) -> tuple[float, float]:
    """Return its inversion and then, failing any, its optimism."""
    return max(episode.signals.get("inversion", 0.0), 0.0), episode.signals.get("error", 0.0)


def smaller_margin(model: Floats | float, reference: Floats | float, has_unit: bool) -> Floats:
    """Return an inversion's size, min(model, reference). With no unit, the first need only be positive."""
    return np.asarray(
        np.minimum(model, reference) if has_unit else np.where(np.less_equal(model, 0), 0.0, reference)
    )


def _episode(search: CaseSearch, candidate: int) -> Episode:
    predicted, real = search.prediction(candidate), search.execution(candidate)
    signals: Signals = {"candidate": candidate}
    if search.experiment.model.has_unit and math.isfinite(predicted + real):
        signals["error"] = error_of(predicted, real)
    plan = search.plan(candidate)
    episode = Episode(real, predicted, search.experiment.search.horizon, signals, {ACTIONS: plan})
    return search.executions.held_to_constraints(episode, plan, search.start)


def _against_rivals(
    search: CaseSearch, chosen: int, budget: int, episode: Episode
) -> tuple[Episode, Signals]:
    experiment, within, credit = search.experiment, search.within(budget, chosen), search.credit(chosen)

    def lead(candidates: Array, less: Floats) -> float:
        best = search.best_of(candidates, chosen, less)
        return 0.0 if best is None else search.execution(best) - float(less[best]) - episode.real

    def loss_to(rival: int | None, most_added: float = 0.0) -> float:
        """Return the real loss, less what a model as noisy as the reference foresaw and picked by luck.

        Clipping a noisy margin at 0 can only lower the mean, so an upper bound must leave it unclipped.
        """
        margins = search.margins(chosen, rival)
        return margins.reference + (
            min(margins.model, most_added) if lookahead.samples_alike(experiment) else 0.0
        )

    margins = search.margins(chosen, _worst_rival(search, chosen, budget))
    refused = search.best_refused(np.append(within, BASELINE), chosen)
    signals = {
        "luck": float(search.scores[chosen]) - float(search.values[chosen]) - episode.predicted,
        "regret_within_horizon": lead(within, np.zeros_like(credit)),
        "regret": lead(within, credit),
        "passed_over": lead(within[search.scores[within] > search.scores[chosen]], credit),
        "terminal_value": float(search.values[chosen]),
        "inversion": float(smaller_margin(*margins, experiment.model.has_unit)),
        "model_margin": margins.model,
        "reference_margin": margins.reference,
    }
    if experiment.model.has_unit:
        errors = difference(difference(search.scores, search.values), search.returns)[: search.probes]
        signals["probe_error"] = error_of(summaries.mean(errors) + episode.real, episode.real)
    if experiment.planner.nested and lookahead.objective_of(experiment) == experiment.outcome:
        # A probe stands for all the plans of the pool that were not executed.
        best = search.best_refused(within, chosen)
        signals["loss_bound"] = loss_to(best, math.inf) * (
            1.0 if best is None else search.stands_for(best, budget)
        )
    plan = search.plan(chosen if refused is None else refused)
    return Episode(episode.real + loss_to(refused), trace={ACTIONS: plan}), signals


def _worst_rival(search: CaseSearch, chosen: int, budget: int) -> int | None:
    """Return the rival whose smaller margin is largest, if that is positive."""
    rivals = np.concatenate([search.seen(budget), search.unseen(budget), [BASELINE]])
    rivals = rivals[
        np.isfinite(search.scores[rivals]) & np.isfinite(search.returns[rivals]) & ~search.violates[rivals]
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        margins = smaller_margin(
            search.scores[chosen] - search.scores[rivals],
            search.returns[rivals] - search.returns[chosen] - search.credit(chosen)[rivals],
            search.experiment.model.has_unit,
        )
    return int(rivals[np.nanargmax(margins)]) if np.any(margins > 0) else None


def _of_the_case(search: CaseSearch) -> Signals:
    """Return the signals that hold for every budget. The baseline's episode carries them."""
    executed, efforts = search.returns[search.was_executed], search.efforts.values()
    sizes = np.where(np.isfinite(search.scores), np.abs(search.scores), 0.0)[:BASELINE]
    direct = search.scores[[*range(search.probes), BASELINE]] if efforts else search.scores
    return {
        "largest_return": float(np.abs(summaries.finite(executed)).max(initial=0.0)),
        "score_deviation": summaries.deviation(search.scores[:BASELINE]),
        "wildest_candidate": int(sizes.argmax()),
        "wildest_score": float(search.scores[sizes.argmax()]),
        "bad_scores": int(np.sum(~np.isfinite(direct))),
        "bad_returns": int(np.sum(~np.isfinite(executed))),
        "runs": len(search.executions)
        * (search.experiment.search.repeats if search.executions.varied else 1),
        "varied": search.executions.varied,
        "truncated_after": search.executions.truncated_after or math.nan,
    }


def _rank_agreements(search: CaseSearch) -> list[float]:
    """Return Spearman's correlation at each budget, over a fair sample: winners alone are none."""
    settings = search.experiment.search
    everything = settings.oracle and search.experiment.planner.nested
    sizes = [budget if everything else min(budget, search.probes) for budget in settings.budgets]
    within = difference(search.scores, search.values)
    found = {size: summaries.rank_correlation(within[:size], search.returns[:size]) for size in set(sizes)}
    return [found[size] for size in sizes]


@np.errstate(over="ignore", invalid="ignore")
def _members(search: CaseSearch) -> list[Signals]:
    """Return, at each budget, how far an ensemble's members disagree, apart from their noise."""
    experiment, budgets = search.experiment, search.experiment.search.budgets
    if not isinstance(experiment.model, EnsembleModel):
        return [{}] * len(budgets)
    chosen = [search.winner(budget) or 0 for budget in budgets]
    plans = np.array([search.plan(candidate) for candidate in (*chosen, *range(search.probes // 4))])
    repeats = max(experiment.search.repeats, 2) if experiment.model_draws else 1
    model, rng = experiment.model.without_value(), experiment.rng(search.case, "member noise")
    draws = np.array([model.member_scores([search.start], plans[None], rng)[:, 0] for _ in range(repeats)])
    means = draws.mean(axis=0)
    # Identical members' means would differ by their noise alone.
    noise = draws.var(axis=0, ddof=1).mean(axis=0) / repeats if repeats > 1 else 0.0
    deviations = np.sqrt(np.maximum(means.var(axis=0, ddof=1) - noise, 0.0)).tolist()
    of_probes = float(np.mean(deviations[len(chosen) :]))
    return [
        {"disagreement": deviation, "lowest_member": lowest, "probe_disagreement": of_probes}
        for deviation, lowest, _ in zip(deviations, means.min(axis=0).tolist(), chosen, strict=False)
    ]


def _detail(search: CaseSearch, budget: int) -> Trace:
    """Return the chosen plan's states in the features where the sides differ most, and its rival."""
    chosen, features = search.winner(budget) or 0, search.experiment.features
    trace = diagnosis.courses(search, chosen)
    real, predicted = trace["executed_states"], trace.get("predicted_states", ())
    shown = np.arange(min(real.shape[1], _PLOTTED_FEATURES))
    if steps := min(len(real), len(predicted)):
        with np.errstate(all="ignore"):
            apart = np.abs(features.difference(np.asarray(predicted[:steps]), real[:steps])).mean(axis=0) / (
                np.ptp(real, axis=0) + 1e-9
            )
        apart[onsets.feature_in(trace)] = np.inf
        shown = np.sort(np.argsort(-np.nan_to_num(apart, nan=np.inf), kind="stable")[:_PLOTTED_FEATURES])
    trace |= {
        name: states[:, shown] for name, states in trace.items() if name.endswith("states") and len(states)
    }
    if (rival := _worst_rival(search, chosen, budget)) is not None:
        trace |= {
            "rival_actions": search.plan(rival),
            "rival": np.array([rival, search.prediction(rival), search.execution(rival)]),
        }
    return trace | {"features": shown}
