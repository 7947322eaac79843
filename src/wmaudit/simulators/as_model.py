"""Another environment as the model: the sim-to-sim audit.

It has to begin where the reference does. If an observation is shown to hold its whole state, it is a step
model like any other. If not, it is reset with the case's seed, and scores whole plans from there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import numpy as np

from wmaudit.core import goals, observations, seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError, renaming
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Features, Observation
from wmaudit.models.rollouts import Step, StepModel
from wmaudit.models.scorers import Costed, Rollout, Scorer
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.limits import costs_of
from wmaudit.simulators.opening import Environment
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.starts import SetState

_STARTS = 8  # compared between the two sides, whose spread is the unit of `_NEAR`
_SAME = 1e-3  # of a feature's largest size: an observation is a state in float32, and a step magnifies that
_ZERO_IN_FLOAT32 = 1e-6  # for a feature that stays at about 0
_NEAR = 0.1  # of the distance between two starts, which is what an unrelated reset would give
_SAME_START = 1e-9  # rounding, where every reset gives the one start
_AS_MODEL = renaming("he reference", "he model")


def environment_model(
    form: Environment,
    reference: Reference,
    plans: Array,
    discount: float,
    stack: ExitStack,
    *,
    is_real: bool = False,
    from_seeds: bool = False,
) -> Scorer:
    """Opens an environment as a model, and tries it with `plans`, a few random ones. `stack` closes it.

    With `is_real` it is a copy of the reference, and its steps count as real ones. With `from_seeds` it runs
    whole episodes of its own if it starts where the reference does, and so gives their infos too.
    """
    meter = reference.meter if is_real else Meter()

    def opened(starts: Sequence[Any] | None, set_state: SetState | None) -> Reference:
        simulator = stack.enter_context(closing(Reference(form._make, starts, set_state, meter)))
        simulator.find_time_limit(plans[0, 0], whole_steps=True)
        return simulator

    with _AS_MODEL:
        own = opened(None, form._set_state)
    _refuse_other_spaces(own, reference)
    with _AS_MODEL:
        runs = [own.run(Case(seed), plan, {0: seed}) for seed, plan in enumerate(plans)]
        varies = any(
            run.digest() != own.run(Case(seed), plans[seed], {0: seed + len(plans)}).digest()
            for seed, run in enumerate(runs)
        )
        runs_itself = False
        with suppress(InputError):
            if from_seeds and reference.starts is None:
                _refuse_other_starts(own, reference)
                runs_itself = True
        if not runs_itself and own.set_state and _observations_hold_the_state(own, plans):
            own.restore_if_exact([0], plans[:3])
            return _FromObservations(own, discount, varies)
        if reference.starts is not None:
            setter = form._set_state or (None if own.set_state else reference.set_state)
            own = opened(reference.starts, setter)
        own.restore_if_exact([0], plans[:3])
    _refuse_other_starts(own, reference)
    return FromSeeds(own, discount, varies)


class _FromObservations(StepModel):
    def __init__(self, own: Reference, discount: float, varies: bool) -> None:
        self._own, self._varies = own, varies
        super().__init__(self._step, discount, own.name)
        self.batches_starts = False

    def roll_out_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> tuple[Rollout, None]:
        runs = (
            run
            for start, own in zip(starts, plans, strict=True)
            for run in _runs(partial(self._own.run_from, start.observation), own, rng, self._varies)
        )
        rewards, terminated, paths, costs = zip(
            *(
                (run.rewards, run.terminated, run.observations if observe else [], costs_of(run))
                for run in runs
            ),
            strict=True,
        )
        seen = list(map(observations.stack, observations.by_step(paths)))
        rollout = Rollout(np.array(rewards), np.array(terminated), seen)
        if all(cost is None for cost in costs):
            return rollout, None
        return Costed.of(
            rollout, np.array([np.zeros(plans.shape[2]) if cost is None else cost for cost in costs])
        ), None

    def _step(self, state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        starts = [Start([observations.take(state, row)]) for row in range(len(actions))]
        rollout, _ = self.roll_out_each(starts, actions[:, None, None], rng, observe=True)
        return Step(
            goals.kept(state, rollout.observations[1]), rollout.rewards[:, 0], rollout.terminated[:, 0]
        )


class FromSeeds(Scorer):
    def __init__(self, own: Reference, discount: float, varies: bool) -> None:
        self._own, self._discount, self._varies = own, discount, varies
        self.name = own.name

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        if start.actions:
            raise self.cannot_replan()
        runs = _runs(
            lambda plan, noise: self._own.run(start.origin, plan, {0: noise}), plans, rng, self._varies
        )
        return np.array([run.total(self._discount) for run in runs])

    def cannot_replan(self) -> InputError:
        return InputError(
            f"The model {self.name} cannot plan from the middle of an episode, because an observation "
            "does not put it into the same state. If one can, give its Environment a set_state."
        )


def is_environment(model: Scorer) -> bool:
    return isinstance(model, _FromObservations | FromSeeds)


def _runs(
    run: Callable[[Array, int], Trajectory], plans: Array, rng: np.random.Generator, varies: bool
) -> Iterator[Trajectory]:
    """Runs each plan. Gymnasium's grid worlds draw even when there is one outcome, and that is no noise."""
    noise = rng if varies else np.random.default_rng(seeds.peek(rng))
    with _AS_MODEL:
        for plan in plans:
            yield run(plan, int(noise.integers(2**31)))


def _observations_hold_the_state(own: Reference, plans: Array) -> bool:
    """Says whether a step from each observation of a run gives that run's next observation and reward."""
    for seed, plan in enumerate(plans[:3]):
        run = own.run(Case(seed + 1), plan, {t: t for t in range(len(plan))})
        features = Features(run.observations[0])
        try:
            again = [own.run_from(run.observations[t], plan[t : t + 1], t) for t in range(run.steps)]
        except InputError:  # a wrapper has changed the observation
            return False
        real = _outcomes_of_steps(run, features)
        placed = np.concatenate([_outcomes_of_steps(step, features) for step in again])
        if not np.all(np.abs(real - placed) <= _SAME * np.abs(real).max(axis=0) + _ZERO_IN_FLOAT32):
            return False
    return True


def _outcomes_of_steps(run: Trajectory, features: Features) -> Floats:
    states = features.of(observations.stack(run.observations[1:]))
    return np.column_stack([states, run.rewards[: run.steps], run.terminated[: run.steps]])


def _refuse_other_spaces(own: Reference, reference: Reference) -> None:
    def outline(side: Reference) -> tuple[object, ...]:
        parts = observations.named_arrays(side.start(Case(0)).observation)
        return type(side.action_space), side.action_space.shape, [(name, part.shape) for name, part in parts]

    if outline(own) != outline(reference):
        raise InputError(
            f"The model {own.name} and the reference {reference.name} must have actions and observations of "
            "the same kind and shape."
        )


def _refuse_other_starts(own: Reference, reference: Reference) -> None:
    """Refuses a model that starts elsewhere. Box2D's reset takes a step, so a small distance is allowed."""
    features = Features(reference.start(Case(0)).observation)
    real, modelled = (
        features.of(observations.stack([side.start(Case(seed)).observation for seed in range(_STARTS)]))
        for side in (reference, own)
    )
    apart, between = (
        np.linalg.norm(features.difference(real, other)) for other in (modelled, np.roll(real, 1, 0))
    )
    if not apart <= _NEAR * between + _SAME_START:
        raise InputError(
            f"The model {own.name} starts elsewhere than the reference for the same seed, so their plans "
            "cannot be compared. Give both the same reset, or give the model's Environment a set_state."
        )
