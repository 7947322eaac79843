"""A planner audit as a study: what each process prepares, what it does for a case, and what is claimed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.agents.base import Agent
from wmaudit.audits.planner import measure
from wmaudit.audits.planner.pools import Pool, group_size, search_group
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.checks.premises import examined
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.experiment import dependence, lookahead, probes, rounds
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.comparisons import Comparison, Sides
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.probes import Probes
from wmaudit.experiment.records import ACTIONS, Badness, Record, Route
from wmaudit.experiment.reporting import Setup
from wmaudit.experiment.rounds import Cost, Pieces, Round, Work
from wmaudit.experiment.running import Evidence, Probe, Study, Table
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import declared_time_limit
from wmaudit.judge.claims import Claim
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.verdicts import Obstacle
from wmaudit.planners.base import Planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.shooting import candidate_batches, takes_the_lead
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.roles import renaming

CLOSED, OPEN, LATER = "closed loop ", "open loop ", "later "  # what a planner's further lineups are named
FIRST_LOOK = 60
# A search on the reference runs unasked if it is small in either way, and so at most doubles a usual case.
_MOST_PLANS, _MOST_STEPS = 128, 4096
_LEGS, _REPLAYED_LEGS = 8, 4  # plans in an episode of the probe; fewer if each must first replay the others
_LATER_BUDGET = 16


@dataclass(frozen=True, kw_only=True)
class PlannerJob(Job[Players]):
    planners: Sequence[Planner]

    def parts(self, experiment: Experiment) -> Players:
        steps = min(experiment.length(self.search.horizon), self.search.horizon)
        if steps < self.search.horizon and not self.task.episode_steps:
            if not experiment.with_planner(self.planners[0]).takes_shorter_plans:
                raise InputError(
                    f"The reference's episodes end after {steps:,} steps, so give a horizon of no more."
                )
            experiment = experiment.shortened(steps)
        return Players([experiment.by_outcome().with_planner(planner) for planner in self.planners], {})

    def own_control(self, parts: Players, root: int) -> Agent:
        return replace(parts.experiments[0].replanning(None), root=root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {
            "model": (self.model,),
            "planner": tuple(planner for planner in self.planners if isinstance(planner, OwnPlanner)),
        }


def lineups_of(session: Session[Players]) -> tuple[list[Lineup], dict[str, str]]:
    """Each planner's first plans come first. With why any has no planner on the reference, by its prefix."""
    firsts, further, why_not = [], [], {}
    for place, experiment in enumerate(session.bench.parts.experiments):
        search, prefix = experiment.search, f"planner {place} " if place else ""
        first = Lineup(
            search.budgets, search.horizon, search.horizon, prefix=prefix, planner=place, counted="candidate"
        )
        why_not[prefix] = _why_no_ideal(session, experiment)
        firsts.append(replace(first, on_reference=not why_not[prefix]))
        if search.replan_every:
            closed = replace(
                first,
                budgets=search.budgets[-1:],
                steps=experiment.length(
                    None if declared_time_limit(experiment.reference) else search.horizon
                ),
            )
            closed = replace(closed, every=search.replan_every, prefix=prefix + CLOSED)
            loops = [closed, replace(closed, every=search.horizon, prefix=prefix + OPEN)]
            why_not[closed.prefix] = lookahead.obstacle(experiment) or _why_too_dear(session, loops)
            further += [replace(loop, on_reference=not why_not[closed.prefix]) for loop in loops]
        further += _later(experiment, first)
    return [*firsts, *further], {prefix: why for prefix, why in why_not.items() if why}


def judging(setup: Setup) -> tuple[Evidence, Badness]:
    def evidence(outcomes: Outcomes) -> tuple[list[Claim], list[Obstacle]]:
        found = [evidence_of(Comparison(outcomes, lineup, setup.sides)) for lineup in setup.lineups]
        return [claim for claims, _ in found for claim in claims], [
            obstacle for _, own in found for obstacle in own
        ]

    return evidence, _badness


def evidence_of(compared: Comparison) -> tuple[list[Claim], list[Obstacle]]:
    """Whole episodes can only accuse. But a terminal value pays beyond a plan, and only they can clear it."""
    lineup, outcomes = compared.lineup, compared.outcomes
    is_later, clears = (
        lineup.prefix.endswith(LATER),
        lineup.prefix.endswith(LATER) and compared.sides.has_value,
    )
    if lineup.audited not in outcomes.arms or lineup.prefix.endswith(OPEN):
        return [], []
    claims, obstacles = compared.evidence()
    if is_later or lineup.prefix.endswith(CLOSED):
        name = "later-states" if is_later else "closed-loop"
        kept = (
            claim
            for claim in claims
            if claim.kind != "aside" and (clears or claim.kind in ("loss", "misprediction"))
        )
        claims = [
            replace(
                claim,
                name=name if claim.kind == "loss" else claim.name,
                is_secondary=is_later and not claim.harm,
            )
            for claim in kept
        ]
        return claims, obstacles if clears else []
    if outcomes.criteria.sequential:
        return claims, obstacles
    if compared.signal("returned_outside").min() == 1:  # what was audited is no plan that it asked for
        cause = "every plan that the planner returned had to be clipped to the box"
        obstacles.append(
            Obstacle(
                "clipped", cause, "Keep the planner inside the action box, or rescale its actions to it."
            )
        )
    return claims, obstacles


def study_of(session: Session[Players], setup: Setup, lineups: Sequence[Lineup]) -> Study:
    experiments, works, costs = session.bench.parts.experiments, list[Work](), list[Cost]()
    firsts, found, effort = lineups[: len(experiments)], list[Probe](), 0.0
    for lineup, experiment in zip(firsts, experiments, strict=True):
        for budget in () if experiment.planner.nested else lineup.budgets:
            works += [
                _Searching(lineup.planner, budget, is_ideal) for is_ideal in {False, lineup.on_reference}
            ]
        costs.append(case_cost(experiment, lineup.on_reference))
        found += [partial(_untested_dynamics, lineup), partial(_on_reference, lineup, setup.sides)]
        found += [Probes(lineup, setup.sides).held_actions, Probes(lineup, setup.sides).rare_starts]
    for lineup in lineups[len(experiments) :]:
        arms = lineup.arms(experiments[lineup.planner])
        if lineup.prefix.endswith(LATER):
            found += [partial(_later_states, lineup, setup.sides), Probes(lineup, setup.sides).value]
            effort += round_of("", session.bench, arms).cost.effort if setup.sides.has_value else 0.0
        else:
            works += [replace(arm, route=None) for arm in arms]
            costs.append(round_of("", session.bench, arms).cost)
    found += [partial(_untested_value, setup), Probes(firsts[0], setup.sides).hidden_state]
    needed = [arm.name for arm in works if isinstance(arm, Arm)] + [
        lineup.name("reference") for lineup in firsts if lineup.on_reference
    ]
    work = Round(
        "Planning and executing",
        works,
        measure=partial(_measure, firsts),
        cost=Cost.total(costs),
        arms=needed,
    )
    return Study(work, *judging(setup), FIRST_LOOK, probes=found, check=examined, effort=effort)


def case_cost(experiment: Experiment, on_reference: bool) -> Cost:
    search, nested = experiment.search, experiment.planner.nested
    largest, budgets = search.budgets[-1], len(search.budgets)
    scored = largest if nested else sum(search.budgets)
    # A pool has about ln n leaders, and seldom more than twice as many.
    runs = (
        search.probes + 4 * budgets + (search.probes // 4 + 2 * math.log(largest) if nested else 12 * budgets)
    )
    runs += scored if search.oracle or on_reference else 0
    steps = lookahead.steps_of_runs(experiment, 1, 1, length=search.horizon) * len(
        experiment.noise_purposes("")
    )
    is_batched = lookahead.is_batched(lookahead.as_model(experiment))
    effort = runs * steps / (lookahead.IN_BATCHES / 10 if is_batched else 1)
    if is_batched and on_reference and not search.oracle:
        effort -= scored * steps * 9 / lookahead.IN_BATCHES
    return Cost(runs * steps, effort + scored * search.horizon * experiment.draws / lookahead.IN_BATCHES)


def ideal_plans(
    experiment: Experiment, case: int, budgets: Sequence[int], executions: Executions
) -> dict[int, Array]:
    """What shooting picks from the same pool on the reference. An exact model picks the same plans."""
    scorer, noise, start = (
        lookahead.as_model(experiment),
        experiment.rng(case, "model noise"),
        experiment.start(case),
    )
    shares_runs = (
        not lookahead.samples_alike(experiment) and lookahead.objective_of(experiment) == experiment.outcome
    )
    shares_runs &= (
        budgets[-1] <= experiment.search.probes
        or experiment.search.oracle
        or not lookahead.is_batched(scorer)
    )
    leaders, best, done = {0: experiment.baseline}, -math.inf, 0
    with renaming("The model", "The reference"):
        if not shares_runs:
            scorer.score(start, experiment.baseline[None], noise)  # as the model's draws began
        for plans in candidate_batches(experiment.space, budgets[-1], experiment.rng(case, "pool")):
            earned = (
                executions.returns(plans, [False] * len(plans))
                if shares_runs
                else scorer.score(start, plans, noise)
            )
            for place in np.flatnonzero(takes_the_lead(earned, best)).tolist():
                leaders[done + place], best = plans[place].copy(), earned[place]
            done += len(plans)
    return {budget: leaders[max(place for place in leaders if place < budget)] for budget in budgets}


@dataclass(frozen=True)
class _Searching:
    planner: int
    budget: int
    is_ideal: bool = False

    def __call__(self, bench: Bench[Players], cases: range) -> list[Pool]:
        experiment = bench.parts.experiments[self.planner]
        if not self.is_ideal:
            return search_group(experiment, cases, self.budget)
        # Its searches make the same draws as the model's, so an exact model picks the same plan.
        search, guide = experiment.search.but(oracle=False, repeats=1), experiment.model.stepping
        ideal = replace(
            experiment,
            search=search,
            model=lookahead.as_model(experiment),
            model_draws=experiment.reference_varies,
            guide=guide,
        )
        with renaming("The model", "The reference"):
            return search_group(ideal, cases, self.budget)

    def together(self, bench: Bench[Players], among: range) -> int:
        experiment = bench.parts.experiments[self.planner]
        is_alone = self.is_ideal and (
            experiment.reference_varies or not lookahead.is_batched(lookahead.as_model(experiment))
        )
        return 1 if is_alone else group_size(experiment, self.budget)


def _measure(lineups: Sequence[Lineup], bench: Bench[Players], case: int, pieces: Pieces) -> dict[str, Any]:
    experiments, cache = bench.parts.experiments, bench.experiment.cache
    episodes = {arm.name: episode for arm, episode in pieces.items() if isinstance(arm, Arm)}
    if len(experiments) > 1 and bench.experiment.replays.runs and bench.experiment.reference.caches:
        shared: dict[bytes, Any] = {}
        experiments = [replace(experiment, shared_returns=shared) for experiment in experiments]
    if cache:
        cache.reused = cache.stored = 0
    chosen: dict[bytes, Route] = {}
    for lineup, experiment in zip(lineups, experiments, strict=True):
        own, ideal = (
            {
                budget: pieces[work]
                for budget in lineup.budgets
                if (work := _Searching(lineup.planner, budget, is_ideal)) in pieces
            }
            for is_ideal in (False, True)
        )
        search, ideals = (
            CaseSearch(experiment, case, own),
            {budget: pool.returned for budget, pool in ideal.items()},
        )
        if lineup.on_reference and experiment.planner.nested:
            ideals = ideal_plans(experiment, case, lineup.budgets, search.executions)
        elif experiment.planner.nested:
            search.execute_runners_up()
        episodes |= (found := measure.episodes_of(search, lineup, ideals))
        plans = (
            episode.trace[ACTIONS]
            for arm, episode in found.items()
            if episode.steps and episode.trace and arm != lineup.baseline
        )
        chosen |= {plan.tobytes(): Route(plan) for plan in plans}
    return {
        "episodes": episodes,
        "routes": tuple(chosen.values()),
        "cached": (cache.reused, cache.stored) if cache else (0, 0),
    }


def _badness(record: Record) -> float:
    """The largest inversion. With none, the largest optimism ranks."""
    inversion, optimism = max(
        (measure.badness(episode) for episode in record.episodes.values() if "inversion" in episode.signals),
        default=(-2.0, -math.inf),
    )
    return inversion if inversion > 0 else math.atan(optimism) - 2


def _why_no_ideal(session: Session[Players], experiment: Experiment) -> str | None:
    """Why the same planner is not run on the reference in every case."""
    search, budget = experiment.search, experiment.search.budgets[-1]
    if experiment.model.has_value:
        return "A terminal value pays beyond the horizon, so single plans on the reference are no yardstick."
    if experiment.criteria.sequential or (why_not := lookahead.obstacle(experiment)) or search.oracle:
        return (
            "Planning on the reference would spend real episodes."
            if experiment.criteria.sequential
            else why_not
        )
    steps, how = budget * search.horizon, "`--oracle` runs it all the same."
    if lookahead.is_batched(lookahead.as_model(experiment)):
        is_affordable = steps <= 10 * lookahead.IN_BATCHES * _MOST_STEPS
    elif lookahead.samples_alike(experiment) and experiment.planner.nested:
        return f"With both sides random, the planner on the reference could reuse none of its runs. {how}"
    else:
        is_affordable = budget <= _MOST_PLANS or steps <= _MOST_STEPS
    if is_affordable and session.fitting(case_cost(experiment, True).real_steps) < (
        experiment.criteria.cases or FIRST_LOOK
    ):
        is_affordable = False
        session.leave_out("the same planner on the reference, which is the usual yardstick")
    return None if is_affordable else f"The planner on the reference would take {steps:,} steps a case. {how}"


def _why_too_dear(session: Session[Players], loops: Sequence[Lineup]) -> str | None:
    cost = Cost.total([loop.arm("reference").cost(session.bench) for loop in loops])
    cases, search = session.job.criteria.cases or FIRST_LOOK, session.job.search
    if session.fitting(cost.real_steps, 0.5) < cases:
        session.leave_out("whole episodes of the planner on the reference")
    elif cases * cost.effort <= lookahead.MOST_REFERENCE_STEPS or search.oracle:
        return None
    return (
        f"Planning on the reference would take {cases * cost.real_steps:,.0f} of its steps, past those that "
        "run "
        "unasked. Lower the largest budget, the cases or the episode's steps, or set oracle."
    )


def _later(experiment: Experiment, first: Lineup) -> list[Lineup]:
    """Episodes under the planner's own control, a plan at a time, with a small budget for each."""
    if isinstance(experiment.model, FromSeeds) or lookahead.obstacle(experiment):
        return []  # it cannot begin in the middle of an episode, or has nothing to be held against there
    most = first.every * (_LEGS if experiment.reference.restores else _REPLAYED_LEGS)
    steps, budget = min(experiment.length(most), most), min(first.budgets[-1], _LATER_BUDGET)
    if isinstance(experiment.planner, OwnPlanner):  # it may take no other budgets
        budget = max((size for size in first.budgets if size <= budget), default=first.budgets[0])
    later = replace(first, budgets=(budget,), steps=steps, on_reference=True, prefix=first.prefix + LATER)
    return [later] if steps > first.steps else []


def _later_states(lineup: Lineup, sides: Sides, session: Session[Players], table: Table) -> Iterator[Round]:
    if probes.is_due(table):
        cases = range(len(table.records)) if sides.has_value else probes.first_cases(table)
        yield round_of(
            "Trying later states",
            session.bench,
            lineup.arms(session.bench.parts.experiments[lineup.planner]),
            cases,
        )


def _untested_value(setup: Setup, session: Session[Players], table: Table) -> Iterator[Round]:
    experiment = session.bench.parts.experiments[0]
    is_tested = any(lineup.prefix.endswith(LATER) for lineup in setup.lineups)
    if (
        setup.sides.has_value
        and not is_tested
        and experiment.length(2 * experiment.search.horizon) > experiment.search.horizon
    ):
        cause = "the terminal value chooses the plans, and could not be tested over whole episodes"
        table.obstacles.append(
            Obstacle("value", cause, "`wmaudit agent` judges the terminal value over whole episodes.")
        )
    return iter(())


def _untested_dynamics(lineup: Lineup, session: Session[Players], table: Table) -> Iterator[Round]:
    return dependence.untested_dynamics([lineup.audited], session, table)


def _on_reference(lineup: Lineup, sides: Sides, session: Session[Players], table: Table) -> Iterator[Round]:
    """Where it was too dear to run unasked, it runs once nothing else stands in the way of a pass."""
    experiment, verdict = session.bench.parts.experiments[lineup.planner], table.verdict
    steps = (
        lookahead.steps_of_runs(experiment, 1, 1, length=lineup.steps)
        * lineup.budgets[-1]
        * lookahead.reference_draws(experiment)
    )
    is_all_that_lacks = {obstacle.name for obstacle in verdict.obstacles} == {
        "no-yardstick"
    } and not verdict.ground
    is_affordable = len(table.records) * steps <= rounds.MOST_EFFORT and not lookahead.obstacle(experiment)
    if (
        is_all_that_lacks
        and is_affordable
        and (len(table.records) >= 59 or table.criteria.tolerance)
        and not sides.has_value
    ):
        yield Round(
            "Planning on the reference",
            (),
            range(len(table.records)),
            partial(_ideal, lineup),
            Cost(steps, steps),
        )


def _ideal(lineup: Lineup, bench: Bench[Players], case: int, _: Pieces) -> dict[str, Any]:
    experiment, budget = bench.parts.experiments[lineup.planner], lineup.budgets[-1]
    executions = Executions(experiment, experiment.case(case))
    if experiment.planner.nested:
        plan = ideal_plans(experiment, case, [budget], executions)[budget]
    else:
        plan = _Searching(lineup.planner, budget, True)(bench, range(case, case + 1))[0].returned
    return {"episodes": {lineup.name("reference"): measure.executed(executions, plan)}}
