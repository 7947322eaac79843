"""A Gymnasium environment as the reference. Every run resets and replays, which needs no saved state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
from wmaudit.simulators import noise

ReferenceSpec = str | Callable[[], gymnasium.Env[Any, Any]]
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


class Reference:
    def __init__(self, spec: ReferenceSpec) -> None:
        self._environment = _make(spec)
        self.name = spec if isinstance(spec, str) else _name_of(self._environment)
        self.action_space = self._environment.action_space
        self.time_limit = self._environment.spec.max_episode_steps if self._environment.spec else None
        self._global_sources = noise.global_sources_seeded_by(self.start)
        self._instabilities = _mujoco_instabilities(self._environment)

    def close(self) -> None:
        self._environment.close()

    def start(self, seed: int) -> Observation:
        with blaming("The reference's reset"):
            result = self._environment.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("The reference's reset must return (obs, info), as Gymnasium's API does.")
        return observations.copy(result[0])

    def run(self, seed: int, plan: Array, noise_from: Mapping[int, int]) -> Trajectory:
        actions = plan.copy()
        return self.control(seed, lambda t, _: actions[t], len(plan), noise_from)

    def control(self, seed: int, act: Controller, steps: int, noise_from: Mapping[int, int]) -> Trajectory:
        """Run from the start `seed`. `noise_from` maps a step to the seed of the noise from there on.

        Two runs with the same actions and noise up to a step branch from the same state there.
        A time limit is no termination, so the run goes on past it, as the model's does.
        """
        seen = [self.start(seed)]
        rewards, terminated = np.zeros(steps), np.zeros(steps, dtype=bool)
        sources = noise.own_sources(self._environment) + self._global_sources
        positions, truncated_after = None, None
        with blaming("The reference's step"):
            for t in range(steps):
                if t in noise_from:
                    noise.reseed(sources, noise_from[t])
                    positions = [noise.position(source) for source in sources]
                outcome = self._environment.step(act(t, seen[-1]))
                if len(outcome) != 5:
                    raise InputError(
                        "The reference's step must return (obs, reward, terminated, truncated, info), "
                        f"and it returned {len(outcome)} values."
                    )
                seen.append(observations.copy(outcome[0]))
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
        if any(isinstance(layer, gymnasium.wrappers.Autoreset) for layer in noise.layers(self._environment)):
            raise InputError(
                f"The reference resets itself at its time limit of {steps} steps, in the middle of a plan. "
                "Remove its Autoreset wrapper, or shorten the horizon."
            )


def _make(spec: ReferenceSpec) -> gymnasium.Env[Any, Any]:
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
    import mujoco  # type: ignore[import-untyped]

    kinds = [int(getattr(mujoco.mjtWarning, name)) for name in _MUJOCO_INSTABILITIES]
    return lambda: sum(data.warning[kind].number for kind in kinds)
