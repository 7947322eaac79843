"""A policy's episodes in the model, where it sees only what the model predicts."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wmaudit.agents.policies import Actor, OnBatch
from wmaudit.core import goals, observations, seeds
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.models.calls import as_flags, as_numbers
from wmaudit.models.dynamics import along, delayed, gather, waiting
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Scorer
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.episodes import play


class World:
    """A model that a policy can act in. In an ensemble it acts in each member, and the mean counts."""

    def __init__(self, model: Scorer) -> None:
        parts = model._parts if isinstance(model, EnsembleModel) else [model]
        self.simulator = model._own if isinstance(model, FromSeeds) else None
        self._members = [part for part in parts if isinstance(part, RolledModel)]
        if len(self._members) < len(parts) and self.simulator is None:
            raise InputError(
                f"The model {model.name} scores whole plans, so a policy has nothing to act on. Give a step "
                "function, a LatentModel or an environment."
            )

    def admit(self, name: str, policy: Any, space: PlanSpace) -> Actor:
        actor = Actor(name, policy, space, self._members[0].dynamics if self._members else None)
        is_latent = any(member.dynamics.encode for member in self._members)
        if actor.latent and not (is_latent and len(self._members) == 1):
            raise InputError(f"{actor.role} is latent, so the model must be a single LatentModel.")
        if is_latent and not actor.latent and actor.decode is None:
            raise InputError(
                f"{actor.role} takes observations, and the model predicts none. If it takes the model's "
                "state, wrap it in wmaudit.Policy(..., latent=True); if not, give Policy a decode."
            )
        return actor

    def require_masks(self, actor: Actor) -> None:
        """Refuses a policy that would be told its legal actions in the reference, and not in the model."""
        if actor.takes_masks and not (actor.masks_from or (self.simulator and self.simulator.masks_actions)):
            raise InputError(
                f"{actor.role} takes action masks, which the reference gives and the model does not. Give "
                "wmaudit.Policy(..., action_masks=fn), where fn(obs) returns the legal actions."
            )

    def imagine(
        self, actor: Actor, starts: Sequence[Start], steps: int, root: int, *, keep: bool
    ) -> "list[Imagined]":
        """Plays the policy in each member, or in all at once. Starts with a history come one at a time."""
        case, imagined = starts[0].origin.number, []
        rng = seeds.generator(root, case, "model noise")
        for member in self._members:
            dynamics = member.dynamics
            # A policy that takes one observation must follow the members one at a time.
            for only in range(dynamics.members) if dynamics.members and not actor.batched else [None]:
                policy = actor.episode(seeds.generator(root, case, "policy noise"))
                with (
                    dynamics.framework.session(rng, dynamics.takes_noise or actor.model_noise) as noise,
                    policy as act,
                ):
                    imagined.append(
                        _ImaginedEpisodes(member, actor, act, starts, only, noise).play(steps, keep)
                    )
        return imagined


class Imagined(NamedTuple):
    """Arrays are [member, start, step], as far as they go."""

    rewards: Floats
    terminated: Flags
    values: Floats  # after the last step
    seen: list[Observation]  # these two have a batch [member, start, ...] for each step, if kept
    actions: list[Array]
    costs: Floats | None  # if the model predicts them


class _ImaginedEpisodes:
    """Episodes in one model, or in several that are computed at once on a first axis."""

    def __init__(
        self,
        model: RolledModel,
        actor: Actor,
        act: OnBatch,
        starts: Sequence[Start],
        only: int | None,
        noise: Any,
    ):
        self._model, self._actor, self._act, self._arrays = model, actor, act, model.dynamics.framework
        dynamics, arrays, count = model.dynamics, self._arrays, len(starts)
        members, size = dynamics.members or 1, arrays.padded(count) if dynamics.pads else count
        rows = np.tile(np.minimum(np.arange(size), count - 1), (members, 1))
        self._shape = rows.shape if dynamics.members else (size,)
        # Of the model's flat rows, the policy sees those `watched`; padding rows copy an action `from_row`.
        followed = np.arange(members) if only is None else np.array([only])
        self._watched = (followed[:, None] * size + np.arange(count)).reshape(len(followed), count)
        self._from_row = (rows + np.arange(members)[:, None] % len(followed) * count).ravel()
        first = observations.stack([start.observation for start in starts])
        self._harmless = observations.take(first, rows.ravel()[self._watched.ravel()])
        self._over = self._broken = np.zeros(self._watched.size, bool)
        self._own: Any = None
        self._state: Any = None
        self._steps: list[tuple[Floats, Flags]] = []
        self._costs: list[Floats] = []
        self._kept: list[tuple[Observation, Array]] | None = None
        self._waiting: list[Array] = []  # actions that have yet to act
        if dynamics.delay:
            example = np.asarray(actor.space.low)
            queues = np.array([waiting(start, example, dynamics.delay) for start in starts])
            self._waiting = list(queues.swapaxes(0, 1)[:, rows.reshape(self._shape)])
            starts = delayed(starts, example[None, None, None], dynamics.delay)[0]
        own, self._noise = arrays.split(noise)
        encode = dynamics.encode or (lambda batch, places, _: gather(batch, places))
        observe = actor.observe if actor.latent else dynamics.filter.observe if dynamics.filter else None
        for t, state in enumerate(along(arrays, encode, observe, starts, rows.reshape(self._shape), own)):
            self._state = state
            if t < len(starts[0].actions):  # it is shown the history, for the sake of any memory
                real = observations.tile(starts[0].observations[t], self._watched.size)
                act(*((self._state, size) if actor.latent else (real, self._watched.size)))

    def play(self, steps: int, keep: bool) -> Imagined:
        self._kept = [] if keep else None
        kept = self._kept
        play(self, lambda t: self._wanted(), steps)
        shape, value = self._watched.shape, self._model.dynamics.value
        rewards, terminated = (
            np.pad(np.transpose(side), [(0, 0), (0, steps - len(side))]).reshape(*shape, steps)
            for side in zip(*self._steps, strict=True)
        )
        last = self._numbers(value(self._state, self._shape, self._noise), "value") if value else 0.0
        seen = [shown for shown, _ in kept] + [self._shown()] if kept and not self._actor.latent else []
        by_member = partial(observations.map_arrays, lambda part: part.reshape(*shape, *part.shape[1:]))
        actions = [by_member(self._actor.legal(wanted)) for _, wanted in kept or ()]
        costs = np.transpose(self._costs).reshape(*shape, -1) if self._costs else None
        return Imagined(
            rewards, terminated, np.resize(last, shape), list(map(by_member, seen)), actions, costs
        )

    def step(self, actions: Array) -> bool:
        broken = self._broken | ~observations.finite_rows(actions)
        legal = self._actor.legal(actions)[self._from_row].reshape(*self._shape, *actions.shape[1:])
        acting, *self._waiting = *self._waiting, legal
        self._state, paid, ended = self._model.advance(self._state, self._arrays.put(acting), self._own)
        ends = np.zeros_like(broken) if ended is None else as_flags(self._numbers(ended, "terminated"))
        self._steps.append((np.where(broken, np.nan, self._numbers(paid, "reward")), ends))
        self._costs += [self._numbers(cost, name) for name, cost in self._model.dynamics.info.items()]
        self._over = self._over | ends | broken
        return not self._over.all()

    def _wanted(self) -> Array:
        self._own, self._noise = self._arrays.split(self._noise)
        if self._actor.latent:
            shown, wanted = None, self._act(self._state, self._shape[-1])[: self._watched.size]
        else:
            shown = self._shown()
            self._broken = ~observations.finite_rows(shown)
            # Policies raise on NaN, and on the states that a model reaches after the end.
            unfit = self._over | self._broken
            wanted = self._act(
                observations.choose(unfit, self._harmless, shown) if unfit.any() else shown, len(unfit)
            )
        if self._kept is not None:
            self._kept.append((shown, wanted))
        return wanted

    def _shown(self) -> Observation:
        state, decode = self._state, self._actor.decode
        for_decoding, self._own = self._arrays.split(self._own)
        shown = (
            goals.kept(state, decode(state, for_decoding))
            if decode and self._model.dynamics.encode
            else state
        )
        return observations.map_arrays(self._flat, self._harmless, shown)

    def _numbers(self, native: Any, what: str) -> Floats:
        return np.asarray(as_numbers(self._arrays.get(native), what).flat[self._watched.ravel()])

    def _flat(self, example: Array, part: Any) -> Array:
        checked = self._arrays.checked(part, "decoded observation", (*self._shape, *example.shape[1:]))
        return np.asarray(self._arrays.get(checked).reshape(-1, *example.shape[1:])[self._watched.ravel()])
