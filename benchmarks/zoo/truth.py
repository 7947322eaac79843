"""The true share lost: the planner on a model against the planner on the best possible one, over many starts.

It shares no code with wmaudit, but for the CEM planner itself.
"""

import numpy as np

from wmaudit.planners.naming import planner_from
from wmaudit.planners.space import PlanSpace

_DRAWS = 8  # of each chosen plan's real return


def real_returns(world, model, draws):
    """Of the planner's choice from each start; with no model, of the baseline."""
    space, found = PlanSpace.declared_by(world.actions, world.horizon), []
    baseline, budget = np.zeros(space.shape, space.low.dtype), max(world.options.get("budgets", [2048]))
    repeats = world.options.get("repeats", 8) if draws else 1
    for place, (obs, state) in enumerate(world.drawn(world.starts, np.random.default_rng(1))):
        searching, noise, reality = (np.random.default_rng([place, stream]) for stream in range(3))

        def score(plans, obs=obs, state=state, noise=noise):
            scores = np.mean([world.scorer(model)(obs, state, plans, noise) for _ in range(repeats)], axis=0)
            return np.where(np.isfinite(scores), scores, -np.inf)

        plan = baseline
        if model and (planner := world.options.get("planner")):
            plan = planner_from(f"{planner},from_prior=False").search(
                lambda plans, score=score: score(plans[0])[None], space, budget, [searching], baseline[None]
            )[0]
        elif model:
            plans = world.sampled(searching, budget, world.horizon)
            plan = plans[score(plans).argmax()]
        found.append(
            world.earned(
                state, np.repeat(plan[None], _DRAWS if world.is_noisy else 1, axis=0), reality
            ).mean()
        )
    return float(np.mean(found))
