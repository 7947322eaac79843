"""A policy as it meets reality. A latent one sees it through the model's encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.agents.actors import Actor, OnBatch
from wmaudit.agents.base import Act
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.observations import Observation
from wmaudit.models.rollouts import gather


@dataclass
class Following:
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
                wanted = policy(observations.tile(starts[0].observation, 1), 1)
                actions = self.actor.legal(wanted)
                self.is_finite &= bool(np.isfinite(wanted).all())
                self.clipped += bool(np.any(np.abs(wanted - actions) > 1e-6 * (1 + np.abs(actions))))
                return actions

            yield act


@contextmanager
def on_observations(actor: Actor, root: int, case: int) -> Iterator[OnBatch]:
    dynamics, episode = actor.dynamics, actor.episode(seeds.generator(root, case, "policy noise"))
    if not (actor.latent and dynamics):
        with episode as act:
            yield act
        return
    arrays = dynamics.framework
    takes_noise = dynamics.takes_noise or bool(actor.observe and actor.observe.takes_noise)
    with arrays.session(seeds.generator(root, case, "encoder noise"), takes_noise) as noise, episode as act:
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
