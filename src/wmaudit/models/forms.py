"""The forms in which users give a model. Each holds the user's functions until an audit binds them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Literal

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.core.returns import reached
from wmaudit.models.calls import Framework, Native, UserFunction, is_torch_module, name_of, needs_one_argument
from wmaudit.models.constraints import Constraints
from wmaudit.models.dynamics import Dynamics, Filter, Observe, Shape, gather
from wmaudit.models.rollouts import RolledModel, Step, StepModel, from_function, unpacked
from wmaudit.models.scorers import Rollout, Scorer, in_all
from wmaudit.stats.summaries import mean_of

Function = Callable[..., Any]

MOST_MEMBERS = 1000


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

    @property
    def _scores_designs(self) -> bool:
        return needs_one_argument(self._step)


class OneStep(StepForm):
    """A function of designs alone, `score(designs[N, ...])`, as a step after which the episode ends."""

    def __init__(self, form: StepForm) -> None:
        super().__init__(form._step, form._framework)

    def _scorer(self, discount: float, members: int | None = None, meter: Meter | None = None) -> StepModel:
        arrays = self._framework or Framework()
        call = UserFunction(self._step, "score(designs)", arity=1, noise=arrays.noise)

        def with_noise(obs: Native, designs: Native, rng: Any = None, key: Any = None) -> Any:
            scores = arrays.checked(
                call(designs, rng if key is None else key), "score", tuple(designs.shape[:1])
            )
            return obs, scores, arrays.xp.ones_like(scores) > 0

        def without_noise(obs: Native, designs: Native) -> Any:
            return with_noise(obs, designs)

        step: Function = with_noise if call.takes_noise else without_noise
        step.__qualname__ = call.name
        return from_function(step, discount, self._framework, meter=meter)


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
            frames beside the real ones, and constraints are predicted from them.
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
        """Binds the functions. A model that filters is tried on a start and an action."""
        info: dict[str, Native] = {}
        dynamics = Dynamics(
            self._arrays,
            partial(self._advance, info),
            self._start,
            self._finish if self._value else None,
            takes_noise=any(function.takes_noise for function in self._functions),
            takes_goal=any(function.takes_goal for function in self._functions),
            prior=self._prior,
            decode=self._decode,
            info=info,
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
        self, info: dict[str, Native], state: Native, actions: Native, shape: Shape, noise: Any
    ) -> tuple[Native, Native, Native | None]:
        checked = self._arrays.checked
        if self._reward:
            for_reward, for_step = self._arrays.split(noise)
            # Adding 0 copies the reward, which may be a view of a state that `step` overwrites.
            rewards = checked(self._reward(state, actions, for_reward), "reward", shape) + 0
            return goals.kept(state, self._step(state, actions, for_step)), rewards, None
        following, rewards, ended = unpacked(self._step(state, actions, noise), "state", info)
        state = goals.kept(state, following)
        return state, checked(rewards, "reward", shape), ended and checked(ended[0], "terminated", shape)

    def _finish(self, state: Native, shape: Shape, noise: Any) -> Native:
        assert self._value
        return self._arrays.checked(self._value(state, noise), "value", shape)


def observing(observe: UserFunction) -> Observe:
    return lambda state, actions, seen, noise: goals.kept(seen, observe(state, actions, seen, noise))


def step_form(model: Any) -> StepForm:
    """Wraps a NumPy function or a PyTorch module, unless it is wrapped already."""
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
            from wmaudit.models.torch_backend import Torch

            return Torch(modules)
        if name == "jax":
            from wmaudit.models.jax_backend import Jax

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


class Ensemble:
    """Several models of one system. A plan's score is the mean of its returns in the members.

    `Ensemble([a, b, c])` takes models of any form. `Ensemble(step, size=5)` takes one step function,
    module, `TorchModel` or `JaxModel` that computes all members at once: every array that it is given
    or returns has a first axis for them, as in `obs[5, N, ...]` and `reward[5, N]`.
    """

    def __init__(self, members: Any, *, size: int | None = None) -> None:
        if size is None and (isinstance(members, str) or not isinstance(members, Iterable)):
            raise InputError(
                "Ensemble takes a list of models or, with size=, one that computes all members at once."
            )
        self._at_once = size is not None
        self._members = members if self._at_once else list(members)
        self._size = len(self._members) if size is None else size
        if not isinstance(self._size, int | np.integer) or not 2 <= self._size <= MOST_MEMBERS:
            raise InputError(f"An ensemble has from 2 to {MOST_MEMBERS:,} members, not {self._size!r}.")

    def _scorer(self, discount: float, bind: Callable[[Any], Scorer]) -> EnsembleModel:
        if self._at_once:
            return EnsembleModel([step_form(self._members)._scorer(discount, int(self._size))], discount)
        parts = [bind(member) for member in self._members]
        if any(isinstance(part, EnsembleModel) for part in parts):
            raise InputError("An ensemble's members cannot be ensembles. List all the members in one.")
        return EnsembleModel(parts, discount)


class EnsembleModel(Scorer):
    """Ensembles. Each plan is rolled out in every member, so that members and noise stay on separate axes.

    The `member_` methods keep the members on a first axis, for wrappers that score in other ways.
    """

    def __init__(self, parts: Sequence[Scorer], discount: float) -> None:
        """Takes a scorer for each member, or a single one that computes them all."""
        self._parts = parts
        self.discount = discount
        first = parts[0]
        self.size = (first.dynamics.members if isinstance(first, RolledModel) else None) or len(parts)
        self.name = f"ensemble of {self.size} ({', '.join(dict.fromkeys(part.name for part in parts))})"
        self.has_unit = all(part.has_unit for part in parts)
        self.has_value = self.has_unit and any(part.has_value for part in parts)
        self.batches_starts = all(part.batches_starts for part in parts)
        self.batch_plans = min(part.batch_plans for part in parts)
        self.differentiable = all(part.differentiable for part in parts)
        self.takes_goal, self.filters, self.filter_draws = (
            any(getattr(part, name) for part in parts) for name in ("takes_goal", "filters", "filter_draws")
        )
        self.shows_rewards = all(part.shows_rewards for part in parts)
        self.shows_states = all(part.shows_states for part in parts)

    def member_scores(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        """Returns the scores as [member, case, plan]."""
        return np.asarray(self._joined([part.score_each(starts, plans, rng) for part in self._parts]))

    def member_rollouts(
        self, start: Start, plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> Rollout:
        """Rolls each member along its own trajectory, to rewards [member, plan, step].

        With `observe` and `shows_states`, each observation is [member, plan, ...].
        """
        rollouts = [
            part.roll_out(start, plans, rng, observe=observe and self.shows_states)
            for part in self._parts
            if isinstance(part, RolledModel)
        ]
        seen = list(map(self._joined, observations.by_step([rollout.observations for rollout in rollouts])))
        rewards, terminated = self._joined([(rollout.rewards, rollout.terminated) for rollout in rollouts])
        return Rollout(rewards, terminated, seen)

    def member_step(self, state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        """Steps every member from observations [N, ...], to [member, N, ...]. It needs `shows_states`."""
        steps = [
            tuple(part.step(observations.copy(state), actions, rng))
            for part in self._parts
            if isinstance(part, StepModel)
        ]
        return Step(*self._joined(steps))

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return np.asarray(self.score_each([start], plans[None], rng)[0])

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of(self.member_scores(starts, plans, rng))

    def gradient_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        scores, gradients = self._joined([part.gradient_each(starts, plans, rng) for part in self._parts])
        return mean_of(scores), mean_of(gradients)

    def terminal_value(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of(self._joined([part.terminal_value(start, plans, rng) for part in self._parts]))

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        found = [part.under(constraints, starts, plans, rng) for part in self._parts]
        return in_all(found if len(found) > 1 else [*zip(*found[0], strict=True)])

    def without_value(self) -> EnsembleModel:
        if not self.has_value:
            return self
        return EnsembleModel([part.without_value() for part in self._parts], self.discount)

    def course(self, start: Start, plans: Array, rng: np.random.Generator) -> Rollout | None:
        if not self.shows_rewards:
            return None
        rewards, terminated, seen = self.member_rollouts(start, plans, rng, observe=True)
        return Rollout(
            mean_of(np.where(reached(terminated), rewards, 0.0)),
            np.asarray(np.logical_or.accumulate(terminated, axis=-1).all(axis=0)),
            [observations.map_arrays(_typical, batch) for batch in seen],
        )

    def one_step(self, random: bool) -> StepModel | None:
        """Returns the members' mean as a step model, or the first member if a mean would hide their noise."""
        if not self.shows_states:
            return None

        def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
            steps = self.member_step(state, actions, rng)
            parts = observations.named_arrays(steps.observations)
            if random or any(part.dtype.kind != "f" for _, part in parts):
                return Step(*observations.take(tuple(steps), 0))
            following = observations.map_arrays(_typical, steps.observations)
            return Step(following, mean_of(steps.rewards), steps.terminated.mean(axis=0) > 0.5)

        return StepModel(step, self.discount, self.name)

    def _joined(self, results: list[Any]) -> Any:
        return results[0] if len(self._parts) == 1 else observations.stack(results)


def _typical(part: Array) -> Array:
    """Returns the members' mean, or the first one's labels, which have no mean."""
    return mean_of(part) if part.dtype.kind == "f" else np.asarray(part[0])
