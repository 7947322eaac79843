"""What each process prepares for a planner audit, which arms it can afford, and what a case costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wmaudit.agents.base import Agent
from wmaudit.audits.planner.search import plans_kept
from wmaudit.core.errors import InputError
from wmaudit.experiment import lookahead
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Job
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.rounds import Cost
from wmaudit.experiment.session import Session
from wmaudit.planners.adapters import OwnPlanner
from wmaudit.planners.base import Planner
from wmaudit.simulators.as_model import FromSeeds

CLOSED, OPEN, LATER = "closed loop ", "open loop ", "later "  # what a planner's further lineups are named
FIRST_LOOK = 60  # cases: the first round number that can clear a model, which takes 59
FEW_PROBES = 8
# A search on the reference runs unasked if it is small in either way, and so at most doubles a usual case.
_MOST_PLANS, _MOST_STEPS = 128, 4096
_LEGS, _REPLAYED_LEGS = 8, 4  # plans in an episode of the probe; fewer if each must first replay the others
_LATER_BUDGET = 16  # a later state that misleads the model misleads a small search too


@dataclass(frozen=True, kw_only=True)
class PlannerJob(Job[Players]):
    planners: Sequence[Planner]
    max_real_steps: int | None = None

    def parts(self, experiment: Experiment) -> Players:
        steps = min(experiment.length(self.search.horizon), self.search.horizon)
        if steps < self.search.horizon and not self.task.episode_steps:
            if not experiment.with_planner(self.planners[0]).takes_shorter_plans:
                raise InputError(
                    f"The reference's episodes end after {steps:,} steps, so give a horizon of no more."
                )
            experiment = experiment.shortened(steps)
        experiments = [experiment.by_outcome().with_planner(planner) for planner in self.planners]
        if self.max_real_steps and not self.criteria.sequential:
            usual = sum(case_cost(own, on_reference=False).real_steps for own in experiments)
            # Intervals are across cases, so many of them decide more than many plans in each.
            if 2 * usual * (self.criteria.cases or FIRST_LOOK) > self.max_real_steps:
                few = experiment.search.but(probes=FEW_PROBES)
                experiments = [replace(own, search=few) for own in experiments]
        return Players(experiments, {})

    def own_control(self, parts: Players, root: int) -> Agent:
        return replace(parts.experiments[0].replanning(None), root=root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        own = tuple(planner for planner in self.planners if isinstance(planner, OwnPlanner))
        return {"model": (self.model,), "planner": own}


def lineups_of(session: Session[Players]) -> tuple[list[Lineup], dict[str, str]]:
    """Return the sets of arms, first plans first, and by prefix why any has no planner on the reference."""
    firsts, further, why_not = [], [], {}
    for place, experiment in enumerate(session.bench.parts.experiments):
        search, prefix = experiment.search, f"planner {place} " if place else ""
        first = Lineup(
            search.budgets, search.horizon, search.horizon, prefix=prefix, planner=place, counted="candidate"
        )
        why_not[prefix] = _why_no_ideal(session, experiment)
        firsts.append(replace(first, on_reference=not why_not[prefix]))
        if search.replan_every:
            steps = experiment.length(None if experiment.reference.time_limit else search.horizon)
            opened = replace(first, budgets=search.budgets[-1:], steps=steps, prefix=prefix + OPEN)
            loops = replace(opened, every=search.replan_every, prefix=prefix + CLOSED), opened
            why_not[prefix + CLOSED] = lookahead.obstacle(experiment) or _why_too_dear(session, loops)
            further += [replace(loop, on_reference=not why_not[prefix + CLOSED]) for loop in loops]
        further += _later(experiment, first)
    return [*firsts, *further], {prefix: why for prefix, why in why_not.items() if why}


def case_cost(experiment: Experiment, on_reference: bool) -> Cost:
    search, nested = experiment.search, experiment.planner.nested
    scored = search.budgets[-1] if nested else sum(search.budgets)
    # A pool has about ln n leaders, and seldom more than twice as many. Its runners-up are run too.
    chosen = search.probes // 4 + 2 * math.log(scored) if nested else len(search.budgets) * plans_kept(search)
    runs = 1 + search.probes + chosen + (scored if search.oracle else 0)
    searched = scored if on_reference and not search.oracle else 0
    draws = len(experiment.noise_purposes(""))
    steps = lookahead.steps_of_runs(experiment, 1, 1, length=search.horizon) * draws
    effort = (runs + searched) * steps
    if lookahead.is_batched(lookahead.as_model(experiment)):  # a run that is recorded takes ten times as long
        effort = (10 * runs + searched) * steps / lookahead.IN_BATCHES
    imagined = scored * search.horizon * experiment.draws
    return Cost((runs + searched) * steps, effort + imagined / lookahead.IN_BATCHES)


def _why_no_ideal(session: Session[Players], experiment: Experiment) -> str | None:
    """Say why the same planner is not run on the reference in every case."""
    search, budget = experiment.search, experiment.search.budgets[-1]
    if experiment.model.has_value:
        return "A terminal value pays beyond the horizon, so single plans on the reference are no yardstick."
    if experiment.criteria.sequential:
        return "Planning on the reference would spend real episodes."
    if (why_not := lookahead.obstacle(experiment)) or search.oracle:
        return why_not
    steps, how = budget * search.horizon, "`--oracle` runs it all the same."
    if lookahead.is_batched(lookahead.as_model(experiment)):
        is_affordable = steps <= 10 * lookahead.IN_BATCHES * _MOST_STEPS
    elif lookahead.samples_alike(experiment) and experiment.planner.nested:
        return f"With both sides random, the planner on the reference could reuse none of its runs. {how}"
    else:
        is_affordable = budget <= _MOST_PLANS or steps <= _MOST_STEPS
    cases = experiment.criteria.cases or FIRST_LOOK
    if is_affordable and session.fitting(case_cost(experiment, on_reference=True).real_steps) < cases:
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
        "run unasked. Lower the largest budget, the cases or the episode's steps, or set oracle."
    )


def _later(experiment: Experiment, first: Lineup) -> list[Lineup]:
    """Return the arms for episodes under the planner's own control, with a small budget for each plan."""
    if isinstance(experiment.model, FromSeeds) or lookahead.obstacle(experiment):
        return []  # it cannot begin in the middle of an episode, or has nothing to be held against there
    most = first.every * (_LEGS if experiment.reference.restores else _REPLAYED_LEGS)
    steps, budget = min(experiment.length(most), most), min(first.budgets[-1], _LATER_BUDGET)
    if isinstance(experiment.planner, OwnPlanner):  # it may take no other budgets
        budget = max((size for size in first.budgets if size <= budget), default=first.budgets[0])
    later = replace(first, budgets=(budget,), steps=steps, on_reference=True, prefix=first.prefix + LATER)
    return [later] if steps > first.steps else []
