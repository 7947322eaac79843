"""The forms in which users give an agent, each as the job that audits it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from wmaudit.agents.base import Agent, FixedPlan
from wmaudit.agents.black_box import BlackBox, BlackBoxAgent
from wmaudit.agents.forms import MPC, Policy
from wmaudit.agents.policies import PolicyAgent
from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Job
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.models.calls import is_torch_module, name_of, signature_of
from wmaudit.models.forms import ModelForm
from wmaudit.models.scorers import Unseen
from wmaudit.planners import planner_from
from wmaudit.planners.adapters import OwnPlanner
from wmaudit.planners.base import Planner
from wmaudit.planners.search import MOST_BUDGETS, Search
from wmaudit.planners.space import PlanSpace
from wmaudit.planners.tree import PUCT

BUDGETS = (8, 32, 128)
_TRIAL_HORIZON = 25
_OBSERVATIONS = ("obs", "observation", "observations", "state")  # as a first parameter, these mark a policy


@dataclass(frozen=True, kw_only=True)
class AgentJob(Job[Players]):
    """The user's own agent is called only within a case, so that one that raises or hangs costs no other."""

    planner: Planner | None = None  # of an MPC
    agent: Any = None  # or else a `BlackBox`, or a policy
    own_budgets: tuple[float | None, ...] | None = None
    rival: Any = None  # the baseline: a policy, or an action to hold
    yardstick: Any = None

    @classmethod
    def of(cls, agent: Any, budgets: Any, task: Task, criteria: Criteria, **others: Any) -> "AgentJob":
        if isinstance(others.get("rival"), str):
            raise InputError(f"baseline must be a policy or an action, not {others['rival']!r}.")
        if isinstance(agent, MPC):
            budgets = (
                [*(size for size in BUDGETS if size < agent._budget), agent._budget]
                if budgets is BUDGETS
                else budgets
            )
            search = agent._search(budgets, task.discount)
            task = task.but(action_bounds=agent._bounds) if task.action_bounds is None else task
            return cls(
                model=agent._model,
                planner=planner_from(agent._planner),
                planned=agent._constraints,
                task=task,
                search=search,
                criteria=criteria,
                **others,
            )
        if isinstance(agent, ModelForm):
            raise InputError("agent is a model. To plan on it, give wmaudit.MPC(model).")
        bound = agent if _acts_on_observations(agent) else BlackBox(agent)
        name = bound.name if isinstance(bound, BlackBox) else getattr(agent, "__name__", name_of(agent))
        takes_budget = isinstance(bound, BlackBox) and bound.takes_budget
        own = _own_budgets(None if budgets is BUDGETS and not takes_budget else budgets)
        if own != (None,) and not takes_budget:
            raise InputError(f"The agent {name} takes no budget, so leave budgets out.")
        search = Search(horizon=_TRIAL_HORIZON, budgets=range(1, len(own) + 1), discount=task.discount)
        return cls(
            model=Unseen(name),
            agent=bound,
            own_budgets=own,
            task=task,
            search=search,
            criteria=criteria,
            **others,
        )

    def lineup(self, experiment: Experiment) -> Lineup:
        """Return the arms, with no planner on the reference yet. A number as yardstick follows `costs`."""
        level = (
            float(self.yardstick) * (-1 if self.task.costs else 1)
            if isinstance(self.yardstick, Real)
            else None
        )
        return Lineup(
            self.search.budgets,
            experiment.length(),
            self.search.replan_every or 1,
            has_given=is_policy(self.yardstick),
            level=level,
            own_budgets=self.own_budgets,
            counted="simulation" if isinstance(self.planner, PUCT) else "plan",
        )

    def parts(self, experiment: Experiment) -> Players:
        experiment = experiment.with_planner(self.planner) if self.planner else experiment
        lineup, given = self.lineup(experiment), dict[str, Agent]()
        if self.rival is not None:
            given[lineup.baseline] = _fixed(experiment, "baseline", self.rival)
        if lineup.has_given:
            given[lineup.name("given")] = _fixed(experiment, "yardstick", self.yardstick)
        if isinstance(self.agent, BlackBox):
            experiment.reference.show_goal()
            takes_turns = bool(experiment.reference.global_generators)
            for budget in lineup.budgets:
                agent = BlackBoxAgent(
                    self.agent, experiment.declared, lineup.given(budget), self.task.seed, takes_turns
                )
                given[lineup.name("model", budget)] = replace(agent, label=self.label)
        elif not self.planner:
            given[lineup.audited] = _fixed(experiment, self.label or "agent", self.agent)
        return Players([experiment], given)

    def searched(self, declared: PlanSpace) -> PlanSpace:
        """Return the box to search. The user's own agent needs it only for trials, so it may be unbounded."""
        return declared.searched(
            self.task.action_bounds or (None if self.planner else declared.bounds_for_trials())
        )

    def own_control(self, parts: Players, root: int) -> Agent:
        agent: Any = parts.experiments[0].replanning(None) if self.planner else [*parts.given.values()][-1]
        return replace(agent, root=root)  # type: ignore[no-any-return]

    @property
    def is_reusable(self) -> bool:
        return not self.criteria.sequential

    def users_code(self) -> dict[str, tuple[object, ...]]:
        own = {
            "model": (self.model,),
            "planner": (self.planner,) if isinstance(self.planner, OwnPlanner) else (),
        }
        return {
            **(own if self.planner else {"agent": (getattr(self.agent, "make", self.agent),)}),
            "baseline": () if self.rival is None else (self.rival,),
            "yardstick": (self.yardstick,) if is_policy(self.yardstick) else (),
        }


def settings_of(job: AgentJob, experiment: Experiment, lineup: Lineup) -> Json:
    def shown(given: Any) -> Any:
        return getattr(given, "__name__", name_of(given)) if is_policy(given) else given

    of_mpc = {
        "planner": experiment.planner.name,
        "planner_is_built_in": not isinstance(experiment.planner, OwnPlanner),
        **{name: getattr(job.search, name) for name in ("horizon", "replan_every", "repeats")},
        "plan_discount": job.search.discount,
    }
    return {
        "model": experiment.model.name,
        **(of_mpc if job.planner else dict.fromkeys(of_mpc)),
        "budgets": job.own_budgets or job.search.budgets,
        "episode_steps": lineup.steps,
        "baseline": shown(experiment.baseline[0] if job.rival is None else job.rival),
        "yardstick": shown(job.yardstick),
    }


def is_policy(given: Any) -> bool:
    return not (given is None or isinstance(given, str | Real | list | tuple | np.ndarray))


def _fixed(experiment: Experiment, name: str, given: Any) -> Agent:
    if is_policy(given):
        return PolicyAgent(experiment.actor(name, given), experiment.task.seed)
    return FixedPlan(experiment.declared.as_plan(given))


def _acts_on_observations(agent: Any) -> bool:
    if (
        isinstance(agent, Policy)
        or is_torch_module(agent)
        or (hasattr(agent, "predict") and not isinstance(agent, type))
    ):
        return True
    with suppress(TypeError, ValueError):
        return next(iter(signature_of(agent).parameters), None) in _OBSERVATIONS
    return False


def _own_budgets(given: Any) -> tuple[float | None, ...]:
    """Check and sort the budgets of the user's own agent, which are any numbers from 0 on."""
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        raise InputError(f"budgets must be a list of numbers, such as [1, 4, 16], or None, not {given!r}.")
    budgets = [None] if given is None else list(given)
    if len(budgets) == 1 and budgets[0] is None:
        return (None,)
    numbers = {real("Each of the budgets", budget): budget for budget in budgets}
    if not 1 <= len(numbers) <= MOST_BUDGETS:
        raise InputError(f"Give from 1 to {MOST_BUDGETS} budgets, not {len(numbers)}.")
    return tuple(
        int(budget) if isinstance(budget, Integral) else size for size, budget in sorted(numbers.items())
    )
