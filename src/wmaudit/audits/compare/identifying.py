"""System identification: a model's named parameters, fitted to real episodes."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from scipy import optimize, special

from wmaudit.audits.compare import parameters
from wmaudit.audits.compare.controllers import Planning, Run
from wmaudit.audits.compare.parameters import Ranges, Values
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
from wmaudit.experiment.experiment import Experiment
from wmaudit.stats.intervals import ALPHA

_STARTS = 8
_FLAT = 2e-3  # a direction that moves the predictions by less than this share of the most is not fitted
_PRECISION = 1e-4  # of a range


def identified(base: Planning, ranges: Ranges, episodes: int) -> tuple[Values, Json]:
    """Half of the episodes are the planner's, which go where it matters, and half are random."""
    experiment = base.experiment
    if not experiment.model.has_unit:
        raise InputError("It needs a model whose scores are returns.")
    runs = [*islice(random_runs(base), episodes // 2)]
    runs += [base.run(FIRST_CASE + case) for case in range(len(runs), episodes)]
    evidence, groups = _evidence(experiment, runs)

    def residuals(shares: Floats, other_draws: bool = False) -> Floats:
        task = experiment.task.but(seed=experiment.task.seed ^ other_draws)
        with ExitStack() as stack:  # an environment is closed once it has been tried
            model = parameters.with_values(experiment.source, parameters.at(ranges, shares))
            tried = replace(experiment, stack=stack, task=task).with_model(model)
            if bool(tried.step_model) < isinstance(evidence, Steps):
                return np.full(evidence.shape, WILD).ravel()
            return evidence.of_model(tried).misses(()).values.ravel()

    step = 0.02 if experiment.model_draws else 1e-3
    starts = [
        np.full(len(ranges), 0.5),
        *parameters.spread_over(ranges, _STARTS, experiment.rng(0, "identifying")),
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
    values, width = parameters.at(ranges, found.x), -special.stdtrit(len(set(groups.tolist())) - 1, ALPHA / 2)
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
    """With the episode of each of its rows."""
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
    """Central differences that stay inside the ranges."""
    ends = [
        (np.minimum(shares + move, 1), np.maximum(shares - move, 0)) for move in step * np.eye(len(shares))
    ]
    return np.transpose([(residuals(high) - residuals(low)) / np.sum(high - low) for high, low in ends])


def _standard_errors(slopes: Floats, residuals: Floats, groups: Array) -> tuple[Floats, Flags]:
    """By leaving out one episode at a time, since its steps are not independent; and which are determined."""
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
    """One that the data leave open could be anywhere in its range."""
    (low, high), size = limits, limits[1] - limits[0]
    reach = (width * error + _PRECISION) * size if is_known else size
    return {
        "name": name,
        "range": limits,
        "value": {
            "mean": value,
            "se": error * size if is_known else None,
            "lower": max(value - reach, low),
            "upper": min(value + reach, high),
        },
        "is_determined": is_known,
        "is_at_limit": is_known and min(value - low, high - value) < 10 * _PRECISION * size,
    }
