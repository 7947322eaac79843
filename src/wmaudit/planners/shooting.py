"""Random shooting: draw plans uniformly, and keep the one that scores best."""

import math
from collections.abc import Iterator

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.planners.base import Best, Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

_BATCH_PLANS = 2048
_BATCH_NUMBERS = 2**21


class Shooting(Planner):
    kind = "shooting"
    nested = True

    def width(self, space: PlanSpace, budget: int) -> int:
        return min(budget, _BATCH_PLANS)

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        """`first`, the warm start, is one of the plans."""
        best = Best(first)
        for number, pools in enumerate(
            zip(*(candidate_batches(space, budget, rng) for rng in rngs), strict=True)
        ):
            plans = np.array(pools)
            if number == 0:
                plans[:, 0] = first
            best.update(plans, score(plans))
        return best.plans


def candidate_batches(space: PlanSpace, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """A pool of `count` plans, a batch at a time, so that memory does not grow with it."""
    size = max(2, min(_BATCH_PLANS, _BATCH_NUMBERS // math.prod(space.shape)))
    for done in range(0, count, size):
        yield space.sample(rng, min(size, count - done))


def takes_the_lead(scores: Floats, best_so_far: float = -math.inf) -> Flags:
    """Which scores beat all before them. Ties go to the first, and a non-finite score never leads."""
    usable = np.where(np.isfinite(scores), scores, -np.inf)
    return usable > np.maximum.accumulate(np.concatenate([[best_so_far], usable[:-1]]))
