"""The model, corrected by a regression on its errors in the real steps seen so far.

It only proposes rivals. They are judged on fresh trials, so a poor fit costs episodes and never a verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.sequential.records import Lesson
from wmaudit.models.stepwise import Step, StepModel
from wmaudit.simulators.episodes import Trajectory

_MOST_ROWS = 200  # of a round
_MOST_QUADRATIC = 12  # inputs
_MOST_INPUTS = 256
_PENALTIES = np.logspace(-6, 3, 10)


def can_correct(experiment: Experiment) -> bool:
    seen = experiment.cold.start(0).observation
    try:
        experiment.planner.check(experiment.space, False)
    except InputError:  # it needs gradients
        return False
    return bool(
        experiment.step_model
        and not experiment.model.has_value
        and experiment.outcome.is_return
        and experiment.planner_scores
        and isinstance(seen, np.ndarray)
        and seen.dtype.kind == "f"
        and seen.size <= _MOST_INPUTS
    )


def lesson_from(experiment: Experiment, case: int, runs: Sequence[Trajectory]) -> Lesson:
    assert experiment.step_model
    before = np.concatenate([np.stack(run.observations)[:-1] for run in runs])
    after = np.concatenate([np.stack(run.observations)[1:] for run in runs])
    actions = np.concatenate([np.asarray(run.actions)[: run.steps] for run in runs])
    rewards = np.concatenate([run.rewards for run in runs])
    rng = experiment.rng(case, "lesson")
    rows = np.sort(rng.permutation(len(before))[:_MOST_ROWS])
    step = experiment.step_model.step(before[rows], actions[rows], rng)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.column_stack(
            [_flat(after[rows]) - _flat(step.observations), rewards[rows] - step.rewards]
        )
    inputs = _inputs(experiment, before[rows], actions[rows])
    is_finite = np.isfinite(errors).all(axis=1) & np.isfinite(inputs).all(axis=1)
    return Lesson(inputs[is_finite], errors[is_finite])


def corrected(experiment: Experiment, lessons: Sequence[Lesson]) -> StepModel | None:
    model = experiment.step_model
    if not model or sum(len(lesson.inputs) for lesson in lessons) < 2:
        return None
    inputs = np.concatenate([lesson.inputs for lesson in lessons])
    fit = _Fit.of(inputs, np.concatenate([lesson.errors for lesson in lessons]))

    def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        errors = fit(_inputs(experiment, state, actions))
        following, rewards, terminated = model.step(state, actions, rng)
        following = np.asarray(following)
        shift = errors[:, :-1].reshape(following.shape).astype(following.dtype)
        return Step(following + shift, rewards + errors[:, -1], terminated)

    return StepModel(step, model.discount, f"{model.name}, corrected")


def _flat(rows: Observation) -> Floats:
    array = np.asarray(rows, float)
    return array.reshape(len(array), -1)


def _inputs(experiment: Experiment, states: Observation, actions: Array) -> Floats:
    space, taken = experiment.space, _flat(actions)
    if space.unordered:
        choices = np.arange(np.min(space.low), np.max(space.high) + 1)
        taken = _flat(taken[:, :, None] == choices)
    return np.column_stack([_flat(states), taken])


@dataclass(frozen=True)
class _Fit:
    """Ridge regression. Generalised cross-validation chooses a penalty for each output."""

    low: Floats
    high: Floats
    weights: Floats

    @classmethod
    def of(cls, inputs: Floats, errors: Floats) -> "_Fit":
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        left, sizes, right = np.linalg.svd(_features(inputs, low, high), full_matrices=False)
        along = left.T @ errors
        kept = sizes**2 / (sizes**2 + _PENALTIES[:, None])  # [penalty, direction]
        residuals = np.stack([((errors - (left * share) @ along) ** 2).sum(axis=0) for share in kept])
        best = np.argmin(residuals / (len(inputs) - kept.sum(axis=1))[:, None] ** 2, axis=0)
        return cls(low, high, right.T @ (along * sizes[:, None] / (sizes[:, None] ** 2 + _PENALTIES[best])))

    def __call__(self, inputs: Floats) -> Floats:
        return _features(inputs, self.low, self.high) @ self.weights


def _features(inputs: Floats, low: Floats, high: Floats) -> Floats:
    """Clipped to what was seen, since a search would exploit a polynomial beyond it."""
    scaled = (2 * np.clip(inputs, low, high) - low - high) / np.where(high > low, high - low, 1.0)
    columns = [np.ones(len(inputs)), scaled]
    if scaled.shape[1] <= _MOST_QUADRATIC:
        first, second = np.triu_indices(scaled.shape[1])
        columns.append(scaled[:, first] * scaled[:, second])
    return np.column_stack(columns)
