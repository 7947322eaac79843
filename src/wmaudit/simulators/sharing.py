"""Common random numbers for a step function: each plan meets the draws that it would meet if run alone.

Alone, a plan is the first row of a batch of two. So in a larger batch a draw is made for two rows, and the
first is repeated. If a draw cannot be read in that way, the plans do run alone, from the same seed.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.models.dynamics import Shape
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Rollout
from wmaudit.models.stepwise import StepModel
from wmaudit.simulators import noise

# A generator's distributions, by how many parameters come before `size`.
_DISTRIBUTIONS = (
    "random standard_normal standard_exponential standard_cauchy",
    "choice exponential poisson geometric standard_t standard_gamma chisquare dirichlet pareto weibull",
    "normal uniform integers binomial lognormal laplace logistic gumbel gamma beta vonmises multinomial "
    "multivariate_normal",
    "triangular",
)
_SIZE_AT = {name: place for place, names in enumerate(_DISTRIBUTIONS) for name in names.split()}
# Those whose parameters may differ by row, since they only move and stretch a standard draw.
_LOCATION_AND_SCALE: dict[str, Callable[..., tuple[Any, Any]]] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), lambda loc=0.0, scale=1.0: (loc, scale)),
    "uniform": lambda low=0.0, high=1.0: (low, np.subtract(high, low, dtype=float)),
    "exponential": lambda scale=1.0: (0.0, scale),
}


class _CannotShare(BaseException):
    """It passes through the user's code."""


class _SharingGenerator(np.random.Generator):
    """`alone` holds the shapes that one plan draws. Without `starts`, one for each row, it is filled in."""

    def __init__(self, rng: np.random.Generator, alone: set[Shape], starts: Array | None = None) -> None:
        super().__init__(rng.bit_generator)
        self._rng, self._alone, self._starts = rng, alone, starts

    def __getattribute__(self, name: str) -> Any:
        return partial(self._draw, name) if name in _SIZE_AT else super().__getattribute__(name)

    def _draw(self, name: str, *given: Any, **named: Any) -> Any:
        draw, at = getattr(self._rng, name), _SIZE_AT[name]
        size = given[at] if len(given) > at else named.pop("size", None)
        if name in _LOCATION_AND_SCALE:
            loc, scale = (np.asarray(part) for part in _LOCATION_AND_SCALE[name](*given[:at], **named))
            if (loc.ndim or scale.ndim) and not (scale < 0).any():
                return loc + scale * self._draw(
                    name, size=np.broadcast(loc, scale).shape if size is None else size
                )

        def of_size(size: Any) -> Any:
            if len(given) > at:
                return draw(*given[:at], size, *given[at + 1 :], **named)
            return draw(*given, size=size, **named)

        if size is None:
            drawn = of_size(None)
            if self._batch_axis(np.shape(drawn)) is not None:
                raise _CannotShare
            return drawn
        shape = tuple(np.ravel(size).tolist())
        if (axis := self._batch_axis(shape)) is None:
            return of_size(size)
        assert self._starts is not None
        if any(shape[axis] in np.shape(part) for part in (*given[:at], *named.values())):
            raise _CannotShare  # its parameters may differ by row
        return of_size(_resized(shape, axis, 2 * self._starts[-1] + 2)).take(2 * self._starts, axis)

    def _batch_axis(self, shape: Shape) -> int | None:
        """None for a draw that serves the whole batch. There must be just one way to read it."""
        if self._starts is None:
            self._alone.add(shape)
            return None
        axes = [axis for axis, length in enumerate(shape) if length == len(self._starts)]
        axes = [axis for axis in axes if _resized(shape, axis, 2) in self._alone]
        if len(axes) + (not shape or shape in self._alone) != 1:
            raise _CannotShare
        return axes[0] if axes else None


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


class SharedDraws(StepModel):
    """The plans from one start share their draws, and starts do not. `alone` comes from `shapes_drawn`."""

    def __init__(self, model: StepModel, alone: set[Shape] | None) -> None:
        super().__init__(model.step, model.discount, model.name, model.dynamics)
        self._model, self._alone, self.batches_starts = model, alone, alone is not None

    def roll_out_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> tuple[Rollout, Any]:
        rewind = noise.rewinding(rng)
        if self._alone is not None:
            sharing = _SharingGenerator(rng, self._alone, np.arange(len(starts)).repeat(plans.shape[1]))
            with suppress(_CannotShare):
                return self._model.roll_out_each(
                    starts, plans, sharing if plans.shape[1] > 1 else rng, observe=observe
                )
        rewind()
        rollouts = []
        for start, own in zip(starts, plans, strict=True):
            rewind, seed = noise.rewinding(rng), seeds.peek(rng) % 2**32
            for plan in own:
                with seeds.global_generators_from(seed):
                    rollouts.append(self._model.roll_out(start, plan[None], rng, observe=observe))
                rewind()
            rng.bit_generator.state = rng.bit_generator.jumped().state  # type: ignore[attr-defined]
        rewards, terminated, paths = zip(*rollouts, strict=True)
        seen = [
            observations.map_arrays(
                lambda *rows: np.concatenate(rows), *(path[: t + 1][-1] for path in paths)
            )
            for t in range(max(map(len, paths)))
        ]
        return Rollout(np.concatenate(rewards), np.concatenate(terminated), seen), None


def shapes_drawn(model: StepModel, start: Start, plans: Array) -> set[Shape] | None:
    """By a plan alone. None unless these plans, in one sharing batch, each do what they do alone."""
    dynamics, shapes = model.dynamics, set[Shape]()
    if dynamics.framework.traces:  # its noise can only come from a key
        return None if dynamics.takes_noise else shapes

    def watched(*arguments: Any) -> Any:
        """Noise from a global generator may be too rare to show in a trial, but the generator moves."""
        before = list(map(noise.position, noise.global_sources()))
        result = dynamics.step(*arguments)
        if before != list(map(noise.position, noise.global_sources())):
            raise _CannotShare
        return result

    def tried(plans: Array, starts: Array | None) -> tuple[Array, object]:
        """[step, plan, number], and where the generator ends up."""
        rng = _SharingGenerator(np.random.default_rng(0), shapes, starts)
        rewards, ends, seen = trial.roll_out(start, plans, rng, observe=True)
        steps = [np.c_[features.of(batch), rewards[:, t], ends[:, t]] for t, batch in enumerate(seen[1:])]
        return np.array(steps), noise.position(rng)

    trial = RolledModel(replace(dynamics, step=watched), 1.0, model.name)
    features = observations.Features(start.observation)
    with suppress(_CannotShare, InputError):
        paths, positions = zip(*(tried(plan[None], None) for plan in plans), strict=True)
        batch, position = tried(plans, np.zeros(len(plans), int))
        if position in positions and all(
            len(path) <= len(batch)
            and np.allclose(path[:, 0], batch[: len(path), row], rtol=1e-4, atol=1e-6, equal_nan=True)
            for row, path in enumerate(paths)
        ):
            return shapes
    return None
