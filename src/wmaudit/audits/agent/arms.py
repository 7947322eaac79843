"""An agent audit as a study: who acts in each case, and their episodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from wmaudit.agents.base import Agent, RealEpisodes, Routine
from wmaudit.agents.following import Following
from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent.promises import Ledger, course_of
from wmaudit.audits.agent.records import BASELINE, GIVEN, CaseResult, Collection, Played, searching
from wmaudit.checks import conventions
from wmaudit.checks.conventions.noise import NORMAL
from wmaudit.core.cases import Case
from wmaudit.core.checks import Check, skipped
from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import TRIAL_EPISODE, Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.lookahead import as_model, is_batched
from wmaudit.experiment.predictions import scores_whole_plans
from wmaudit.experiment.records import Route
from wmaudit.experiment.settings import MOST_STEPS
from wmaudit.experiment.study import Pieces, Study
from wmaudit.planners.base import Planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.noise import layers
from wmaudit.simulators.outcomes import RETURN, Outcome


@dataclass(frozen=True)
class Arms:
    """`agents` makes each arm's agent. Any agent will do, so long as it follows `Agent`."""

    experiment: Experiment
    steps: int
    agents: dict[str, Callable[[], Agent]]

    @property
    def why_no_promise(self) -> str | None:
        if not self.experiment.model.has_unit:
            return "The model's scores have no unit."
        if scores_whole_plans(self.experiment.model) and not self.experiment.outcome.is_return:
            return "The model's scores stand for another outcome than the return."
        return None

    def together(self, arm: str, cases: int) -> int:
        """How many episodes advance together. A dear arm is halved, so that workers can share it."""
        agent, experiment = self.agents[arm](), self.experiment
        if not isinstance(agent, Replanning) or (
            arm.startswith("reference") and not is_batched(experiment, objective_of(experiment))
        ):
            return 1
        most = -(-cases // 2) if agent.budget > sum(experiment.settings.budgets) / 3 else cases
        return max(min(experiment.episodes_in_a_batch(agent.budget, self.steps), most), 1)


@dataclass(frozen=True, kw_only=True)
class AgentJob(Job[Arms]):
    planner: Planner
    rival: Any = None  # the baseline: a policy, or an action to hold
    yardstick: Any = None

    def parts(self, experiment: Experiment) -> Arms:
        experiment = experiment.with_planner(self.planner)
        agents = {BASELINE: _fixed(experiment, "baseline", self.rival)}
        if is_policy(self.yardstick):
            agents[GIVEN] = _fixed(experiment, "yardstick", self.yardstick)
        steps = _steps(experiment)
        mpc = experiment.replanning(steps)
        mpc = replace(mpc, stops_at_end=mpc.takes_shorter_plans(experiment.cold.start(0)))
        ideal = replace(mpc, model=as_model(experiment, objective_of(experiment)))
        for budget in self.settings.budgets:
            agents[searching("model", budget)] = partial(replace, mpc, budget=budget)
            agents[searching("reference", budget)] = partial(replace, ideal, budget=budget)
        return Arms(experiment, steps, agents)

    def own_control(self, parts: Arms, root: int) -> Agent:
        return replace(parts.experiment.replanning(0), root=root, stops_at_end=False)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {
            "model": (self.model,),
            "planner": (self.planner,) * isinstance(self.planner, OwnPlanner),
            "baseline": (self.rival,) * (self.rival is not None),
            "yardstick": (self.yardstick,) * is_policy(self.yardstick),
        }


def is_policy(given: Any) -> bool:
    return not (given is None or isinstance(given, str | Real | list | tuple | np.ndarray))


def objective_of(experiment: Experiment) -> Outcome:
    """What the agent's planner maximises."""
    is_own = scores_whole_plans(experiment.model) and not experiment.outcome.is_return
    return experiment.outcome if is_own else Outcome(RETURN, experiment.settings.discount)


def _fixed(experiment: Experiment, name: str, given: Any) -> Callable[[], Agent]:
    if is_policy(given):
        return partial(Following, experiment.actor(name, given), experiment.settings.seed)
    return partial(Routine, experiment.baseline if given is None else experiment.declared.as_plan(given))


def _steps(experiment: Experiment) -> int:
    settings, reference = experiment.settings, experiment.reference
    wrappers = [
        layer for layer in layers(reference.environment) if isinstance(layer, gymnasium.wrappers.TimeLimit)
    ]
    limit = min((layer._max_episode_steps for layer in wrappers), default=reference.time_limit)
    if limit is None and settings.episode_steps is None:  # it may still stop by itself
        trial = RealEpisodes([reference], [Case(0)], [0], TRIAL_EPISODE, ends_at_limit=True)
        limit = trial.under(Routine(experiment.baseline))[0].truncated_after
    left = MOST_STEPS + 1 if limit is None else limit - (settings.warm_up or 0)
    if left < 1:
        raise InputError(f"warm_up must be below the reference's time limit of {limit:,} steps.")
    if (steps := min(left, settings.episode_steps or left)) > MOST_STEPS:
        raise InputError(
            f"The reference has no time limit of at most {MOST_STEPS:,} steps, so an episode might "
            "never end. "
            "Give episode_steps, or --episode-steps."
        )
    return int(steps)


@dataclass(frozen=True)
class Playing:
    arm: str

    def __call__(self, bench: Bench[Arms], cases: range) -> list[Played]:
        return [played for played, _ in self.with_runs(bench.parts, cases)]

    def with_runs(self, arms: Arms, cases: range) -> list[tuple[Played, Trajectory]]:
        experiment, agent, ledger = arms.experiment, arms.agents[self.arm](), None
        is_audited = self.arm == searching("model", experiment.settings.budgets[-1])
        if isinstance(agent, Replanning) and self.arm.startswith("model") and not arms.why_no_promise:
            ledger = Ledger(experiment, len(cases), branches=is_audited)
            agent = replace(agent, watch=ledger.watch)
        episodes, found = experiment.whole_episodes(cases, arms.steps), []
        for row, (run, history) in enumerate(zip(episodes.under(agent), episodes.histories, strict=True)):
            if isinstance(agent, Following) and not agent.is_finite:
                run = replace(run, rewards=np.full_like(run.rewards, np.nan))
            promise, course = ledger.settled(row, run, history) if ledger else (None, course_of(run, history))
            earned = experiment.outcome(run), run.total(experiment.outcome.discount)
            played = Played(
                *earned, run.steps, bool(run.terminated.any()), promise, course if is_audited else None
            )
            found.append((played, run))
        return found


def study_of(collection: Collection, arms: Arms) -> Study:
    def shared(cases: int) -> dict[Playing, int]:
        # The dearest come first, so that workers finish together.
        return {Playing(arm): arms.together(arm, cases) for arm in reversed(collection.setup.arms)}

    parts = "Running episodes", collection, _measure, shared(len(collection.cases)), _check
    return Study(
        *parts, survives_failures=True, outcomes=_outcomes, badness=collection.shortfall, shared_among=shared
    )


def _outcomes(record: CaseResult) -> list[float]:
    return [played.outcome for played in record.arms.values()]


def _measure(bench: Bench[Arms], case: int, played: Pieces, _: None) -> dict[str, Any]:
    routes = [Route(each.course.actions[-each.steps :]) for each in played.values() if each.course]
    return {"arms": {work.arm: each for work, each in played.items()}, "routes": routes}


def _check(experiment: Experiment) -> list[Check]:
    """Briefly, since no verdict rests on them. They run single plans, and a tolerance is for episodes."""
    experiment = replace(experiment, settings=replace(experiment.settings, tolerance=None))
    checks = conventions.checks_of(experiment, briefly=True)
    return [skipped("noise", NORMAL) if check.name == "noise" else check for check in checks]
