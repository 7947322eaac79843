"""Model predictive control, for many episodes at once. Of wmaudit it uses only the CEM planner."""

import numpy as np
from gymnasium.spaces import Discrete

from wmaudit.planners import CEM
from wmaudit.planners.space import PlanSpace

_BATCH_PLANS = 2**14


def idle_action(world):
    """The audits' default baseline."""
    space = world.actions
    return np.array(0) if isinstance(space, Discrete) else (space.low + space.high) / 2


class Controller:
    """Call it at each step with `(obs[N, ...], rng)`. Its plans stop at the episode's end.

    With `open_loop` it follows one plan for one horizon, and shooting has no warm start among its plans.
    """

    def __init__(self, world, model, budget, *, open_loop=False):
        self._world, self._model, self._budget, self._open_loop = world, model, budget, open_loop
        self._steps, self._every = (world.horizon,) * 2 if open_loop else (world.steps, world.replan_every)
        self._time, self._plans = 0, None

    def __call__(self, obs, rng):
        if self._time % self._every == 0:
            warm = self._warm_start(len(obs))
            size = max(1, _BATCH_PLANS // self._budget)
            batches = [slice(first, first + size) for first in range(0, len(obs), size)]
            self._plans = np.concatenate([self._search(obs[rows], warm[rows], rng) for rows in batches])
        action = self._plans[:, self._time % self._every]
        self._time += 1
        return action

    def _warm_start(self, count):
        idle = idle_action(self._world)
        warm = np.tile(idle, (count, min(self._world.horizon, self._steps - self._time), *[1] * idle.ndim))
        if self._plans is not None:
            rest = self._plans[:, self._every :]
            warm[:, : rest.shape[1]] = rest
        return warm

    def _search(self, obs, warm, rng):
        world, (count, horizon) = self._world, warm.shape[:2]
        if world.options.get("planner") == "cem":
            space = PlanSpace.declared_by(world.actions, horizon)
            return CEM(from_prior=False).search(
                lambda plans: self._scores(obs, plans, rng), space, self._budget, [rng] * count, warm
            )
        plans = world.sampled(rng, count, self._budget, horizon)
        if not self._open_loop:
            plans[:, 0] = warm
        return plans[np.arange(count), self._scores(obs, plans, rng).argmax(axis=1)]

    def _scores(self, obs, plans, rng):
        model = self._model
        rows = np.repeat(obs, plans.shape[1], axis=0), plans.reshape(-1, *plans.shape[2:])
        noise = rng if model.draws else None
        draws = [self._world.scores(model.step, *rows, noise, model.value) for _ in range(model.repeats)]
        scores = np.mean(draws, axis=0).reshape(plans.shape[:2])
        return np.where(np.isfinite(scores), scores, -np.inf)
