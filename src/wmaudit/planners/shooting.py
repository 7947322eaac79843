"""Random shooting: draw plans uniformly, and keep the one that scores best."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.planners.base import Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

_BATCH_PLANS = 2048
_BATCH_NUMBERS = 2**21


class Shooting(Planner):
    kind = "shooting"
    nested = True

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        return shoot(lambda plans: score(plans[None])[0], space, budget, rngs[0], first[0])[None]


def candidate_batches(space: PlanSpace, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """A pool of `count` plans, a batch at a time, so that memory does not grow with it."""
    size = max(2, min(_BATCH_PLANS, _BATCH_NUMBERS // math.prod(space.shape)))
    for done in range(0, count, size):
        yield space.sample(rng, min(size, count - done))


def takes_the_lead(scores: Floats, best_so_far: float = -math.inf) -> Flags:
    """Which scores beat all before them. Ties go to the first, and a non-finite score never leads."""
    usable = np.where(np.isfinite(scores), scores, -np.inf)
    return usable > np.maximum.accumulate(np.concatenate([[best_so_far], usable[:-1]]))


def shoot(
    score: Callable[[Array], Floats], space: PlanSpace, budget: int, rng: np.random.Generator, first: Array
) -> Array:
    """The best of `budget` plans. `first`, the warm start, is one of them, and stands if none is finite."""
    best, best_score = first, -math.inf
    for number, plans in enumerate(candidate_batches(space, budget, rng)):
        if number == 0:
            plans[0] = first
        scores = score(plans)
        leaders = np.flatnonzero(takes_the_lead(scores, best_score))
        if leaders.size:
            best, best_score = plans[leaders[-1]].copy(), scores[leaders[-1]]
    return best
