"""A model behind its correction, in the model's own arrays: on its device, and with its gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core.arrays import Array, StoredArray
from wmaudit.corrections.regression import Regression
from wmaudit.models.adapters import Wrapper
from wmaudit.models.calls import Framework, Native
from wmaudit.models.dynamics import Dynamics, Filter, Shape, gather, mapped
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.rollouts import RolledModel, StepModel, in_numpy
from wmaudit.models.scorers import Scorer

Memory = tuple[Native, ...]
Stepped = tuple[Native, Native, Native | None]

MOST_NUMBERS = 1024  # of a state. Of a larger one, such as a picture, a sample is read, and none is moved


@dataclass(frozen=True)
class Correction:
    """Plain arrays alone. A part that is None is left as the model has it."""

    choices: StoredArray | None = None  # of a discrete action, each of which is an input
    periods: StoredArray | None = None  # of each number of the state, and 0 for all but angles
    lows: StoredArray | None = None  # where those wrap
    memory: StoredArray | None = None  # the rate of each filter in a chain, of the changes and the actions
    memory_width: int = 0
    states: Regression | None = None  # of the change
    # If the reward reads the next state, the model is asked again, from where it would reach the right one.
    back: StoredArray | None = None  # that shift of a state, for each error in the next
    rewards: Regression | None = None
    keeps_endings: bool = True
    endings: Regression | None = None  # the log odds of one that the model misses
    finals: Regression | None = None  # of the reward of a step that ends. By default it is the model's own
    stands_alone: bool = False  # the model shows no steps, so nothing of it is left

    @property
    def history(self) -> int:
        """About how many earlier steps it reads."""
        return 0 if self.memory is None else round(float(np.sum(1 / self.memory)))

    @property
    def parts(self) -> list[str]:
        """What it changes."""
        changes = self.states, self.rewards or self.finals, self.endings or not self.keeps_endings
        return [name for name, part in zip(("dynamics", "reward", "ending"), changes, strict=True) if part]


class Corrected(Wrapper):
    """One correction serves all the members of an ensemble, unless each has a state of its own."""

    def __init__(self, model: Any, corrections: tuple[Correction, ...]) -> None:
        self._model, self._corrections = model, corrections

    def _scorer(self, model: Scorer, discount: float) -> Scorer:
        if self._corrections[0].stands_alone:
            return corrected(still(model.name, discount), self._corrections[0])
        parts = members_of(model)
        mended = [*map(corrected, parts, self._corrections * len(parts))]
        return EnsembleModel(mended, discount) if isinstance(model, EnsembleModel) else mended[0]


def members_of(model: Scorer) -> list[RolledModel]:
    """Return the parts of a model that take steps, or none if any does not."""
    parts = model._parts if isinstance(model, EnsembleModel) else [model]
    rolled = [part for part in parts if isinstance(part, RolledModel)]
    return rolled if len(rolled) == len(parts) else []


def still(name: str, discount: float) -> RolledModel:
    """Return the model in which nothing moves or pays."""
    dynamics = Dynamics(Framework(), lambda state, _, shape, rng: (state, np.zeros(shape), None), pads=False)
    return StepModel(in_numpy(dynamics), discount, name, dynamics)


def corrected(model: RolledModel, correction: Correction) -> RolledModel:
    dynamics, name = Stepper(model.dynamics, correction).dynamics(), f"{model.name}, corrected"
    if isinstance(model, StepModel) and not dynamics.encode:
        return StepModel(in_numpy(dynamics), model.discount, name, dynamics)
    return RolledModel(dynamics, model.discount, name, unit=model.has_unit or bool(correction.rewards))


def arrays_in(state: Native, shape: Shape) -> list[Native]:
    """Return the arrays of numbers in a state that have a row for each in the batch."""
    found: list[Native] = []
    mapped(lambda part: found.append(part) if _holds_numbers(part, shape) else None, state)
    return found


def _holds_numbers(part: Native, shape: Shape) -> bool:
    is_text = isinstance(part, np.ndarray) and part.dtype.kind not in "biuf"
    return hasattr(part, "dtype") and tuple(part.shape[: len(shape)]) == shape and not is_text


def is_float(part: Native) -> bool:
    return "float" in str(part.dtype)


class Moved(NamedTuple):
    own: Native
    memory: Memory
    rewards: Native
    ended: Native | None
    read: list[Native]  # the inputs of the regressions of the reward and the ending


class Stepper:
    """The steps of a corrected model. The learner calls the same methods, so both read the same inputs.

    With a memory or a chance of ending, a state is (the model's own, the filters, the chance of going on).
    """

    def __init__(self, inner: Dynamics, correction: Correction) -> None:
        self._inner, self._arrays, self._xp = inner, inner.framework, inner.framework.xp
        self._correction, self._placed = correction, dict[object, Correction]()
        self._rates = [] if correction.memory is None else correction.memory.tolist()
        self._angles = [] if correction.periods is None else np.flatnonzero(correction.periods).tolist()
        self._replaces = bool(correction.states and not correction.states.trust.all())
        self._precise = self._xp.float32, self._xp.float64
        self._is_trusted = not correction.states or bool(np.all(correction.states.trust == 1))

    def dynamics(self) -> Dynamics:
        inner = self._inner
        if not (self._rates or self._correction.endings):
            return replace(inner, step=self._step_alone)
        following = inner.filter and inner.filter.through(self._encode_history, self._observe)
        if self._rates and not following:
            following = Filter(self._arrays, self._encode_history, self._observe, inner.takes_noise)
            following.splits = True

        def of_own(head: Any) -> Any:
            return head and (lambda state, noise: head(state[0], noise))

        def value(state: Native, shape: Shape, noise: Any) -> Native:
            assert inner.value
            return inner.value(state[0], shape, noise) * state[2]

        decode = inner.decode if inner.encode else lambda own, _: own
        heads = {"value": inner.value and value, "prior": of_own(inner.prior), "decode": of_own(decode)}
        return replace(inner, step=self._step, encode=self._encode_history, filter=following, **heads)

    def numbers(self, state: Native, shape: Shape) -> Native:
        """Return a state as [..., number], in single precision at the least."""
        is_flat = getattr(state, "ndim", 0) == len(shape) + 1
        if is_flat and state.dtype in self._precise and state.shape[-1] <= MOST_NUMBERS:
            return state
        parts = [state] if is_flat else [part.reshape(*shape, -1) for part in arrays_in(state, shape)]
        flat = parts[0] if len(parts) == 1 else self._xp.concatenate(parts, axis=-1)
        if flat.shape[-1] > MOST_NUMBERS:
            flat = flat[..., :: math.ceil(flat.shape[-1] / MOST_NUMBERS)]
        return self._arrays.cast(flat, self._xp.promote_types(flat.dtype, self._xp.float32))

    def inputs(self, numbers: Native, actions: Native) -> Native:
        """Return what every regression reads first: the state, its angles' cosines and sines, the action."""
        parts = [numbers, self.taken(actions, numbers)]
        if self._angles:
            periods: Any = self._on(numbers).periods
            turns = numbers[..., self._angles] * (2 * math.pi / periods[self._angles])
            parts += self._xp.cos(turns), self._xp.sin(turns)
        return self._xp.concatenate(parts, axis=-1)

    def taken(self, actions: Native, like: Native) -> Native:
        flat = actions if actions.ndim == like.ndim else actions.reshape(*like.shape[:-1], -1)
        if self._correction.choices is not None:
            flat = (flat[..., None] == self._on(like).choices).reshape(*like.shape[:-1], -1)
        return self._arrays.cast(flat, like.dtype)

    def change(self, before: Native, after: Native) -> Native:
        """Return after - before, the short way round for angles."""
        change = after - before
        return self._wrapped(change, -self._on(change).periods / 2) if self._angles else change  # type: ignore[operator]

    def remembered(self, memory: Memory, change: Native, actions: Native) -> Memory:
        """Each filter moves towards the one before it: m[j] += rate[j] * (m[j - 1] - m[j]). 1 is a lag."""
        sources = self._xp.concatenate([change, self.taken(actions, change)], axis=-1), *memory
        return tuple(
            source if rate == 1 else held + rate * (source - held)
            for rate, source, held in zip(self._rates, sources, memory, strict=False)
        )

    def moved(self, own: Native, memory: Memory, actions: Native, shape: Shape, noise: Any) -> Moved:
        """Take a step with the state corrected, and the model's own reward and ending."""
        xp, before = self._xp, self.numbers(own, shape)
        fixed, inputs = self._on(before), self.inputs(before, actions)
        before = inputs[..., : before.shape[-1]]  # a copy, since the model may write into what it is given
        asked = actions + 0 if memory or fixed.back is not None else actions
        own, rewards, ended = self._inner.step(own, asked, shape, noise)
        after = said = self.numbers(own, shape)
        if fixed.states:
            added = fixed.states(xp.concatenate([inputs, *memory], axis=-1) if memory else inputs, xp)
            if self._is_trusted and not self._angles:
                after = said + added
            else:  # where the model is replaced, it need not even be finite
                kept = self.change(before, said) * fixed.states.trust
                after = (
                    before + added + (xp.nan_to_num(kept, posinf=0.0, neginf=0.0) if self._replaces else kept)
                )
                after = self._wrapped(after, fixed.lows) if self._angles else after
            own = self.with_numbers(own, after, shape)
        if fixed.back is not None:
            error = self._arrays.cast(self.change(said, after), before.dtype)
            shifted = self.with_numbers(own, before + error @ fixed.back, shape)
            _, rewards, ended = self._inner.step(shifted, actions + 0, shape, noise)
        later = memory and self.remembered(memory, self.change(before, after), actions)
        return Moved(own, later, rewards, ended, [inputs, after, *memory])

    def _paid(self, moved: Moved) -> tuple[Native, Native]:
        """Return the reward, and the chance of an ending that the model misses."""
        xp, known, said = self._xp, self._correction, moved.rewards
        if not (known.rewards or known.endings or known.finals):
            return said, 0.0
        read = xp.concatenate(moved.read, axis=-1)
        fixed = self._on(read)

        def paid(placed: Regression | None, plain: Regression | None) -> Native:
            if not (placed and plain):
                return said
            trust = float(plain.trust[0])
            return placed(read, xp)[..., 0] + (trust * said if trust else 0)

        usual = paid(fixed.rewards, known.rewards)
        ends = (1 + xp.tanh(fixed.endings(read, xp)[..., 0] / 2)) / 2 if fixed.endings else 0.0
        has_own = known.keeps_endings and moved.ended is not None
        if not (has_own or known.endings):
            return usual, ends
        final = paid(fixed.finals, known.finals)
        usual = usual + ends * (final - usual) if known.endings else usual
        return xp.where(moved.ended != 0, final, usual) if has_own else usual, ends

    def _step_alone(self, own: Native, actions: Native, shape: Shape, noise: Any) -> Stepped:
        moved = self.moved(own, (), actions, shape, noise)
        return moved.own, self._paid(moved)[0], moved.ended if self._correction.keeps_endings else None

    def _step(self, state: Native, actions: Native, shape: Shape, noise: Any) -> Stepped:
        """An ending that was learned is a chance, which weighs all later rewards, and so has a gradient."""
        own, memory, going_on = state
        moved = self.moved(own, memory, actions, shape, noise)
        (rewards, ends), ended = self._paid(moved), moved.ended if self._correction.keeps_endings else None
        return (moved.own, moved.memory, going_on * (1 - ends)), going_on * rewards, ended

    def _encode(self, seen: Native, rows: Native, noise: Any) -> Native:
        return self._inner.encode(seen, rows, noise) if self._inner.encode else gather(seen, rows)

    def _encode_history(self, seen: Native, rows: Native, noise: Any) -> Native:
        own = self._encode(seen, rows, noise)
        zero = self._xp.zeros_like(self.numbers(own, tuple(rows.shape))[..., :1])
        memory = (zero[..., [0] * self._correction.memory_width] for _ in self._rates)
        return own, tuple(memory), zero[..., 0] + 1

    def _observe(self, state: Native, actions: Native, seen: Native, noise: Any) -> Native:
        own, memory, going_on = state
        shape = tuple(going_on.shape)
        before = self.numbers(own, shape) + 0
        if self._inner.filter:
            own = self._inner.filter.observe(own, actions, seen, noise)
        else:
            own = (
                self._encode(seen, self._arrays.put(np.arange(shape[0])), noise)
                if self._inner.encode
                else seen
            )
        return own, self.remembered(memory, self.change(before, self.numbers(own, shape)), actions), going_on

    def _wrapped(self, values: Native, lows: Native) -> Native:
        periods: Any = self._on(values).periods
        return values - periods * self._xp.floor((values - lows) / (periods + (periods == 0)))

    def with_numbers(self, state: Native, numbers: Native, shape: Shape) -> Native:
        if getattr(state, "shape", None) == numbers.shape:
            return self._arrays.cast(numbers, state.dtype)
        used = 0

        def filled(part: Native) -> Native:
            nonlocal used
            if not _holds_numbers(part, shape):
                return part
            first, used = used, used + math.prod(part.shape[len(shape) :])
            own = numbers[..., first:used].reshape(part.shape)
            return self._arrays.cast(own, part.dtype) if is_float(part) else part

        return mapped(filled, state)

    def _on(self, like: Native) -> Correction:
        """Return the correction on the device of this array, where it is then kept."""
        key = self._arrays.place_of(like)
        if key not in self._placed:
            self._placed[key] = _with_arrays(self._correction, lambda array: self._arrays.beside(array, like))
        return self._placed[key]


def _with_arrays(holder: Any, convert: Callable[[Array], Native]) -> Any:
    def converted(value: Any) -> Any:
        if isinstance(value, Regression):
            return _with_arrays(value, convert)
        return convert(value) if isinstance(value, np.ndarray) else value

    return replace(holder, **{name: converted(value) for name, value in vars(holder).items()})
