"""Models in other libraries' conventions: which state a reward sees, and whether it is a cost."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.models.calls import name_of
from wmaudit.models.forms import Ensemble, TorchModel, modules_of
from wmaudit.models.frameworks import Native
from wmaudit.models.scorers import PlanScorer

Function = Callable[..., Any]


def from_pytorch_mppi(dynamics: Function, running_cost: Function, *, module: Any = None) -> TorchModel:
    """The two functions that pytorch-mppi takes. As there, `running_cost` is given the next state."""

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
    """mbrl-lib's `OneDTransitionRewardModel` around a `GaussianMLP`, as an ensemble of its elite members.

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
        inspect.signature(getattr(function, "forward", function)).bind(None, None)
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
    """A model with stable-worldmodel's `get_cost(info, actions[B, N, H, D])`, in which lower is better.

    `info(obs)` gives one start's entries, with no batch axis, such as `{"pixels": ..., "goal": ...}`. By
    default they are the parts of a Dict observation, or else `{"observation": obs}`. The costs are taken
    to have no unit, unless `unit` says that they are negated returns.

    A model with `rollout` in place of `get_cost` is scored by that library's `GoalMSE`. For another
    objective, give its `ShootingCostEvaluator`. `action_block` is the number of real steps in one of the
    model's: by default, what its action encoder's width implies.
    """
    from wmaudit.models.frameworks.pytorch import Torch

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
