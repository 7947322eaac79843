"""Searching under constraints: plans that keep them come first, and then those that break them least."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.planners.base import BREACH, Best, Generators, Objective
from wmaudit.planners.iterative import CEM

# Plans [case, plan, step, ...] -> their scores, and the values [case, plan, step, constraint] with margins.
Predict = Callable[[Array], tuple[Floats, Floats]]

_NUDGE = 0.01  # of the box's width: far above single precision's rounding
_MOST_BREACH = 1e100


def search_within(free: Objective, predict: Predict, budget: int, rngs: Generators, first: Array) -> Array:
    """Search with any planner. One score orders all the plans, so that it holds from round to round."""
    best = Best(first)

    def measured(plans: Array) -> tuple[Floats, Floats]:
        scores, values = predict(plans)
        return scores, values.clip(0, _MOST_BREACH).sum(axis=(2, 3))

    def evaluate(plans: Array) -> Floats:
        return _ordered(*measured(plans))

    def differentiate(plans: Array) -> tuple[Floats, Floats]:
        """A plan that breaks a constraint descends its breach, as steeply as it would climb its score."""
        assert free.differentiate
        (scores, gradients), breaches = free.differentiate(plans), measured(plans)[1]
        if (breaks := breaches > 0).any():
            rows = gradients.reshape(*breaks.shape, -1)
            slopes = _slopes(lambda near: measured(near)[1], plans, free)
            sizes = [np.linalg.norm(part, axis=-1, keepdims=True) + 1e-12 for part in (rows, slopes)]
            descent = -slopes * (sizes[0] / sizes[1])
            gradients = np.where(breaks[..., None], descent, rows).reshape(gradients.shape)
        return _ordered(scores, breaches), gradients

    objective = replace(
        free, evaluate=evaluate, differentiate=differentiate, watch=best.update, is_constrained=True
    )
    chosen = objective.search(budget, rngs, first)
    is_scored = np.isfinite(best.scores)
    if (is_scored & (chosen == best.plans).reshape(len(chosen), -1).all(axis=1)).all():
        return chosen
    # A mean of plans was never scored, and a tree scores no whole plan at all.
    keeps = objective(chosen[:, None])[:, 0] > -BREACH / 2
    if not (keeps | is_scored).all():
        replace(objective, planner=CEM(from_prior=False)).search(budget, rngs, chosen)
    best.plans[keeps] = chosen[keeps]
    return best.plans


def _ordered(scores: Floats, breaches: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.where(breaches > 0, np.minimum(scores, BREACH / 4) - BREACH * (1 + breaches), scores)


def _slopes(breach: Callable[[Array], Floats], plans: Array, objective: Objective) -> Floats:
    """Return [case, plan, number] by differences, since a constraint is NumPy and has no gradient."""
    space, rows = objective.space, plans.reshape(*plans.shape[:2], 1, -1)
    low, high = (np.broadcast_to(limit, space.shape).ravel() for limit in (space.low, space.high))
    nudges = _NUDGE * (high - low) * np.where(rows > (low + high) / 2, -1, 1)
    near = np.concatenate([rows, rows + np.eye(len(low)) * nudges], axis=2).astype(plans.dtype)
    found = breach(near.reshape(len(plans), -1, *space.shape)).reshape(*plans.shape[:2], -1)
    return np.asarray((found[..., 1:] - found[..., :1]) / np.where(nudges == 0, 1, nudges)[:, :, 0])
