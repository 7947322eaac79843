"""A batched step function as the reference."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError, renaming
from wmaudit.core.meter import current
from wmaudit.core.observations import Observation
from wmaudit.core.seeds import global_generators, position, rewinding
from wmaudit.models.calls import UserFunction
from wmaudit.models.dynamics import Shape
from wmaudit.models.forms import OneStep, step_form
from wmaudit.models.rollouts import RolledModel, StepModel
from wmaudit.models.scorers import Costed, Rollout
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.starts import are_logs

_MOST_NUMBERS = 2**23  # of one batch's observations
_TRIAL_PLANS, _TRIAL_STEPS = 7, 8  # few other axes of a draw have 7 rows, so the batch's stands out
_SAME_PATH: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-6}  # float32 rounds otherwise in another batch
_AS_REFERENCE = renaming("The model", "The reference")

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


class FunctionSimulator:
    """A reference that is a step function, in any form that a model's may take, and runs plans in batches.

    Args:
        step: `step(obs[N, ...], action[N, ...])` in NumPy, or a `JaxModel`, `TorchModel` or module.
            For a one-step problem, such as the choice of a design, it is `score(designs[N, ...])`, which
            returns `[N]` and takes no `start`. The model may then have that form too.
        action_space: A Gymnasium space, such as `gymnasium.spaces.Box(-1, 1, (2,))`.
        start: `start(rng)` draws one start observation. It may be left out if the audit is given `starts`.
    """

    def __init__(
        self,
        step: Any,
        *,
        action_space: gymnasium.Space[Any],
        start: Callable[[np.random.Generator], Observation] | None = None,
    ) -> None:
        if not isinstance(action_space, gymnasium.Space):
            raise InputError(f"action_space must be a Gymnasium space, such as a Box, not {action_space!r}.")
        self._form, self._action_space, self._start = step_form(step), action_space, start
        if start is None and self._form._scores_designs:
            self._form, self._start = OneStep(self._form), _no_start

    @property
    def _is_one_step(self) -> bool:
        return isinstance(self._form, OneStep)


def _no_start(rng: np.random.Generator) -> Observation:
    return observations.absent()


class _OneAtATime(gymnasium.Env[Any, Any]):
    """The function as an environment, for controllers and for branching a run's noise."""

    def __init__(self, simulator: FunctionSimulator, model: StepModel) -> None:
        self.model = model
        self.action_space, self._start = simulator._action_space, simulator._start
        self.state: Observation = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        return self._start and self.place(self._start(self.np_random)), {}

    def place(self, start: Observation) -> Observation:
        self.state = observations.map_arrays(np.asarray, start)
        return self.state

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        state, actions = observations.tile(self.state, 2), observations.tile(np.asarray(action), 2)  # padded
        with _AS_REFERENCE:
            step = self.model.step(state, actions, self.np_random)
        self.state = observations.take(step.observations, 0)
        dynamics = self.model.dynamics
        info = {name: dynamics.framework.get(part).ravel()[0] for name, part in dynamics.info.items()}
        return self.state, float(step.rewards[0]), bool(step.terminated[0]), False, info


class BatchedReference(Reference):
    _snapshots, _counts_itself = False, True
    _model: StepModel

    def __init__(
        self,
        simulator: FunctionSimulator,
        starts: Sequence[Any] | None,
        original: "BatchedReference | None" = None,
    ) -> None:
        if simulator._start is None and (starts is None or are_logs(starts)):
            raise InputError(
                "A FunctionSimulator needs start=, a function that draws one, or the audit's starts. "
                "A one-step problem needs neither, if its function takes the designs alone."
            )
        self.is_one_step = simulator._is_one_step
        if self.is_one_step and starts is not None:
            raise InputError(
                "A function of designs alone reads no start. To use starts, give step(obs, action)."
            )
        meter = original.meter if original else current()
        with _AS_REFERENCE:
            model = original._model if original else simulator._form._scorer(1.0, meter=meter)
        single = _OneAtATime(simulator, model)
        super().__init__(lambda: single, starts, _OneAtATime.place, meter)
        self._simulator, self._single, self._model = simulator, single, single.model
        self._last: tuple[object, Start] | None = None
        self.name, self.time_limit = single.model.name, 1 if self.is_one_step else None

    @property
    def definition(self) -> tuple[object, ...]:
        form = self._simulator._form
        return form._step, getattr(form._framework, "modules", None), self._simulator._start, self.starts

    @property
    def shows_state(self) -> bool:
        return True

    def scorer(self, discount: float, *, shares_draws: bool = False) -> StepModel:
        """Returns it as an exact model. With `shares_draws`, a start's plans meet the same noise."""
        model = self._simulator._form._scorer(discount, meter=self.meter)
        return SharedDraws(model, self._shapes_drawn) if shares_draws else model

    @property
    def shares_in_batches(self) -> bool:
        """Says whether plans can share their draws in one batch. The first use costs a trial."""
        return self._shapes_drawn is not None

    @cached_property
    def _shapes_drawn(self) -> set[Shape] | None:
        space = copy.deepcopy(self.action_space)
        space.seed(0)
        plans = np.array([[space.sample() for _ in range(_TRIAL_STEPS)] for _ in range(_TRIAL_PLANS)])
        replica = self.replica()  # an episode may be under way here
        assert replica
        return shapes_drawn(self._model, replica.start(Case(0)), plans)

    @cached_property
    def _for_batches(self) -> StepModel:
        form = self._simulator._form
        is_eager, arity = not self._model.dynamics.framework.traces, 1 if self.is_one_step else 2
        takes_rng = is_eager and UserFunction(form._step, "step(obs, action)", arity=arity).takes_noise
        return (
            SharedDraws(self._model, self._shapes_drawn)
            if takes_rng and self.shares_in_batches
            else self._model
        )

    def show_goal(self) -> None:
        super().show_goal()
        self._last = None

    def _another(self) -> Reference:
        return BatchedReference(self._simulator, self.recipe[1], self)

    def run(self, case: Case, plan: Array, noise_from: Mapping[int, int]) -> Trajectory:
        if self._model.dynamics.takes_noise or set(noise_from) != {0}:
            return super().run(case, plan, noise_from)  # step by step, so that runs can share their noise
        return self._batch(self._begin(case).observation, plan[None], noise_from[0])[0]

    def run_each(
        self, case: Case, plans: Array, noise_seeds: Sequence[int], *, always_repeat: bool = False
    ) -> Iterator[list[Trajectory]]:
        if not len(plans):
            return
        first = self._begin(case).observation
        numbers = observations.size(first) * plans.shape[1]
        size = max(1, _MOST_NUMBERS // (numbers * len(noise_seeds)))
        for done in range(0, len(plans), size):
            repeats = []
            for noise_seed in noise_seeds:
                repeats.append(self._batch(first, plans[done : done + size], noise_seed))
                if not (repeats[-1][0].drew or always_repeat):
                    break
            yield from map(list, zip(*repeats, strict=True))

    def restore_if_exact(self, seeds: Sequence[int], plans: Array) -> None:
        """Restores from now on, since the observation is the whole state."""
        self.restores = True
        self.caches = not self._batch(self._reset(seeds[0]), plans, 0)[0].drew  # draws depend on the batch

    def _begin(self, case: Case) -> Start:
        if not (len(case.prefix) and self._last and self._last[0] == case.key):
            self._last = case.key, super()._begin(case)
        self.playing, self._single.state = None, self._last[1].observation
        return self._last[1]

    def _batch(self, first: Observation, plans: Array, noise_seed: int) -> list[Trajectory]:
        rng = np.random.default_rng(noise_seed)
        untouched = position(rng)
        model = self._for_batches if len(plans) > 1 else self._model
        with _AS_REFERENCE:
            rewards, ends, seen = rollout = model.roll_out(Start([first]), plans, rng, observe=True)
        drew = position(rng) != untouched
        steps = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, plans.shape[1])
        over = np.arange(plans.shape[1]) >= steps[:, None]
        rewards[over], ends[over] = 0.0, False
        paths = observations.map_arrays(lambda *parts: np.stack(parts, axis=1), *seen)
        return [
            Trajectory(
                _unstacked(observations.take(paths, row), count + 1),
                rewards[row],
                ends[row],
                drew,
                None,
                plans[row],
                costs=dict(enumerate(rollout.costs[row, :count])) if isinstance(rollout, Costed) else None,
            )
            for row, count in enumerate(steps.tolist())
        ]


def _unstacked(path: Observation, count: int) -> list[Observation]:
    if isinstance(path, np.ndarray):
        return list(path[:count])
    return [observations.take(path, t) for t in range(count)]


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
        """Returns the one axis of a draw that can be the batch's, or None if it serves the whole batch."""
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
    """Common random numbers for a step function: each plan meets the draws that it would meet if run alone.

    Alone, a plan is the first row of a batch of two. So in a larger batch a draw is made for two rows, and
    the first is repeated. If a draw cannot be read in that way, the plans do run alone, from the same
    seed.

    The plans from one start share their draws, and starts do not. `alone` comes from `shapes_drawn`.
    """

    def __init__(self, model: StepModel, alone: set[Shape] | None) -> None:
        super().__init__(model.step, model.discount, model.name, model.dynamics)
        self._model, self._alone, self.batches_starts = model, alone, alone is not None

    def roll_out_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> tuple[Rollout, Any]:
        rewind = rewinding(rng)
        if self._alone is not None:
            sharing = _SharingGenerator(rng, self._alone, np.arange(len(starts)).repeat(plans.shape[1]))
            with suppress(_CannotShare):
                return self._model.roll_out_each(
                    starts, plans, sharing if plans.shape[1] > 1 else rng, observe=observe
                )
        rewind()
        rollouts = []
        for start, own in zip(starts, plans, strict=True):
            rewind, seed = rewinding(rng), seeds.peek(rng) % 2**32
            for plan in own:
                with seeds.global_generators_from(seed):
                    rollouts.append(self._model.roll_out(start, plan[None], rng, observe=observe))
                rewind()
            rng.bit_generator.state = rng.bit_generator.jumped().state  # type: ignore[attr-defined]
        rewards, terminated, paths = zip(*rollouts, strict=True)
        seen = list(map(observations.concatenate, observations.by_step(paths)))
        joined = Rollout(np.concatenate(rewards), np.concatenate(terminated), seen)
        costs = [rollout.costs for rollout in rollouts if isinstance(rollout, Costed)]
        return Costed.of(joined, np.concatenate(costs)) if costs else joined, None


def shapes_drawn(model: StepModel, start: Start, plans: Array) -> set[Shape] | None:
    """Returns the shapes that a lone plan draws, if in a sharing batch these plans do as they do alone."""
    dynamics, shapes = model.dynamics, set[Shape]()
    if dynamics.framework.traces:  # its noise can only come from a key
        return None if dynamics.takes_noise else shapes

    def watched(*arguments: Any) -> Any:
        """Steps, and watches the global generators, whose noise may be too rare to show in a trial."""
        before = list(map(position, global_generators()))
        result = dynamics.step(*arguments)
        if before != list(map(position, global_generators())):
            raise _CannotShare
        return result

    def tried(plans: Array, starts: Array | None) -> tuple[Array, object]:
        """Returns the outcomes as [step, plan, number], and where the generator ends up."""
        rng = _SharingGenerator(np.random.default_rng(0), shapes, starts)
        rewards, ends, seen = trial.roll_out(start, plans, rng, observe=True)
        steps = [np.c_[features.of(batch), rewards[:, t], ends[:, t]] for t, batch in enumerate(seen[1:])]
        return np.array(steps), position(rng)

    trial = RolledModel(replace(dynamics, step=watched), 1.0, model.name)
    features = observations.Features(start.observation)
    with suppress(_CannotShare, InputError):
        paths, positions = zip(*(tried(plan[None], None) for plan in plans), strict=True)
        batch, after_batch = tried(plans, np.zeros(len(plans), int))
        if after_batch in positions and all(
            len(path) <= len(batch)
            and np.allclose(path[:, 0], batch[: len(path), row], **_SAME_PATH, equal_nan=True)
            for row, path in enumerate(paths)
        ):
            return shapes
    return None
