"""Value inversions in a finite set of scores."""

from typing import Literal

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
    # A plain sort is much faster than one on two keys, and discards most rivals first.
    order = np.argsort(rival_model)
    order = np.sort(order[~(rival_reference[order] < np.maximum.accumulate(rival_reference[order]))])
    order = order[np.lexsort((-rival_reference[order], rival_model[order]))]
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


def best_lower_rivals(
    model: Scores, reference: Scores, rival_model: Scores, rival_reference: Scores
) -> Scores:
    """For each i, the largest `rival_reference[j] - reference[i]` where `rival_model[j] < model[i]`."""
    order = np.argsort(rival_model)
    record = np.r_[-np.inf, np.maximum.accumulate(rival_reference[order])]
    return np.asarray(record[_places(rival_model[order], model, "left")] - reference)


def count_inversions(model: Scores, reference: Scores, rival_model: Scores, rival_reference: Scores) -> int:
    """The number of pairs with `model[i] > rival_model[j]` and `rival_reference[j] > reference[i]`.

    Each i asks how many ranks in a prefix of the rivals reach a threshold. A wavelet matrix answers all of
    them together, one bit of the rank at a time, in O(n log n).
    """
    by_model, asking = np.argsort(rival_model), np.argsort(model)
    rivals = rival_reference[by_model]
    by_reference = np.argsort(rivals)
    ranks = np.empty(len(rivals), dtype=np.int32)
    ranks[by_reference] = np.arange(len(rivals))
    end = np.searchsorted(rival_model[by_model], model[asking]).astype(np.int32)
    threshold = _places(rivals[by_reference], reference[asking], "right").astype(np.int32)
    start, ones, total = np.zeros_like(end), np.zeros(len(ranks) + 1, dtype=np.int32), 0
    for bit in reversed(range(len(ranks).bit_length())):
        high, wants_high = (ranks & (1 << bit)) > 0, (threshold & (1 << bit)) > 0
        np.cumsum(high, out=ones[1:])
        before, through, zeros = ones.take(start), ones.take(end), len(ranks) - int(ones[-1])
        total += int(((through - before) * ~wants_high).sum(dtype=np.int64))
        start = np.where(wants_high, zeros + before, start - before)
        end = np.where(wants_high, zeros + through, end - through)
        ranks = np.concatenate([ranks.compress(~high), ranks.compress(high)])
    return total + int((end - start).sum(dtype=np.int64))


def _places(ordered: Scores, values: Scores, side: Literal["left", "right"]) -> NDArray[np.intp]:
    """`searchsorted`, which is several times faster on a large array when it is asked in order."""
    order = np.argsort(values)
    places = np.empty(len(values), dtype=np.intp)
    places[order] = np.searchsorted(ordered, values[order], side=side)
    return places
