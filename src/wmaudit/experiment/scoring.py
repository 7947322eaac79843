"""The user's model, in any of its forms, as a scorer of returns or of another outcome."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.returns import reached
from wmaudit.models.adapters import Rewired
from wmaudit.models.forms import Ensemble, EnsembleModel, LatentModel, ModelForm, step_form
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import PlanScorer, Rollout, Scorer, WholePlans
from wmaudit.simulators.as_model import FromSeeds, environment_model
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.opening import Environment
from wmaudit.simulators.outcomes import Outcome
from wmaudit.simulators.reference import Reference
from wmaudit.stats.summaries import mean_of

ModelSpec = Callable[..., Any] | PlanScorer | ModelForm | Ensemble | Rewired | Environment | str
_MOST_NUMBERS = 2**23  # of the states held at once


def scorer_of(model: object, discount: float, reference: Reference, plans: Array, stack: ExitStack) -> Scorer:
    """Return the model as a scorer, tried on a few random `plans`. `stack` closes any environment."""
    scorer = _bound(model, discount, reference, plans, stack)
    if scorer.takes_goal:
        reference.show_goal()
    return scorer


def _bound(model: object, discount: float, reference: Reference, plans: Array, stack: ExitStack) -> Scorer:
    match model:
        case Scorer():
            return model
        case PlanScorer():
            return WholePlans(model)
        case Ensemble():
            return model._scorer(
                discount, lambda member: scorer_of(member, discount, reference, plans, stack)
            )
        case Rewired():
            return model._scorer(scorer_of(model._model, discount, reference, plans, stack))
        case LatentModel() if model._observe:
            if any(function.takes_goal for function in model._functions):
                reference.show_goal()
            return model._scorer(discount, (reference.start(Case(0)), np.asarray(plans[0, 0])))
        case ModelForm():
            return model._scorer(discount)
        case str() if ".py" not in model.partition(",")[0]:  # only the command line loads files
            return environment_model(Environment(model), reference, plans, discount, stack)
        case Environment():
            return environment_model(model, reference, plans, discount, stack)
        case gymnasium.Env():
            raise InputError(
                "To use an environment as the model, give its id, or wmaudit.simulators.Environment(make) "
                "with a function that makes one."
            )
        case list() | tuple():
            raise InputError("The model is a list. For an ensemble, wrap it in wmaudit.models.Ensemble.")
    return step_form(model)._scorer(discount)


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
