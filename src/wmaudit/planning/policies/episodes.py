"""A policy's episodes: in the reference, and in the model, where it sees only what the model predicts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.returns import earnings
from wmaudit.models.calls import as_flags, as_numbers
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.models.frameworks import Framework
from wmaudit.models.rollouts import RolledModel, gather
from wmaudit.models.scorers import Scorer
from wmaudit.planning.policies.actors import Act, Actor
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.roles import renaming

Streams = Callable[[str], np.random.Generator]  # a purpose -> its generator, from the beginning


@dataclass(frozen=True)
class Episode:
    earned: Floats  # [step], discounted; NaN if the policy or the simulator blew up
    steps: int
    clipped: int  # steps on which the policy asked for an action outside the box
    passed_time_limit: bool


class World:
    """A model that a policy can act in. In an ensemble it acts in each member, and the mean counts."""

    def __init__(self, model: Scorer) -> None:
        self.model = model
        parts = model._parts if isinstance(model, EnsembleModel) else [model]
        self._simulator = model._own if isinstance(model, FromSeeds) else None
        self._members = [_Member(part) for part in parts if isinstance(part, RolledModel)]
        if len(self._members) < len(parts) and self._simulator is None:
            raise InputError(
                f"The model {model.name} scores whole plans, so a policy has nothing to act on. Give a step "
                "function, a LatentModel or an environment."
            )
        self._latent = any(member.dynamics.encode for member in self._members)
        self.arrays = self._members[0].dynamics.framework if self._members else Framework()

    @property
    def batches(self) -> bool:
        return self._simulator is None

    def admit(self, actor: Actor) -> None:
        if actor.latent and not (self._latent and len(self._members) == 1):
            raise InputError(f"{actor.role} is latent, so the model must be a single LatentModel.")
        if self._latent and not actor.latent and actor.decode is None:
            raise InputError(
                f"{actor.role} takes observations, and the model predicts none. If it takes the model's "
                "state, wrap it in wmaudit.Policy(..., latent=True); if not, give Policy a decode."
            )

    @contextmanager
    def on_observations(self, actor: Actor, streams: Streams) -> Iterator[Act]:
        """The policy as it meets reality. A latent one sees it through the model's encoder."""
        if not actor.latent:
            with actor.episode(streams("policy noise")) as act:
                yield act
            return
        dynamics, arrays = self._members[0].dynamics, self.arrays
        takes_noise = dynamics.takes_noise or bool(actor.observe and actor.observe.takes_noise)
        with (
            arrays.session(streams("encoder noise"), takes_noise) as noise,
            actor.episode(streams("policy noise")) as act,
        ):
            state: Any = None
            last: Array | None = None

            def encoding(batch: Observation, count: int) -> Array:
                nonlocal noise, state, last
                assert dynamics.encode
                rows = np.minimum(np.arange(arrays.padded(count)), count - 1)
                seen = observations.map_arrays(arrays.put, observations.copy(batch))
                own, noise = arrays.split(noise)
                if actor.observe is None or last is None:
                    state = dynamics.encode(seen, arrays.put(rows), own)
                else:
                    taken = arrays.put(actor.legal(last[rows]))
                    state = actor.observe(state, taken, gather(seen, arrays.put(rows)), own)
                last = act(state, len(rows))[:count]
                return last

            yield encoding

    def executed(
        self,
        actor: Actor,
        reference: Reference,
        seed: int,
        noise: int,
        steps: int,
        discount: float,
        streams: Streams,
    ) -> Episode:
        clipped, finite = 0, True
        with self.on_observations(actor, streams) as act:

            def control(_: int, observation: Observation) -> Any:
                nonlocal clipped, finite
                wanted = act(observations.tile(observation, 1), 1)[0]
                action = actor.legal(wanted)
                finite &= bool(np.isfinite(wanted).all())
                clipped += bool(np.any(np.abs(wanted - action) > 1e-6 * (1 + np.abs(action))))
                return action[()]

            run = reference.control(seed, control, steps, {0: noise})
        earned = earnings(run.rewards, run.terminated, discount) if finite else np.full(steps, math.nan)
        return Episode(earned, run.steps, clipped, run.truncated_after is not None)

    def predicted(
        self,
        actor: Actor,
        starts: Sequence[Observation],
        seed: int,
        steps: int,
        discount: float,
        streams: Streams,
    ) -> tuple[Floats, Floats]:
        """What each start earns [start, step], and its terminal value. `seed` is the first start's."""
        if self._simulator:
            noise = int(streams("model noise").integers(2**31))
            with renaming("he reference", "he model"):
                episode = self.executed(actor, self._simulator, seed, noise, steps, discount, streams)
            return episode.earned[None], np.zeros(1)
        rng = streams("model noise")
        runs = [
            member.imagine(actor, starts, steps, rng, streams("policy noise"), only)
            for member in self._members
            for only in member.passes(actor)
        ]
        rewards, terminated, values = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(terminated.any(axis=-1), 0.0, values) * discount**steps
            return earnings(rewards, terminated, discount).mean(axis=0), values.mean(axis=0)


class _Member:
    """One model, or several that are computed at once on a first axis."""

    def __init__(self, model: RolledModel) -> None:
        self.dynamics = dynamics = model.dynamics
        axes = 2 if dynamics.members else 1
        self._step = dynamics.framework.compiled(
            lambda state, actions, noise: dynamics.step(state, actions, tuple(actions.shape[:axes]), noise)
        )

    def passes(self, actor: Actor) -> Sequence[int | None]:
        """A policy that takes one observation must follow the members one at a time."""
        return range(self.dynamics.members) if self.dynamics.members and not actor.batched else [None]

    def imagine(
        self,
        actor: Actor,
        starts: Sequence[Observation],
        steps: int,
        model_rng: np.random.Generator,
        policy_rng: np.random.Generator,
        only: int | None,
    ) -> tuple[Floats, Flags, Floats]:
        """Rewards and endings as [member, start, step], and the value after the last step."""
        dynamics, arrays, count = self.dynamics, self.dynamics.framework, len(starts)
        members, size = dynamics.members or 1, arrays.padded(count) if dynamics.pads else count
        rows = np.tile(np.minimum(np.arange(size), count - 1), (members, 1))
        shape = rows.shape if dynamics.members else (size,)
        # Of the model's flat rows, the policy sees those `watched`; padding rows copy an action `from_row`.
        followed = np.arange(members) if only is None else np.array([only])
        watched = (followed[:, None] * size + np.arange(count)).ravel()
        from_row = (rows + np.arange(members)[:, None] % len(followed) * count).ravel()
        first = observations.stack(starts)
        harmless = observations.take(first, rows.ravel()[watched])

        rewards = np.zeros((len(watched), steps))
        terminated, over = np.zeros(rewards.shape, bool), np.zeros(len(watched), bool)
        takes_noise = dynamics.takes_noise or bool(actor.decode and actor.decode.takes_noise)
        with arrays.session(model_rng, takes_noise) as noise, actor.episode(policy_rng) as act:
            own, noise = arrays.split(noise)
            native, places = observations.map_arrays(arrays.put, first), arrays.put(rows.reshape(shape))
            state = dynamics.encode(native, places, own) if dynamics.encode else gather(native, places)
            for t in range(steps):
                own, noise = arrays.split(noise)
                if actor.latent:
                    wanted, broken = act(state, size)[:count], np.zeros(count, bool)
                else:
                    for_decoding, own = arrays.split(own)
                    shown = actor.decode(state, for_decoding) if actor.decode and dynamics.encode else state
                    seen = self._flat(shown, shape, watched, harmless)
                    broken = ~_finite(seen)
                    # Policies raise on NaN, and on the states that a model reaches after the end.
                    if (unfit := over | broken).any():
                        seen = observations.choose(unfit, harmless, seen)
                    wanted = act(seen, len(watched))
                broken |= ~_finite(wanted)
                actions = actor.legal(wanted)[from_row].reshape(*shape, *wanted.shape[1:])
                state, paid, ended = self._step(state, arrays.put(actions), own)
                rewards[:, t] = np.where(broken, np.nan, as_numbers(arrays.get(paid), "reward").flat[watched])
                if ended is not None:
                    terminated[:, t] = as_flags(arrays.get(ended)).flat[watched]
                over |= terminated[:, t] | broken
                if over.all():
                    break
            values = np.zeros(len(watched))
            if dynamics.value:
                values = as_numbers(arrays.get(dynamics.value(state, shape, noise)), "value").flat[watched]
        by_member = len(followed), count
        return rewards.reshape(*by_member, -1), terminated.reshape(*by_member, -1), values.reshape(by_member)

    def _flat(self, shown: Any, shape: tuple[int, ...], watched: Array, like: Observation) -> Observation:
        arrays = self.dynamics.framework

        def flat(example: Array, part: Any) -> Array:
            checked = arrays.get(arrays.checked(part, "decoded observation", (*shape, *example.shape[1:])))
            return np.asarray(checked.reshape(-1, *example.shape[1:])[watched])

        return observations.map_arrays(flat, like, shown)


def _finite(batch: Observation) -> Flags:
    """Row by row."""
    parts = [part for _, part in observations.named_arrays(batch)]
    finite = np.ones(len(parts[0]), bool)
    for part in parts:
        if part.dtype.kind == "f":
            finite &= np.isfinite(part).reshape(len(part), -1).all(axis=1)
    return finite
