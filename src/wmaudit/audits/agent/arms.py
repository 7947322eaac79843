"""Who acts in each case of an agent audit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from wmaudit.agents.base import Agent, RealEpisodes, Routine
from wmaudit.agents.black_box import BlackBox, Deciding
from wmaudit.agents.following import Following
from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent.records import BASELINE, GIVEN, searching
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import TRIAL_EPISODE, Experiment
from wmaudit.experiment.job import Job
from wmaudit.experiment.lookahead import as_model, is_batched
from wmaudit.experiment.predictions import scores_whole_plans
from wmaudit.experiment.settings import MOST_STEPS
from wmaudit.models.unseen import Unseen
from wmaudit.planners.base import Planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.space import PlanSpace
from wmaudit.planners.tree import PUCT
from wmaudit.simulators.noise import layers
from wmaudit.simulators.outcomes import RETURN, Outcome


@dataclass(frozen=True)
class Arms:
    """`agents` makes each arm's agent. Any agent will do, so long as it follows `Agent`."""

    experiment: Experiment
    steps: int
    agents: dict[str, Callable[[], Agent]]

    @property
    def audited(self) -> str:
        return searching("model", self.experiment.settings.budgets[-1])

    @property
    def why_no_promise(self) -> str | None:
        if isinstance(self.experiment.model, Unseen):
            return None
        if not self.experiment.model.has_unit:
            return "The model's scores have no unit."
        if scores_whole_plans(self.experiment.model) and not self.experiment.outcome.is_return:
            return "The model's scores stand for another outcome than the return."
        return None

    def together(self, arm: str, cases: int) -> int:
        """How many episodes advance together. A dear arm is halved, so that workers can share it."""
        agent, experiment = self.agents[arm](), self.experiment
        if isinstance(agent, Deciding) and agent.box.is_batched:
            # Rows of a batch are shown their histories in step.
            is_even = not (experiment.settings.warm_up or experiment.reference.logs)
            return min(experiment.side_by_side(self.steps, from_first=True), cases) if is_even else 1
        if isinstance(agent, Routine) and experiment.reference.lane:
            return min(experiment.side_by_side(self.steps, from_first=True), cases)
        if not isinstance(agent, Replanning) or (
            arm.startswith("reference") and not is_batched(experiment, objective_of(experiment))
        ):
            return 1
        # A tree or a batch of lanes takes hardly longer for more episodes.
        is_dear = agent.budget > sum(experiment.settings.budgets) / 3
        is_halved = is_dear and not (isinstance(agent.planner, PUCT) or experiment.reference.lane)
        size = experiment.episodes_in_a_batch(agent.budget, self.steps, from_first=True)
        return max(min(size, -(-cases // 2) if is_halved else cases), 1)


@dataclass(frozen=True, kw_only=True)
class AgentJob(Job[Arms]):
    rival: Any = None  # the baseline: a policy, or an action to hold
    yardstick: Any = None

    def parts(self, experiment: Experiment) -> Arms:
        agents = {BASELINE: _fixed(experiment, "baseline", self.rival)}
        if is_policy(self.yardstick):
            agents[GIVEN] = _fixed(experiment, "yardstick", self.yardstick)
        return Arms(experiment, _steps(experiment), agents)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {
            "baseline": (self.rival,) * (self.rival is not None),
            "yardstick": (self.yardstick,) * is_policy(self.yardstick),
        }


@dataclass(frozen=True, kw_only=True)
class MPCJob(AgentJob):
    planner: Planner

    def parts(self, experiment: Experiment) -> Arms:
        arms = super().parts(experiment := experiment.with_planner(self.planner))
        mpc = experiment.replanning(arms.steps)
        mpc = replace(mpc, stops_at_end=mpc.takes_shorter_plans(experiment.cold.start(0)))
        ideal = replace(
            mpc, model=as_model(experiment, objective_of(experiment)), guide=experiment.model.stepping
        )
        for budget in self.settings.budgets:
            arms.agents[searching("model", budget)] = partial(replace, mpc, budget=budget)
            arms.agents[searching("reference", budget)] = partial(replace, ideal, budget=budget)
        return arms

    def own_control(self, parts: Arms, root: int) -> Agent:
        return replace(parts.experiment.replanning(0), root=root, stops_at_end=False)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        own = {"model": (self.model,), "planner": (self.planner,) * isinstance(self.planner, OwnPlanner)}
        return own | super().users_code()


@dataclass(frozen=True, kw_only=True)
class OwnAgentJob(AgentJob):
    """The agent is called only within a case, so that one that raises or hangs costs no other."""

    agent: Any  # a `BlackBox`, or a policy
    own_budgets: tuple[float | None, ...]

    def parts(self, experiment: Experiment) -> Arms:
        arms, root = super().parts(experiment), self.settings.seed
        if not isinstance(self.agent, BlackBox):
            arms.agents[arms.audited] = _fixed(experiment, "agent", self.agent)
            return arms
        experiment.reference.show_goal()
        for number, budget in enumerate(self.own_budgets, 1):
            arms.agents[searching("model", number)] = partial(
                Deciding,
                self.agent,
                experiment.declared,
                budget,
                root,
                bool(experiment.reference.global_sources),
            )
        return arms

    def searched(self, declared: PlanSpace) -> PlanSpace:
        """Only trial runs are drawn from it, so an unbounded box needs no bounds."""
        return declared.searched(self.action_bounds or declared.bounds_for_trials())

    def own_control(self, parts: Arms, root: int) -> Agent:
        agent = parts.agents[parts.audited]()
        assert isinstance(agent, Deciding | Following)
        return replace(agent, root=root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {"agent": (getattr(self.agent, "make", self.agent),)} | super().users_code()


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
