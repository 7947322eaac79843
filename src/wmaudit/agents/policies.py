"""A policy in any form, as a function that acts through an episode."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.agents.base import Act
from wmaudit.agents.forms import Policy
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.observations import Observation
from wmaudit.core.seeds import global_generators_from
from wmaudit.models.calls import Framework, Native, UserFunction, is_torch_module, signature_of
from wmaudit.models.dynamics import Dynamics, gather
from wmaudit.models.forms import framework_of, modules_of, observing
from wmaudit.planners.space import PlanSpace

# (observations or latent states, their number) -> the actions as the policy gave them, [rows, ...]
OnBatch = Callable[[Native, int], Array]

# A size that few observations have, so that a function which indexes its batch as one observation fails.
TRIAL_STARTS = 13
_TRIAL_STEPS = 3  # enough for a memory to be written and read
_SAME = 1e-3  # of the action box's width


class Actor:
    def __init__(self, name: str, given: Any, space: PlanSpace, dynamics: Dynamics | None) -> None:
        """Binds a policy to the `dynamics` of the model that it acts in, if there is one."""
        self.dynamics, model_arrays = dynamics, dynamics.framework if dynamics else Framework()
        policy = given if isinstance(given, Policy) else Policy(given)
        self.name, self.space, self.latent = name, space, policy._latent
        self.role = f"The policy {name!r}"
        self._policy = policy
        act = policy._act
        self._predicts = not self.latent and callable(getattr(act, "predict", None))
        # Stable-Baselines3 keeps an algorithm's networks in `policy`.
        inner = [part for part in [getattr(act, "policy", None)] if self._predicts and is_torch_module(part)]
        modules = modules_of(policy._module, act, policy._observe, policy._decode, *inner)
        self._modules = framework_of("torch", modules) if modules else Framework()
        if self.latent:
            self._arrays = model_arrays
        elif self._predicts:
            self._arrays = Framework()
        else:
            self._arrays = framework_of(policy._framework or ("torch" if modules else "numpy"), modules)

        def user(function: Any, usage: str, arity: int, arrays: Framework) -> UserFunction:
            return UserFunction(function, usage, arity=arity, noise=arrays.noise, role=self.role)

        observe = self.decode = None
        if policy._observe is not None:
            observe = user(policy._observe, "observe(state, action, obs)", 3, model_arrays)
        if policy._decode is not None:
            self.decode = user(policy._decode, "decode(state)", 1, model_arrays)
        # A policy's own way to follow an episode comes before the model's.
        self.observe = (
            observing(observe)
            if observe
            else dynamics.filter.observe
            if dynamics and dynamics.filter
            else None
        )
        self.model_noise = any(part.takes_noise for part in (dynamics, observe, self.decode) if part)
        self.takes_masks = self._predicts and "action_masks" in signature_of(act.predict).parameters
        self.mask: Array | None = None  # the reference's, while it is being asked for an action there
        self.masks_from = None
        if policy._action_masks is not None:
            if not self.takes_masks:
                raise InputError(f"{self.role} is given action_masks, and has no predict that takes them.")
            self.masks_from = user(policy._action_masks, "action_masks(obs)", 1, Framework())
        if self._predicts:
            self._call = self._predicting(act.predict)
        else:
            usage = ("act(obs, memory)", 2) if policy._recurrent else ("act(obs)", 1)
            self._call = user(act, *usage, self._arrays)
        self._remembers = self._predicts or policy._recurrent
        self.takes_noise = self._call.takes_noise
        self.takes_goal = any(part.takes_goal for part in (self._call, observe, self.decode) if part)
        self.shares_batches = False  # a case gets the same actions in a batch as alone

    @property
    def batched(self) -> bool:
        return self._policy._batched

    @contextmanager
    def episode(self, rng: np.random.Generator) -> Iterator[OnBatch]:
        """Acts through one episode. What it draws, from any generator but its own, follows from `rng`."""
        if callable(reset := getattr(self._policy._act, "reset", None)):
            with blaming(f"{self.role}'s reset"):
                reset()
        memory = self.mask = None
        # JAX's session would blame the model for what the reference raises, and it holds nothing but a key.
        with self._arrays.session(rng, self.takes_noise) as noise:
            pass
        with global_generators_from(seeds.advance(rng) >> 31), self._modules.session(rng, False):

            def act(given: Native, rows: int) -> Array:
                nonlocal memory, noise
                own, noise = self._arrays.split(noise)
                # Many networks squeeze a batch of one away, so a single observation is doubled.
                size = rows if self.latent else max(rows, 2) if self.batched else 0
                if not self.latent:
                    given = observations.take(given, np.arange(size) % rows if size else 0)
                    if type(self._arrays) is not Framework:
                        given = observations.map_arrays(
                            lambda part: self._arrays.put(np.asarray(part)), given
                        )
                if not self._remembers:
                    return self._actions(self._call(given, own), size)[:rows]
                result = self._call(given, memory, own)
                if not (isinstance(result, tuple) and len(result) == 2):
                    raise InputError(f"{self.role} is recurrent, so it must return (action, memory).")
                memory = result[1]
                return self._actions(result[0], size)[:rows]

            yield act

    def _predicting(self, predict: Callable[..., Any]) -> UserFunction:
        parameters = signature_of(predict).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

        def call(obs: Observation, memory: Any) -> tuple[Any, Any]:
            rows = len(next(observations.named_arrays(obs))[1]) if self.batched else 1
            options = {
                "state": None if memory is None else memory[0],
                "episode_start": np.full(rows, memory is None),
                "deterministic": self._policy._deterministic,
            }
            options = {key: options[key] for key in options if takes_any or key in parameters}
            if self.takes_masks and self.mask is not None:
                options["action_masks"] = observations.tile(self.mask, rows) if self.batched else self.mask
            elif self.masks_from:
                options["action_masks"] = self.masks_from(obs, None)
            result = predict(obs, **options)
            actions, state = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
            return actions, (state,)

        return UserFunction(call, "predict(obs)", role=self.role)

    def _actions(self, result: Any, rows: int) -> Array:
        """Returns a result as [rows, ...] in double precision. With `rows` 0, it came with no batch axis."""
        if torch := sys.modules.get("torch"):
            if isinstance(result, torch.distributions.Distribution):
                with blaming(f"{self.role}'s distribution"):
                    result = result.mode if self._policy._deterministic else result.sample()
            if isinstance(result, torch.Tensor):
                result = result.detach().cpu().double().numpy()
        if isinstance(result, tuple):
            raise InputError(
                f"{self.role} returned {len(result)} values. Return the action alone or, if the second is "
                "a memory, wrap it in wmaudit.Policy(..., recurrent=True)."
            )
        try:
            actions = np.array(result, dtype=None if result is None else float)
        except (TypeError, ValueError):
            raise InputError(f"{self.role} must return numbers, not {type(result).__name__}.") from None
        batch, shape = (rows,) if rows else (), self.space.low.shape
        allowed = [(*batch, *shape), *([batch, (*batch, 1)] if self.space.low.size == 1 else [])]
        if result is None or actions.shape not in allowed:
            found = "None" if result is None else f"actions of shape {actions.shape}"
            hint = " If they are logits, take their argmax." if self.space.unordered else ""
            if rows and not self.latent:
                hint += " If it takes one observation, wrap it in wmaudit.Policy(..., batched=False)."
            given = f"a batch of {rows}" if rows else "one observation"
            raise InputError(
                f"{self.role} returned {found}; for {given} they must have shape {allowed[0]}.{hint}"
            )
        return actions.reshape(rows or 1, *shape)

    def legal(self, actions: Array) -> Array:
        """Returns them in the space's type and box. Both sides get the same, so clipping opens no gap."""
        if not self.space.is_continuous:
            wrong = (actions != np.round(actions)) | (actions < self.space.low) | (actions > self.space.high)
            if np.any(wrong := wrong & np.isfinite(actions)):
                raise InputError(
                    f"{self.role} chose the action {actions[wrong][0]:g}, and the reference takes whole "
                    f"numbers from {self.space}."
                )
        return self.space.nearest(np.nan_to_num(actions, nan=0.0, posinf=0.0, neginf=0.0))


@dataclass
class PolicyAgent:
    """An agent for one episode, which it keeps count of."""

    actor: Actor
    root: int
    clipped: int = 0  # steps on which the policy asked for an action outside the box
    is_finite: bool = True

    @contextmanager
    def acting(self, cases: Sequence[Case]) -> Iterator[Act]:
        (case,) = cases
        with on_observations(self.actor, self.root, case.number) as policy:

            def act(t: int, starts: dict[int, Start]) -> Array:
                start = starts[0]
                # At first it is shown the whole history, for the sake of any memory.
                for step in range(len(start.actions) if t else 0, len(start.observations)):
                    taken = np.asarray(start.actions[step - 1])[None] if step else None
                    self.actor.mask = start.masks[step] if start.masks else None
                    wanted = policy(observations.tile(start.observations[step], 1), 1, taken)
                actions = self.actor.legal(wanted)
                self.is_finite &= bool(np.isfinite(wanted).all())
                self.clipped += bool(np.any(np.abs(wanted - actions) > 1e-6 * (1 + np.abs(actions))))
                return actions

            yield act


@contextmanager
def on_observations(
    actor: Actor, root: int, case: int
) -> Iterator[Callable[[Observation, int, Array | None], Array]]:
    """Gives a function of the observations, their number, and the actions that led to them, if any."""
    dynamics, episode = actor.dynamics, actor.episode(seeds.generator(root, case, "policy noise"))
    if not (actor.latent and dynamics):
        with episode as act:
            yield lambda batch, count, _: act(batch, count)
        return
    arrays, state = dynamics.framework, None
    with (
        arrays.session(seeds.generator(root, case, "encoder noise"), actor.model_noise) as noise,
        episode as act,
    ):

        def encoding(batch: Observation, count: int, taken: Array | None) -> Array:
            nonlocal noise, state
            assert dynamics.encode
            rows = arrays.padded_rows(count)
            seen = observations.map_arrays(arrays.put, observations.copy(batch))
            own, noise = arrays.split(noise)
            if actor.observe is None or taken is None:
                state = dynamics.encode(seen, arrays.put(rows), own)
            else:
                state = actor.observe(state, arrays.put(taken[rows]), gather(seen, arrays.put(rows)), own)
            return act(state, len(rows))[:count]

        yield encoding


def shares_batches(actor: Actor, starts: Sequence[Observation], root: int) -> bool:
    """Says whether a case gets the same actions in a batch as alone.

    A random policy does not, and should not: one draw for a whole batch would tie the cases together.
    """
    first = observations.stack(starts)
    width = actor.space.high.astype(float) - actor.space.low

    def actions(rows: list[int], case: int) -> Floats:
        with on_observations(actor, root, case) as act:
            taken: list[Array] = []
            for t in range(_TRIAL_STEPS):
                batch = observations.take(first, (np.array(rows) + t) % TRIAL_STARTS)
                taken.append(actor.legal(act(batch, len(rows), taken[-1] if taken else None)))
            return np.stack(taken, axis=1).astype(float)

    def together(case: int) -> Floats:
        if actor.batched:
            return actions(list(range(TRIAL_STARTS)), case)
        return np.concatenate([actions([row], case) for row in range(TRIAL_STARTS)])

    def same(a: Floats, b: Floats) -> bool:
        return bool(np.all(np.abs(a - b) <= _SAME * width))

    usual = together(0)
    if not same(usual, together(0)):
        raise InputError(
            f"{actor.role} gave other actions for the same observations and seed, so one episode could "
            "affect the next. If it keeps a memory, give it a reset() method, or use wmaudit.Policy(..., "
            "recurrent=True). If it is random, have it draw from a parameter named rng."
        )
    if not actor.batched or actor.takes_noise or not same(usual, together(1)):
        return False
    return all(same(usual[row], actions([row], 0)[0]) for row in (0, TRIAL_STARTS // 2, TRIAL_STARTS - 1))
