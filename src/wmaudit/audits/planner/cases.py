"""The work of one case: each planner's searches on the model, and the same on the reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.audits.planner import measure
from wmaudit.audits.planner.pools import Pool, group_size, search_group
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.core.arrays import Array
from wmaudit.core.errors import renaming
from wmaudit.experiment import lookahead
from wmaudit.experiment.arms import Arm
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.rounds import Pieces
from wmaudit.experiment.signatures import TAKEN
from wmaudit.judge.outcomes import Episode
from wmaudit.planners.shooting import candidate_batches, takes_the_lead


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
    """The planner on the reference alone, at the largest budget."""
    experiment, budget = bench.parts.experiments[lineup.planner], lineup.budgets[-1]
    executions = Executions(experiment, experiment.case(case))
    if experiment.planner.nested:
        plan = _ideal_plans(experiment, case, [budget], executions)[budget]
    else:
        plan = Searching(lineup.planner, budget, is_ideal=True)(bench, range(case, case + 1))[0].returned
    return {"episodes": {lineup.name("reference"): measure.executed(executions, plan)}}


def _episodes(lineup: Lineup, experiment: Experiment, case: int, pieces: Pieces) -> dict[str, Episode]:
    own = [work for work in pieces if isinstance(work, Searching) and work.planner == lineup.planner]
    own.sort(key=lambda work: work.budget)
    search = CaseSearch(experiment, case, {work.budget: pieces[work] for work in own if not work.is_ideal})
    ideals = {work.budget: pieces[work].returned for work in own if work.is_ideal}
    if experiment.planner.nested and lineup.on_reference:
        ideals = _ideal_plans(experiment, case, lineup.budgets, search.executions)
    elif experiment.planner.nested:
        search.execute_runners_up()
    return measure.episodes_of(search, lineup, ideals)


def _ideal_plans(
    experiment: Experiment, case: int, budgets: Sequence[int], executions: Executions
) -> dict[int, Array]:
    """What shooting picks from the same pool on the reference. An exact model picks the same plans."""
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
