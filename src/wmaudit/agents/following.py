"""A policy as it meets reality. A latent one sees it through the model's encoder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from wmaudit.agents.actors import Actor
from wmaudit.agents.base import Act
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.observations import Observation
from wmaudit.models.dynamics import gather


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
                start = starts[0]
                # At first it is shown the whole history, for the sake of any memory.
                for step in range(len(start.actions) if t else 0, len(start.observations)):
                    taken = np.asarray(start.actions[step - 1])[None] if step else None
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
            rows = np.minimum(np.arange(arrays.padded(count)), count - 1)
            seen = observations.map_arrays(arrays.put, observations.copy(batch))
            own, noise = arrays.split(noise)
            if actor.observe is None or taken is None:
                state = dynamics.encode(seen, arrays.put(rows), own)
            else:
                state = actor.observe(state, arrays.put(taken[rows]), gather(seen, arrays.put(rows)), own)
            return act(state, len(rows))[:count]

        yield encoding
