"""Models that step from observation to observation, and so can be compared with the reference's steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.models.calls import UserFunction, as_flags, as_numbers
from wmaudit.models.dynamics import Dynamics, Shape
from wmaudit.models.frameworks import Framework, Native
from wmaudit.models.rollouts import RolledModel


class Step(NamedTuple):
    observations: Observation
    rewards: Floats
    terminated: Flags


Stepper = Callable[[Observation, Array, np.random.Generator], Step]


class StepModel(RolledModel):
    """`step` is NumPy in and out. Rollouts use `dynamics` if given, and so stay in the model's own arrays."""

    shows_states = True

    def __init__(self, step: Stepper, discount: float, name: str, dynamics: Dynamics | None = None) -> None:
        plain = Dynamics(Framework(), lambda state, actions, _, rng: step(state, actions, rng), pads=False)
        super().__init__(dynamics or plain, discount, name)
        self.step = step

    def repeating(self, times: int) -> StepModel:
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

        return StepModel(step, self.discount, self.name)


def from_function(
    function: Callable[..., Any],
    discount: float,
    framework: Framework | None = None,
    *,
    members: int | None = None,
    meter: Meter | None = None,
) -> StepModel:
    """With `members`, the function's arrays have a first axis for them, as do the model's results.

    `meter` counts the rows that the function is given, padding and all.
    """
    arrays = framework or Framework()
    call = UserFunction(function, "step(obs, action)", noise=arrays.noise)
    eager, traced = (None, meter) if arrays.traces else (meter, None)

    def step(
        state: Native, actions: Native, shape: Shape, noise: Any
    ) -> tuple[Native, Native, Native | None]:
        if eager:
            eager.spend(shape[0])
        following, rewards, terminated = unpacked(call(state, actions, noise), "next_obs")
        return (
            goals.kept(state, _next_state(arrays, goals.plain(state), following)),
            arrays.checked(rewards, "reward", shape),
            None if terminated is None else arrays.checked(terminated[0], "terminated", shape),
        )

    dynamics = Dynamics(
        arrays, step, takes_noise=call.takes_noise, members=members, takes_goal=call.takes_goal, meter=traced
    )
    stepper = in_numpy(dynamics)
    if framework is None and members is None:
        # A single plan is doubled at each step, so that its twin cannot outlive it and draw more noise.
        def doubling(state: Native, actions: Native, shape: Shape, rng: Any) -> tuple[Native, Native, Native]:
            return step(state, actions, shape, rng) if shape[0] > 1 else stepper(state, actions, rng)

        dynamics = Dynamics(arrays, doubling, pads=False, takes_goal=call.takes_goal)
    return StepModel(stepper, discount, call.name, dynamics)


def unpacked(result: Any, state: str) -> tuple[Any, Any, tuple[Any] | None]:
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        found = f"{len(result)} values" if isinstance(result, tuple) else f"one {type(result).__name__}"
        raise InputError(
            f"The model returned {found}. A step function returns ({state}, reward) or ({state}, "
            "reward, terminated). Wrap a function that scores whole plans in wmaudit.PlanScorer."
        )
    return result[0], result[1], (result[2],) if len(result) == 3 else None


def in_numpy(dynamics: Dynamics) -> Stepper:
    """One step. Every member of an ensemble is given the same observations."""
    framework, members = dynamics.framework, dynamics.members
    step_once, is_plain = dynamics.one_step(), type(framework) is Framework and not members

    def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        count = len(actions)
        if is_plain and count > 1:  # nothing to pad or to convert, which takes longer than a small step
            state, rewards, ended = step_once(state, actions.copy(), rng)
            ended = np.zeros(count, bool) if ended is None else as_flags(ended)
            return Step(state, as_numbers(rewards, "reward"), ended)
        rows = np.minimum(np.arange(framework.padded(count)), count - 1)
        rows = np.tile(rows, (members, 1)) if members else rows
        kept = (slice(None), slice(count)) if members else slice(count)
        with framework.session(rng, dynamics.takes_noise) as noise:
            state = observations.map_arrays(framework.argument, observations.take(state, rows))
            state, rewards, terminated = step_once(
                state, framework.argument(actions.take(rows, axis=0)), noise
            )
            rewards = as_numbers(framework.get(rewards)[kept], "reward")
            return Step(
                observations.map_arrays(lambda part: framework.get(part)[kept], state),
                rewards,
                np.zeros(rewards.shape, bool)
                if terminated is None
                else as_flags(framework.get(terminated)[kept]),
            )

    return step


def _next_state(framework: Framework, state: Native, result: Any) -> Native:
    if type(state) is np.ndarray:
        return framework.checked(result, "next_obs", state.shape)
    try:
        return observations.map_arrays(
            lambda old, new: framework.checked(new, "next_obs", old.shape), state, result
        )
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        parts = ", ".join(
            name for name, _ in observations.named_arrays(observations.map_arrays(np.ndim, state))
        )
        raise InputError(f"The model's next_obs must have the same parts as obs: {parts}.") from None
