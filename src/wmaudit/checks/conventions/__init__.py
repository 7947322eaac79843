"""The convention checks: other causes of a gap, ruled out before a model is accused."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wmaudit.checks.conventions.noise import check_noise
from wmaudit.checks.conventions.planwise import PlanChecks
from wmaudit.checks.conventions.repeats import check_repeats
from wmaudit.checks.conventions.stepwise import StepChecks
from wmaudit.checks.conventions.trials import CASES, Track, Trials, run_plan, run_trials, typical
from wmaudit.core.checks import CONVENTIONS, Check, Gap, failed, passed, skipped
from wmaudit.experiment.aliasing import hides_state
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.scoring import scores_whole_plans

_PLANS_OUTSIDE = 8  # of each case; they only size a fault that is already certain


class Conventions(NamedTuple):
    checks: list[Check]  # in their fixed order
    tolerance: float  # the one that they used
    trials: Trials | None = None


def check_conventions(experiment: Experiment, track: Track = iter, briefly: bool = False) -> Conventions:
    """Runs the trials, and every check on them. `briefly` takes fewer repeats."""
    names = ("reward", "bounds") if experiment.reference.is_one_step else CONVENTIONS
    if not experiment.replays.starts:
        reason = "The reference does not return to the same start, so the two sides cannot be compared."
        return Conventions([skipped(name, reason) for name in names], np.nan)
    is_return = experiment.outcome.is_return
    if not is_return:  # the checks are of returns, and a given tolerance is not
        experiment = replace(experiment, criteria=experiment.criteria.but(tolerance=None))
    if not experiment.model.has_unit or (not is_return and scores_whole_plans(experiment.model)):
        scores = "stand for another outcome" if experiment.model.has_unit else "have no unit"
        reason = f"The model's scores {scores}, so they cannot be compared with returns."
        bounds = check_bounds(experiment, None)
        given = experiment.criteria.tolerance
        checks = {name: bounds if name == "bounds" else skipped(name, reason) for name in names}
        return Conventions(list(checks.values()), np.nan if given is None else given)
    experiment = replace(experiment, model=experiment.model.without_value())
    # A model that blows up is a finding here, not a warning.
    with np.errstate(all="ignore"):
        trials = run_trials(experiment, track, briefly)
        checks = {
            check.name: check for check in (check_bounds(experiment, trials), *_check_against_trials(trials))
        }
        tolerance = trials.tolerance
    if (reward := checks.get("reward")) and reward.gap and hides_state(experiment, experiment.search.horizon):
        # The few starts of the checks may all hide the same thing, and the model be right on average.
        cause = (
            f"{reward.cause}, though only from {CASES} starts, and starts that look the same earn differently"
        )
        checks["reward"] = failed("reward", cause, str(reward.fix))
    side_effects = "It would show only the side effects of action-repeat."
    ordered = [checks.get(name) or skipped(name, side_effects) for name in names]
    return Conventions(ordered, tolerance, trials)


def _check_against_trials(trials: Trials) -> list[Check]:
    model, forced = trials.experiment.step_model, trials.forced
    if not np.isfinite(trials.scores - trials.executed).any():
        return [
            skipped(name, "No plan had a finite score and return.")
            for name in CONVENTIONS
            if name != "bounds"
        ]
    if model is None or forced is None:
        return [*PlanChecks(trials).run(), check_noise(trials)]
    repeat = check_repeats(trials, model, forced)
    return [repeat] if repeat.failed else [repeat, *StepChecks(trials, forced).run(), check_noise(trials)]


def check_bounds(experiment: Experiment, trials: Trials | None) -> Check:
    space, declared = experiment.space, experiment.declared
    if np.all(space.low >= declared.low) and np.all(space.high <= declared.high):
        return passed("bounds", f"The planner stays inside the declared actions ({declared}).")
    return failed(
        "bounds",
        f"the planner searches actions from {space}, and the reference declares {declared}",
        "Keep the planner inside the declared box, or rescale its actions before they reach the reference.",
        _gap_outside(trials) if trials else None,
    )


def _gap_outside(trials: Trials) -> Gap:
    experiment, gaps = trials.experiment, []
    for case in range(CASES):
        plans = experiment.space.sample(experiment.rng(case, "plans outside"), _PLANS_OUTSIDE)
        start = experiment.start(case)
        for repeat in range(trials.scores.shape[-1]):
            scores = experiment.model.score(start, plans, experiment.rng(case, f"noise outside {repeat}"))
            runs = [run_plan(experiment, case, plan, repeat) for plan in plans]
            gaps.append(scores - [run.total(experiment.search.discount) for run in runs])
    outside = typical(np.reshape(gaps, (CASES, -1, _PLANS_OUTSIDE)).swapaxes(1, 2))
    inside = trials.gap(trials.executed)
    return Gap(outside, inside.after, inside.after_search)
