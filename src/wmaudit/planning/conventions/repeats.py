"""`action-repeat`: one side's step is several of the other's."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.returns import reached
from wmaudit.models.stepwise import StepModel
from wmaudit.planning.checks import Check, failed, passed
from wmaudit.planning.conventions.agreement import agreement
from wmaudit.planning.conventions.explanations import MOST_LEFT, Explanation
from wmaudit.planning.conventions.trials import CASES, Trials, of_kind, run_plan
from wmaudit.planning.forcing import Forced, change_scale, force
from wmaudit.simulators.reference import Trajectory
from wmaudit.stats import summaries

TIMES = (2, 3, 4, 5, 8)
_STEPS = 6
_AGREES = 0.2  # of a typical one-step change


def reference_repeats(times: int, fitted: Floats) -> Explanation:
    cause = f"one step of the reference is {times} steps of the model"
    return Explanation(
        "action-repeat",
        cause,
        f"Repeat each action {times} times in the model, or match the time steps.",
        0,
        fitted,
    )


def model_repeats(times: int, fitted: Floats) -> Explanation:
    cause = f"one step of the model is {times} steps of the reference"
    return Explanation(
        "action-repeat",
        cause,
        f"Repeat each action {times} times in the reference, or match the time steps.",
        0,
        fitted,
    )


@dataclass(frozen=True)
class _Pairing:
    """The model taking each action `by_model` times, against the reference taking it `by_reference` times."""

    by_model: int
    by_reference: int

    def model(self, model: StepModel) -> StepModel:
        return model.repeating(self.by_model)

    def run(self, trials: Trials, case: int, plan: Array, repeat: int = 0) -> Trajectory:
        times = self.by_reference
        fine = run_plan(trials.experiment, case, np.repeat(plan, times, axis=0), repeat)
        seen = [fine.observations[min(t, fine.steps)] for t in range(0, fine.steps + times, times)]
        rewards, terminated = fine.rewards.reshape(-1, times), fine.terminated.reshape(-1, times)
        return Trajectory(seen, rewards.sum(axis=1), np.asarray(terminated.any(axis=1)), fine.drew, None)


@dataclass(frozen=True)
class _Comparison:
    state_error: float  # relative to the real change
    reward_error: float  # relative to the real reward
    error: Floats  # [rows, features], like `change`
    change: Floats


def check_repeats(trials: Trials, model: StepModel, forced: Forced) -> Check:
    overall = agreement(forced, trials.alive)
    if overall is None or overall.error <= _AGREES:
        return passed("action-repeat", "One step of the model matches one step of the reference.")
    as_given = _compare(trials, model, _Pairing(1, 1))
    found: list[tuple[float, _Pairing]] = []
    for times in TIMES:
        for pairing in (_Pairing(times, 1), _Pairing(1, times)):
            with suppress(InputError):  # a reference that cannot run past the horizon is not wrong for that
                compared = _compare(trials, model, pairing)
                if _explains(compared, as_given, pairing):
                    found.append((compared.state_error, pairing))
        if found:
            break  # a random model can mimic fewer repeats with more
    if not found:
        return passed(
            "action-repeat",
            "Repeating each action 2 to 5 or 8 times on either side does not align the states.",
        )
    pairing = min(found, key=lambda entry: entry[0])[1]
    explain: Callable[[int, Floats], Explanation] = (
        reference_repeats if pairing.by_model > 1 else model_repeats
    )
    named = explain(pairing.by_model * pairing.by_reference, _allowed(trials, model, pairing))
    return failed(
        named.check, f"{named.cause}, and the states then agree", named.fix, trials.gap(named.fitted)
    )


def _compare(trials: Trials, model: StepModel, pairing: _Pairing) -> _Comparison:
    experiment = trials.experiment
    plans = trials.plans[:, : 4 if experiment.is_noisy else 2, :_STEPS]
    runs = [pairing.run(trials, case, plan) for case in range(CASES) for plan in plans[case]]
    rng = experiment.rng(0, f"repeat model noise {pairing}")
    forced = force(experiment, pairing.model(model), runs, np.concatenate(plans), rng)
    alive = reached(np.array([run.terminated for run in runs]))
    paid = np.array([run.rewards for run in runs])[alive]
    error, change = forced.error[alive].astype(float), forced.change[alive].astype(float)
    return _Comparison(
        summaries.rms(np.linalg.norm(error / change_scale(change), axis=1))
        / np.sqrt(max(np.any(change, axis=0).sum(), 1)),
        summaries.rms(forced.rewards[alive] - paid) / max(summaries.rms(paid), 1e-300),
        error,
        change,
    )


def _explains(compared: _Comparison, as_given: _Comparison, pairing: _Pairing) -> bool:
    left = compared.state_error**2
    if compared.state_error > _AGREES or left > MOST_LEFT * as_given.state_error**2:
        return False
    if compared.reward_error <= 2 * compared.state_error + 1e-4 < as_given.reward_error:
        return True
    # Where rewards do not add up, a wrong gain, which is model error, may move the state just the same.
    gain = pairing.by_model / pairing.by_reference
    regained = (as_given.error + as_given.change) * gain - as_given.change
    return left <= MOST_LEFT * summaries.rms(regained / change_scale(as_given.change)) ** 2 - 1e-8


def _allowed(trials: Trials, model: StepModel, pairing: _Pairing) -> Floats:
    """The scores, less the gap that remains between the two sides once they are paired in this way."""
    experiment = trials.experiment
    remains: Floats = np.full_like(trials.scores, np.nan)
    some = np.flatnonzero((np.arange(remains.shape[1]) < 4) | of_kind("searched"))
    with suppress(InputError):
        for case in range(CASES):
            start = experiment.reference.start(experiment.seed(case, "start"))
            for plan in some:
                actions = trials.plans[case, plan]
                runs = [pairing.run(trials, case, actions, repeat) for repeat in range(remains.shape[2])]
                rng = experiment.rng(case, f"repeat gap {plan}")
                scores = pairing.model(model).score(start, np.repeat(actions[None], len(runs), axis=0), rng)
                remains[case, plan] = scores - [run.total(experiment.settings.discount) for run in runs]
    return trials.scores - remains
