"""Several agents, each in any form that `audit_agent` takes, against a log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wmaudit.agents.base import Agent
from wmaudit.agents.forms import MPC
from wmaudit.core.errors import naming
from wmaudit.core.stored import Json
from wmaudit.experiment.agent_job import AgentJob, settings_of
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.lineups import Players
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.models.constraints import Constraints
from wmaudit.offline.estimates import Entry, Field
from wmaudit.offline.opening import Opened
from wmaudit.offline.study import estimated, with_planner
from wmaudit.report.report import Handover

MOST_AGENTS = 200
_BASELINE = " baseline"


@dataclass(frozen=True, kw_only=True)
class AgentsJob(Job[dict[str, Players]]):
    """It opens the reference for the agent that plans furthest, whose planner is also the yardstick's."""

    jobs: Mapping[str, AgentJob]

    @classmethod
    def of(
        cls, agents: Mapping[str, Any], budget: int, task: Task, criteria: Criteria, baseline: Any
    ) -> "AgentsJob":
        jobs = {}
        for name, agent in agents.items():
            with naming(name):
                job = AgentJob.of(
                    agent, [budget] if isinstance(agent, MPC) else None, task, criteria, rival=baseline
                )
                jobs[name] = job
        label = max(jobs, key=lambda name: (bool(jobs[name].planner), jobs[name].search.horizon))
        first = jobs[label]
        limits = {name: limit for job in jobs.values() for name, limit in job.planned.functions.items()}
        return cls(
            model=first.model,
            task=task,
            search=first.search,
            criteria=criteria,
            label=label,
            jobs=jobs,
            planned=Constraints(limits),
        )

    def parts(self, experiment: Experiment) -> dict[str, Players]:
        found = {}
        for name, job in self.jobs.items():
            with naming(name):
                own = replace(
                    experiment.shortened(min(job.search.horizon, self.search.horizon)), search=job.search
                )
                own = (
                    replace(own, space=job.searched(own.declared))
                    if job.planner
                    else replace(own, search=self.search)
                )
                found[name] = job.parts(replace(own, planned=job.planned).with_model(job.model))
        return found

    def own_control(self, parts: dict[str, Players], root: int) -> Agent:
        return self.jobs[str(self.label)].own_control(parts[str(self.label)], root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {"agent": tuple(job.users_code() for job in self.jobs.values())}


def against_log(agents: Mapping[str, Any], log: Opened, session: Session[dict[str, Players]]) -> Json:
    job, bench = session.job, session.bench
    assert isinstance(job, AgentsJob)
    label = str(job.label)
    experiments = {name: players.experiments[0] for name, players in bench.parts.items()}
    lineups = {name: own.lineup(experiments[name]) for name, own in job.jobs.items()}
    settings = {name: settings_of(own, experiments[name], lineups[name]) for name, own in job.jobs.items()}
    session.resume("compare", agents=settings)
    arms = {
        name: Arm(name, "rival", partial(_of, name, lineup.arm("model"))) for name, lineup in lineups.items()
    }
    baseline = Arm(_BASELINE, "baseline", partial(_of, label, lineups[label].arm("baseline")))
    field = Field([Entry(name, own) for name, own in experiments.items()], baseline=_BASELINE)
    field, yardstick = with_planner(field, arms[label], bench)
    work = round_of("Comparing", bench, [yardstick, *arms.values(), baseline])
    stored = estimated(session, "compare", settings[label], log, field, work)
    session.handover = Handover(agents[stored["choice"]], {})
    return stored


def _of(name: str, arm: Arm, bench: Bench[dict[str, Players]]) -> Controller:
    return replace(arm.make(replace(bench, parts=bench.parts[name])), label=name)  # type: ignore[arg-type]
