"""What an agent of the user's expected at each decision, against the rest of its episode."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from wmaudit.agents.black_box import Chosen
from wmaudit.audits.agent.promises import NEGLIGIBLE, course_of, first_large, mean_or_nan
from wmaudit.audits.agent.records import Course, Fork, Parting, Promise
from wmaudit.core import observations
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.experiment.experiment import Experiment
from wmaudit.simulators.episodes import Trajectory

_FORKED_STEPS = 400  # an episode has as many forks as it fits into these
_MOST_FORKS = 8


@np.errstate(over="ignore", invalid="ignore")
def followed(run: Trajectory, values: Floats, discount: float) -> tuple[Floats, Flags]:
    """The return from each step on, and the steps on which the time limit has least effect.

    What the limit cuts off is filled in with the last value, which leaves an exact value unbiased.
    """
    rewards, limit = run.rewards[: run.steps].copy(), run.truncated_after or len(run.rewards)
    beyond = discount ** (limit - np.arange(run.steps))
    is_open = not run.terminated.any()
    is_filled = is_open and math.isfinite(values[-1])
    if is_filled:
        rewards[-1] = values[-1]
    counts = beyond <= NEGLIGIBLE + (beyond[0] if is_filled or not is_open else 0.0)
    counts[-1] &= not is_filled
    return np.asarray(lfilter([1.0], [1.0, -discount], rewards[::-1])[::-1]), counts & np.isfinite(values)


def settled(
    experiment: Experiment, chosen: Sequence[Chosen], run: Trajectory, history: Start
) -> tuple[Promise | None, Course]:
    values, discount = np.array([each.value for each in chosen]), experiment.outcome.discount
    course = _with_forks(experiment, course_of(run, history), chosen, history.origin.number)
    if not (given := np.isfinite(values)).any():
        return None, course
    realised, counts = followed(run, values, discount)
    to_end = given & run.terminated.any()
    # Between one value and the next, which shows where an expectation collapses.
    drops = (
        values - run.rewards[: run.steps] - discount * np.append(values[1:], 0.0 if to_end.any() else np.nan)
    )
    parting = None
    if (step := first_large(drops)) is not None:
        state = experiment.features.of(observations.tile(run.observations[step], 1))[0]
        parting = Parting(step, step, float(drops[step]), state)
    means = (mean_or_nan(each[kept]) for kept in (counts, to_end) for each in (values, realised))
    promised, real, with_value, real_to_end = means
    first = int(given.argmax())
    opening = float(values[first] - realised[first]) if counts[first] or to_end[first] else math.nan
    promise = Promise(
        promised, real, with_value, real_to_end, math.nan, math.nan, math.nan, 0, None, parting, opening
    )
    return promise, replace(
        course, decided_at=np.flatnonzero(given), promised=values[given], realised=realised[given]
    )


def _with_forks(experiment: Experiment, course: Course, chosen: Sequence[Chosen], case: int) -> Course:
    steps = [t for t, each in enumerate(chosen) if each.alternatives]
    if not steps:
        return course
    size = min(max(_FORKED_STEPS // len(chosen), 1), _MOST_FORKS)
    sample = sorted(experiment.rng(case, "forks").permutation(steps)[:size].tolist())
    return replace(
        course, forks=tuple(Fork(t, np.array(chosen[t].alternatives)) for t in sample), forks_among=len(steps)
    )
