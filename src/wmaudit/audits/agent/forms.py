"""The forms in which users give an agent, each as the job that audits it."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any

from wmaudit.agents.black_box import BlackBox
from wmaudit.agents.mpc import MPC
from wmaudit.agents.policy import Policy
from wmaudit.audits.agent.arms import AgentJob, MPCJob, OwnAgentJob
from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.experiment.settings import MOST_BUDGETS, checked
from wmaudit.models.calls import name_of
from wmaudit.models.forms import ModelForm
from wmaudit.models.frameworks import is_torch_module
from wmaudit.models.unseen import Unseen
from wmaudit.planners.naming import planner_from

BUDGETS = (8, 32, 128)

_TRIAL_HORIZON = 25
_OBSERVATIONS = ("obs", "observation", "observations", "state")  # as a first parameter, these mark a policy


def job_for(given: dict[str, Any]) -> AgentJob:
    """From `audit_agent`'s arguments."""
    agent, discount = given["agent"], checked("discount", given["discount"])
    shared = {"outcome_discount": discount, "baseline": None, "rival": given["baseline"]}
    if not isinstance(agent, MPC):
        return OwnAgentJob.checked(given, **shared, **own_agent(agent, given["budgets"]))
    return MPCJob.checked(
        given,
        **agent._settings | {"replan_every": checked("replan_every", agent._settings["replan_every"])},
        **shared,
        model=agent._model,
        planner=planner_from(agent._planner),
        discount=discount if agent._discount is None else agent._discount,
    )


def own_agent(agent: Any, budgets: Any) -> dict[str, Any]:
    """The fields of its job."""
    if isinstance(agent, ModelForm):
        raise InputError("agent is a model. To plan on it, give wmaudit.MPC(model).")
    bound = agent if _is_policy(agent) else BlackBox(agent)
    name = bound.name if isinstance(bound, BlackBox) else getattr(agent, "__name__", name_of(agent))
    takes_budget = isinstance(bound, BlackBox) and bound.takes_budget
    own = _own_budgets(None if budgets is BUDGETS and not takes_budget else budgets)
    if own != (None,) and not takes_budget:
        raise InputError(f"The agent {name} takes no budget, so leave budgets out.")
    numbered = range(1, len(own) + 1)
    return {
        "agent": bound,
        "model": Unseen(name),
        "own_budgets": own,
        "budgets": numbered,
        "horizon": _TRIAL_HORIZON,
    }


def _is_policy(agent: Any) -> bool:
    if (
        isinstance(agent, Policy)
        or is_torch_module(agent)
        or (hasattr(agent, "predict") and not isinstance(agent, type))
    ):
        return True
    with suppress(TypeError, ValueError):
        return next(iter(inspect.signature(agent).parameters), None) in _OBSERVATIONS
    return False


def _own_budgets(given: Any) -> tuple[float | None, ...]:
    """Any numbers from 0 on. A larger one means more search."""
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        raise InputError(f"budgets must be a list of numbers, such as [1, 4, 16], or None, not {given!r}.")
    budgets = [None] if given is None else list(given)
    if len(budgets) == 1 and budgets[0] is None:
        return (None,)
    numbers = {real("Each of the budgets", each): each for each in budgets}
    if not 1 <= len(numbers) <= MOST_BUDGETS:
        raise InputError(f"Give from 1 to {MOST_BUDGETS} budgets, not {len(numbers)}.")
    return tuple(int(each) if isinstance(each, Integral) else size for size, each in sorted(numbers.items()))
