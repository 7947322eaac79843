"""An episode in an environment, and the one loop that plays episodes out, real or imagined."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import gymnasium
import numpy as np

from wmaudit.core import goals, observations, seeds
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.core.returns import total_return
from wmaudit.core.transitions import Transitions
from wmaudit.models.constraints import COST
from wmaudit.simulators import internals, vectors
from wmaudit.simulators.internals import carry_on


class Episodes(Protocol):
    """Several that advance together."""

    def step(self, actions: Any) -> bool:
        """Takes an action in each, and says whether any goes on."""


def play(episodes: Episodes, act: Callable[[int], Any], steps: int) -> None:
    for t in range(steps):
        if not episodes.step(act(t)):
            break


def with_cost_in_info(result: Any) -> Any:
    """Turns the six values of Safety-Gymnasium's step into Gymnasium's five."""
    if not (isinstance(result, tuple | list) and len(result) == 6 and isinstance(result[5], Mapping)):
        return result
    seen, reward, cost, terminated, truncated, info = result
    return seen, reward, terminated, truncated, {**info, COST: cost}


@dataclass(frozen=True)
class Trajectory:
    observations: list[Observation]  # the start, then one for each step taken
    rewards: Floats  # one for each step asked for; 0 after termination
    terminated: Flags
    drew: bool  # the environment drew random numbers after its reset
    truncated_after: int | None  # the first step count at which it reported a time limit too early
    actions: Sequence[Any] | Array = ()  # these two are kept only for an outcome that needs them
    infos: Sequence[Mapping[str, Any]] | None = None
    costs: Mapping[int, Any] | None = None  # by step, as they were reported

    @property
    def steps(self) -> int:
        return len(self.observations) - 1

    def total(self, discount: float) -> float:
        return float(total_return(self.rewards, self.terminated, discount))

    def digest(self) -> bytes:
        return observations.digest((*self.observations, self.rewards, self.terminated))

    def transitions(self, actions: Array, case: int) -> Transitions:
        steps, seen = slice(self.steps), self.observations
        before, after = observations.stack(seen[:-1]), observations.stack(seen[1:])
        paid, ended = self.rewards[steps], self.terminated[steps]
        return Transitions(before, actions[steps], after, paid, ended, np.full(self.steps, case))


class Episode:
    """`noise_from` maps a step to the seed of the noise from there on.

    Two episodes with the same actions and noise up to a step branch from the same state there. A time limit
    is no termination, so an episode can go on past it, as the model's does.
    """

    earlier: Sequence[Observation] = ()  # what was seen along its case's prefix
    details: list[tuple[Any, Mapping[str, Any]]] | None = None  # each step's action and info, if wanted
    _read_mask: Callable[[], Any] | None = None

    def __init__(
        self,
        environment: gymnasium.Env[Any, Any],
        sources: list[seeds.AnyGenerator],
        blew_up: Callable[[], int],
        first: Observation,
        steps: int,
        noise_from: Mapping[int, int],
        meter: Meter | None = None,
    ) -> None:
        self._meter = meter
        self._environment, self._sources, self._blew_up = environment, sources, blew_up
        self._noise_from = noise_from
        self._positions = [object()] if 0 in noise_from else [seeds.position(source) for source in sources]
        self.observations, self.has_ended = [first], False
        self._rewards, self._terminated = np.zeros(steps), np.zeros(steps, dtype=bool)
        self.truncated_after: int | None = None
        self._reseeded_at: int | None = None
        self._costs: dict[int, Any] = {}
        self.masks: list[Array] = []  # of the legal actions at each observation since the reset

    def record_masks(self, read: Callable[[], Any] | None) -> None:
        self._read_mask = read
        if read:
            with blaming("The reference's action_masks"):
                self.masks.append(np.array(read()))

    @staticmethod
    def step_ahead(episodes: Sequence["Episode"], actions: Array) -> None:
        """Steps episodes in vector slots as one batch. Each must then `take` its action."""
        for episode in episodes:
            if (t := len(episode.observations) - 1) in episode._noise_from:
                episode._reseed(t)
        vectors.step_ahead([episode._environment for episode in episodes], actions)

    def take(self, actions: Iterable[Any]) -> Self:
        """Takes the actions until they run out or it terminates. The environment may write into them."""
        seen, rewards = self.observations, self._rewards
        noise_from, step = self._noise_from, self._environment.step
        goal, details, meter = goals.of(seen[-1]), self.details, self._meter
        with blaming("The reference's step"):
            for t, action in enumerate(actions, len(seen) - 1):
                if t in noise_from:
                    self._reseed(t)
                taken = None if details is None else np.array(action)
                if meter is not None:
                    meter.spend(1)
                outcome = step(action)
                if len(outcome) != 5 and len(outcome := with_cost_in_info(outcome)) != 5:
                    raise InputError(
                        "The reference's step must return (obs, reward, terminated, truncated, info), "
                        f"and it returned {len(outcome)} values."
                    )
                seen.append(
                    outcome[0].copy() if type(outcome[0]) is np.ndarray else observations.copy(outcome[0])
                )
                if goal is not None:
                    seen[-1] = goals.folded(seen[-1], goal := goals.given(outcome[0], outcome[4], goal))
                if isinstance(outcome[4], dict) and outcome[4].get(COST) is not None:
                    self._costs[t] = copy.copy(outcome[4][COST])
                if details is not None:
                    details.append((taken, copy.copy(outcome[4])))
                rewards[t] = outcome[1] if isinstance(outcome[1], float) else np.asarray(outcome[1]).item()
                if outcome[2]:
                    self._terminated[t] = self.has_ended = True
                    break
                if self._read_mask:
                    self.record_masks(self._read_mask)
                if outcome[3]:
                    carry_on(self._environment)
                    if self.truncated_after is None and t + 1 < len(rewards):
                        self.truncated_after = t + 1
                        self._refuse_autoreset(t + 1)
        return self

    def trajectory(self) -> Trajectory:
        if self._blew_up():
            self._rewards[0] = np.nan  # MuJoCo has reset itself and gone on paying: the return means nothing
        drew = self._positions != [seeds.position(source) for source in self._sources]
        actions, infos = zip(*self.details, strict=True) if self.details else ((), None)
        steps = self.observations, self._rewards, self._terminated
        return Trajectory(*steps, drew, self.truncated_after, actions, infos, self._costs)

    def _reseed(self, t: int) -> None:
        if t != self._reseeded_at:
            seeds.reseed(self._sources, self._noise_from[t])
            self._reseeded_at, self._positions = t, [seeds.position(source) for source in self._sources]

    def _refuse_autoreset(self, steps: int) -> None:
        if any(
            isinstance(layer, gymnasium.wrappers.Autoreset) for layer in internals.layers(self._environment)
        ):
            raise InputError(
                f"The reference resets itself at its time limit of {steps} steps, in the middle of a plan. "
                "Remove its Autoreset wrapper, or shorten the horizon."
            )


@dataclass(frozen=True)
class InSlots:
    """Episodes under fixed plans. Actions come for all, even those that have ended."""

    episodes: Sequence[Episode]

    def step(self, actions: Array) -> bool:
        rows = [row for row, episode in enumerate(self.episodes) if not episode.has_ended]
        Episode.step_ahead([self.episodes[row] for row in rows], actions[rows])
        return not all([self.episodes[row].take([actions[row]]).has_ended for row in rows])  # noqa: C419
