"""Each audit of a subject, through wmaudit's public API and with its default settings.

An agent audit skips its diagnosis, which changes no verdict.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import wmaudit
from wmaudit.models import LatentModel
from zoo.control import Controller
from zoo.truth import policy_returns
from zoo.world import noiseless

_TABLE_CASES = 300  # a table cannot go on in rounds, so it gets what an audit needs before it says clean


def _agent(subject, seed, **settings):
    world, model = subject.world, subject.model
    agent = wmaudit.MPC(
        _as_given(model),
        _planner_name(world),
        horizon=world.horizon,
        replan_every=world.replan_every,
        repeats=model.repeats,
    )
    # A sequential audit spends no real steps on planning, so it can clear only against a given yardstick.
    yardstick = world.weak_yardstick or (_ideal_policy(subject) if settings.get("sequential") else None)
    return _audit_agent(world, agent, yardstick, seed, **settings)


def _own_agent(subject, seed):
    def make(budget, rng):
        controller = Controller(subject.world, subject.model, int(budget))
        return lambda obs: controller(np.asarray(obs)[None], rng)[0]

    return _audit_agent(subject.world, make, subject.world.weak_yardstick or _ideal_policy(subject), seed)


def _audit_agent(world, agent, yardstick, seed, **settings):
    settings |= _common(world, seed) | _options(world, "budgets")
    return wmaudit.audit_agent(
        agent=agent, episode_steps=world.steps, yardstick=yardstick, diagnose=False, **settings
    )


def _ideal_policy(subject):
    """The same controller on the ideal model. None if that is a simulator, which needs a start's seed."""
    if not callable(subject.ideal.step):
        return None

    def act(obs, controller, rng):
        controller = controller or Controller(subject.world, subject.ideal, subject.agent_budget)
        return controller(np.asarray(obs)[None], rng)[0], controller

    return wmaudit.Policy(act, recurrent=True, batched=False)


def _planner(subject, seed, **settings):
    world = subject.world
    settings |= _common(world, seed) | world.options
    return wmaudit.audit_planner(model=_as_given(subject.model), horizon=world.horizon, **settings)


def _policies(subject, seed, **settings):
    world = subject.world
    return wmaudit.audit_policies(
        model=_step_function(subject.model),
        policies=subject.policies,
        ordered=False,
        horizon=world.steps,
        **_common(world, seed),
        **settings,
    )


def _compare(subject, seed):
    world = subject.world
    return wmaudit.compare(
        models={"model": _as_given(subject.model), "exact": _as_given(subject.ideal)},
        horizon=world.horizon,
        replan_every=None if world.is_dear else world.replan_every,
        episode_steps=world.steps,
        budget=subject.agent_budget,
        **_common(world, seed),
        **_options(world, "planner", "repeats"),
    )


def _scores(subject, seed):
    world, policies = subject.world, subject.policies
    starts = world.drawn(_TABLE_CASES, np.random.default_rng([seed, 0]))
    real, predicted = policy_returns(world, subject.model, policies.values(), starts, seed)
    return wmaudit.audit_scores(
        model=predicted.ravel(),
        reference=real.ravel(),
        name=np.repeat(list(policies), _TABLE_CASES),
        case=np.tile(np.arange(_TABLE_CASES), len(policies)),
    )


def _common(world, seed):
    return {"reference": world.reference(), "outcome": world.outcome, "seed": seed, "progress": False}


def _options(world, *names):
    return {name: world.options[name] for name in names if name in world.options}


def _planner_name(world):
    return world.options.get("planner", "shooting")


def _step_function(model):
    return model.step if model.draws else partial(noiseless, model.step)


def _as_given(model):
    step = _step_function(model)
    return LatentModel(encode=lambda obs: obs, step=step, value=model.value) if model.value else step


@dataclass(frozen=True)
class Audit:
    run: Callable  # (subject, seed) -> report
    truth: str  # the kind that it is held against
    is_agent: bool = False

    def applies(self, world, model_name):
        if self.is_agent and model_name == "exact":  # an agent cannot plan on Box2D in mid-flight
            return callable(world.with_model(model_name)[1])
        # Policies use no value head, so to them a wrong one would be the exact model again.
        return self.truth != "pick" or model_name == "exact" or model_name not in world.values


AUDITS = {
    "agent": Audit(_agent, "closed loop", is_agent=True),
    "own-agent": Audit(_own_agent, "closed loop", is_agent=True),
    "planner": Audit(_planner, "open loop"),
    "policies": Audit(_policies, "pick"),
    "compare": Audit(_compare, "closed loop"),
    "scores": Audit(_scores, "pick"),
    "sequential-agent": Audit(partial(_agent, sequential=True), "closed loop", is_agent=True),
    "sequential-planner": Audit(partial(_planner, sequential=True), "open loop"),
    "sequential-policies": Audit(partial(_policies, sequential=True), "pick"),
}
