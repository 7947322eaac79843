"""A residual model: the model, corrected by a regression on its errors in the real transitions so far.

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
from wmaudit.models.rollouts import Step, StepModel
from wmaudit.simulators.episodes import Trajectory

# A row of inputs holds an observation and an action. One of the others holds its change and the reward.
_PARTS = "inputs", "changes", "errors"
# No verdict rests on these. The first three keep a fit, which is made before every trial, quick.
_MOST_ROWS = 100  # of an episode
_MOST_FEATURES = 300
_MOST_INPUTS = 256
_EXTRAPOLATION = 4.0  # in half-widths of the range that was seen
_DECAY = 0.3  # of each degree's prior size
_PENALTIES = np.logspace(-8, 2, 11)


def can_correct(experiment: Experiment) -> bool:
    if not experiment.step_model:
        return False
    seen = experiment.cold.start(0).observation
    try:
        experiment.planner.check(experiment.space, False)
    except InputError:  # it needs gradients
        return False
    return bool(
        not experiment.model.has_value
        and experiment.outcome.is_return
        and experiment.planner_scores
        and isinstance(seen, np.ndarray)
        and seen.dtype.kind == "f"
        and seen.size <= _MOST_INPUTS
    )


def transitions_of(experiment: Experiment, case: int, run: Trajectory) -> dict[str, Floats]:
    """Sample an episode's real transitions, with the model's error on each."""
    assert experiment.step_model
    before, after = np.stack(run.observations)[:-1], np.stack(run.observations)[1:]
    actions, rewards = np.asarray(run.actions)[: run.steps], run.rewards
    rng = experiment.rng(case, "transitions")
    rows = np.sort(rng.permutation(len(before))[:_MOST_ROWS])
    step = experiment.step_model.step(before[rows], actions[rows], rng)
    inputs = _inputs(experiment, before[rows], actions[rows])
    changes = _change(before[rows], after[rows], rewards[rows])
    with np.errstate(invalid="ignore", over="ignore"):
        errors = changes - _change(before[rows], step.observations, step.rewards)
    is_finite = np.isfinite(errors).all(axis=1) & np.isfinite(inputs).all(axis=1)
    return {name: part[is_finite] for name, part in zip(_PARTS, (inputs, changes, errors), strict=True)}


def corrected(experiment: Experiment, seen: Sequence[dict[str, Array]]) -> StepModel | None:
    model, seen = experiment.step_model, [trace for trace in seen if _PARTS[0] in trace]
    if not model or sum(len(trace[_PARTS[0]]) for trace in seen) < 2:
        return None
    inputs, changes, errors = (np.concatenate([trace[name] for trace in seen]) for name in _PARTS)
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
    """Fit the weights, with the score by which generalised cross-validation chose each penalty."""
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
        products = [
            np.array(list(combinations_with_replacement(range(size), degree))).T for degree in degrees
        ]
        return cls((low + high) / 2, np.where(high > low, (high - low) / 2, np.inf), products)

    def __call__(self, inputs: Floats) -> Floats:
        scaled = (inputs - self.middle) / self.half
        near = np.clip(
            scaled, -_EXTRAPOLATION, _EXTRAPOLATION
        )  # a search would exploit products far from what was seen
        products = (
            _DECAY ** (len(factors) - 1) * math.prod(near[:, row] for row in factors)
            for factors in self.products
        )
        return np.column_stack([np.ones(len(inputs)), scaled, *products])
