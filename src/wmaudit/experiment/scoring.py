"""A model's predictions of an outcome that is not the return."""

import copy
from collections.abc import Sequence

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.observations import Observation
from wmaudit.core.returns import reached
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Rollout, Scorer
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.outcomes import Outcome
from wmaudit.stats.summaries import mean_of

_MOST_NUMBERS = 2**23  # of the states held at once


def scores_whole_plans(model: Scorer) -> bool:
    """Whether the model is the user's own formula, which is taken to predict the outcome itself."""
    return not (model.shows_rewards or isinstance(model, FromSeeds))


def predicts_outcome(model: Scorer) -> bool:
    return isinstance(model, ByOutcome) or scores_whole_plans(model)


def predicting(model: Scorer, outcome: Outcome, run: Trajectory) -> Scorer:
    """Return a scorer of the outcome, or one that only ranks if it cannot tell. `run` is any real one."""
    if outcome.is_return or scores_whole_plans(model):
        return model
    if isinstance(model, RolledModel | EnsembleModel) and outcome.is_predicted(run, model.shows_states):
        return ByOutcome(model, outcome)
    ranking = copy.copy(model)
    ranking.has_unit = ranking.has_value = False
    return ranking


class ByOutcome(Scorer):
    def __init__(self, model: RolledModel | EnsembleModel, outcome: Outcome) -> None:
        self._model, self._outcome = model, outcome
        self.name, self.has_unit = model.name, model.has_unit

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        model, observe = self._model, self._outcome.needs_details
        size = max(2, _MOST_NUMBERS // (observations.size(start.observation) * plans.shape[1]))
        if observe and len(plans) > size:
            return np.hstack(
                [self.score(start, plans[at : at + size], rng) for at in range(0, len(plans), size)]
            )
        roll_out = model.member_rollouts if isinstance(model, EnsembleModel) else model.roll_out
        rewards, terminated, seen = roll_out(start, plans, rng, observe=observe)
        return mean_of(
            outcomes_of(self._outcome, [start] * len(plans), rewards, terminated, seen, plans).reshape(
                -1, len(plans)
            )
        )

    def course(self, start: Start, plans: Array, rng: np.random.Generator) -> Rollout | None:
        return self._model.course(start, plans, rng)


def outcomes_of(
    outcome: Outcome,
    starts: Sequence[Start],
    rewards: Floats,
    terminated: Flags,
    seen: list[Observation],
    actions: Array,
    axes: int = 1,
) -> Floats:
    """Return the outcomes of imagined rollouts [..., plan, step]. `seen` has a batch a step, or none.

    `actions` has the last `axes` of those before the step.
    """
    steps = reached(terminated).sum(axis=-1)
    if not outcome.needs_details:
        return np.take_along_axis(rewards, steps[..., None] - 1, axis=-1)[..., 0]
    found = np.zeros(steps.shape)
    for place in np.ndindex(steps.shape):
        hidden, taken = goals.kept(starts[place[-1]].observation, None), actions[place[len(place) - axes :]]
        path = [
            observations.map_arrays(lambda part, at=place: part[at], batch)
            for batch in seen[: steps[place] + 1]
        ]
        run = Trajectory(
            path or [hidden] * (steps[place] + 1), rewards[place], terminated[place], False, None, taken
        )
        found[place] = outcome(run, is_real=False)
    return found
