"""The user's model, in any of its forms, as a scorer."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError
from wmaudit.models.adapters import Rewired
from wmaudit.models.forms import Ensemble, LatentModel, ModelForm, step_form
from wmaudit.models.scorers import PlanScorer, Scorer, WholePlans
from wmaudit.simulators.as_model import environment_model
from wmaudit.simulators.opening import Environment
from wmaudit.simulators.reference import Reference

ModelSpec = Callable[..., Any] | PlanScorer | ModelForm | Ensemble | Rewired | Environment | str


def scorer_of(model: object, discount: float, reference: Reference, plans: Array, stack: ExitStack) -> Scorer:
    """`plans` are a few random ones, to try it on. `stack` closes a model that is an environment."""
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
