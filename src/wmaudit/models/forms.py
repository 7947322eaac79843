"""The forms in which users give a model. Each holds the user's functions until an audit binds them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal

from wmaudit.core import goals
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.meter import Meter
from wmaudit.models.calls import UserFunction, name_of
from wmaudit.models.dynamics import Dynamics, Shape, gather
from wmaudit.models.filters import Filter, Observe
from wmaudit.models.frameworks import Framework, Native, is_torch_module
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Scorer
from wmaudit.models.stepwise import StepModel, from_function, unpacked

Function = Callable[..., Any]


class ModelForm(ABC):
    @abstractmethod
    def _scorer(self, discount: float) -> Scorer: ...


class StepForm(ModelForm):
    """A step function in some array type. It also serves as a reference, or as a whole ensemble."""

    def __init__(self, step: Function, framework: Framework | None) -> None:
        self._step = step
        self._framework = framework

    def _scorer(self, discount: float, members: int | None = None, meter: Meter | None = None) -> StepModel:
        return from_function(self._step, discount, self._framework, members=members, meter=meter)


class TorchModel(StepForm):
    """A step function on tensors: `step(obs, action)` returns `(next_obs, reward[, terminated])`.

    `module` is the `torch.nn.Module`, or the list of them, that `step` uses. Tensors arrive on its
    device and in its floating-point type, and it runs in evaluation mode and without gradients. A module
    whose `forward` is such a step needs no wrapper.
    """

    def __init__(self, step: Function, *, module: Any = None) -> None:
        super().__init__(step, framework_of("torch", modules_of(module, step)))


class JaxModel(StepForm):
    """A JAX step function: `step(obs, action)` returns `(next_obs, reward[, terminated])`.

    It is passed a PRNG key if it has a parameter named `key`. The whole rollout is compiled. With
    `batched=False` it takes one observation and one action, and is mapped over the batch.
    """

    def __init__(self, step: Function, *, batched: bool = True) -> None:
        super().__init__(step, framework_of("jax", []))
        if not batched:
            self._step = _mapped(step)


class LatentModel(ModelForm):
    """A model with a state of its own, which may be any object, such as a recurrent network's.

    Args:
        encode: `encode(obs[N, ...])` returns the state.
        step: `step(state, action[N, ...])` returns `(state, reward[N])` or `(state, reward[N],
            terminated[N])`; or, if `reward` is given, the next state alone.
        observe: For a recurrent model: `observe(state, action[N, ...], obs[N, ...])` returns the state after
            a real action and the observation that followed. Only an episode's first observation is then
            encoded, and plans start from all that has happened since.
        reward: `reward(state, action)` returns `[N]`, from the state before the action, as in TD-MPC.
        value: `value(state)` returns `[N]`: what follows the horizon. The planner adds it, discounted,
            and the report keeps it apart from the predicted return.
        prior: `prior(state)` is a policy: for `Discrete` actions their probabilities `[N, actions]`, and
            else an action `[N, ...]`. It guides a tree search, and CEM and MPPI start from it.
        decode: `decode(state)` returns `[N, ...]` observations or pictures. The report then shows the model's
            frames beside the real ones. No figure depends on it.
        framework: The array type. By default "torch" if a module is involved, and else "numpy".
        module: The `torch.nn.Module`, or list of them, that the functions use, if they are not its methods.
        encode_once: Encode each start once and repeat the state, which must then be an array, or a
            dict or tuple of them, with the batch on the first axis. For a costly, deterministic encoder.
        unit: False if the rewards only rank plans, as a negated latent distance does.

    Each function is also passed `rng`, or under JAX `key`, if it has a parameter of that name, and the
    case's goal if it has one named `goal`.
    """

    # Not on the instance unless given: see `UserFunction`.
    _observe: UserFunction | None = None
    _prior: UserFunction | None = None
    _decode: UserFunction | None = None

    def __init__(
        self,
        *,
        encode: Function,
        step: Function,
        observe: Function | None = None,
        reward: Function | None = None,
        value: Function | None = None,
        prior: Function | None = None,
        framework: Literal["numpy", "torch", "jax"] | None = None,
        module: Any = None,
        encode_once: bool = False,
        unit: bool = True,
        decode: Function | None = None,
    ) -> None:
        modules = modules_of(module, encode, step, reward, value, observe, prior, decode)
        self._arrays = arrays = framework_of(framework or ("torch" if modules else "numpy"), modules)

        def user(function: Function, usage: str, arity: int) -> UserFunction:
            return UserFunction(function, usage, arity=arity, noise=arrays.noise)

        self._encode, self._step = user(encode, "encode(obs)", 1), user(step, "step(state, action)", 2)
        self._reward = None if reward is None else user(reward, "reward(state, action)", 2)
        self._value = None if value is None else user(value, "value(state)", 1)
        if observe is not None:
            self._observe = user(observe, "observe(state, action, obs)", 3)
        if prior is not None:
            self._prior = user(prior, "prior(state)", 1)
        if decode is not None:
            self._decode = user(decode, "decode(state)", 1)
        self._encode_once, self._unit = encode_once, bool(unit)
        self._name = name_of(getattr(step, "__self__", step))

    @property
    def _functions(self) -> list[UserFunction]:
        return list(
            filter(None, (self._encode, self._observe, self._step, self._reward, self._value, self._prior))
        )

    def _scorer(self, discount: float, trial: tuple[Start, Array] | None = None) -> Scorer:
        """A model that filters is tried on a start and an action."""
        dynamics = Dynamics(
            self._arrays,
            self._advance,
            self._start,
            self._finish if self._value else None,
            takes_noise=any(function.takes_noise for function in self._functions),
            takes_goal=any(function.takes_goal for function in self._functions),
            prior=self._prior,
            decode=self._decode,
        )
        if self._observe and trial:
            takes_noise = self._encode.takes_noise or self._observe.takes_noise
            following = Filter(self._arrays, self._start, observing(self._observe), takes_noise)
            following.try_on(*trial, lambda *arguments: dynamics.one_step()(*arguments)[0])
            dynamics = replace(dynamics, filter=following)
        return RolledModel(dynamics, discount, self._name, unit=self._unit)

    def _start(self, starts: Native, rows: Native, noise: Any) -> Native:
        if not self._encode_once:
            batch = gather(starts, rows)
            return goals.kept(batch, self._encode(batch, noise))
        state = goals.kept(starts, self._encode(starts, noise))
        try:
            return gather(state, rows)
        except (TypeError, LookupError):
            raise InputError(
                "With encode_once, the state must be an array, or a dict or tuple of them, with the batch "
                f"on the first axis. This one is a {type(goals.plain(state)).__name__}."
            ) from None

    def _advance(
        self, state: Native, actions: Native, shape: Shape, noise: Any
    ) -> tuple[Native, Native, Native | None]:
        checked = self._arrays.checked
        if self._reward:
            for_reward, for_step = self._arrays.split(noise)
            # Adding 0 copies the reward, which may be a view of a state that `step` overwrites.
            rewards = checked(self._reward(state, actions, for_reward), "reward", shape) + 0
            return goals.kept(state, self._step(state, actions, for_step)), rewards, None
        following, rewards, ended = unpacked(self._step(state, actions, noise), "state")
        state = goals.kept(state, following)
        return state, checked(rewards, "reward", shape), ended and checked(ended[0], "terminated", shape)

    def _finish(self, state: Native, shape: Shape, noise: Any) -> Native:
        assert self._value
        return self._arrays.checked(self._value(state, noise), "value", shape)


def observing(observe: UserFunction) -> Observe:
    return lambda state, actions, seen, noise: goals.kept(seen, observe(state, actions, seen, noise))


def step_form(model: Any) -> StepForm:
    """A NumPy function, a PyTorch module, or what is already wrapped."""
    if isinstance(model, StepForm):
        return model
    return TorchModel(model) if is_torch_module(model) else StepForm(model, None)


def modules_of(given: Any, *functions: Function | None) -> list[Any]:
    named = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
    if not all(map(is_torch_module, named)):
        raise InputError(f"module must be a torch.nn.Module or a list of them, not {type(given).__name__}.")
    owners = [getattr(function, "__self__", function) for function in functions]
    return list(dict.fromkeys([*named, *filter(is_torch_module, owners)]))


def framework_of(name: str, modules: list[Any]) -> Framework:
    if name not in ("numpy", "torch", "jax"):
        raise InputError(f"framework must be 'numpy', 'torch' or 'jax', not {name!r}.")
    try:
        if name == "torch":
            from wmaudit.models.frameworks.pytorch import Torch

            return Torch(modules)
        if name == "jax":
            from wmaudit.models.frameworks.jax_arrays import Jax

            return Jax()
    except ModuleNotFoundError:
        raise InputError(
            f"This model needs {name}, which is not installed. It is wmaudit's extra [{name}]."
        ) from None
    return Framework()


def _mapped(step: Function) -> Function:
    jax = import_module("jax")
    call = UserFunction(step, "step(obs, action)", noise="key")

    def with_keys(obs: Native, action: Native, key: Any) -> Any:
        return jax.vmap(call)(obs, action, jax.random.split(key, len(action)))

    def without_keys(obs: Native, action: Native) -> Any:
        return jax.vmap(call)(obs, action, None)

    mapped: Function = with_keys if call.takes_noise else without_keys
    mapped.__qualname__ = call.name
    vars(mapped)["passes_goal_on"] = call.takes_goal
    return mapped
