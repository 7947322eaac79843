"""What the logged steps show directly: the errors of a model and of the learner, and other faults."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wmaudit.checks import wiring
from wmaudit.checks.conventions import check_bounds
from wmaudit.checks.conventions.explanations import Explanation
from wmaudit.checks.conventions.planwise import PlanChecks
from wmaudit.checks.conventions.stepwise import StepChecks
from wmaudit.checks.conventions.trials import CASES, Trials, of_kind
from wmaudit.checks.forcing import force
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.checks import CONVENTIONS, Check, failed, skipped
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.promises import foreseen
from wmaudit.experiment.records import Checked
from wmaudit.experiment.stretches import Stretches
from wmaudit.models.scorers import Unseen
from wmaudit.offline.opening import Opened
from wmaudit.planners.search import REPEATS
from wmaudit.results.estimates import Errors
from wmaudit.stats import summaries

_STRETCHES = 400
_WILD = 1e6  # typical changes. It stands in for a prediction that is not finite
_WILDEST = 1e30  # likewise, for a return
_NOT_IN_A_LOG = {
    "action-repeat": "A log cannot hold an action for longer. The wiring search tries other time steps.",
    "noise": "A log takes no step twice, so it does not show the noise apart from the error.",
}


def predicted(experiment: Experiment, stretches: Stretches, plans: Array) -> tuple[Floats, Floats | None]:
    """Return the model's discounted rewards [stretch, step], or else its totals, and any states."""
    model, rng = experiment.model.without_value(), experiment.rng(0, "stretches")
    starts, features = stretches.starts(model.filters), experiment.features
    draws = [
        foreseen(model, starts, plans[:, None], rng, features, stretches.horizon)
        for _ in range(REPEATS if experiment.model_draws else 1)
    ]
    rewards, courses = (
        summaries.mean_of([paid for paid, _ in draws]),
        np.concatenate([seen for _, seen in draws]),
    )
    return rewards[:, 0, :-2], summaries.mean_of(courses)[..., 1:] if courses.shape[-1] > 1 else None


@dataclass(frozen=True, eq=False)
class Validation:
    """Every model, and the learner, predict the same stretches, from their first state and their actions."""

    experiment: Experiment
    log: Opened
    among: Flags

    @cached_property
    def stretches(self) -> Stretches:
        rows = self.experiment.rng(0, "validation").permutation(np.flatnonzero(self.among))[:_STRETCHES]
        return Stretches(self.log.steps, np.sort(rows), self.experiment.search.horizon)

    def of_model(self, experiment: Experiment) -> Errors | None:
        if isinstance(experiment.model, Unseen):
            return None
        rewards, states = predicted(experiment, self.stretches, self.stretches.plans)
        return self._errors(rewards if experiment.model.has_unit and self.log.has_rewards else None, states)

    @cached_property
    def learner(self) -> Errors:
        return self._errors(*self._learned)

    @cached_property
    def doubt(self) -> float:
        """How far the learner's reward for a step may be off on average: its bias, with that bias's error."""
        stretches = self.stretches
        misses = np.where(stretches.is_known, self._learned[0] - stretches.rewards * self._weights, 0.0)
        runs = np.unique(self.log.steps.runs[stretches.firsts], return_inverse=True)[1]
        groups = runs if runs.max() >= 3 else np.arange(len(runs)) * 4 // len(runs)
        weights = stretches.is_known @ self._weights
        biases = np.bincount(groups, misses.sum(axis=1)) / np.maximum(np.bincount(groups, weights), 1e-300)
        return math.hypot(biases.mean(), summaries.deviation(biases) / math.sqrt(len(biases)))

    @cached_property
    def _learned(self) -> tuple[Floats, Floats]:
        stretches, worlds = self.stretches, self.log.worlds
        plans, calm = stretches.plans[:, None], np.zeros(stretches.horizon)
        rewards, states = worlds.rolled(
            worlds.drawn.tested, stretches.starts(True), plans, calm, observe=True
        )
        return rewards[:, 0] * self._weights, np.stack(states, axis=1)[..., self.experiment.features._kept]

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(self.experiment.search.discount ** np.arange(self.stretches.horizon))

    @np.errstate(all="ignore")
    def _errors(self, rewards: Floats | None, states: Floats | None) -> Errors:
        stretches, worlds, features = self.stretches, self.log.worlds, self.experiment.features
        real, is_known, misses = stretches.rewards * self._weights, stretches.is_known, np.zeros(0)
        if rewards is not None and rewards.shape == real.shape:
            misses = np.where(is_known, rewards - real, 0.0).sum(axis=1)[is_known.any(axis=1)]
        elif rewards is not None:
            misses = (rewards[:, 0] - real.sum(axis=1))[is_known.all(axis=1)]
        of_return = math.sqrt(np.mean(np.square(misses))) if len(misses) else math.nan
        by_step = np.zeros(0)
        if states is not None and (moves := worlds.typical[features._kept] > 0).any():
            seen = features.of(observations.take(self.log.steps.after, stretches.rows.ravel()))
            off = states - seen.reshape(states.shape)
            if (periods := worlds.drawn.tested.periods) is not None:
                off = summaries.wrapped(off, periods[features._kept])
            squares = np.square(np.fmin(np.abs(off) / worlds.typical[features._kept], _WILD))[..., moves]
            taken = stretches.is_taken.sum(axis=0)
            by_step = np.sqrt((squares.mean(axis=-1) * stretches.is_taken).sum(axis=0) / taken)[taken > 0]
        is_wild = len(misses) and not of_return < _WILDEST
        return Errors(
            one_step=by_step[0] if len(by_step) else math.nan,
            by_step=by_step,
            of_return=_WILDEST if is_wild else of_return,
        )


class _OfSteps(StepChecks):
    is_foreseen = False

    def _holds_on_average(self, difference: Floats, what: str) -> bool:
        """No step can be drawn again, so a difference counts as luck unless the learner does without it."""
        return self.is_foreseen


class _OfPlans(PlanChecks):
    def _from_further_runs(self) -> Iterator[Explanation]:
        return iter(())


@np.errstate(all="ignore")
def examined(experiment: Experiment, log: Opened, is_beaten: bool) -> Checked:
    """Check the conventions and search the wiring. `is_beaten`: the learner errs far less than the model."""
    found = {"bounds": check_bounds(experiment, None)}
    found |= {name: skipped(name, reason) for name, reason in _NOT_IN_A_LOG.items()}
    experiment = replace(experiment, criteria=experiment.criteria.but(tolerance=None))
    if log.has_rewards and experiment.model.has_unit:
        found = {check.name: check for check in _against_log(experiment, log, is_beaten)} | found
    reason = "It needs logged rewards over a whole plan's length, and a model whose scores are returns."
    checks = tuple(found.get(name) or skipped(name, reason) for name in CONVENTIONS)
    return Checked(checks, wiring.repair_in(experiment, log.steps))


def _against_log(experiment: Experiment, log: Opened, is_beaten: bool) -> Iterator[Check]:
    """The logged stretches take the place of the trials that a simulator would run."""
    model, rng, shape = experiment.model.without_value(), experiment.rng(0, "checks"), (CASES, len(of_kind()))
    some = Stretches(
        log.steps, rng.permutation(len(log.is_held))[: 50 * _STRETCHES], experiment.search.horizon
    )
    if len(whole := some.firsts[some.is_known.all(axis=1)]) < CASES:
        return
    stretches = replace(some, firsts=np.resize(whole, math.prod(shape)))
    plans, stepwise = stretches.plans, experiment.step_model
    scores = model.score_each(stretches.starts(model.filters), plans[:, None], rng)
    forced = force(experiment, stepwise, stretches.runs(), plans, rng) if stepwise else None
    paid, ended = stretches.rewards.reshape(*shape, 1, -1), stretches.ended.reshape(*shape, 1, -1)
    sides = replace(experiment, model=model, model_draws=False), plans.reshape(*shape, *plans.shape[1:])
    trials = Trials(*sides, paid, ended, scores.reshape(*shape, 1), forced, False, False, True, None, None)
    checks = _OfSteps(trials, forced) if forced else _OfPlans(trials)
    vars(checks)["is_foreseen"] = is_beaten
    for check in checks.run() if np.isfinite(scores).any() else ():
        # Its gap is of random and of searched plans, and a log has neither.
        yield failed(check.name, str(check.cause), str(check.fix)) if check.failed else check
