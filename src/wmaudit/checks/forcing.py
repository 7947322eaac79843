"""The model one step at a time along real trajectories, so that its errors cannot build up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from wmaudit.checks.margins import ROUNDING
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.observations import Features
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.rollouts import StepModel
from wmaudit.simulators.episodes import Trajectory

_DRAWS = 64  # an outcome with a chance of 10% is among them 999 times in 1,000
_MOST_NUMBERS = 2**22  # this and the next bound a batch's memory
_MOST_ROWS = 2048
_LARGE = 1e15  # stands in for a prediction that is not finite, and can still be squared in float32
_TIE_BREAK = 1e-12  # so that the ending chooses only among draws that are equally near
_UNIT_AT_REST = 1e-3  # where nothing moves: small, so that any motion that the model predicts is an error
_NEAR_ZERO = 1e-9  # rounding in a feature that is about 0, where a relative margin allows none
_LEAST_ROWS = 30  # with fewer, a poor model's luckiest steps would pass for agreement


@dataclass(frozen=True)
class Forced:
    """Arrays are [run, step, ...]. Past the real end, the model goes on from its own state."""

    rewards: Floats  # the model's
    terminated: Flags
    error: Floats  # its next state less the real one, by feature; 0 past the real end
    change: Floats  # the real next state less the real state
    varies: Flags  # its draws of the next state were not all the same
    can_terminate: Flags  # some draw terminated

    @classmethod
    def joined(cls, parts: Sequence[Forced]) -> Forced:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def force(
    experiment: Experiment,
    model: StepModel,
    runs: Sequence[Trajectory],
    plans: Array,
    rng: np.random.Generator,
) -> Forced:
    """Steps the model from each real state. Of a random model's draws, it keeps the nearest to reality."""
    features = experiment.features
    count, horizon = plans.shape[:2]
    size = observations.size(runs[0].observations[0])
    draws = max(2, min(_DRAWS, _MOST_NUMBERS // (count * size))) if experiment.model_draws else 1
    each_run = np.repeat(np.arange(count), draws)
    steps = np.array([run.steps for run in runs])
    if draws == 1 and np.all(steps == horizon):
        return _all_at_once(features, model, runs, plans, rng, min(_MOST_ROWS, _MOST_NUMBERS // size))
    real = [
        observations.stack([run.observations[min(t, run.steps)] for run in runs]) for t in range(horizon + 1)
    ]
    states = np.stack([features.of(batch) for batch in real], axis=1)
    change = features.difference(states[:, 1:], states[:, :-1])
    scale = change_scale(change[np.arange(horizon) < steps[:, None]])

    rewards, error = np.zeros((count, horizon)), np.zeros_like(change)
    terminated, varies, can_terminate = np.zeros((3, count, horizon), dtype=bool)
    state = real[0]
    for t in range(horizon):
        step = model.step(observations.take(state, each_run), plans[each_run, t], rng)
        predicted = features.of(step.observations).reshape(count, draws, -1)
        errors = _bounded(features.difference(predicted, states[:, None, t + 1]))
        ends = step.terminated.reshape(count, draws)
        ends_wrongly = ends != np.array([[run.terminated[t]] for run in runs])
        distance = np.square(errors / scale).sum(axis=-1) + _TIE_BREAK * ends_wrongly
        is_real = t < steps
        nearest = np.where(is_real, distance.argmin(axis=1), 0)
        rows = np.arange(count) * draws + nearest
        rewards[:, t], terminated[:, t] = step.rewards[rows], step.terminated[rows]
        error[is_real, t] = errors[np.arange(count), nearest][is_real]
        varies[:, t] = is_real & _draws_differ(features, predicted)
        can_terminate[:, t] = ends.any(axis=1)
        state = observations.choose(is_real, real[t + 1], observations.take(step.observations, rows))
    error, change = error.astype(np.float32), _bounded(change).astype(np.float32)
    return Forced(rewards, terminated, error, change, varies, can_terminate)


def _all_at_once(
    features: Features,
    model: StepModel,
    runs: Sequence[Trajectory],
    plans: Array,
    rng: np.random.Generator,
    batch: int,
) -> Forced:
    """Does as `force` in large batches: with no noise and no early end, no step waits for another."""
    shape = plans.shape[:2]
    states = np.array([features.of(observations.stack(run.observations)) for run in runs])
    origins = [observation for run in runs for observation in run.observations[:-1]]
    actions, batch = plans.reshape(len(origins), *plans.shape[2:]), max(batch, len(runs))
    parts = []
    for done in range(0, len(origins), batch):
        step = model.step(observations.stack(origins[done : done + batch]), actions[done : done + batch], rng)
        parts.append((features.of(step.observations), step.rewards, step.terminated))
    predicted, rewards, ends = (np.concatenate(side) for side in zip(*parts, strict=True))
    error = features.difference(predicted.reshape(states[:, 1:].shape), states[:, 1:])
    change = features.difference(states[:, 1:], states[:, :-1])
    return Forced(
        rewards.reshape(shape),
        ends.reshape(shape),
        _bounded(error).astype(np.float32),
        _bounded(change).astype(np.float32),
        np.zeros(shape, dtype=bool),
        ends.reshape(shape),
    )


def change_scale(change: Floats) -> Floats:
    """Returns each feature's typical one-step change, from [rows, features], as the unit of errors.

    A feature that never moves has no such unit, and its errors count for nothing unless none moves.
    """
    scale = np.sqrt(np.square(_bounded(change), dtype=float).sum(axis=0) / max(len(change), 1))
    return np.where(scale > 0, scale, np.inf if scale.any() else _UNIT_AT_REST)


def _bounded(values: Floats) -> Floats:
    return np.asarray(np.maximum(np.fmin(values, _LARGE), -_LARGE))


def _draws_differ(features: Features, predicted: Floats) -> Flags:
    first = predicted[:, :1]
    with np.errstate(invalid="ignore"):
        return np.asarray(
            (np.abs(features.difference(predicted, first)) > ROUNDING * np.abs(first) + _NEAR_ZERO).any(
                axis=(1, 2)
            )
        )


@dataclass(frozen=True)
class Agreement:
    """Where the model's next state agrees with the real one.

    Only there can a reward be told from dynamics.
    """

    rows: Flags
    share: float  # of all real steps
    error: float  # in the worst feature, relative to that feature's change on these rows


def agreement(forced: Forced, alive: Flags, within: float = np.inf) -> Agreement | None:
    """Returns the steps whose error is `within` a share of the typical change; None if they are too few."""
    error, change = (values.reshape(*alive.shape, -1) for values in (forced.error, forced.change))
    if not error.shape[-1]:
        return None
    scale = change_scale(change[alive])
    rows = alive & (np.square(error / scale).mean(axis=-1) <= within**2)
    if rows.sum() < min(_LEAST_ROWS, alive.sum()):
        return None
    # Measured afresh on the rows kept: a wrong gain has small errors too, wherever little happens.
    own_scale = np.where(np.isfinite(scale), change_scale(change[rows]), np.inf)
    relative = np.sqrt(np.square(error[rows] / own_scale).mean(axis=0))
    return Agreement(rows, float(rows.sum() / alive.sum()), float(relative.max()))
