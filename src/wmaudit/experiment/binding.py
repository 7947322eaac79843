"""The user's model, in any of its forms, as a scorer."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.models.ensembles import Ensemble
from wmaudit.models.forms import ModelForm, step_form
from wmaudit.models.scorers import PlanScorer, Scorer, WholePlans
from wmaudit.simulators.as_model import environment_model
from wmaudit.simulators.forms import Environment
from wmaudit.simulators.reference import Reference

ModelSpec = Callable[..., Any] | PlanScorer | ModelForm | Ensemble | Environment | str


def scorer_of(model: object, discount: float, reference: Reference, plans: Array, stack: ExitStack) -> Scorer:
    """The last three are for a model that is an environment: see `environment_model`."""
    match model:
        case Scorer():
            return model
        case PlanScorer():
            return WholePlans(model)
        case Ensemble():
            return model._scorer(
                discount, lambda member: scorer_of(member, discount, reference, plans, stack)
            )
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
