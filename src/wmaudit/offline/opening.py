"""From a log to its worlds: the actions, starts and rewards that it implies, and what is held out."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from wmaudit.agents.binding import scorer_of
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.text import count
from wmaudit.core.transitions import Transitions
from wmaudit.corrections.corrected import MOST_NUMBERS
from wmaudit.corrections.learner import drawn
from wmaudit.data.fitting import check_observations, fitted_actions
from wmaudit.data.log import Log
from wmaudit.data.reading import flat
from wmaudit.data.runs import Marks
from wmaudit.experiment.job import Job
from wmaudit.experiment.stretches import Stretches
from wmaudit.models.scorers import Unseen
from wmaudit.models.torch_state import guarding
from wmaudit.offline.worlds import WORLDS, Worlds
from wmaudit.planners.space import PlanSpace, trial_plans

_LEAST_STEPS, _MOST_STEPS, _MOST_HELD = 40, 100_000, 0.5  # more steps would hardly change a fit
_PIECE = 1000  # steps that stay together when a long log is thinned
_LEAST_RUNS, _STARTS = 8, 256  # with fewer episodes, cases begin anywhere along them
_LONGEST_EPISODE = 1000  # of a log. A longer run is taken for a plant that never stops
_MOST_CHOICES = 20  # whole numbers. More of them are taken for a measurement
_ROOM = 3.0  # times a number's logged range, that a world may go beyond it

AnyJob = TypeVar("AnyJob", bound=Job[Any])


@dataclass(frozen=True, eq=False)
class Opened:
    """All that the leading process knows of a log."""

    worlds: Worlds
    steps: Transitions
    is_held: Flags  # out of the learner's test fit
    is_marked: Flags  # by the user, as steps that the model was not trained on
    logged_steps: int
    action_names: list[str]
    remarks: list[str]
    has_rewards: bool
    has_box: bool  # the actions' limits were given


def on_log(job: AnyJob, *, searches: bool) -> tuple[AnyJob, Opened]:
    """Return the job with its log's worlds as the reference. `searches`: all actions come from its box."""
    log: Log = job.task.reference
    task, remarks, rng = job.task, list(log._remarks), seeds.generator(job.task.seed, 0, "worlds")
    if job.criteria.sequential:
        raise InputError("sequential saves real trials, and an audit against a log runs none. Leave it out.")
    steps, is_kept = _thinned(log._transitions, rng)
    is_marked, begins, last = Marks(*observations.take(log._marks, np.flatnonzero(is_kept)))
    before, after = flat(steps.before).astype(float), flat(steps.after).astype(float)
    example = observations.take(steps.before, 0)
    if len(before) < _LEAST_STEPS or before.shape[1] > MOST_NUMBERS:
        raise InputError(
            f"{log._name} has {count(len(before), 'usable step')} of {count(before.shape[1], 'number')}. To "
            f"be the reference, it needs {_LEAST_STEPS} steps or more, of up to {MOST_NUMBERS:,} numbers."
        )
    if task.feature_names:
        check_observations(log._name, before, log._names, [example], None, task.feature_names)
    actions = log._action_space or _implied_space(log, task.action_bounds, searches, remarks)
    steps = steps._replace(actions=fitted_actions(log._name, flat(steps.actions), log._action_names, actions))
    space = PlanSpace.declared_by(actions, job.search.horizon)
    if not (has_rewards := bool(np.isfinite(steps.rewards).any())):
        steps = steps._replace(rewards=_models_rewards(job, steps, space, log._name, remarks))
    is_held = is_marked if 0 < is_marked.mean() <= _MOST_HELD else _held_out(steps, is_marked)
    # Worlds that never ended would forgive every crash. So an ending that was left out comes a step early.
    paid = steps.rewards + (math.nan if log._reward else np.nan_to_num(last))
    learned = steps._replace(before=before, after=after, rewards=paid, ended=steps.ended | np.isfinite(last))
    firsts = np.flatnonzero(begins)
    is_episodic = len(firsts) >= _LEAST_RUNS
    firsts = rng.permutation(firsts) if is_episodic else rng.permutation(len(before))[:_STARTS]
    low, high = np.minimum(before, after).min(axis=0), np.maximum(before, after).max(axis=0)
    is_whole = ~np.any((before % 1 != 0) | (after % 1 != 0), axis=0) & (high - low < _MOST_CHOICES)
    room = _ROOM * (high - low) * ~is_whole
    worlds = Worlds(
        re.sub("^The log$", "the log", log._name),
        drawn(space, learned, is_held, WORLDS, rng),
        log._reward,
        actions,
        example,
        before[firsts],
        (low - room, high + room),
        is_whole,
        np.sqrt(np.square(after - before).mean(axis=0)),
    )
    if not (is_episodic or task.starts):
        remarks.append(f"The log shows under {_LEAST_RUNS} episodes, so cases begin at any of its states.")
    longest = int(np.diff(np.flatnonzero(log._marks.begins), prepend=0, append=len(is_kept)).max())
    task = task.but(reference=worlds, feature_names=task.feature_names or log._names)
    if not task.episode_steps:
        if not is_episodic or longest > _LONGEST_EPISODE:
            raise InputError(
                f"{log._name} does not show how long an episode is. Give episode_steps, or --episode-steps; "
                "in the policy audit, give a horizon."
            )
        task = task.but(episode_steps=longest)
    has_box = bool(log._action_space or task.action_bounds) or not space.is_continuous
    facts = is_marked, len(is_kept), log._action_names, remarks, has_rewards, has_box
    return replace(job, task=task), Opened(worlds, steps, is_held, *facts)


def _thinned(steps: Transitions, rng: np.random.Generator) -> tuple[Transitions, Flags]:
    pieces = np.cumsum(steps.ages % _PIECE == 0) - 1
    if len(pieces) <= _MOST_STEPS:
        return steps, np.ones(len(pieces), bool)
    is_kept = (rng.random(pieces[-1] + 1) < _MOST_STEPS / len(pieces))[pieces]
    runs = np.cumsum((steps.ages == 0) | ~np.roll(is_kept, 1)) - 1
    return steps._replace(runs=runs).taken(is_kept), is_kept


def _held_out(steps: Transitions, is_marked: Flags) -> Flags:
    """Hold out every fourth run or stretch, among the marked steps if there are any."""
    rows = np.flatnonzero(is_marked if is_marked.any() else ~is_marked)
    runs = np.unique(steps.runs[rows], return_inverse=True)[1]
    groups = runs if runs.max() + 1 >= _LEAST_RUNS else np.arange(len(rows)) * _LEAST_RUNS // len(rows)
    return np.isin(np.arange(len(is_marked)), rows[groups % 4 == 1])


def _implied_space(log: Log, bounds: Any, searches: bool, remarks: list[str]) -> spaces.Space[Any]:
    actions = log._transitions.actions
    values, shape = flat(actions), actions.shape[1:]
    low, high = values.min(axis=0), values.max(axis=0)
    if bounds is not None:
        box = PlanSpace.declared_by(spaces.Box(-np.inf, np.inf, shape, float), 1).searched(bounds)
        return spaces.Box(
            np.minimum(box.low, low.reshape(shape)), np.maximum(box.high, high.reshape(shape)), dtype=float
        )
    if low.size == 1 and not np.any(values % 1) and low[0] == 0 and 0 < high[0] < _MOST_CHOICES:
        remarks.append(
            f"No action space was given, so the actions are taken as the choices 0 to {high[0]:g}."
        )
        return spaces.Discrete(int(high[0]) + 1)
    if not searches:
        raise InputError(
            f"{log._name} does not say which actions are allowed, and to clip your own code's to the logged "
            "ones would hide where it leaves the log. Give Log(..., action_space=), or --action-bounds."
        )
    remarks.append("No action space was given, so plans keep to the logged range of the actions.")
    return spaces.Box(low.reshape(shape).astype(float), high.reshape(shape).astype(float), dtype=float)


def _models_rewards(
    job: Job[Any], steps: Transitions, space: PlanSpace, name: str, remarks: list[str]
) -> Floats:
    """Return what the model pays for each logged step."""
    start, rng = Start([observations.take(steps.before, 0)]), seeds.generator(job.task.seed, 0, "rewards")
    plans = trial_plans(space.searched(space.bounds_for_trials()), 0)
    with guarding() as loan, ExitStack() as stack:
        model = loan.tried(lambda: scorer_of(job.model, 1.0, start, plans, stack)).without_value()
        if isinstance(model, Unseen) or not (model.has_unit and model.shows_rewards):
            raise InputError(
                f"{name} has no rewards, and no model here predicts them step by step. Give reward=, or "
                "--reward: a column, or fn(obs, action, next_obs)."
            )
        rows = rng.permutation(len(steps.runs))[: 500 if model.filters else 20_000]
        single, rewards = Stretches(steps, rows, 1), np.full(len(steps.runs), np.nan)
        rewards[rows] = model.score_each(single.starts(model.filters), single.plans[:, None], rng)[:, 0]
    remarks.append(
        f"The log has no rewards, so those of the model {job.label or model.name} stand in, untested."
    )
    return rewards
