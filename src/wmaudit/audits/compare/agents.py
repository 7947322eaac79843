"""Several agents, each in any form that `audit_agent` takes, as one job."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wmaudit.agents.base import Agent
from wmaudit.agents.black_box import BlackBoxAgent
from wmaudit.agents.forms import MPC
from wmaudit.agents.replanning import Replanning
from wmaudit.core.errors import InputError, naming, renaming
from wmaudit.core.stored import Json
from wmaudit.experiment.agent_job import BUDGETS, AgentJob, settings_of
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.handover import Recipe
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.lineups import Players
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Task
from wmaudit.experiment.signatures import for_new_episodes
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.selection import BASELINE
from wmaudit.models.calls import UserFunction
from wmaudit.models.constraints import Constraints
from wmaudit.offline.estimates import Entry, Field
from wmaudit.offline.opening import Opened
from wmaudit.offline.study import estimated, with_planner
from wmaudit.planners.space import PlanSpace
from wmaudit.report.report import Handover
from wmaudit.simulators.fingerprint import Opaque, fingerprint

MOST_AGENTS = 200

ByName = dict[str, Players]


@dataclass(frozen=True, kw_only=True)
class AgentsJob(Job[ByName]):
    """It opens the reference for the agent that plans furthest, whose planner is also a log's yardstick."""

    jobs: Mapping[str, AgentJob]

    @classmethod
    def of(
        cls, agents: Mapping[str, Any], budget: int | None, task: Task, criteria: Criteria, baseline: Any
    ) -> "AgentsJob":
        jobs = {}
        for name, agent in agents.items():
            with renaming("agent", f"agent {name!r}"):
                job = AgentJob.of(agent, BUDGETS, task, criteria, rival=baseline)
                if largest := (job.own_budgets or job.search.budgets)[-1]:
                    job = AgentJob.of(agent, [budget or largest], task, criteria, rival=baseline)
                jobs[name] = replace(job, label=name)
        label = max(jobs, key=lambda name: (bool(jobs[name].planner), jobs[name].search.horizon))
        return cls(
            model=jobs[label].model,
            task=task,
            search=jobs[label].search,
            criteria=criteria,
            label=label,
            jobs=jobs,
            planned=_all_constraints(jobs, are_held_to=task.constraints is None),
        )

    def searched(self, declared: PlanSpace) -> PlanSpace:
        return self.jobs[str(self.label)].searched(declared)

    def parts(self, experiment: Experiment) -> ByName:
        found = {}
        for name, job in self.jobs.items():
            with naming(name):
                own = experiment.shortened(min(job.search.horizon, self.search.horizon))
                own = replace(own, space=job.searched(own.declared), planned=job.planned)
                own = replace(own, search=job.search) if job.planner else own
                found[name] = job.parts(own.with_model(job.model))
        return found

    def own_control(self, parts: ByName, root: int) -> Agent:
        return self.jobs[str(self.label)].own_control(parts[str(self.label)], root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {"agent": tuple(job.users_code() for job in self.jobs.values())}


def _all_constraints(jobs: Mapping[str, AgentJob], *, are_held_to: bool) -> Constraints:
    """Join the agents' own. If all are held to those, a name must mean one thing."""
    found: dict[str, tuple[str, UserFunction | None]] = {}
    for agent, job in jobs.items():
        for name, function in job.planned.functions.items():
            first, other = found.setdefault(name, (agent, function))
            if are_held_to and not _is_same(function, other):
                raise InputError(
                    f"The agents {first!r} and {agent!r} plan under different constraints that are both "
                    f"named {name!r}. Say which all are held to, with constraints= or --constraints."
                )
    return Constraints({name: function for name, (_, function) in found.items()})


def _is_same(*functions: UserFunction | None) -> bool:
    one, other = (function and function._function for function in functions)
    with suppress(Opaque):
        return one is other or fingerprint((one,)) == fingerprint((other,))
    return False


def entered(session: Session[ByName], audit: str) -> tuple[dict[str, Arm], Json]:
    """Open the stored run. Return the arms, the baseline last, and the settings of the first planner."""
    job, parts = session.job, session.bench.parts
    assert isinstance(job, AgentsJob)
    arms, settings = {}, {}
    for name, own in job.jobs.items():
        lineup = own.lineup(experiment := parts[name].experiments[0])
        settings[name] = settings_of(own, experiment, lineup)
        # Only an audited agent of the user's is checked for what it keeps between episodes.
        arms[name] = Arm(name, "rival" if own.planner else "audited", partial(_of, name, lineup.arm("model")))
    session.resume(audit, agents=settings)
    first = job.jobs[label := str(job.label)].lineup(parts[label].experiments[0])
    return arms | {BASELINE: Arm(BASELINE, "baseline", partial(_of, label, first.arm("baseline")))}, settings[
        label
    ]


def _of(name: str, arm: Arm, bench: Bench[ByName]) -> Controller:
    """The agents share no model that could say how easy a start is."""
    return replace(arm.make(replace(bench, parts=bench.parts[name])), label=name, control=None)  # type: ignore[arg-type]


def against_log(agents: Mapping[str, Any], log: Opened, session: Session[ByName]) -> Json:
    (arms, own), bench = entered(session, "compare"), session.bench
    entries = [Entry(name, players.experiments[0]) for name, players in bench.parts.items()]
    field, yardstick = with_planner(Field(entries, baseline=BASELINE), arms[str(session.job.label)], bench)
    work = round_of("Comparing", bench, [yardstick, *arms.values()])
    stored = estimated(session, "compare", own, log, field, work)
    session.handover = handed_back(agents[stored["choice"]], arms[stored["choice"]].make(bench))
    return stored


def handed_back(given: Any, played: Controller) -> Handover:
    """An `MPC` comes back with the budget that it had. Any other agent is the user's to keep."""
    if not (isinstance(given, MPC) and isinstance(agent := played.agent, Replanning)):
        return Handover(given, {})
    recipe = Recipe.of(played.experiment, agent, model=f"the model of {played.label}")
    return recipe.handed_over(recipe.around(played.experiment.source, agent.planner, agent.constraints), None)


def promise_of(controller: Controller) -> float:
    """Return what an agent expects of an episode from the first start, or NaN. That takes no real step."""
    experiment, agent = controller.experiment.cold, for_new_episodes(controller.agent)
    start, rng = experiment.start(0), experiment.rng(0, "promise")
    with naming(controller.label):
        if isinstance(agent, BlackBoxAgent):
            with agent.acting([start.origin]) as act:
                act(0, {0: start})
            return agent.chosen[0][0].value
        if not (isinstance(agent, Replanning) and experiment.model.has_unit):
            return math.nan
        search = agent if agent.end is None else agent.shortened(agent.end)
        plans = search.plans(0, [start], experiment.baseline[None, :0], rng)
        score = float(agent.model.score(start, plans, rng)[0])
    return score if experiment.model.has_value else score * experiment.search.plans_in(controller.steps)
