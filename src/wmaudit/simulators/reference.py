"""A Gymnasium environment as the reference. A run resets and replays, unless a restore is exact."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.environments import make_environment
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.observations import Observation
from wmaudit.core.returns import total_return
from wmaudit.simulators import noise, snapshots
from wmaudit.simulators.starts import GivenStarts, SetState, built_in_setter

EnvironmentSpec = str | Callable[[], gymnasium.Env[Any, Any]]
Controller = Callable[[int, Observation], Any]

_MUJOCO_INSTABILITIES = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC")


@dataclass(frozen=True)
class Trajectory:
    observations: list[Observation]  # the start, then one for each step taken
    rewards: Floats  # one for each step asked for; 0 after termination
    terminated: Flags
    drew: bool  # the environment drew random numbers after its reset
    truncated_after: int | None  # the first step count at which it reported a time limit too early

    @property
    def steps(self) -> int:
        return len(self.observations) - 1

    def total(self, discount: float) -> float:
        return float(total_return(self.rewards, self.terminated, discount))

    def transitions(self, actions: Array, case: int) -> dict[str, Array]:
        """As training data, a row a step."""
        before, after = observations.stack(self.observations[:-1]), observations.stack(self.observations[1:])
        return {
            **dict(observations.named_arrays(before, "observations")),
            "actions": actions[: self.steps],
            "rewards": self.rewards[: self.steps],
            **dict(observations.named_arrays(after, "next_observations")),
            "terminated": self.terminated[: self.steps],
            "case": np.full(self.steps, case),
        }


class Reference:
    """A start is named by a seed: that of the reset, which also picks among any given starts."""

    caches = True  # a run's return depends on nothing but its seed, plan and noise

    def __init__(
        self, spec: EnvironmentSpec, starts: Sequence[Any] | None = None, set_state: SetState | None = None
    ) -> None:
        self.environment = _make(spec)
        self.name = spec if isinstance(spec, str) else _name_of(self.environment)
        self.action_space = self.environment.action_space
        self.time_limit = self.environment.spec.max_episode_steps if self.environment.spec else None
        self.set_state = set_state or built_in_setter(self.environment.unwrapped)
        self.starts = starts
        self.restores = False
        self._given = None if starts is None else GivenStarts(self.environment, starts, set_state)
        self._saved: tuple[int, snapshots.Snapshot, Observation] | None = None
        self._sources: list[noise.Source] | None = None  # known while the same start is restored
        self._seeds: dict[bytes, int] = {}
        self._global_sources = noise.global_sources_seeded_by(self._reset)
        self._instabilities = _mujoco_instabilities(self.environment)

    def close(self) -> None:
        self.environment.close()

    @property
    def definition(self) -> tuple[object, ...]:
        """Everything that decides what a run earns, for a fingerprint. Its own code comes first."""
        self._reset(0)
        return self.environment.unwrapped, self.environment, self.starts

    def start_seed(self, seed: int, case: int) -> int:
        """The seed that names a case's start, from a random one. Cases take given starts in turn."""
        return seed if self._given is None else self._given.seed_for(seed, case)

    def start(self, seed: int) -> Observation:
        first = self._reset(seed)
        self._seeds[observations.digest(first)] = seed
        return first

    def seed_of(self, first: Observation) -> int | None:
        """The seed for which `start` last gave this observation."""
        return self._seeds.get(observations.digest(first))

    def run(self, seed: int, plan: Array, noise_from: Mapping[int, int]) -> Trajectory:
        return self.control(seed, _following(plan), len(plan), noise_from)

    def run_each(
        self, seed: int, plans: Array, noise_seeds: Sequence[int], *, always_repeat: bool = False
    ) -> Iterator[list[Trajectory]]:
        """Each plan's runs: one for each noise, or a single one if it turns out to draw none."""
        for plan in plans:
            runs = []
            for noise_seed in noise_seeds:
                runs.append(self.run(seed, plan, {0: noise_seed}))
                if not (runs[-1].drew or always_repeat):
                    break
            yield runs

    def control(self, seed: int, act: Controller, steps: int, noise_from: Mapping[int, int]) -> Trajectory:
        """Run from the start `seed`. `noise_from` maps a step to the seed of the noise from there on.

        Two runs with the same actions and noise up to a step branch from the same state there.
        A time limit is no termination, so the run goes on past it, as the model's does.
        """
        return self._go_on(self._begin(seed), act, steps, noise_from)

    def run_from(self, state: Observation, plan: Array, noise_seed: int) -> Trajectory:
        """Run from wherever `set_state` puts the environment."""
        assert self.set_state
        self._begin(0)
        with blaming("The reference's set_state"):
            first = observations.copy(self.set_state(self.environment.unwrapped, observations.copy(state)))
        return self._go_on(first, _following(plan), len(plan), {0: noise_seed})

    def returns_after(
        self, seed: int, taken: Array, noise_seed: int, plans: Array, others: Sequence[int], discount: float
    ) -> Floats:
        """[plan, other noise]: what each plan earns once the actions `taken` have been."""
        t = len(taken)
        if not (self.restores and t):
            whole = (
                self.run(seed, np.concatenate([taken, plan]), {0: noise_seed} | {t: other})
                for plan in plans
                for other in others
            )
            totals = [total_return(run.rewards[t:], run.terminated[t:], discount) for run in whole]
            return np.reshape(totals, (len(plans), len(others)))
        last = self.run(seed, taken, {0: noise_seed}).observations[-1]
        branch, returns = snapshots.Snapshot(self.environment), np.zeros((len(plans), len(others)))
        for row, column in np.ndindex(returns.shape):
            branch.restore()
            run = self._go_on(last, _following(plans[row]), plans.shape[1], {0: others[column]})
            returns[row, column] = run.total(discount)
        return returns

    def restore_if_exact(self, seeds: Sequence[int], plans: Array) -> None:
        """From now on restore saved states, if that gives the same bits as replaying does on these plans."""
        if not snapshots.can_save(self.environment):
            return

        def outcomes() -> list[bytes]:
            found = []
            for seed in seeds:  # each run follows another, so that whatever a restore misses shows
                runs = [self.run(seed, plan, {0: seed}) for plan in plans]
                found += [
                    observations.digest((*run.observations, run.rewards, run.terminated)) for run in runs
                ]
                taken = plans[-1][: min(plans.shape[1] // 2, runs[-1].steps - 1)]
                found.append(self.returns_after(seed, taken, seed, plans, [seed + 1], 1.0).tobytes())
            return found

        replayed = outcomes()
        self.restores = True
        self.restores = outcomes() == replayed

    def _reset(self, seed: int) -> Observation:
        snapshots.forget_earlier_episodes(self.environment)
        with blaming("The reference's reset"):
            result = self._given.reset(seed) if self._given else self.environment.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("The reference's reset must return (obs, info), as Gymnasium's API does.")
        return observations.copy(result[0])

    def _begin(self, seed: int) -> Observation:
        if not self.restores:
            return self._reset(seed)
        if self._saved and self._saved[0] == seed:
            self._saved[1].restore()
        else:
            first = self._reset(seed)
            self._saved = seed, snapshots.Snapshot(self.environment, self._saved and self._saved[1]), first
            self._sources = None
        return observations.copy(self._saved[2])

    def _go_on(
        self, first: Observation, act: Controller, steps: int, noise_from: Mapping[int, int]
    ) -> Trajectory:
        seen = [first]
        rewards, terminated = np.zeros(steps), np.zeros(steps, dtype=bool)
        sources = self._sources or noise.own_sources(self.environment) + self._global_sources
        self._sources = sources if self._saved else None
        step, copy = self.environment.step, observations.copy
        positions, truncated_after = None, None
        with blaming("The reference's step"):
            for t in range(steps):
                if t in noise_from:
                    noise.reseed(sources, noise_from[t])
                    positions = [noise.position(source) for source in sources]
                outcome = step(act(t, seen[-1]))
                if len(outcome) != 5:
                    raise InputError(
                        "The reference's step must return (obs, reward, terminated, truncated, info), "
                        f"and it returned {len(outcome)} values."
                    )
                seen.append(outcome[0].copy() if type(outcome[0]) is np.ndarray else copy(outcome[0]))
                rewards[t] = outcome[1] if isinstance(outcome[1], float) else np.asarray(outcome[1]).item()
                if outcome[2]:
                    terminated[t] = True
                    break
                if outcome[3] and truncated_after is None and t + 1 < steps:
                    truncated_after = t + 1
                    self._refuse_autoreset(truncated_after)
        if self._instabilities():
            rewards[0] = np.nan  # MuJoCo has reset itself and gone on paying: the return means nothing
        drew = positions != [noise.position(source) for source in sources]
        return Trajectory(seen, rewards, terminated, drew, truncated_after)

    def _refuse_autoreset(self, steps: int) -> None:
        if any(isinstance(layer, gymnasium.wrappers.Autoreset) for layer in noise.layers(self.environment)):
            raise InputError(
                f"The reference resets itself at its time limit of {steps} steps, in the middle of a plan. "
                "Remove its Autoreset wrapper, or shorten the horizon."
            )


def _following(plan: Array) -> Controller:
    actions = plan.copy()
    return lambda t, _: actions[t]


def _make(spec: EnvironmentSpec) -> gymnasium.Env[Any, Any]:
    if isinstance(spec, str):
        return make_environment(spec)
    if not callable(spec):
        raise InputError(
            "reference must be a Gymnasium id or a function that makes an environment, such as "
            f"lambda: gymnasium.make(...), not an instance of {type(spec).__name__}."
        )
    with blaming("Making the reference"):
        environment: object = spec()
    if isinstance(environment, gymnasium.vector.VectorEnv):
        raise InputError("The reference is a vector environment, which resets by itself. Make a single one.")
    if not isinstance(environment, gymnasium.Env):
        raise InputError(f"The reference must make a gymnasium.Env, not {type(environment).__name__}.")
    if not hasattr(environment, "action_space"):
        raise InputError("The reference has no action_space.")
    return environment


def _name_of(environment: gymnasium.Env[Any, Any]) -> str:
    return environment.spec.id if environment.spec else type(environment.unwrapped).__name__


def _mujoco_instabilities(environment: gymnasium.Env[Any, Any]) -> Callable[[], int]:
    """Counts the blow-ups since the last reset; always 0 for other simulators."""
    data: Any = getattr(environment.unwrapped, "data", None)
    if type(data).__name__ != "MjData":
        return lambda: 0
    import mujoco

    kinds = [int(getattr(mujoco.mjtWarning, name)) for name in _MUJOCO_INSTABILITIES]
    warnings = [data.warning[kind] for kind in kinds]
    return lambda: sum([warning.number for warning in warnings])
