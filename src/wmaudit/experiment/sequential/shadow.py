"""The model, corrected by a regression on its errors in the real steps seen so far.

It only proposes rivals. They are judged on fresh trials, so a poor fit costs episodes and never a verdict.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.sequential.records import Lesson
from wmaudit.models.stepwise import Step, StepModel
from wmaudit.simulators.episodes import Trajectory

_MOST_ROWS = 200  # of a round
_MOST_FEATURES = 300
_MOST_INPUTS = 256
_REACH = 4.0  # in half-widths of the range that was seen
_DECAY = 0.3  # of each degree's prior size
_PENALTIES = np.logspace(-8, 2, 11)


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
    inputs, changes = (
        _inputs(experiment, before[rows], actions[rows]),
        _change(before[rows], after[rows], rewards[rows]),
    )
    with np.errstate(invalid="ignore", over="ignore"):
        errors = changes - _change(before[rows], step.observations, step.rewards)
    is_finite = np.isfinite(errors).all(axis=1) & np.isfinite(inputs).all(axis=1)
    return Lesson(inputs[is_finite], changes[is_finite], errors[is_finite])


def corrected(experiment: Experiment, lessons: Sequence[Lesson]) -> StepModel | None:
    model = experiment.step_model
    if not model or sum(len(lesson.inputs) for lesson in lessons) < 2:
        return None
    inputs, changes, errors = (
        np.concatenate(each) for each in zip(*(vars(one).values() for one in lessons), strict=True)
    )
    features = _Features.of(inputs)
    weights, scores = _ridge(features(inputs), np.column_stack([changes, errors]))
    # Where the model is wild, its error is harder to learn than the change itself.
    is_replaced = np.less(*np.split(scores, 2))
    weights = np.where(is_replaced, *np.split(weights, 2, axis=1))

    def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        before = np.array(state)
        said = model.step(state, actions, rng)
        change = np.where(is_replaced, 0.0, _change(before, said.observations, said.rewards))
        change += features(_inputs(experiment, before, actions)) @ weights
        following = before + change[:, :-1].reshape(before.shape).astype(before.dtype)
        return Step(following, change[:, -1], said.terminated)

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


def _change(before: Observation, after: Observation, rewards: Floats) -> Floats:
    return np.column_stack([_flat(after) - _flat(before), rewards])


def _ridge(features: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Weights, and the score by which generalised cross-validation chose each target's penalty."""
    left, sizes, right = np.linalg.svd(features, full_matrices=False)
    along = left.T @ targets
    kept = sizes**2 / (sizes**2 + _PENALTIES[:, None])  # [penalty, direction]
    residuals = np.stack([((targets - (left * share) @ along) ** 2).sum(axis=0) for share in kept])
    scores = residuals / np.maximum(len(features) - kept.sum(axis=1), 1e-12)[:, None] ** 2
    penalties = _PENALTIES[scores.argmin(axis=0)]
    return right.T @ (along * sizes[:, None] / (sizes[:, None] ** 2 + penalties)), scores.min(axis=0)


@dataclass(frozen=True)
class _Features:
    """A polynomial of the highest degree that is affordable."""

    middle: Floats
    half: Floats
    products: list[Array]  # by degree: the inputs to multiply

    @classmethod
    def of(cls, inputs: Floats) -> "_Features":
        low, high, size = inputs.min(axis=0), inputs.max(axis=0), inputs.shape[1]
        degrees = [degree for degree in (2, 3) if math.comb(size + degree, degree) <= _MOST_FEATURES]
        products = [np.array(list(combinations_with_replacement(range(size), each))).T for each in degrees]
        return cls((low + high) / 2, np.where(high > low, (high - low) / 2, np.inf), products)

    def __call__(self, inputs: Floats) -> Floats:
        scaled = (inputs - self.middle) / self.half
        near = np.clip(scaled, -_REACH, _REACH)  # a search would exploit products far from what was seen
        products = (
            _DECAY ** (len(each) - 1) * math.prod(near[:, row] for row in each) for each in self.products
        )
        return np.column_stack([np.ones(len(inputs)), scaled, *products])
