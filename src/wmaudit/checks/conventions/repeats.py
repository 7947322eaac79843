"""`action-repeat`: one side's step is several of the other's."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from wmaudit.checks.conventions.explanations import MOST_LEFT, Explanation
from wmaudit.checks.conventions.trials import CASES, Trials, of_kind, run_plan
from wmaudit.checks.forcing import Forced, agreement, change_scale, force
from wmaudit.checks.margins import EXACT, LUCK, TINY
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.checks import Check, failed, passed
from wmaudit.core.errors import InputError
from wmaudit.core.returns import reached
from wmaudit.models.rollouts import StepModel
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

TIMES = (2, 3, 4, 5, 8)  # the usual action repeats and frame skips
_STEPS = 6  # compared in each run; a repeat shows from the first
_FIRST_ACTIONS = 3
_DRAWS = 40  # of each first step, which give its odds a standard error of at most 0.08
_AGREES = 0.2  # of a typical one-step change; the smallest repeat, 2, leaves a half or more
_DOUBT_IN_ODDS = 2  # standard errors, by which the right pairing may seem to miss
_NEARER_ODDS = 3  # times nearer than as given, however large that doubt is
_REWARDS_ADD_UP = 2  # times the states' error: as much as rewards may take from it
_BEHIND_A_GAIN = 4  # times a gain's squared error, or twice its error: about level with it
_ROUNDING = 1e-4  # a relative error that float32 leaves in a sum of steps
_PLANS = 4  # of each case, since each pairing runs them all again. Without noise, half as many compare states


def repeating(times: int, finer: str, fitted: Floats) -> Explanation:
    """Words an action repeat. `finer` is the side with the shorter step: "model" or "reference"."""
    cause = f"one step of the {'reference' if finer == 'model' else 'model'} is {times} steps of the {finer}"
    fix = f"Repeat each action {times} times in the {finer}, or match the time steps."
    return Explanation("action-repeat", cause, fix, 0, fitted)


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
    if trials.states_vary and forced.varies.any() and trials.experiment.features.is_label.all():
        # In a random grid world many pairings can reach the real state, so the odds must tell.
        apart, doubt = _odds_apart(trials, model, _Pairing(1, 1))
        differs = apart > LUCK * doubt

        def misfit(pairing: _Pairing) -> float:
            left, left_doubt = _odds_apart(trials, model, pairing)
            return (
                left
                if left <= min(MOST_LEFT * apart + _DOUBT_IN_ODDS * left_doubt, apart / _NEARER_ODDS)
                else math.inf
            )
    else:
        differs = overall is not None and overall.error > _AGREES
        telling = _telling_features(forced, trials.alive.reshape(forced.rewards.shape))
        as_given = _compare(trials, model, _Pairing(1, 1), telling) if differs else None

        def misfit(pairing: _Pairing) -> float:
            compared = _compare(trials, model, pairing, telling)
            return compared.state_error if as_given and _explains(compared, as_given) else math.inf

    if not differs:
        return passed("action-repeat", "One step of the model matches one step of the reference.")
    pairing = _best_pairing(misfit)
    if pairing is None:
        return passed(
            "action-repeat",
            "Repeating each action 2 to 5 or 8 times on either side does not align the states.",
        )
    finer = "model" if pairing.by_model > 1 else "reference"
    named = repeating(pairing.by_model * pairing.by_reference, finer, _allowed(trials, model, pairing))
    return failed(
        named.check, f"{named.cause}, and the states then agree", named.fix, trials.gap(named.fitted)
    )


def _telling_features(forced: Forced, alive: Flags) -> Flags:
    """Marks all but a count of steps that is right as it is. A right position speaks against a repeat."""
    negligible = EXACT * np.abs(forced.change).max(axis=(0, 1))
    wrong = np.abs(forced.error).max(axis=(0, 1)) > negligible
    between_runs = np.abs(forced.change - forced.change[alive.sum(axis=1).argmax()])[alive].max(axis=0)
    return np.asarray(wrong | (between_runs > negligible))


def _best_pairing(misfit: Callable[[_Pairing], float]) -> _Pairing | None:
    misfits = {}
    for times in TIMES:
        for pairing in (_Pairing(times, 1), _Pairing(1, times)):
            with suppress(InputError):  # a reference that cannot run past the horizon is not wrong for that
                misfits[pairing] = misfit(pairing)
        if any(map(math.isfinite, misfits.values())):
            # A random model can mimic fewer repeats with more, so the fewest that fit are taken.
            return min(misfits, key=misfits.__getitem__)
    return None


def _odds_apart(trials: Trials, model: StepModel, pairing: _Pairing) -> tuple[float, float]:
    """Returns the unbiased squared distance between the sides' odds of a first step, and its error."""
    experiment, distances = trials.experiment, []
    for case in range(CASES):
        for number, plan in enumerate(trials.plans[case, :_FIRST_ACTIONS, :1]):
            repeats = range(number * _DRAWS, (number + 1) * _DRAWS)
            real = observations.stack(
                [pairing.run(trials, case, plan, repeat).observations[1] for repeat in repeats]
            )
            starts = observations.tile(experiment.start(case).observation, _DRAWS)
            rng = experiment.rng(case, f"odds {number}")
            modelled = pairing.model(model).step(starts, np.repeat(plan, _DRAWS, axis=0), rng).observations
            a, b = experiment.features.of(real), experiment.features.of(modelled)
            distances.append(_chance_same(a, a) + _chance_same(b, b) - 2 * _chance_same(a, b))
    return float(np.mean(distances)), float(np.std(distances, ddof=1) / np.sqrt(len(distances)))


def _chance_same(a: Floats, b: Floats) -> float:
    same = (a[:, None] == b[None]).all(axis=-1)
    return float(same[~np.eye(len(a), dtype=bool)].mean())


def _compare(trials: Trials, model: StepModel, pairing: _Pairing, compared: Flags) -> _Comparison:
    experiment = trials.experiment
    plans = trials.plans[:, : _PLANS if experiment.is_noisy else _PLANS // 2, :_STEPS]
    runs = [pairing.run(trials, case, plan) for case in range(CASES) for plan in plans[case]]
    rng = experiment.rng(0, f"repeat model noise {pairing}")
    forced = force(experiment, pairing.model(model), runs, np.concatenate(plans), rng)
    alive = reached(np.array([run.terminated for run in runs]))
    actual = np.array([run.rewards for run in runs])[alive]
    error, change = (values[alive][:, compared].astype(float) for values in (forced.error, forced.change))
    return _Comparison(
        summaries.rms(np.linalg.norm(error / change_scale(change), axis=1))
        / np.sqrt(max(np.any(change, axis=0).sum(), 1)),
        summaries.rms(forced.rewards[alive] - actual) / max(summaries.rms(actual), TINY),
        error,
        change,
    )


def _explains(compared: _Comparison, as_given: _Comparison) -> bool:
    left = compared.state_error**2
    if compared.state_error > _AGREES or left > MOST_LEFT * as_given.state_error**2:
        return False
    # A wrong gain, which is model error, moves the state much as a repeat does.
    scale = change_scale(as_given.change)
    moved, real = (as_given.error + as_given.change) / scale, as_given.change / scale
    gain = np.sum(moved * real) / max(np.sum(moved**2), TINY)
    left_by_gain = summaries.rms(gain * moved - real) ** 2
    if compared.reward_error <= _REWARDS_ADD_UP * compared.state_error + _ROUNDING < as_given.reward_error:
        # The rewards add up too, so a tie goes to the repeat.
        return left <= _BEHIND_A_GAIN * left_by_gain + _ROUNDING**2
    return left <= MOST_LEFT * left_by_gain - _ROUNDING**2


def _allowed(trials: Trials, model: StepModel, pairing: _Pairing) -> Floats:
    """Returns the scores, less the gap that remains between the two sides once they are so paired."""
    experiment = trials.experiment
    remains: Floats = np.full_like(trials.scores, np.nan)
    some = np.flatnonzero((np.arange(remains.shape[1]) < _PLANS) | of_kind("searched"))
    with suppress(InputError):
        for case in range(CASES):
            start = experiment.start(case)
            for plan in some:
                actions = trials.plans[case, plan]
                runs = [pairing.run(trials, case, actions, repeat) for repeat in range(remains.shape[2])]
                rng = experiment.rng(case, f"repeat gap {plan}")
                scores = pairing.model(model).score(start, np.repeat(actions[None], len(runs), axis=0), rng)
                remains[case, plan] = scores - [run.total(experiment.search.discount) for run in runs]
    return trials.scores - remains
