"""A model with its inputs or outputs converted: what a repair hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.models.dynamics import Dynamics, delayed
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.frameworks import Native
from wmaudit.models.rollouts import RolledModel, StepModel, in_numpy
from wmaudit.models.scorers import Scorer

Function = Callable[..., Any]

_MOST_STEPS = 1000


@dataclass(frozen=True)
class Hooks:
    action: Function | None = None
    obs: Function | None = None
    next_obs: Function | None = None
    reward: Function | None = None

    def of(self, name: str, *given: Native) -> Native:
        """The last of `given` is what is converted. A goal is left as it is."""
        if not (hook := getattr(self, name)):
            return given[-1]
        with blaming(f"Rewired's {name}"):
            return goals.kept(given[-1], hook(*map(goals.plain, given)))

    def around(self, step: Function) -> Function:
        """`step(state, actions, ...)` gives the next state, the rewards and the endings."""

        def stepped(state: Native, actions: Native, *others: Any) -> tuple[Native, Native, Native]:
            state = self.of("obs", state)
            # The model may write into what it is given.
            given = observations.map_arrays(_copied, state) if self.next_obs else state
            following, rewards, ended = step(given, self.of("action", actions), *others)
            return self.of("next_obs", state, following), self.of("reward", rewards), ended

        return stepped

    def shown(self, start: Start) -> Start:
        if not (self.obs or self.action):
            return start
        seen = [self.of("obs", each) for each in start.observations]
        return Start(seen, [self.of("action", each) for each in start.actions], start.origin, start.is_live)


class Rewired:
    """A model of any form, behind conversions. A report's `repair` gives the arguments that mend yours.

    Each function takes and returns the model's own type of array, with any number of leading axes.

    Args:
        model: Any model that `audit_planner` takes.
        action: `action(action)` turns the reference's actions into the model's. It turns off any prior.
        obs: `obs(obs)` does the same for observations.
        next_obs: `next_obs(obs, next_obs)` turns a step function's result into the reference's. Its `obs`
            is what the model was given.
        reward: `reward(reward)` does the same for rewards, or for a plan scorer's returns.
        delay: Each action acts this many steps late. Until an episode's first one arrives, action 0 acts.
        repeat: A step function takes each action this many times, and its rewards are added.
    """

    def __init__(
        self,
        model: Any,
        *,
        action: Function | None = None,
        obs: Function | None = None,
        next_obs: Function | None = None,
        reward: Function | None = None,
        delay: int = 0,
        repeat: int = 1,
    ) -> None:
        self._model, self._hooks = model, Hooks(action, obs, next_obs, reward)
        for name, hook in vars(self._hooks).items():
            if not (hook is None or callable(hook)):
                raise InputError(f"Rewired's {name} must be a function, not {hook!r:.100}.")
        self._delay = whole("delay", delay, 0, _MOST_STEPS)
        self._repeat = whole("repeat", repeat, 1, _MOST_STEPS)

    def _scorer(self, model: Scorer) -> Scorer:
        """`model` is the one inside, bound."""
        hooks = self._hooks
        if isinstance(model, EnsembleModel):
            return EnsembleModel([*map(self._scorer, model._parts)], model.discount)
        if (hooks.next_obs or self._repeat > 1) and not isinstance(model, StepModel):
            raise InputError("Rewired's next_obs and repeat need a model that predicts observations.")
        if not isinstance(model, RolledModel):
            return _OnPlans(model, hooks, self._delay)
        if isinstance(model, StepModel) and self._repeat > 1:
            if model.dynamics.members:
                raise InputError("Rewired's repeat needs an ensemble that is a list of its members.")
            model = model.repeating(self._repeat)
        dynamics = replace(_converting(model.dynamics, hooks), delay=model.dynamics.delay + self._delay)
        if isinstance(model, StepModel) and not dynamics.delay:
            return StepModel(in_numpy(dynamics), model.discount, model.name, dynamics)
        return RolledModel(dynamics, model.discount, model.name, unit=model.has_unit)


def _converting(dynamics: Dynamics, hooks: Hooks) -> Dynamics:
    if not (encode := dynamics.encode):
        return replace(dynamics, step=hooks.around(dynamics.step))

    def encoded(seen: Native, rows: Native, noise: Any) -> Native:
        return encode(hooks.of("obs", seen), rows, noise)

    following = dynamics.filter

    def observed(state: Native, actions: Native, seen: Native, noise: Any) -> Native:
        assert following
        return following.observe(state, hooks.of("action", actions), hooks.of("obs", seen), noise)

    return replace(
        dynamics,
        step=replace(hooks, obs=None).around(dynamics.step),
        encode=encoded,
        filter=following and following.through(encoded, observed),
        prior=None if hooks.action else dynamics.prior,  # it speaks in the model's actions
    )


class _OnPlans(Scorer):
    def __init__(self, model: Scorer, hooks: Hooks, delay: int) -> None:
        self._model, self._hooks, self._delay = model, hooks, delay
        self.name, self.has_unit, self.takes_goal = model.name, model.has_unit, model.takes_goal

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        (start,), (plans,) = as_given(self._hooks, self._delay, [start], plans[None])
        return np.asarray(self._hooks.of("reward", self._model.score(start, plans, rng)), float)


def as_given(hooks: Hooks, delay: int, starts: Sequence[Start], plans: Array) -> tuple[list[Start], Array]:
    """Starts and plans [case, plan, step, ...], as the model inside is given them."""
    starts, plans = delayed(starts, plans, delay)
    return [*map(hooks.shown, starts)], np.asarray(hooks.of("action", plans))


def _copied(array: Native) -> Native:
    return array.clone() if hasattr(array, "clone") else array.copy()
