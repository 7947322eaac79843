"""A model's named parameters: their ranges, and the model with other values for them."""

import copy
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import qmc

from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.models.adapters import Rewired
from wmaudit.models.calls import name_of, signature_of
from wmaudit.models.forms import StepForm, step_form
from wmaudit.models.scorers import PlanScorer
from wmaudit.simulators.opening import Environment, is_simulator, opened

MOST_PARAMETERS = 32

Ranges = dict[str, tuple[float, float]]
Values = dict[str, float]

_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*|\[\d+\])*")


def ranges_from(given: Any) -> Ranges:
    """From a dict, or from texts such as `mass=0.5:2`."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, Iterable):
        pairs = [*map(_parsed, [given] if isinstance(given, str) else given)]
    else:
        raise InputError(f"parameters must be a dict from names to (low, high), not {given!r:.100}.")
    if not 1 <= len(pairs) <= MOST_PARAMETERS:
        raise InputError(f"Give from 1 to {MOST_PARAMETERS} parameters, not {len(pairs)}.")
    ranges: Ranges = {}
    for name, limits in pairs:
        if not (isinstance(name, str) and _PATH.fullmatch(name)):
            raise InputError(f"A parameter's name is like mass or model.body_mass[1], not {name!r:.100}.")
        ends = list(limits) if isinstance(limits, tuple | list | np.ndarray) and np.ndim(limits) == 1 else []
        if not (
            len(ends) == 2
            and all(isinstance(end, Real) and math.isfinite(end) for end in ends)
            and ends[0] < ends[1]
        ):
            raise InputError(
                f"The range of {name} must be two finite numbers, the lower first, not {limits!r:.100}."
            )
        if name in ranges:
            raise InputError(f"The parameter {name} is given twice.")
        ranges[name] = float(ends[0]), float(ends[1])
    return ranges


def _parsed(text: Any) -> tuple[str, list[float]]:
    name, _, limits = str(text).partition("=")
    try:
        return name.strip(), [*map(float, limits.split(":"))]
    except ValueError:
        raise InputError(
            f"A parameter is given as NAME=LOW:HIGH, such as mass=0.5:2, not {text!r:.100}."
        ) from None


def at(ranges: Ranges, shares: Floats) -> Values:
    """So far along each range."""
    return {
        name: float(low + share * (high - low))
        for (name, (low, high)), share in zip(ranges.items(), shares, strict=True)
    }


def spread_over(ranges: Ranges, count: int, rng: np.random.Generator) -> Floats:
    """Shares, as a Latin hypercube: even a few points cover every range evenly."""
    return np.asarray(qmc.LatinHypercube(len(ranges), scramble=False, seed=rng).random(count))


def with_values(model: Any, values: Values) -> Any:
    """The model itself stays as it is."""
    if isinstance(model, str):
        model = Environment(model)
    if isinstance(model, Environment):
        return Environment(partial(_made, model._make, values), set_state=model._set_state)
    if isinstance(model, PlanScorer):
        return PlanScorer(_bound(model._fn, values), unit=model._unit)
    if isinstance(model, Rewired):
        changed: Any = copy.copy(model)
        changed._model = with_values(model._model, values)
        return changed
    if not (callable(model) or isinstance(model, StepForm)):
        raise InputError("Parameters need a model that is an environment, a step function or a PlanScorer.")
    changed = copy.copy(step_form(model))
    changed._step = _bound(changed._step, values, can_copy=changed._framework is None)
    return changed


def _bound(function: Callable[..., Any], values: Values, *, can_copy: bool = True) -> Callable[..., Any]:
    """Names are its keywords, or else attributes of a copy of the object that it is, or is a method of."""
    function = getattr(function, "forward", function)
    keywords, others = _split(function, values, skipped=2)
    if others and (inspect.isfunction(function) or isinstance(function, partial) or not can_copy):
        raise InputError(f"The model {name_of(function)} has no keyword {listing(list(others))}.")
    if others:
        function = copy.deepcopy(function)
        _set(getattr(function, "__self__", function), others)
    bound = partial(function, **keywords)
    vars(bound)["__qualname__"] = name_of(function)
    return bound


def _made(make: Any, values: Values) -> Any:
    """Names are keywords of what makes it, or else attributes of the unwrapped environment."""
    if is_simulator(make):
        environment, others = copy.deepcopy(make), values
    elif isinstance(make, str):
        keywords, others = _split(type((environment := opened(make)).unwrapped), values, takes_any=False)
        if keywords:
            environment.close()
            environment = opened(",".join([make, *(f"{name}={value!r}" for name, value in keywords.items())]))
    else:
        keywords, others = _split(make, values)
        environment = make(**keywords)
    _set(getattr(environment, "unwrapped", environment), others)
    return environment


def _split(
    function: Any, values: Values, skipped: int = 0, *, takes_any: bool = True
) -> tuple[Values, Values]:
    known = list(signature_of(function).parameters.values())
    takes_any = takes_any and any(each.kind is each.VAR_KEYWORD for each in known)
    names = {each.name for each in known[skipped:]}
    keywords = {
        name: value for name, value in values.items() if name in names or (takes_any and name.isidentifier())
    }
    return keywords, {name: value for name, value in values.items() if name not in keywords}


def _set(owner: Any, values: Values) -> None:
    def inside(holder: Any, step: str) -> Any:
        return holder[int(step)] if step.isdecimal() else getattr(holder, step)

    for name, value in values.items():
        *way, last = re.findall(r"\w+", name)
        try:
            holder = reduce(inside, way, owner)
            is_number = isinstance(inside(holder, last), Real)
        except (AttributeError, LookupError, TypeError):
            is_number = False
        if not is_number:
            numbers = [key for key, each in vars(owner).items() if isinstance(each, float) and key[0] != "_"]
            raise InputError(
                f"The model has no number called {name}.{f' It has {listing(numbers, 12)}.' * bool(numbers)}"
            )
        if last.isdecimal():
            holder[int(last)] = value
        else:
            setattr(holder, last, value)
