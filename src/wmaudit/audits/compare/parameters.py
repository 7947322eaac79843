"""System identification: a model's named parameters, their ranges, and their fit to real episodes."""

import copy
import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from wmaudit.audits.compare.remedies import Planning, Run
from wmaudit.audits.compare.retraining import FIRST_CASE, random_runs
from wmaudit.checks.conventions.trials import joined, most_rows, sample_of
from wmaudit.checks.wiring.evidence import (
    BOTH,
    REWARDS,
    WILD,
    Allowance,
    Columns,
    Evidence,
    Plans,
    Steps,
    Totals,
)
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.core.text import listing
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.adapters import Rewired
from wmaudit.models.calls import name_of, signature_of
from wmaudit.models.forms import Ensemble, StepForm, step_form
from wmaudit.models.scorers import PlanScorer
from wmaudit.simulators.opening import Environment, is_simulator, opened
from wmaudit.stats.intervals import ALPHA

MOST_PARAMETERS = 32

Ranges = dict[str, tuple[float, float]]
Values = dict[str, float]

_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*|\[\d+\])*")
_STARTS = 8
_FLAT = 2e-3  # a direction that moves the predictions by less than this share of the most is not fitted
_PRECISION = 1e-4  # of a range


def ranges_from(given: Any) -> Ranges:
    """Read ranges from a dict, or from texts such as `mass=0.5:2`."""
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
    """Return the values that lie these shares of the way along each range."""
    return {
        name: float(low + share * (high - low))
        for (name, (low, high)), share in zip(ranges.items(), shares, strict=True)
    }


def spread_over(ranges: Ranges, count: int, rng: np.random.Generator) -> Floats:
    """Draw shares as a Latin hypercube, so that even a few points cover every range evenly."""
    return np.asarray(qmc.LatinHypercube(len(ranges), scramble=False, seed=rng).random(count))


def with_each(model: Any, values: dict[str, Array]) -> Any:
    """Return the model with each parameter's one value or, if each has several, an ensemble."""
    points = np.transpose([*values.values()]).tolist()
    members = [with_values(model, dict(zip(values, point, strict=True))) for point in points]
    return Ensemble(members) if members[1:] else members[0]


def with_values(model: Any, values: Values) -> Any:
    """Return a copy of the model with these values for its parameters."""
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
    """Bind the values as keywords, or else as attributes of a copy of the function's object."""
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
    """Make the environment with the values as keywords, or else as attributes of the unwrapped one."""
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
    takes_any = takes_any and any(parameter.kind is parameter.VAR_KEYWORD for parameter in known)
    names = {parameter.name for parameter in known[skipped:]}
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
            numbers = [key for key, own in vars(owner).items() if isinstance(own, float) and key[0] != "_"]
            others = f" It has {listing(numbers, 12)}." if numbers else ""
            raise InputError(f"The model has no number called {name}.{others}")
        if last.isdecimal():
            holder[int(last)] = value
        else:
            setattr(holder, last, value)


def fit_parameters(base: Planning, ranges: Ranges, episodes: int) -> tuple[Values, Json]:
    """Fit the parameters by least squares, to episodes of which half are planned and half random."""
    experiment = base.experiment
    if not experiment.model.has_unit:
        raise InputError("It needs a model whose scores are returns.")
    runs = [*islice(random_runs(base), episodes // 2)]
    runs += [base.run(FIRST_CASE + case) for case in range(len(runs), episodes)]
    evidence, groups = _evidence(experiment, runs)

    def residuals(shares: Floats, other_draws: bool = False) -> Floats:
        task = experiment.task.but(seed=experiment.task.seed ^ other_draws)
        with ExitStack() as stack:  # an environment is closed once it has been tried
            model = with_values(experiment.source, at(ranges, shares))
            tried = replace(experiment, stack=stack, task=task).with_model(model)
            if bool(tried.step_model) < isinstance(evidence, Steps):
                return np.full(evidence.shape, WILD).ravel()
            return evidence.of_model(tried).misses(()).values.ravel()

    step = 0.02 if experiment.model_draws else 1e-3
    starts = [
        np.full(len(ranges), 0.5),
        *spread_over(ranges, _STARTS, experiment.rng(0, "identifying")),
    ]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        first = starts[np.argmin([np.square(residuals(shares)).sum() for shares in starts])]
        found = optimize.least_squares(
            residuals,
            first,
            partial(_slopes, residuals, step=step),
            (0, 1),
            ftol=1e-6,
            xtol=1e-6,
            max_nfev=30,
        )
        slopes = np.array(found.jac)
        if experiment.model_draws:  # a parameter that only scales the noise would be driven to its least
            others = _slopes(lambda shares: residuals(shares, True), found.x, step)
            slopes *= np.sum(slopes * others, axis=0) > 0.5 * np.square(slopes).sum(axis=0)
        if not slopes.any():
            raise InputError("None of the parameters changes what the model predicts on average.")
        errors, is_known = _standard_errors(slopes, found.fun, np.repeat(groups, evidence.shape[1]))
        before = evidence.misses(()).values
    values, width = at(ranges, found.x), -special.stdtrit(len(set(groups.tolist())) - 1, ALPHA / 2)
    return values, {
        "episodes": episodes,
        "transitions": sum(run.steps for run, _ in runs),
        "error_of": evidence.measures,
        "error_before": np.sqrt(np.square(before).mean()),
        "error_after": np.sqrt(np.square(found.fun).mean()),
        "parameters": [
            _figure(name, ranges[name], values[name], error, float(width), known)
            for name, error, known in zip(ranges, errors.tolist(), is_known.tolist(), strict=True)
        ],
    }


def _evidence(experiment: Experiment, runs: Sequence[Run]) -> tuple[Evidence, Array]:
    """Return the real steps to fit to, and the episode of each row."""
    kept = [
        (case, run, actions) for case, (run, actions) in enumerate(runs) if np.isfinite(run.rewards).all()
    ]
    if len(kept) < 3:
        raise InputError("The reference blew up in nearly every episode, so there is nothing to fit to.")
    starts, rng = [experiment.start(FIRST_CASE + case) for case, *_ in kept], experiment.rng(0, "identifying")
    if experiment.step_model:
        most = max(most_rows(starts[0].observation, False) // len(kept), 1)
        real = joined(
            [
                sample_of(start, [run], actions[None], np.array([case]), most, rng=rng)
                for start, (case, run, actions) in zip(starts, kept, strict=True)
            ]
        )
        columns = Columns(real, None)
        return Steps(experiment, Allowance(), real, columns, BOTH if columns.count else REWARDS), real.runs
    steps = slice(experiment.search.horizon)
    sides = zip(
        *((actions[steps], run.rewards[steps], run.terminated[steps]) for _, run, actions in kept),
        strict=True,
    )
    plans, rewards, terminated = (np.array(side)[:, None] for side in sides)
    whole = Plans(starts, plans, rewards[:, None], terminated[:, None])
    return Totals(experiment, Allowance(), whole, whole), np.arange(len(kept))


def _slopes(residuals: Callable[[Floats], Floats], shares: Floats, step: float) -> Floats:
    """Return the Jacobian by central differences that stay inside the ranges."""
    ends = [
        (np.minimum(shares + move, 1), np.maximum(shares - move, 0)) for move in step * np.eye(len(shares))
    ]
    return np.transpose([(residuals(high) - residuals(low)) / np.sum(high - low) for high, low in ends])


def _standard_errors(slopes: Floats, residuals: Floats, groups: Array) -> tuple[Floats, Flags]:
    """Return jackknife errors over episodes, and which parameters the data determine."""
    sizes = np.linalg.norm(slopes, axis=0)
    sizes = np.where(sizes > 1e-6 * sizes.max(), sizes, np.inf)
    scaled = slopes / sizes
    strengths, directions = np.linalg.eigh(scaled.T @ scaled)
    is_flat = strengths < _FLAT**2 * strengths.max()
    moves = [
        np.linalg.lstsq(scaled[groups != group], -residuals[groups != group], _FLAT)[0] / sizes
        for group in np.unique(groups)
    ]
    return np.std(moves, axis=0) * np.sqrt(len(moves) - 1), np.linalg.norm(
        directions[:, is_flat], axis=1
    ) < 0.05


def _figure(
    name: str, limits: tuple[float, float], value: float, error: float, width: float, is_known: bool
) -> Json:
    """Return a parameter's figure. One that the data leave open could be anywhere in its range."""
    (low, high), size = limits, limits[1] - limits[0]
    half_width = (width * error + _PRECISION) * size if is_known else size
    return {
        "name": name,
        "range": limits,
        "value": {
            "mean": value,
            "se": error * size if is_known else None,
            "lower": max(value - half_width, low),
            "upper": min(value + half_width, high),
        },
        "is_determined": is_known,
        "is_at_limit": is_known and min(value - low, high - value) < 10 * _PRECISION * size,
    }
