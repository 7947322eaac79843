"""The overlap bound, and the weighted bound that it becomes when the dynamics are shared."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.solving import Extremes, Optimum, blend, maximise
from wmaudit.mdp.tables import Floats


@dataclass(frozen=True)
class Cut:
    """The bound at one weight λ, with the line `λ margins[0] + (1 - λ) margins[1]` that touches it there."""

    weight: float
    bound: float
    margins: tuple[float, float]
    model_prefers: Optimum
    reference_prefers: Optimum

    @property
    def slope(self) -> float:
        return self.margins[0] - self.margins[1]


class Overlap:
    """Bounds on g = λ J1 - (1 - λ) J2, through the kernel that the two sides have in common.

    With shared dynamics nothing lies outside that kernel, and the bounds are exact: the weighted bound.
    """

    def __init__(self, pair: Pair, reference: Extremes, model: Extremes) -> None:
        self._pair = pair
        kernel = sparse.csr_array(pair.reference.transitions.minimum(pair.model.transitions))
        duration = min(side.duration for side in pair.sides)
        self._common = replace(pair.reference, transitions=kernel, duration=duration, hints=set())
        # What one step pays, with the most or the least that can follow where the two sides part.
        self._high, self._low, self._sizes = [], [], []
        for side, known in zip(pair.sides, (reference, model), strict=True):
            alone = side.discount * (side.transitions - kernel)
            self._high.append(side.rewards + (alone @ known.ceiling).reshape(side.rewards.shape))
            self._low.append(side.rewards + (alone @ known.floor).reshape(side.rewards.shape))
            self._sizes.append(max(np.abs(known.ceiling).max(), np.abs(known.floor).max()))
        self.cuts: list[Cut] = []

    def _maximise(
        self, weight: float, terms: tuple[Floats, Floats], first: Floats | None, deadline: Deadline
    ) -> Optimum:
        rewards = weight * terms[0] + (1 - weight) * terms[1]
        found = maximise(self._common, rewards, first=first, deadline=deadline)
        # The terms may cancel, so their rounding is relative to their own size and not to the sum's.
        size = weight * self._sizes[0] + (1 - weight) * self._sizes[1]
        noise = 3 * self._common.duration * max(side.roundoff for side in self._pair.sides) * size
        return replace(found, error=found.error + noise)

    def lowest(self, weight: float, deadline: Deadline) -> Optimum:
        """The maximum of -g is at most this one's value plus its error."""
        first = self.cuts[-1].model_prefers.policy if self.cuts else None
        return self._maximise(weight, (-self._low[0], self._high[1]), first, deadline)

    def cut(self, weight: float, deadline: Deadline) -> Cut:
        first = self.cuts[-1].reference_prefers.policy if self.cuts else None
        high = self._maximise(weight, (self._high[0], -self._low[1]), first, deadline)
        low = self.lowest(weight, deadline)
        margins = [
            float(
                self._common.start
                @ (more.evaluation.values_of(self._high[side]) - less.evaluation.values_of(self._low[side]))
            )
            for side, (more, less) in enumerate([(high, low), (low, high)])
        ]
        bound = high.value + high.error + low.value + low.error
        self.cuts.append(Cut(weight, max(bound, 0.0), (margins[0], margins[1]), low, high))
        return self.cuts[-1]

    def tighten(self, deadline: Deadline) -> tuple[Cut, Cut]:
        """Minimises the bound, which is convex in λ, by cutting planes. Returns the cuts on either side."""
        middle = self.cut(0.5, deadline)
        if deadline.passed():
            return middle, middle
        end = self.cut(0.0 if middle.slope > 0 else 1.0, deadline)
        left, right = (end, middle) if middle.slope > 0 else (middle, end)
        for _ in range(60):
            if left.slope >= 0 or right.slope <= 0 or deadline.passed():
                break
            weight = (left.margins[1] - right.margins[1]) / (right.slope - left.slope)
            if not left.weight < weight < right.weight:
                break
            floor = left.margins[1] + weight * left.slope
            cut = self.cut(weight, deadline)
            left, right = (left, cut) if cut.slope > 0 else (cut, right)
            if cut.margins[1] + weight * cut.slope <= floor + 1e-10 * abs(floor):
                break
        return left, right

    @property
    def bound(self) -> float:
        return min((cut.bound for cut in self.cuts), default=np.inf)


def balanced_pair(left: Cut, right: Cut) -> list[Floats]:
    """With shared dynamics, the exact witness: the mix of two cuts' visit counts whose margins are equal.

    It solves the linear programme on visit counts, of which the cutting planes are the dual.
    """
    if left.slope >= 0 or right.slope <= 0:
        weight = 0.0 if left.slope >= 0 else 1.0
    else:
        weight = left.slope / (left.slope - right.slope)
    return [
        blend(left.model_prefers.evaluation, right.model_prefers.evaluation, weight),
        blend(left.reference_prefers.evaluation, right.reference_prefers.evaluation, weight),
    ]
