"""A batched step function as the reference."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.core.meter import current
from wmaudit.core.observations import Observation
from wmaudit.models.calls import UserFunction
from wmaudit.models.dynamics import Shape
from wmaudit.models.forms import step_form
from wmaudit.models.stepwise import StepModel
from wmaudit.simulators import noise
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.logged import are_logs
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.roles import renaming
from wmaudit.simulators.sharing import SharedDraws, shapes_drawn

_MOST_NUMBERS = 2**23  # of one batch's observations
_TRIAL_PLANS, _TRIAL_STEPS = 7, 8
_AS_REFERENCE = renaming("The model", "The reference")


class FunctionSimulator:
    """A reference that is a step function, in any form that a model's may take, and runs plans in batches.

    Args:
        step: `step(obs[N, ...], action[N, ...])` in NumPy, or a `JaxModel`, `TorchModel` or module.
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
        return self.state, float(step.rewards[0]), bool(step.terminated[0]), False, {}


class BatchedReference(Reference):
    _snapshots, _counts_itself = False, True
    _model: StepModel

    def __init__(
        self,
        simulator: FunctionSimulator,
        starts: Sequence[Any] | None,
        twin_of: "BatchedReference | None" = None,
    ) -> None:
        if simulator._start is None and (starts is None or are_logs(starts)):
            raise InputError(
                "A FunctionSimulator needs start=, a function that draws one, or the audit's starts."
            )
        meter = twin_of.meter if twin_of else current()
        with _AS_REFERENCE:
            model = twin_of._model if twin_of else simulator._form._scorer(1.0, meter=meter)
        single = _OneAtATime(simulator, model)
        super().__init__(lambda: single, starts, _OneAtATime.place, meter)
        self._simulator, self._single, self._model = simulator, single, single.model
        self._last: tuple[object, Start] | None = None
        self.name = single.model.name

    @property
    def definition(self) -> tuple[object, ...]:
        form = self._simulator._form
        return form._step, getattr(form._framework, "modules", None), self._simulator._start, self.starts

    @property
    def shows_state(self) -> bool:
        return True

    def scorer(self, discount: float, *, shares_draws: bool = False) -> StepModel:
        """It as a perfect model of itself. With `shares_draws`, a start's plans meet the same noise."""
        model = self._simulator._form._scorer(discount, meter=self.meter)
        return SharedDraws(model, self._shapes_drawn) if shares_draws else model

    @property
    def shares_in_batches(self) -> bool:
        """Otherwise plans that share their draws run one at a time. The first use costs a trial."""
        return self._shapes_drawn is not None

    @cached_property
    def _shapes_drawn(self) -> set[Shape] | None:
        space = copy.deepcopy(self.action_space)
        space.seed(0)
        plans = np.array([[space.sample() for _ in range(_TRIAL_STEPS)] for _ in range(_TRIAL_PLANS)])
        twin = self.twin()  # an episode may be under way here
        assert twin
        return shapes_drawn(self._model, twin.start(Case(0)), plans)

    @cached_property
    def _for_batches(self) -> StepModel:
        takes_rng = UserFunction(self._simulator._form._step, "step(obs, action)").takes_noise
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
        """The observation is the whole state, so any run can go on from it."""
        self.restores = True
        self.caches = not self._batch(self._reset(seeds[0]), plans, 0)[0].drew  # draws depend on the batch

    def _begin(self, case: Case) -> Start:
        if not (len(case.prefix) and self._last and self._last[0] == case.key):
            self._last = case.key, super()._begin(case)
        self.playing, self._single.state = None, self._last[1].observation
        return self._last[1]

    def _batch(self, first: Observation, plans: Array, noise_seed: int) -> list[Trajectory]:
        rng = np.random.default_rng(noise_seed)
        untouched = noise.position(rng)
        model = self._for_batches if len(plans) > 1 else self._model
        with _AS_REFERENCE:
            rewards, ends, seen = model.roll_out(Start([first]), plans, rng, observe=True)
        drew = noise.position(rng) != untouched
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
            )
            for row, count in enumerate(steps.tolist())
        ]


def _unstacked(path: Observation, count: int) -> list[Observation]:
    if isinstance(path, np.ndarray):
        return list(path[:count])
    return [observations.take(path, t) for t in range(count)]
