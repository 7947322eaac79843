"""Models behind conversions: from other libraries' conventions, or by the user's own functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.observations import Observation
from wmaudit.models.calls import Native, name_of, signature_of
from wmaudit.models.dynamics import Dynamics, delayed
from wmaudit.models.forms import Ensemble, EnsembleModel, TorchModel, modules_of
from wmaudit.models.rollouts import RolledModel, StepModel, in_numpy
from wmaudit.models.scorers import PlanScorer, Scorer

Function = Callable[..., Any]


_MOST_STEPS = 1000
ARGUMENTS = {
    "action": "action",
    "obs": "obs",
    "next_obs": "obs, next_obs",
    "reward": "reward",
}  # of the hooks


def from_pytorch_mppi(dynamics: Function, running_cost: Function, *, module: Any = None) -> TorchModel:
    """Makes a model of pytorch-mppi's two functions. As there, `running_cost` is given the next state."""

    def step(state: Native, action: Native) -> tuple[Native, Native]:
        following = dynamics(state, action)
        return following, -running_cost(following, action).reshape(len(action))

    step.__qualname__ = name_of(dynamics)
    return TorchModel(step, module=modules_of(module, dynamics, running_cost))


def from_mbrl(
    model: Any,
    *,
    reward_fn: Function | None = None,
    termination_fn: Function | None = None,
    sample: bool = False,
) -> Ensemble | TorchModel:
    """Makes an ensemble of the elites of mbrl-lib's `OneDTransitionRewardModel` around a `GaussianMLP`.

    As there, `reward_fn` and `termination_fn` take `(action, next_obs)`; or, if they need three arguments,
    `(obs, action, next_obs)`. With `sample`, each member draws from its Gaussian, and else gives its mean.
    """
    torch = import_module("torch")
    if not hasattr(model, "target_is_delta") or not hasattr(model.model, "elite_models"):
        raise InputError(
            f"from_mbrl takes a OneDTransitionRewardModel around a GaussianMLP, not {name_of(model)}."
        )
    if reward_fn is None and not model.learned_rewards:
        raise InputError("This model does not learn rewards, so it needs reward_fn(action, next_obs).")
    size = model.model.num_members
    paying, ending = (function and _of_transition(function) for function in (reward_fn, termination_fn))
    elites = [int(member) for member in model.model.elite_models or range(size)]

    def step(obs: Native, action: Native) -> tuple[Native, ...]:
        shape = obs.shape[:-1]
        obs, action = obs.flatten(end_dim=-2), action.flatten(end_dim=-2)
        inputs = torch.cat([model.obs_process_fn(obs) if model.obs_process_fn else obs, action], dim=-1)
        if model.input_normalizer:
            inputs = model.input_normalizer.normalize(inputs).to(obs.dtype)
        # The library's own propagation shuffles rows among members, which would make their spread noise.
        for_all = inputs.new_zeros(size, shape[-1], inputs.shape[-1])
        for_all[elites] = inputs.reshape(len(elites), shape[-1], -1)
        mean, log_variance = model.forward(for_all, use_propagation=False)
        if sample and log_variance is not None:
            mean = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        predicted = mean[elites].flatten(end_dim=-2)
        following = predicted[:, :-1] if model.learned_rewards else predicted
        if model.target_is_delta:
            is_change = torch.ones_like(obs[0])
            is_change[list(model.no_delta_list)] = 0
            following = following + obs * is_change
        rewards = paying(obs, action, following) if paying else predicted[:, -1]
        ends = [ending(obs, action, following).reshape(shape)] if ending else []
        return following.reshape(*shape, -1), rewards.reshape(shape), *ends

    step.__qualname__ = name_of(model.model)
    wrapped = TorchModel(step, module=model)
    return Ensemble(wrapped, size=len(elites)) if len(elites) > 1 else wrapped


def _of_transition(function: Function) -> Function:
    try:
        signature_of(getattr(function, "forward", function)).bind(None, None)
    except TypeError:
        return function
    except ValueError:  # compiled functions may have no signature
        pass
    return lambda obs, action, following: function(action, following)


def from_stable_worldmodel(
    model: Any,
    *,
    info: Callable[[Observation], Mapping[str, Any]] | None = None,
    unit: bool = False,
    action_block: int | None = None,
) -> PlanScorer:
    """Adapts a model with stable-worldmodel's `get_cost(info, actions[B, N, H, D])`, where lower is better.

    `info(obs)` gives one start's entries, with no batch axis, such as `{"pixels": ..., "goal": ...}`. By
    default they are the parts of a Dict observation, or else `{"observation": obs}`. The costs are taken to
    have no unit, unless `unit` says that they are negated returns.

    A model with `rollout` in place of `get_cost` is scored by that library's `GoalMSE`. For another
    objective, give its `ShootingCostEvaluator`. `action_block` is the number of real steps in one of the
    model's: by default, what its action encoder's width implies.
    """
    from wmaudit.models.torch_backend import Torch

    block = None if action_block is None else whole("action_block", action_block, 1)
    name = name_of(model)
    if hasattr(model, "rollout") and not hasattr(model, "get_cost"):
        with suppress(ImportError):
            planning = import_module("stable_worldmodel.planning")
            model = planning.ShootingCostEvaluator(model, planning.GoalMSE())
    if not hasattr(model, "get_cost"):
        raise InputError(
            f"from_stable_worldmodel takes a model with get_cost, and {name_of(model)} has none."
        )
    arrays = Torch(modules_of(None, model))

    def score(obs: Observation, plans: Array, rng: np.random.Generator) -> Array:
        entries = info(obs) if info else obs if isinstance(obs, Mapping) else {"observation": obs}

        def for_each_plan(entry: Any) -> Native:
            tensor = arrays.put(np.array(arrays.get(entry)))
            return tensor.expand(1, len(plans), *tensor.shape)

        with arrays.session(rng, False):
            actions = arrays.put(_in_blocks(plans, block or _implied_block(model, plans[0, 0].size)))
            if "pixels" in entries and "action" not in entries:  # it must be there, and its value is not read
                frames = len(np.atleast_1d(arrays.get(entries["pixels"])))
                entries = {**entries, "action": np.zeros((frames, actions.shape[-1]))}
            costs = model.get_cost(observations.map_arrays(for_each_plan, entries), actions)
            return -arrays.get(arrays.checked(costs, "cost", (1, len(plans)))).ravel()

    score.__qualname__ = name
    return PlanScorer(score, unit=unit)


def _implied_block(model: Any, size: int) -> int:
    width = getattr(getattr(getattr(model, "model", model), "action_encoder", None), "input_dim", size)
    return int(width // size) if width % size == 0 else 1


def _in_blocks(plans: Array, block: int) -> Array:
    if plans.shape[1] % block:
        raise InputError(
            f"The model takes {block} actions at a time, so the horizon must be a multiple of {block}."
        )
    return plans.reshape(1, len(plans), plans.shape[1] // block, -1)


@dataclass(frozen=True)
class Hooks:
    action: Function | None = None
    obs: Function | None = None
    next_obs: Function | None = None
    reward: Function | None = None

    def of(self, name: str, *given: Native) -> Native:
        """Converts the last of `given` by the hook of that name. A goal is left as it is."""
        if not (hook := getattr(self, name)):
            return given[-1]
        with blaming(f"Rewired's {name}"):
            return goals.kept(given[-1], hook(*map(goals.plain, given)))

    def around(self, step: Function) -> Function:
        """Wraps `step(state, actions, ...)`, which gives the next state, the rewards and the endings."""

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
        seen = [self.of("obs", obs) for obs in start.observations]
        return Start(
            seen, [self.of("action", action) for action in start.actions], start.origin, start.is_live
        )


class Wrapper(ABC):
    """A model around another, of any form."""

    _model: Any

    @abstractmethod
    def _scorer(self, model: Scorer, discount: float) -> Scorer:
        """Puts itself around `model`, which is the one inside, bound."""


class Rewired(Wrapper):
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

    def _scorer(self, model: Scorer, discount: float) -> Scorer:
        hooks = self._hooks
        if isinstance(model, EnsembleModel):
            return EnsembleModel([self._scorer(part, discount) for part in model._parts], discount)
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
    """Returns starts and plans [case, plan, step, ...], as the model inside is given them."""
    starts, plans = delayed(starts, plans, delay)
    return [*map(hooks.shown, starts)], np.asarray(hooks.of("action", plans))


def _copied(array: Native) -> Native:
    return array.clone() if hasattr(array, "clone") else array.copy()
