"""Value inversions in a finite set of scores."""

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]


def best_rivals(
    model: Scores, reference: Scores, rival_model: Scores, rival_reference: Scores
) -> tuple[Scores, NDArray[np.intp]]:
    """For each i, the largest `min(model[i] - rival_model[j], rival_reference[j] - reference[i])`, and j.

    It takes O(n log n). Along the rivals' Pareto front the first margin falls and the second rises, so the
    best rival is next to where they cross.
    """
    order = np.lexsort((-rival_reference, rival_model))
    record = np.maximum.accumulate(rival_reference[order])
    front = order[np.r_[True, record[1:] > record[:-1]]]
    crossing = np.searchsorted(rival_model[front] + rival_reference[front], model + reference)
    rivals = front[np.clip(crossing + np.array([[-1], [0]]), 0, len(front) - 1)]
    margins = np.minimum(model - rival_model[rivals], rival_reference[rivals] - reference)
    better, items = margins.argmax(axis=0), np.arange(len(model))
    return margins[better, items], rivals[better, items]


def worst_inversion(*, model: Scores, reference: Scores) -> tuple[float, int, int]:
    """The gap of the set, the item that the model prefers, and the item that the reference prefers."""
    margins, rivals = best_rivals(model, reference, model, reference)
    item = int(margins.argmax())
    return max(float(margins[item]), 0.0), item, int(rivals[item])


def same_order(*, model: Scores, reference: Scores, model_tie: float, reference_tie: float) -> bool:
    """Whether the two agree on every comparison, where scores no further apart than `*_tie` are tied."""

    def ranks(scores: Scores, tie: float) -> NDArray[np.intp] | None:
        ordered = np.sort(scores)
        starts = np.flatnonzero(np.r_[True, np.diff(ordered) > tie])
        # A long chain of near ties is no tie.
        if (np.maximum.reduceat(ordered, starts) - ordered[starts] > tie).any():
            return None
        return np.searchsorted(ordered[starts], scores, side="right")

    first, second = ranks(model, model_tie), ranks(reference, reference_tie)
    return first is not None and second is not None and np.array_equal(first, second)
