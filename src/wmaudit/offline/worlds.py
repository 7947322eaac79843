"""A log opened as a reference. A case's seed names a logged start, and one world drawn from the learner."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats, to_numpy
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.corrections.corrected import Correction, Stepper
from wmaudit.corrections.learner import Drawn
from wmaudit.data.fitting import shaped
from wmaudit.data.reading import flat
from wmaudit.models.calls import Framework
from wmaudit.models.constraints import Constraints
from wmaudit.models.dynamics import Dynamics, Shape
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Scorer
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.starts import are_logs

WORLDS = 16  # each serves several cases, so that doubt about the world can be told from the luck of a start
_DRAWS = 4  # of the noise, that the yardstick averages. One that ignored noise would walk along cliffs
_QUIET = 0.1  # of a typical change: less noise is left out of its plans
_REMEMBERED = 4  # times a memory's length, after which a step has faded from it

State = tuple[Floats, ...]  # the numbers of an observation, and then the filters of the learner's memory


@lru_cache(maxsize=2**16)
def world_of(seed: int) -> int:
    return int(np.random.default_rng([seed, WORLDS]).integers(WORLDS))


@dataclass(frozen=True, eq=False)
class Worlds:
    """It holds plain arrays, and any reward function, so that workers can open it too."""

    name: str
    drawn: Drawn
    reward: Callable[..., Any] | None
    action_space: gymnasium.Space[Any]
    example: Observation
    starts: Floats
    bounds: tuple[Floats, Floats]  # far beyond the log. They keep an unstable world finite
    is_whole: Flags  # a count or a switch
    typical: Floats  # each number's change in a step

    def _as_reference(self, starts: Sequence[Any] | None) -> Reference:
        if are_logs(starts):
            raise InputError("Against a log, starts must be observations: no seed can run an episode again.")
        return _InWorld(self, starts)

    def of(self, numbers: int | Array) -> Correction:
        """Return one of the worlds, or several on a first axis."""
        found = self.drawn.worlds
        states, rewards = (part and part.member(numbers) for part in (found.states, found.rewards))
        return replace(found, states=states, rewards=rewards)

    def stepper(self, world: Correction) -> Stepper:
        """Its model does nothing but add the noise that it is given."""
        noisy = Dynamics(Framework(), lambda own, _, shape, noise: (own + noise, np.zeros(shape), None))
        return Stepper(noisy, world)

    def step(self, stepper: Stepper, state: State, actions: Array, noise: Any) -> tuple[State, Floats, Any]:
        """Return the next state, the reward, and the chance of an ending."""
        before, shape = state[0], state[0].shape[:-1]
        moved = stepper.moved(before, state[1:], actions, shape, noise)
        after = np.clip(np.where(self.is_whole, np.round(moved.own), moved.own), *self.bounds)
        rewards, ends = stepper._paid(moved._replace(read=[moved.read[0], after, *moved.read[2:]]))
        if self.reward:
            sides = (shaped(side.reshape(-1, side.shape[-1]), self.example) for side in (before, after))
            taken = actions.reshape(-1, *actions.shape[len(shape) :]).copy()
            with blaming("The log's reward"):
                rewards = to_numpy(self.reward(next(sides), taken, next(sides))).reshape(shape)
        return (after, *moved.memory), rewards, ends

    def state_after(self, starts: Sequence[Start]) -> State:
        """Return the state at the end of each history, with a row for each."""
        world, stepper = self.drawn.tested, self.stepper(self.drawn.tested)
        length = min(max(len(start.actions) for start in starts), _REMEMBERED * world.history)
        memory = self.forgotten(len(starts))
        seen = numbers_of([start.observation for start in starts])
        if length:
            ages = np.array([len(start.actions) for start in starts])[:, None] + np.arange(-length, 1)
            pasts = list(zip(starts, ages.clip(0).tolist(), strict=True))
            states = numbers_of([start.observations[t] for start, past in pasts for t in past])
            states = states.reshape(*ages.shape, -1)
            rest = np.zeros_like(next(start.actions[0] for start in starts if start.actions))
            actions = np.array(
                [[[*start.actions[t : t + 1], rest][0] for t in past] for start, past in pasts]
            )
            for t in range(length):
                later = stepper.remembered(
                    memory, stepper.change(states[:, t], states[:, t + 1]), actions[:, t]
                )
                memory = tuple(part * (ages[:, t, None] >= 0) for part in later)
        return seen, *memory

    def forgotten(self, rows: int) -> State:
        """Return the memory with which an episode begins."""
        world = self.drawn.tested
        return tuple(
            np.zeros((rows, world.memory_width)) for _ in (() if world.memory is None else world.memory)
        )

    def rolled(
        self,
        world: Correction,
        starts: Sequence[Start],
        plans: Array,
        noise: Floats,
        *,
        observe: bool = False,
    ) -> tuple[Floats, list[Floats]]:
        """Return the rewards [start, plan, step] and any states. The `noise` is [step, start, 1, number]."""
        stepper, shape, noises = self.stepper(world), plans.shape[:2], iter(noise)

        def step(own: State, actions: Array, rows: Shape, _: Any) -> tuple[State, Floats, None]:
            *state, going_on, taken = (part.reshape(*shape, *part.shape[1:]) for part in (*own, actions))
            later, rewards, ends = self.step(stepper, tuple(state), taken, next(noises))
            own = tuple(part.reshape(*rows, *part.shape[2:]) for part in (*later, going_on * (1 - ends)))
            return own, (going_on * rewards).reshape(rows), None

        firsts = *self.state_after(starts), np.ones(len(starts))
        begun = [Start([observations.take(firsts, row)]) for row in range(len(starts))]
        model = RolledModel(Dynamics(Framework(), step, pads=False), 1.0, self.name)
        with np.errstate(all="ignore"):
            (rewards, _, seen), _ = model.roll_out_each(
                begun, plans, np.random.default_rng(0), observe=observe
            )
        return rewards.reshape(*shape, -1), [state[0] for state in seen[1:]]

    @cached_property
    def is_noisy(self) -> bool:
        return bool(np.any(self.drawn.noise.std(axis=0) > _QUIET * self.typical))


def numbers_of(seen: Sequence[Observation]) -> Floats:
    return flat(observations.stack([*map(goals.plain, seen)])).astype(float)


class OnWorlds(Scorer):
    """A perfect model of each case's world. It knows the dynamics, and not the noise that is to come."""

    batches_starts = True

    def __init__(self, worlds: Worlds, discount: float) -> None:
        self._worlds, self._discount, self.name = worlds, discount, worlds.name

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return np.asarray(self.score_each([start], plans[None], rng)[0])

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        return self.under(Constraints(), starts, plans, rng)[0]

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """A decision's plans share their noise, so that none wins by luck."""
        worlds, noise, (cases, count, horizon) = self._worlds, self._worlds.drawn.noise, plans.shape[:3]
        draws = _DRAWS if worlds.is_noisy else 1
        keys = ([start.origin.seed, len(start.actions)] for start in starts)
        rows = np.array(
            [np.random.default_rng(key).integers(len(noise), size=(horizon, draws)) for key in keys]
        )
        shared = noise[rows.swapaxes(0, 1).repeat(count, axis=2)] if draws > 1 else np.zeros(horizon)
        world = worlds.of(np.array([world_of(start.origin.seed) for start in starts]))
        plans = np.concatenate([plans] * draws, axis=1)
        rewards, states = worlds.rolled(world, starts, plans, shared, observe=bool(constraints))
        totals = rewards @ self._discount ** np.arange(horizon)
        values: Floats = np.zeros(0)
        if constraints:
            seen = shaped(np.stack(states, axis=1).reshape(rewards.size, -1), worlds.example)
            values = constraints.values(seen, plans.reshape(rewards.size, *plans.shape[3:]))
        by_draw = cases, draws, count
        return totals.reshape(by_draw).mean(axis=1), values.reshape(
            *by_draw, horizon, len(constraints.names)
        ).max(axis=1)


class _World(gymnasium.Env[Any, Any]):
    def __init__(self, worlds: Worlds) -> None:
        self._worlds, self.action_space = worlds, worlds.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        worlds = self._worlds
        self._stepper = worlds.stepper(worlds.of(world_of(seed or 0)))
        return self.place(worlds.starts[(seed or 0) % len(worlds.starts)]), {}

    def place(self, start: Observation) -> Observation:
        numbers, size = numbers_of([start]), self._worlds.starts.shape[1]
        if numbers.shape[1] != size:
            raise InputError(f"it has {numbers.shape[1]:,} numbers, and a logged observation has {size:,}.")
        self._state = numbers, *self._worlds.forgotten(1)
        return self._seen()

    @np.errstate(all="ignore")
    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        noises, (row, lot) = self._worlds.drawn.noise, self.np_random.random(2)
        noise, taken = noises[int(row * len(noises))], np.asarray(action)[None]
        self._state, reward, ends = self._worlds.step(self._stepper, self._state, taken, noise)
        return self._seen(), float(reward[0]), bool(np.any(lot < ends)), False, {}

    def _seen(self) -> Observation:
        return observations.take(shaped(self._state[0], self._worlds.example), 0)


class _InWorld(Reference):
    """Its steps are no real ones, so they have a meter that nobody reads."""

    is_learned = True

    def __init__(self, worlds: Worlds, starts: Sequence[Any] | None) -> None:
        super().__init__(partial(_World, worlds), starts, _World.place, Meter())
        self._worlds, self.name = worlds, worlds.name

    @property
    def definition(self) -> tuple[object, ...]:
        return self._worlds.reward, self._worlds.drawn, self._worlds.starts, self.starts

    def start_seed(self, seed: int, case: int) -> int:
        """Two cases share a start and differ in their worlds, which tells a world from a start's luck."""
        count, (pair, is_second) = len(self.starts or self._worlds.starts), divmod(case, 2)
        first = seed % 2**30 // count * count + pair % count
        turn = pair + 3 * (pair // math.lcm(count, WORLDS))
        wanted = (turn + is_second * (1 + pair // WORLDS % (WORLDS - 1))) % WORLDS
        return next(own for own in itertools.count(first, count) if world_of(own) == wanted)

    def restore_if_exact(self, seeds: Sequence[int], plans: Array) -> None:
        """Nothing branches an episode."""
