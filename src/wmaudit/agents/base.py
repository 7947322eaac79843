"""What acts, and its episodes in the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from wmaudit.core import progress
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import UserCodeError
from wmaudit.simulators.episodes import Episode, Trajectory, play
from wmaudit.simulators.reference import Reference

# (the step, the starts of the episodes that go on, by their place) -> an action for each of those
Act = Callable[[int, dict[int, Start]], Array]


class Agent(Protocol):
    def acting(self, cases: Sequence[Case]) -> AbstractContextManager[Act]:
        """Acts in one episode from each case. They advance together, and nothing outlasts them."""


@dataclass(frozen=True)
class FixedPlan:
    """One plan, over and over."""

    plan: Array

    @contextmanager
    def acting(self, cases: Sequence[Case]) -> Iterator[Act]:
        yield lambda t, starts: self.plan[[t % len(self.plan)] * len(starts)]


class RealEpisodes:
    """One in each of the references, until it ends or meets a time limit. `histories` grow as they go."""

    def __init__(
        self,
        references: Sequence[Reference],
        cases: Sequence[Case],
        noises: Sequence[int | None],
        steps: int,
        *,
        later_noise: Mapping[int, int] | None = None,
    ):
        """Begins the episodes. One with no seed for its noise goes on with the noise that its reset began."""
        self._references, self._steps = references, steps
        self._later_noise = later_noise or {}
        self._origins = list(zip(cases, noises, strict=True))
        self._episodes = [self._begun(row, []) for row in range(len(cases))]
        self.histories = [
            Start(
                [*episode.earlier, episode.observations[0]],
                list(case.prefix),
                case if noise is None else replace(case, noise={**case.noise, len(case.prefix): noise}),
                is_live=True,
                masks=episode.masks,
            )
            for episode, (case, noise) in zip(self._episodes, self._origins, strict=True)
        ]
        self._running = dict(enumerate(self.histories))

    def under(self, agent: Agent) -> list[Trajectory]:
        def acted(t: int) -> Array:
            progress.note_step(t)
            try:
                return act(t, self._running)
            except UserCodeError as error:
                if " at step " not in str(error):
                    error.args = (f"{error} (at step {t:,})",)
                raise
            finally:
                progress.note_step(-1)

        progress.note_actor("The agent")
        with agent.acting([case for case, _ in self._origins]) as act:
            play(self, acted, self._steps)
        return [episode.trajectory() for episode in self._episodes]

    def step(self, actions: Array) -> bool:
        if len(self._references) > 1 and self._references[0].slot:
            Episode.step_ahead([self._episodes[row] for row in self._running], actions)
        for (row, history), action in zip(list(self._running.items()), actions, strict=True):
            if self._references[row].playing is not self._episodes[row]:  # the agent has planned on it
                self._episodes[row] = self._begun(row, history.actions)
            episode = self._episodes[row].take([action.copy()])
            history.actions.append(action)
            history.masks = episode.masks
            history.observations.append(episode.observations[-1])
            if episode.has_ended or episode.truncated_after:
                del self._running[row]
        return bool(self._running)

    def _begun(self, row: int, actions: list[Any]) -> Episode:
        case, noise = self._origins[row]
        noise_from = {**({} if noise is None else {0: noise}), **self._later_noise}
        episode = self._references[row].begin(case, self._steps, noise_from)
        return episode.take([action.copy() for action in actions[len(case.prefix) :]])
