"""The one rollout loop, which turns step-wise dynamics in any array type into a scorer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.core.returns import earnings, reached, total_return
from wmaudit.models.calls import Framework, Native, UserFunction, as_flags, as_numbers
from wmaudit.models.constraints import COST, Constraints
from wmaudit.models.dynamics import Dynamics, Shape, delayed, gather, observed
from wmaudit.models.scorers import Costed, Rollout, Scorer, Unpredicted
from wmaudit.models.stepping import Stepping


class RolledModel(Scorer):
    """With `dynamics.members`, every result has a first axis for them; `EnsembleModel` reduces it."""

    batches_starts = shows_rewards = True

    def __init__(self, dynamics: Dynamics, discount: float, name: str, *, unit: bool = True) -> None:
        self.dynamics = dynamics
        self.discount = discount
        self.name = name
        self.has_unit = unit
        self.has_value = unit and dynamics.value is not None  # with no unit, it is one more part of the score
        self.differentiable = dynamics.framework.differentiable
        self.batch_plans, self.few_plans = dynamics.framework.batch_rows, dynamics.framework.few_rows
        self.takes_goal = dynamics.takes_goal
        if dynamics.filter:
            self.filters, self.filter_draws = True, dynamics.filter.draws
            self.batches_starts = dynamics.filter.splits
        self.advance = dynamics.one_step()
        self._unrolled = {
            observe: dynamics.framework.compiled(partial(_unroll, dynamics, observe))
            for observe in (False, True)
        }

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return self.score_each([start], plans[None], rng)[..., 0, :]

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        return self._scores(*self.roll_out_each(starts, plans, rng), plans)

    def roll_out(
        self, start: Start, plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> Rollout:
        return self.roll_out_each([start], plans[None], rng, observe=observe)[0]

    def roll_out_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> tuple[Rollout, Floats | None]:
        """Returns the rollout, with all cases' plans on one axis, and the discounted terminal values."""
        return self._rolled(starts, plans, rng, observe and self.dynamics.encode is None)

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        dynamics, observe = self.dynamics, constraints.needs_states
        if observe and dynamics.encode and not dynamics.decode:
            raise Unpredicted(f"The model {self.name} needs a decode, since constraints read observations.")
        rollout, last = (
            self._rolled(starts, plans, rng, observe)
            if dynamics.encode
            else self.roll_out_each(starts, plans, rng, observe=observe)
        )
        costs = rollout.costs.ravel() if isinstance(rollout, Costed) else None
        if costs is None and None in constraints.functions.values():
            raise Unpredicted(
                f'The model {self.name} predicts no cost. Have its step return {{"cost": cost}} as a fourth '
                "value, or give that constraint as a function."
            )
        shape, seen = rollout.rewards.shape, rollout.observations
        after = [seen[min(t + 1, len(seen) - 1)] for t in range(shape[-1])] if observe else [()]
        rows = observations.map_arrays(
            lambda *parts: np.stack(parts, len(shape) - 1).reshape(-1, *parts[0].shape[len(shape) - 1 :]),
            *after,
        )
        actions = np.concatenate([plans.reshape(-1, *plans.shape[3:])] * (dynamics.members or 1))
        values = constraints.values(rows, actions, costs).reshape(*shape, -1)
        values[~reached(rollout.terminated)] = -np.inf
        return self._scores(rollout, last, plans), values.reshape(*shape[:-2], *plans.shape[:3], -1)

    def _rolled(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator, observe: bool
    ) -> tuple[Rollout, Floats | None]:
        with self._crossing(starts, plans, rng) as inputs:
            outputs = self._unrolled[observe](*inputs)
            rollout, values = self._returned(outputs, plans)
            if observe:
                rollout.observations.extend(self._seen(outputs["seen"], starts, plans))
        return rollout, values

    def gradient_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        with self._crossing(starts, plans, rng) as (actions, first, rows, noise):
            outputs, pull = self.dynamics.framework.with_pullback(
                self._unrolled[False], actions, first, rows, noise
            )
            rollout, values = self._returned(outputs, plans)
            # The return is linear in the rewards, so its own definition gives their weights.
            count = math.prod(plans.shape[:2])
            padding = [(0, 0)] * (len(rows.shape) - 1) + [(0, rows.shape[-1] - count)]
            each_step = earnings(np.ones_like(rollout.rewards), rollout.terminated, self.discount)
            weights = {"rewards": np.moveaxis(np.pad(each_step, [*padding, (0, 0)]), -1, 0)}
            if values is not None:
                weights["value"] = np.pad(self._value_weight(rollout), padding)
            by_step = pull(weights)
        if late := self.dynamics.delay:  # the last actions never act
            by_step = np.concatenate([by_step[late:], np.zeros_like(by_step[:late])])
        gradient = np.moveaxis(by_step, 0, len(rows.shape))
        gradient = gradient.take(np.arange(count), axis=len(rows.shape) - 1)
        return self._scores(rollout, values, plans), gradient.reshape(*rows.shape[:-1], *plans.shape)

    def terminal_value(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        rollout, values = self.roll_out_each([start], plans[None], rng)
        return np.zeros(rollout.rewards.shape[:-1]) if values is None else values

    def without_value(self) -> RolledModel:
        return self._valueless if self.has_value else self

    def course(self, start: Start, plans: Array, rng: np.random.Generator) -> Rollout | None:
        return self.roll_out(start, plans, rng, observe=True)

    @cached_property
    def stepping(self) -> Stepping | None:  # type: ignore[override]
        dynamics = self.dynamics
        return None if dynamics.members or dynamics.delay else Stepping(dynamics, self.discount)

    @cached_property
    def _valueless(self) -> RolledModel:
        return RolledModel(replace(self.dynamics, value=None), self.discount, self.name, unit=self.has_unit)

    @contextmanager
    def _crossing(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Native, Native, Native, Any]]:
        """Gives the arguments of `_unroll`, on the model's device. They cross once a call."""
        dynamics, framework = self.dynamics, self.dynamics.framework
        starts, plans = delayed(starts, plans, dynamics.delay)
        cases, count = plans.shape[:2]
        joined, rows = plans.reshape(cases * count, *plans.shape[2:]), np.repeat(np.arange(cases), count)
        if dynamics.pads and framework.padded(len(rows)) > len(rows):
            padded = framework.padded_rows(len(rows))
            joined, rows = joined[padded], rows[padded]
        actions = _by_step(joined)
        if dynamics.members:
            rows = np.tile(rows, (dynamics.members, 1))
            actions = np.repeat(actions[:, None], dynamics.members, 1)
        if dynamics.meter:
            dynamics.meter.spend(rows.size * len(actions))
        with framework.session(rng, dynamics.takes_noise) as noise:
            if dynamics.filter:
                own, noise = framework.split(noise)
                first = dynamics.filter.states(starts, rows, own)
            else:
                first = observations.map_arrays(framework.argument, observed(starts))
            yield framework.argument(actions), first, framework.argument(rows), noise

    def _returned(self, outputs: dict[str, Native], plans: Array) -> tuple[Rollout, Floats | None]:
        get, count, horizon = self.dynamics.framework.get, math.prod(plans.shape[:2]), plans.shape[2]

        def by_plan(name: str) -> Array:
            array = np.moveaxis(get(outputs[name]), 0, -1)[..., :count, :]
            missing = horizon - array.shape[-1]  # all ended early
            return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)]) if missing else array

        rewards = as_numbers(by_plan("rewards"), "reward")
        ends = as_flags(by_plan("terminated")) if "terminated" in outputs else np.zeros(rewards.shape, bool)
        rollout = Rollout(rewards, ends, [])
        rollout = Costed.of(rollout, as_numbers(by_plan(COST), COST)) if COST in outputs else rollout
        if "value" not in outputs:
            return rollout, None
        weight, value = self._value_weight(rollout), as_numbers(get(outputs["value"])[..., :count], "value")
        return rollout, np.where(weight > 0, value, 0.0) * weight

    def _value_weight(self, rollout: Rollout) -> Floats:
        return np.asarray(~rollout.terminated.any(axis=-1) * self.discount ** rollout.rewards.shape[-1])

    def _scores(self, rollout: Rollout, values: Floats | None, plans: Array) -> Floats:
        scores = total_return(rollout.rewards, rollout.terminated, self.discount)
        if values is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                scores = scores + values
        return scores.reshape(*scores.shape[:-1], *plans.shape[:2])

    def _seen(self, seen: Native, starts: Sequence[Start], plans: Array) -> list[Observation]:
        members, rows = self.dynamics.members, np.repeat(np.arange(len(plans)), plans.shape[1])
        first = observations.take(observed(starts), np.tile(rows, (members, 1)) if members else rows)
        later = observations.map_arrays(
            lambda part: self.dynamics.framework.get(part).take(
                np.arange(len(rows)), axis=2 if members else 1
            ),
            seen,
        )
        steps = len(next(observations.named_arrays(later))[1])
        return [first, *(observations.take(later, t) for t in range(steps))]


def _unroll(
    dynamics: Dynamics, observe: bool, actions: Native, starts: Native, rows: Native, noise: Any
) -> dict[str, Native]:
    framework, shape = dynamics.framework, tuple(rows.shape)

    def advance(state: Native, action: Native, noise: Any) -> tuple[Native, dict[str, Native]]:
        state, rewards, terminated = dynamics.step(state, action, shape, noise)
        outputs = {"rewards": rewards}
        if terminated is not None:
            outputs["terminated"] = terminated
        if dynamics.info:  # a single plan may have been doubled
            cost = dynamics.info[COST]
            outputs[COST] = framework.checked(cost[:1] if shape == (1,) else cost, COST, shape)
        if observe:
            decode = dynamics.encode and dynamics.decode
            outputs["seen"] = goals.kept(state, decode(state, noise)) if decode else state
        return state, outputs

    for_start, noise = framework.split(noise)
    for_steps, for_value = framework.split(noise)
    state = starts
    if not dynamics.filter:
        state = dynamics.encode(starts, rows, for_start) if dynamics.encode else gather(starts, rows)
    state, outputs = framework.scan(advance, state, actions, for_steps)
    if dynamics.value:
        outputs["value"] = dynamics.value(state, shape, for_value)
    return outputs


def _by_step(plans: Array) -> Array:
    """Copies plans to [step, plan, ...]. Moving an action as one item is several times faster."""
    whole = np.ascontiguousarray(plans).reshape(*plans.shape[:2], -1)
    items = whole.view(np.dtype((np.void, whole.shape[-1] * whole.itemsize)))[..., 0]
    return np.asarray(items.T.copy().view(plans.dtype).reshape(plans.shape[1], len(plans), *plans.shape[2:]))


class Step(NamedTuple):
    observations: Observation
    rewards: Floats
    terminated: Flags


Stepper = Callable[[Observation, Array, np.random.Generator], Step]


class StepModel(RolledModel):
    """Models that step from observation to observation, and so can be compared with the reference's steps.

    `step` is NumPy in and out. Rollouts use `dynamics` if given, and so stay in the model's own arrays.
    """

    shows_states = True

    def __init__(self, step: Stepper, discount: float, name: str, dynamics: Dynamics | None = None) -> None:
        plain = Dynamics(Framework(), lambda state, actions, _, rng: step(state, actions, rng), pads=False)
        super().__init__(dynamics or plain, discount, name)
        self.step = step

    def repeating(self, times: int) -> StepModel:
        """Returns the model that takes each action `times` times, and adds up the rewards."""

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
    """Makes a model of a step function. With `members`, all its arrays have a first axis for them.

    `meter` counts the rows that the function is given, padding and all.
    """
    arrays = framework or Framework()
    call = UserFunction(function, "step(obs, action)", noise=arrays.noise)
    eager, traced = (None, meter) if arrays.traces else (meter, None)
    info: dict[str, Native] = {}

    def step(
        state: Native, actions: Native, shape: Shape, noise: Any
    ) -> tuple[Native, Native, Native | None]:
        if eager:
            eager.spend(shape[0])
        following, rewards, terminated = unpacked(call(state, actions, noise), "next_obs", info)
        return (
            goals.kept(state, _next_state(arrays, goals.plain(state), following)),
            arrays.checked(rewards, "reward", shape),
            None if terminated is None else arrays.checked(terminated[0], "terminated", shape),
        )

    dynamics = Dynamics(
        arrays,
        step,
        takes_noise=call.takes_noise,
        members=members,
        takes_goal=call.takes_goal,
        meter=traced,
        info=info,
    )
    stepper = in_numpy(dynamics)
    if framework is None and members is None:
        # A single plan is doubled at each step, so that its twin cannot outlive it and draw more noise.
        def doubling(state: Native, actions: Native, shape: Shape, rng: Any) -> tuple[Native, Native, Native]:
            return step(state, actions, shape, rng) if shape[0] > 1 else stepper(state, actions, rng)

        dynamics = Dynamics(arrays, doubling, pads=False, takes_goal=call.takes_goal, info=info)
    return StepModel(stepper, discount, call.name, dynamics)


def unpacked(result: Any, state: str, info: dict[str, Native]) -> tuple[Any, Any, tuple[Any] | None]:
    """Returns a step's three results, and puts any cost into `info`."""
    if (
        isinstance(result, tuple)
        and len(result) == 4
        and isinstance(result[3], Mapping)
        and COST in result[3]
    ):
        result, info[COST] = result[:3], result[3][COST]
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        found = f"{len(result)} values" if isinstance(result, tuple) else f"one {type(result).__name__}"
        raise InputError(
            f"The model returned {found}. A step function returns ({state}, reward) or ({state}, "
            'reward, terminated), which {"cost": cost} may follow. '
            "Wrap a function that scores whole plans in wmaudit.PlanScorer."
        )
    return result[0], result[1], (result[2],) if len(result) == 3 else None


def in_numpy(dynamics: Dynamics) -> Stepper:
    """Returns one step, from NumPy to NumPy. Every member of an ensemble is given the same observations."""
    framework, members = dynamics.framework, dynamics.members
    step_once, is_plain = dynamics.one_step(), type(framework) is Framework and not members

    def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        count = len(actions)
        if is_plain and count > 1:  # nothing to pad or to convert, which takes longer than a small step
            state, rewards, ended = step_once(state, actions.copy(), rng)
            ended = np.zeros(count, bool) if ended is None else as_flags(ended)
            return Step(state, as_numbers(rewards, "reward"), ended)
        rows = framework.padded_rows(count)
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
