"""Step-wise dynamics, and the one rollout loop that turns them into a scorer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.returns import total_return
from wmaudit.models.calls import UserFunction, checked, checked_numbers


class Step(NamedTuple):
    observations: Observation
    rewards: Floats
    terminated: Flags


Dynamics = Callable[[Observation, Array, np.random.Generator], Step]


class Rollout(NamedTuple):
    rewards: Floats  # [plans, horizon]
    terminated: Flags
    observations: list[Observation]  # a batch for the start and each step taken, if asked for


class StepModel:
    def __init__(self, step: Dynamics, discount: float, name: str) -> None:
        self.step = step
        self.name = name
        self._discount = discount

    def score(self, start: Observation, plans: Array, rng: np.random.Generator) -> Floats:
        rewards, terminated, _ = self.roll_out(start, plans, rng)
        return total_return(rewards, terminated, self._discount)

    def roll_out(
        self, start: Observation, plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> Rollout:
        count, horizon = plans.shape[:2]
        rewards = np.zeros((count, horizon))
        terminated = np.zeros((count, horizon), dtype=bool)
        ended = np.zeros(count, dtype=bool)
        state = observations.tile(start, count)
        seen = [observations.copy(state)] if observe else []
        for t in range(horizon):
            state, rewards[:, t], terminated[:, t] = self.step(state, plans[:, t], rng)
            if observe:
                seen.append(observations.copy(state))
            ended |= terminated[:, t]
            if ended.all():
                break
        return Rollout(rewards, terminated, seen)

    def repeating(self, times: int) -> "StepModel":
        """The model that takes each action `times` times, and adds up the rewards."""

        def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
            state, rewards, terminated = self.step(state, actions, rng)
            for _ in range(times - 1):
                further = self.step(observations.copy(state), actions, rng)
                state = observations.choose(terminated, state, further.observations)
                with np.errstate(over="ignore", invalid="ignore"):
                    rewards = rewards + np.where(terminated, 0.0, further.rewards)
                terminated = terminated | further.terminated
            return Step(state, rewards, terminated)

        return StepModel(step, self._discount, self.name)


def from_function(function: Callable[..., Any], discount: float) -> StepModel:
    call = UserFunction(function, "step(obs, action)")

    def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        rows = len(actions)
        if rows == 1:  # many networks squeeze a batch of one away
            twice = step(observations.take(state, np.array([0, 0])), np.repeat(actions, 2, axis=0), rng)
            return Step(*observations.take(tuple(twice), np.array([0])))
        result = call(state, actions.copy(), rng)
        if not isinstance(result, tuple | list) or len(result) not in (2, 3):
            found = f"{len(result)} values" if isinstance(result, tuple) else f"one {type(result).__name__}"
            raise InputError(
                f"The model returned {found}. A step function returns (next_obs, reward) or (next_obs, "
                "reward, terminated). Wrap a function that scores whole plans in wmaudit.PlanScorer."
            )
        return Step(
            _next_state(state, result[0]),
            checked_numbers(result[1], "reward", rows),
            _flags(result[2], rows) if len(result) == 3 else np.zeros(rows, dtype=bool),
        )

    return StepModel(step, discount, call.name)


def _next_state(state: Observation, result: Any) -> Observation:
    try:
        return observations.map_arrays(lambda old, new: checked(new, "next_obs", old.shape), state, result)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        parts = ", ".join(name for name, _ in observations.named_arrays(state))
        raise InputError(f"The model's next_obs must have the same parts as obs: {parts}.") from None


def _flags(value: Any, rows: int) -> Flags:
    flags = checked(value, "terminated", (rows,))
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise InputError(
            "The model's terminated must be true or false. Threshold a probability, or sample from it."
        )
    return flags.astype(bool)
