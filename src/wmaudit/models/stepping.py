"""A step-wise model a step at a time, for searches that branch or follow its prior."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.models.calls import Native, as_flags, as_numbers
from wmaudit.models.dynamics import Dynamics, gather, has_rows_first, mapped, observed


class Nodes(NamedTuple):
    """A batch of states, with what the step into them paid and what the model makes of them."""

    state: Native
    rewards: Floats
    ended: Flags
    values: Floats  # 0 for a model with no value
    priors: Array | None


class Stepping:
    def __init__(self, dynamics: Dynamics, discount: float) -> None:
        self.dynamics, self.discount, self.has_prior = dynamics, discount, dynamics.prior is not None
        compiled = dynamics.framework.compiled
        self.encode = compiled(dynamics.encode) if dynamics.encode else None
        self.judge, self.advance = compiled(self._judged), dynamics.compiled_step(self._advanced)

    @contextmanager
    def begun(self, starts: Sequence[Start], rng: np.random.Generator) -> Iterator[Cursor]:
        with self.dynamics.framework.session(rng, self.dynamics.takes_noise) as noise:
            yield Cursor(self, len(starts), list(starts), noise)

    @contextmanager
    def at(self, seen: Observation, count: int, rng: np.random.Generator) -> Iterator[Cursor]:
        """Begins at a batch of observations with no history."""
        with self.dynamics.framework.session(rng, self.dynamics.takes_noise) as noise:
            yield Cursor(self, count, seen, noise)

    def _judged(self, state: Native, rows: Native, noise: Any) -> tuple[Native, Native]:
        dynamics = self.dynamics
        for_value, for_prior = dynamics.framework.split(noise)
        return (
            dynamics.value(state, (len(rows),), for_value) if dynamics.value else None,
            dynamics.prior(state, for_prior) if dynamics.prior else None,
        )

    def _advanced(self, state: Native, actions: Native, noise: Any) -> tuple[Native, ...]:
        for_step, for_heads = self.dynamics.framework.split(noise)
        state, rewards, ended = self.dynamics.step(state, actions, (len(actions),), for_step)
        return state, rewards, ended, *self._judged(state, actions, for_heads)


class Cursor:
    """A row for each start. States hold the framework's padding too, and nothing else does."""

    def __init__(
        self, stepping: Stepping, count: int, starts: Sequence[Start] | Observation, noise: Any
    ) -> None:
        self._stepping, self._noise, self._count = stepping, noise, count
        self._arrays = arrays = stepping.dynamics.framework
        self.rows = arrays.padded_rows(count)
        if following := stepping.dynamics.filter:
            state = following.states(starts, self.rows, self.drawn())
        else:
            batch = observed(starts) if isinstance(starts, list) else starts
            seen, rows = observations.map_arrays(arrays.put, batch), arrays.put(self.rows)
            state = stepping.encode(seen, rows, self.drawn()) if stepping.encode else gather(seen, rows)
        heads = stepping.judge(state, arrays.argument(self.rows), self.drawn())
        self.root = self._nodes(state, None, None, *heads)

    def after(self, state: Native, actions: Array) -> Nodes:
        """Takes one step from `state`, which the model may write into."""
        taken = self._arrays.argument(actions[self.rows])
        return self._nodes(*self._stepping.advance(state, taken, self.drawn()))

    def decoded(self, state: Native) -> Observation:
        decode = self._stepping.dynamics.decode
        assert decode
        return observations.map_arrays(
            lambda part: np.array(self._arrays.get(part)), decode(state, self.drawn())
        )

    def shelf(self, size: int) -> Shelf:
        return Shelf(self.root.state, size, self.rows)

    def drawn(self) -> Any:
        """Returns the noise for one more call."""
        own, self._noise = self._arrays.split(self._noise)
        return own

    def _nodes(self, state: Native, rewards: Native, ended: Native, values: Native, priors: Native) -> Nodes:
        get, count = self._arrays.get, self._count
        self.predicts_endings = ended is not None
        if priors is not None and np.shape(priors := get(priors))[:1] != self.rows.shape:
            raise InputError(
                f"The model's prior has shape {priors.shape}; for a batch of {len(self.rows)} it must have "
                "as many rows."
            )
        return Nodes(
            state,
            np.zeros(count) if rewards is None else as_numbers(get(rewards)[:count], "reward"),
            np.zeros(count, bool) if ended is None else as_flags(get(ended)[:count]),
            np.zeros(count) if values is None else as_numbers(get(values)[:count], "value"),
            None if priors is None else as_numbers(priors[:count], "prior"),
        )


class Shelf:
    """Batches of states by number, from which each row can take its own. Tensors stay on their device."""

    def __init__(self, first: Native, size: int, rows: Array) -> None:
        if not has_rows_first(first, len(rows)):
            raise InputError(
                "A tree search needs a state that is arrays, with the batch on the first axis. They may sit "
                "in tuples, lists, dicts or dataclasses."
            )
        self._size, self._rows, self._own = size, rows, np.arange(len(rows))
        self._held = mapped(self._emptied, first)
        self.put(0, first)

    def put(self, number: int, state: Native) -> None:
        def holding(held: Native, part: Native) -> Native:
            if tuple(held.shape[1:]) != tuple(part.shape):
                raise InputError("A tree search needs a state that keeps its shape from step to step.")
            if held.dtype != part.dtype:  # as when integers become fractions
                held = held + self._emptied(part)[:1]
            held[number] = part
            return held

        self._held = mapped(holding, self._held, state)

    def taken(self, numbers: Array) -> Native:
        places = numbers[self._rows]
        return mapped(lambda held: held[places, self._own], self._held)

    def _emptied(self, part: Native) -> Native:
        shape = (self._size, *part.shape)
        return part.new_zeros(shape) if hasattr(part, "new_zeros") else np.zeros(shape, part.dtype)
