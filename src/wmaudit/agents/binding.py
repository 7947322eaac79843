"""The user's model, in any of its forms, as a scorer of plans."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.core.meter import Meter
from wmaudit.models.adapters import Wrapper
from wmaudit.models.forms import Ensemble, LatentModel, ModelForm, OneStep, StepForm, step_form
from wmaudit.models.scorers import PlanScorer, Scorer, WholePlans
from wmaudit.simulators.as_model import environment_model
from wmaudit.simulators.opening import Environment
from wmaudit.simulators.reference import Reference

ModelSpec = Callable[..., Any] | PlanScorer | ModelForm | Ensemble | Wrapper | Environment | str


def scorer_of(
    model: object, discount: float, real: Reference | Start, plans: Array, stack: ExitStack
) -> Scorer:
    """Return the model as a scorer, tried on a few random `plans`. `stack` closes any environment.

    `real` is the reference or, where there is none, any start.
    """
    scorer = _bound(model, discount, real, plans, stack)
    if scorer.takes_goal and isinstance(real, Reference):
        real.show_goal()
    return scorer


def _bound(model: object, discount: float, real: Reference | Start, plans: Array, stack: ExitStack) -> Scorer:
    match model:
        case Scorer():
            return model
        case PlanScorer():
            return WholePlans(model)
        case Ensemble():
            return model._scorer(discount, lambda member: scorer_of(member, discount, real, plans, stack))
        case Wrapper():
            return model._scorer(scorer_of(model._model, discount, real, plans, stack), discount)
        case LatentModel() if model._observe:
            if isinstance(real, Reference) and any(function.takes_goal for function in model._functions):
                real.show_goal()
            start = real.start(Case(0)) if isinstance(real, Reference) else real
            return model._scorer(discount, (start, np.asarray(plans[0, 0])))
        case StepForm() if model._scores_designs and _is_one_step(real):
            return OneStep(model)._scorer(discount)
        case ModelForm():
            return model._scorer(discount)
        case str() if ".py" not in model.partition(",")[0]:  # only the command line loads files
            return _bound(Environment(model), discount, real, plans, stack)
        case Environment():
            if not isinstance(real, Reference):
                real = stack.enter_context(closing(Reference(model._make, meter=Meter())))
            return environment_model(model, real, plans, discount, stack)
        case gymnasium.Env():
            raise InputError(
                "To use an environment as the model, give its id, or wmaudit.simulators.Environment(make) "
                "with a function that makes one."
            )
        case list() | tuple():
            raise InputError("The model is a list. For an ensemble, wrap it in wmaudit.models.Ensemble.")
    return _bound(step_form(model), discount, real, plans, stack)


def _is_one_step(real: Reference | Start) -> bool:
    return real.is_one_step if isinstance(real, Reference) else observations.is_absent(real.observation)
