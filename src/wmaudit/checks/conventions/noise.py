"""`noise`: one side is random and the other is not, or their next states spread differently."""

import numpy as np

from wmaudit.checks.conventions.trials import Trials, branch, typical
from wmaudit.checks.forcing import Forced, change_scale
from wmaudit.checks.margins import LUCK
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.checks import Check, failed, passed, skipped
from wmaudit.core.text import number
from wmaudit.experiment.randomness import differ

NORMAL = "A model that runs in closed loop may sample, or predict means, whatever the reference does."

_POINTS = 64  # states and actions at which both sides are drawn again
_DRAWS = 8  # at each point; the error of a spread falls with points as with draws
_LEAST_POINTS = 12  # with fewer, their standard error is itself too unsure
_RATIO = 1.5  # a learned spread is rarely closer than a few tens of percent
_STANDARD_ERRORS = 3.0  # since every feature is tested, in both directions
_SMALL_BIAS = 0.1  # of a typical one-step change, beyond luck: room for a learned mean's own error
_NOISY_ENOUGH = 0.25  # of the widest spread. A feature with less adds under a sixteenth of that variance


def check_noise(trials: Trials) -> Check:
    experiment = trials.experiment
    if experiment.model.filters:
        return skipped("noise", NORMAL)
    if not experiment.replays.runs:
        return skipped("noise", "The reference does not replay, so it cannot be drawn twice from one state.")
    if trials.forced is None:
        what = "returns"
        model_varies, reference_varies = (
            differ(totals, np.broadcast_to(totals[..., :1], totals.shape))
            for totals in (trials.scores, trials.executed)
        )
        if model_varies != reference_varies and experiment.model_draws and experiment.reference_varies:
            return skipped("noise", "Both sides draw random numbers, though only one's returns varied.")
    else:
        what = "next states"
        model_varies, reference_varies = bool(trials.forced.varies.any()), trials.states_vary
    if reference_varies and not model_varies:
        fix = (
            "Give the model a parameter named rng and sample from it. If it predicts means on purpose, "
            "the other figures still show what that costs."
        )
        return _failed(trials, f"the reference's {what} are random and the model's are not", fix)
    if model_varies and not reference_varies:
        fix = (
            "Predict the mean, and turn off dropout; or have the reference draw its noise in step, from "
            "self.np_random."
        )
        return _failed(trials, f"the model's {what} are random and the reference's are not", fix)
    if not model_varies:
        return passed("noise", f"Neither side's {what} are random.")
    if trials.forced is None:
        return passed("noise", "Both sides are random. A plan scorer does not show how its states spread.")
    return _compare_spreads(trials, trials.forced)


def _failed(trials: Trials, cause: str, fix: str) -> Check:
    gap = number(typical(trials.scores - trials.executed))
    return failed("noise", cause, f"With luck averaged out, a typical gap of {gap} in return remains. {fix}")


def _compare_spreads(trials: Trials, forced: Forced) -> Check:
    experiment, alive = trials.experiment, trials.alive
    features = experiment.features
    # A table that has seen one outcome of a step lacks data there; its noise is not another kind.
    steps = np.argwhere(alive & forced.varies.reshape(alive.shape))
    points = steps[
        experiment.rng(0, "noise points").choice(len(steps), min(_POINTS, len(steps)), replace=False)
    ]
    real, modelled = (draws.states for draws in branch(trials, points, _DRAWS))
    scale = change_scale(forced.change.reshape(*alive.shape, -1)[alive])
    real_spread, model_spread = (_variance(states, features.is_label) for states in (real, modelled))

    # Where the model is wrong on average, a wrong spread is part of that error.
    bias = np.where(features.is_label, 0.0, np.abs(real.mean(axis=1) - modelled.mean(axis=1)))
    agrees = np.all(
        bias <= LUCK * np.sqrt((real_spread + model_spread) / _DRAWS) + _SMALL_BIAS * scale, axis=1
    )
    if agrees.sum() < _LEAST_POINTS:
        return skipped(
            "noise", "Both sides are random, but their mean next states differ too much to compare spreads."
        )
    real_spread, model_spread = real_spread[agrees], model_spread[agrees]
    size = np.sqrt(np.maximum(real_spread.mean(axis=0), model_spread.mean(axis=0))) / scale
    factor = np.where(features.is_label, _RATIO, _RATIO**2)
    differs = (size >= _NOISY_ENOUGH * size.max()) & (
        _exceeds(model_spread, factor * real_spread) | _exceeds(real_spread, factor * model_spread)
    )
    if not differs.any():
        return passed(
            "noise",
            f"From the same states and actions, neither side spreads {_RATIO} times as widely as the other.",
        )
    worst = int(np.argmax(np.where(differs, size, -1.0)))
    measure, power = (
        ("chance that two draws differ", 1.0) if features.is_label[worst] else ("standard deviation", 0.5)
    )
    model_value, real_value = (
        number(spread[:, worst].mean() ** power) for spread in (model_spread, real_spread)
    )
    cause = (
        f"the next states spread differently: for {features.names[worst]} the {measure} is {model_value} "
        f"in the model and {real_value} in the reference"
    )
    return _failed(trials, cause, "Calibrate the model's noise.")


def _variance(states: Floats, is_label: Flags) -> Floats:
    """Returns the variances as [point, feature]. A label's is the chance that two draws differ."""
    unlike = (states[:, :, None] != states[:, None]).sum(axis=(1, 2)) / (_DRAWS * (_DRAWS - 1))
    return np.asarray(np.where(is_label, unlike, states.var(axis=1, ddof=1)))


def _exceeds(a: Floats, b: Floats) -> Flags:
    excess = a - b
    return np.asarray(
        excess.mean(axis=0) > _STANDARD_ERRORS * excess.std(axis=0, ddof=1) / np.sqrt(len(excess))
    )
