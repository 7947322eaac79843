"""A search that finds detours, which lose at every step until they arrive, so that no sampler sets out."""

from dataclasses import dataclass, replace

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.models.dynamics import gather
from wmaudit.planners.base import Best, Generators, Objective, Planner
from wmaudit.planners.shooting import held_plans
from wmaudit.planners.space import PlanSpace

_PATHS, _STRETCHES = 1024, 20
_CELLS = 12  # along each of two principal axes of the state, so that a path has about 7 continuations
_MOST_NUMBERS = 64  # of a state, that tell its cell


@dataclass(frozen=True)
class WithDetours(Planner):
    """Another planner, and a beam search that keeps the best path into each cell of the model's states."""

    kind = "with-detours"
    planner: Planner

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        paths = [_beam(score, space, start, rng) for start, rng in zip(score.starts, rngs, strict=True)]
        best, plans = Best(first), np.stack([first, np.array(paths)], axis=1)
        best.update(plans, score(plans))
        plans = self.planner.search(score, space, budget, rngs, best.plans)[:, None]
        best.update(plans, score(plans))
        return best.plans


@np.errstate(all="ignore")
def _beam(score: Objective, space: PlanSpace, start: Start, rng: np.random.Generator) -> Array:
    assert score.stepping
    arrays, plans = score.stepping.dynamics.framework, space.sample(rng, _PATHS)
    returns, weights, kept = np.zeros(_PATHS), np.ones(_PATHS), np.arange(_PATHS)
    with score.stepping.begun([start] * _PATHS, rng) as cursor:
        nodes = cursor.root
        for steps in np.array_split(np.arange(space.horizon), min(_STRETCHES, space.horizon)):
            state = gather(nodes.state, arrays.put(kept[cursor.rows]))
            plans, returns, weights = plans[kept], returns[kept], weights[kept]
            plans[:, steps] = (actions := held_plans(replace(space, horizon=1), rng, _PATHS))
            for _ in steps:
                state = (nodes := cursor.after(state, actions[:, 0])).state
                returns += np.where(weights > 0, weights * nodes.rewards, 0.0)
                weights *= score.stepping.discount * ~nodes.ended
            parts = observations.named_arrays(observations.map_arrays(arrays.get, state))
            places = np.hstack([part[:_PATHS].reshape(_PATHS, -1)[:, :_MOST_NUMBERS] for _, part in parts])
            order = np.argsort(-np.nan_to_num(returns + weights * nodes.values, nan=-np.inf), kind="stable")
            cells = np.where(weights > 0, _cells(places.astype(float)), -1)[order]
            kept = np.resize(order[np.sort(np.unique(cells, return_index=True)[1])], _PATHS)
    return np.asarray(plans[kept[0]])


def _cells(places: Floats) -> Array:
    places = np.nan_to_num((places - places.mean(axis=0)) / places.std(axis=0), posinf=0.0, neginf=0.0)
    along = places @ np.linalg.svd(places, full_matrices=False)[2][:2].T
    shares = np.nan_to_num((along - along.min(axis=0)) / np.ptp(along, axis=0))
    return np.asarray((shares * (_CELLS - 1e-6)).astype(int) @ _CELLS ** np.arange(along.shape[1]))
