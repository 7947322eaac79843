"""A step-wise model's functions, in the one shape that every form of model is brought to."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.models.calls import Framework, Native

# (observations, the number of each row's, noise) -> state
Encode = Callable[[Native, Native, Any], Native]
# (state, action, observation, noise) -> state
Observe = Callable[[Native, Native, Native, Any], Native]

_TRIAL_ROWS = 11  # a size that no other axis of a state is likely to have

Shape = tuple[int, ...]


def along(
    arrays: Framework,
    encode: Encode,
    observe: Observe | None,
    starts: Sequence[Start],
    rows: Array,
    noise: Any,
) -> Iterator[Native]:
    """Yields the state of the `rows` after each observation. The histories must be equally long."""
    state, places = None, arrays.put(rows)
    for t, seen in enumerate(zip(*(start.observations for start in starts), strict=True)):
        batch = observations.stack(seen)
        if t:
            noise = arrays.split(noise)[1]
        if t and observe:
            actions = np.array([start.actions[t - 1] for start in starts])
            taken, seen = _native(arrays, observations.take((actions, batch), rows))
            state = observe(state, taken, seen, noise)
        else:
            state = encode(_native(arrays, batch), places, noise)
        yield state


class Filter:
    """A recurrent model's state, brought up to date along what really happened.

    A state that is arrays, with the batch first, is kept for each episode and copied to its plans.

    Any other cannot be copied, so each plan goes through the history itself.
    """

    def __init__(self, arrays: Framework, encode: Encode, observe: Observe, takes_noise: bool) -> None:
        self._arrays, self._takes_noise = arrays, takes_noise
        self._encode, self.observe = arrays.compiled(encode), arrays.compiled(observe)
        self.splits = self.draws = False

    def try_on(self, start: Start, action: Array, step: Callable[[Native, Native, Any], Native]) -> None:
        """Refuses an `observe` whose states are unlike those of `step`, and learns whether they split."""
        rng, rows = np.random.default_rng(0), np.zeros(_TRIAL_ROWS, dtype=int)
        history, before = Start([start.observation] * 2, [action]), seeds.peek(rng)
        with self._arrays.session(rng, self._takes_noise) as noise:
            encoded, observed = map(
                _outline, along(self._arrays, self._encode, self.observe, [history], rows, noise)
            )
        self.draws = seeds.peek(rng) != before
        with self._arrays.session(rng, True) as noise:
            state = next(along(self._arrays, self._encode, None, [history], rows, noise))
            stepped = _outline(step(state, self._arrays.put(action[None][rows]), noise))
        # A state that grows, as a transformer's does, has no one shape.
        grows = stepped != encoded and str(observed).count("(") == str(stepped).count("(")
        if observed not in (encoded, stepped) and not grows:
            raise InputError(
                f"The model's observe must return a state alone, like encode's. For a batch of "
                f"{_TRIAL_ROWS}, encode gives {encoded!s:.300} and observe {observed!s:.300}."
            )
        self.splits = observed == encoded and has_rows_first(state, _TRIAL_ROWS)

    def through(self, encode: Encode, observe: Observe) -> "Filter":
        """Returns a filter with other functions, which give the same kind of state."""
        other = Filter(self._arrays, encode, observe, self._takes_noise)
        other.splits, other.draws = self.splits, self.draws
        return other

    def states(self, starts: Sequence[Start], rows: Array, noise: Any) -> Native:
        # An agent holds one draw of its state. Elsewhere each plan has its own, so that no luck is shared.
        if not self.splits or (self.draws and not starts[0].is_live):
            *_, state = along(self._arrays, self._encode, self.observe, starts, rows, noise)
            return state
        if unseen := [start for start in starts if self not in start.beliefs]:
            first = _native(self._arrays, observations.stack([start.observations[0] for start in unseen]))
            own, noise = self._arrays.split(noise)
            self._keep(
                unseen,
                self._encode(first, self._arrays.put(self._arrays.padded_rows(len(unseen))), own),
                [0] * len(unseen),
            )
        while behind := [start for start in starts if start.beliefs[self][0] < len(start.actions)]:
            own, noise = self._arrays.split(noise)
            self._advance(behind, own)
        return self._joined(starts, rows)

    def _advance(self, starts: Sequence[Start], noise: Any) -> None:
        """Feeds these episodes their next observations, until one of them is up to date."""
        rows, ages = self._arrays.padded_rows(len(starts)), [start.beliefs[self][0] for start in starts]
        state = self._joined(starts, rows)
        while all(age < len(start.actions) for age, start in zip(ages, starts, strict=True)):
            steps = [
                (start.actions[age], start.observations[age + 1])
                for age, start in zip(ages, starts, strict=True)
            ]
            own, noise = self._arrays.split(noise)
            state = self.observe(
                state, *_native(self._arrays, observations.take(observations.stack(steps), rows)), own
            )
            ages = [age + 1 for age in ages]
        self._keep(starts, state, ages)

    def _keep(self, starts: Sequence[Start], state: Native, ages: Sequence[int]) -> None:
        # Copied, since the model may write into a state that it has handed out.
        state = mapped(lambda part: self._arrays.joined([part]), state)
        for row, (start, age) in enumerate(zip(starts, ages, strict=True)):
            start.beliefs[self] = age, mapped(lambda part, row=row: part[row : row + 1], state)

    def _joined(self, starts: Sequence[Start], rows: Array) -> Native:
        return mapped(
            lambda *parts: self._arrays.joined(parts)[rows], *(start.beliefs[self][1] for start in starts)
        )


def _native(arrays: Framework, batch: Any) -> Any:
    return observations.map_arrays(arrays.put, batch)


def mapped(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """Does as `map_arrays`, also through the other containers that states come in."""
    if type(first) is np.ndarray:
        return function(first, *rest)
    if type(first) is list:
        return [mapped(function, *parts) for parts in zip(first, *rest, strict=True)]
    if dataclasses.is_dataclass(first):
        result = copy.copy(first)
        for part in dataclasses.fields(first):
            object.__setattr__(
                result,
                part.name,
                mapped(function, *(getattr(state, part.name) for state in (first, *rest))),
            )
        return result
    if type(first) is dict:
        # In a fixed order, since JAX sorts the keys of what it returns.
        done = {
            key: mapped(function, *(state[key] for state in (first, *rest))) for key in sorted(first, key=str)
        }
        return {key: done[key] for key in first}
    if isinstance(first, tuple):
        return getattr(type(first), "_make", tuple)(
            mapped(function, *parts) for parts in zip(first, *rest, strict=True)
        )
    return None if first is None else function(first, *rest)


def _outline(state: Native) -> Any:
    return mapped(
        lambda part: f"array{tuple(part.shape)}" if hasattr(part, "shape") else type(part).__name__, state
    )


def has_rows_first(state: Native, rows: int) -> bool:
    found: list[bool] = []
    mapped(lambda part: found.append(hasattr(part, "dtype") and tuple(part.shape[:1]) == (rows,)), state)
    return all(found)


@dataclass(frozen=True)
class Dynamics:
    """The state is opaque. The last argument of each function is the framework's noise.

    A batch has the shape (rows,), or (members, rows) for an ensemble that computes its members at once.
    """

    framework: Framework
    step: Callable[[Native, Native, Shape, Any], tuple[Native, Native, Native | None]]
    # From the distinct starts, and the number of each row's start. Without it, states are observations.
    encode: Encode | None = None
    value: Callable[[Native, Shape, Any], Native] | None = None
    takes_noise: bool = False
    members: int | None = None
    pads: bool = True
    takes_goal: bool = False
    filter: Filter | None = None  # it gives the first state, in place of `encode`
    prior: Callable[[Native, Any], Native] | None = None
    decode: Callable[[Native, Any], Native] | None = None  # to an observation or a picture
    delay: int = 0  # steps until an action reaches `step`
    meter: Meter | None = None  # for a traced `step`, which cannot count itself: its callers spend for it
    # What `step` last gave beside its three results, which is a cost. Wrappers of the step share it.
    info: dict[str, Native] = field(default_factory=dict, compare=False)

    def one_step(self) -> Callable[[Native, Native, Any], tuple[Native, Native, Native | None]]:
        axes = 1 + bool(self.members)

        def with_info(state: Native, actions: Native, noise: Any) -> tuple[Any, dict[str, Native]]:
            return self.step(state, actions, tuple(actions.shape[:axes]), noise), dict(self.info)

        def step(state: Native, actions: Native, noise: Any) -> Any:
            result, info = compiled(state, actions, noise)
            self.info.update(info)  # in place of what tracing left there
            return result

        compiled = self.compiled_step(with_info)
        return step

    def compiled_step(self, function: Callable[[Native, Native, Any], Any]) -> Callable[..., Any]:
        """Compiles and meters a function of (state, actions, noise) that calls `step` once."""
        compiled, meter = self.framework.compiled(function), self.meter
        if meter is None:
            return compiled

        def counted(state: Native, actions: Native, noise: Any) -> Any:
            meter.spend(len(actions))
            return compiled(state, actions, noise)

        return counted


def observed(starts: Sequence[Start]) -> Observation:
    return observations.stack([start.observation for start in starts])


def gather(batch: Native, rows: Native) -> Native:
    return observations.map_arrays(lambda part: part[rows], batch)


def waiting(start: Start, example: Array, steps: int) -> Array:
    """Returns the last actions before a start, the oldest first. `example` is any action."""
    return np.array([*[np.zeros_like(example)] * steps, *start.actions[-steps:]], example.dtype)[-steps:]


def delayed(starts: Sequence[Start], plans: Array, steps: int) -> tuple[Sequence[Start], Array]:
    """Moves actions to where they act, `steps` later, in starts and plans [case, plan, step, ...].

    Until an episode's first action arrives, action 0 acts.
    """
    if not steps:
        return starts, plans
    example = np.asarray(plans[0, 0, 0])
    ahead = np.array([[waiting(start, example, steps)] * plans.shape[1] for start in starts])
    idle = [np.zeros_like(example)] * steps
    return (
        [replace(start, actions=[*idle, *start.actions][:-steps]) for start in starts],
        np.concatenate([ahead, plans], axis=2)[:, :, : plans.shape[2]],
    )
