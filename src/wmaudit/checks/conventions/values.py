"""Conventions in noisy returns that take few values, as with a rare goal on a slippery grid.

Means say next to nothing there. But another sign, scale, offset or discount gives returns that the reference
never does, and each says exactly which.
"""

from collections.abc import Iterator

import numpy as np

from wmaudit.checks.conventions import explanations
from wmaudit.checks.conventions.explanations import Explanation
from wmaudit.checks.conventions.trials import Trials
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.returns import total_return

_MOST_REWARDS = 8
_MOST_STEPS = 200
_LEAST_FOREIGN = 8
_MOSTLY = 0.8  # the rarest values are drawn on one side only
_SAME = 1e-5


def explanation_by_values(trials: Trials) -> Explanation | None:
    """Its `fitted` is for each run."""
    said, paid, rewards = trials.scores, trials.executed, np.unique(trials.rewards[trials.alive])
    if len(rewards) > _MOST_REWARDS or not (np.isfinite(said).all() and np.isfinite(rewards).all()):
        return None
    foreign = said[~_among(said, paid)]
    if len(foreign) < _LEAST_FOREIGN:
        return None

    def agreement(each: Explanation) -> float:
        changed = each.fitted[~_among(each.fitted, paid)]
        error = np.sqrt((said.var() + each.fitted.var()) / said.size)
        is_level = abs(said.mean() - each.fitted.mean()) <= 4 * error + 0.25 * abs(said.mean() - paid.mean())
        return (
            float(min(_among(foreign, changed).mean(), _among(changed, said).mean()))
            if is_level and changed.size
            else 0.0
        )

    values, counts = np.unique(foreign, return_counts=True)
    best = max(_giving(float(values[counts.argmax()]), trials, rewards[rewards != 0]), key=agreement)
    return best if agreement(best) >= _MOSTLY else None


def _giving(value: float, trials: Trials, rewards: Floats) -> Iterator[Explanation]:
    """Each convention under which some real run would return this."""
    paid, discount = trials.executed, trials.experiment.search.discount
    yield explanations.flipped(-paid)
    steps = trials.total(np.ones_like(trials.rewards))
    runs, counts = np.unique(np.column_stack([paid.ravel(), steps.ravel()]), axis=0, return_counts=True)
    for total, length in runs[np.argsort(-counts, kind="stable")[:_MOST_STEPS]].tolist():
        if total:
            yield explanations.rescaled(value / total, None, paid * (value / total))
        yield explanations.rescaled(None, offset := (value - total) / length, paid + offset * steps)
    for share in (each for each in (value / rewards).tolist() if 0 < each < 1):
        for step in range(1, min(trials.rewards.shape[-1], _MOST_STEPS)):
            other = share ** (1 / step)
            yield explanations.discounted(
                other, discount, total_return(trials.rewards, trials.terminated, other)
            )


def _among(values: Floats, others: Floats) -> Flags:
    known = np.unique(others)
    places = np.searchsorted(known, values)
    nearest = np.take(known, [places - 1, places], mode="clip")
    return np.asarray(np.isclose(nearest, values, rtol=_SAME, atol=1e-12).any(axis=0))
