"""A few conditions on the features that pick out the starts where the model fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Flags, Floats

_MOST_CONDITIONS = 4  # a box in two features, and as much as a sentence can hold
_LEAST_GAIN = 0.03  # in the F1 score, for a condition to earn its place: more than one start in 20 bad ones
_RELATIONS = {"above": np.greater, "below": np.less, "equal to": np.equal}


@dataclass(frozen=True)
class Condition:
    feature: int
    relation: str  # "above", "below" or "equal to"
    value: float


def inside(conditions: Sequence[Condition], states: Floats) -> Flags:
    met = [_RELATIONS[part.relation](states[:, part.feature], part.value) for part in conditions]
    return np.asarray(np.all([np.isfinite(states).all(axis=1), *met], axis=0))


def fitted(states: Floats, is_bad: Flags, anchor: int, is_label: Flags) -> tuple[Condition, ...]:
    """Fit conditions greedily by their F1 score. Of several regions, find the one with the start `anchor`."""

    def score(conditions: Sequence[Condition]) -> float:
        within = inside(conditions, states)
        return float(2 * np.sum(within & is_bad) / (within.sum() + is_bad.sum()))

    def extended(conditions: list[Condition]) -> list[Condition]:
        rows = inside(conditions, states)
        options = _best_cuts(states[rows], is_bad[rows], int(is_bad.sum()), states[anchor], is_label)
        best = max(options, key=lambda option: option[:2], default=None)
        return [*conditions, best[2]] if best and best[0] > score(conditions) + _LEAST_GAIN else conditions

    conditions: list[Condition] = []
    for _ in range(_MOST_CONDITIONS):
        conditions = extended(conditions)
    for _ in range(2 * len(conditions)):  # each was chosen before the later ones, so choose it again
        again = extended(conditions[1:])
        conditions = (
            again if score(again) > score(conditions) - _LEAST_GAIN else [*conditions[1:], *conditions[:1]]
        )
    return tuple(sorted(conditions, key=lambda part: (part.feature, part.value)))


def _best_cuts(
    states: Floats, is_bad: Flags, all_bad: int, anchor: Floats, is_label: Flags
) -> Iterator[tuple[float, float, Condition]]:
    """Yield, for each feature and side, the F1 score, how clear the cut is, and the condition."""
    for feature, column in enumerate(states.T):
        if is_label[feature]:
            same = column == anchor[feature]
            score = 2 * np.sum(same & is_bad) / (same.sum() + all_bad)
            yield float(score), 1.0, Condition(feature, "equal to", float(anchor[feature]))
            continue
        for side, relation in ((1, "below"), (-1, "above")):
            order = np.argsort(side * column, kind="stable")
            values, hits = side * column[order], is_bad[order].cumsum()
            gaps, scores = np.diff(values), (2 * hits / (np.arange(1, len(values) + 1) + all_bad))[:-1]
            if (cuts := np.flatnonzero((gaps > 0) & (values[:-1] >= side * anchor[feature]))).size:
                cut = cuts[scores[cuts].argmax()]
                value = side * _roundest(float(values[cut]), float(values[cut + 1]))
                yield (
                    float(scores[cut]),
                    float(gaps[cut] / np.ptp(values)),
                    Condition(feature, relation, value + 0.0),
                )


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits in the middle half of the gap."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - middle) <= (high - low) / 4)
