"""Each part of a model, tested along one of the agent's real episodes.

The model scores the actions that were really taken. Its parts then give way to what happened, one after
another, and each is charged with the change in that score.
"""

import math
from dataclasses import dataclass

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.returns import total_return
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.promises import followed
from wmaudit.models.stepping import Stepping
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

PARTS = ("dynamics", "reward", "ending", "value")

_MOST_STEPS = 256  # the last of an episode


@dataclass(frozen=True)
class Along:
    errors: dict[str, Floats]  # by part: what it adds to the score of a plan from each step
    agreement: float  # Spearman's, of the value with the return that followed
    value_holds_endings: bool = False  # as MuZero's does, whose steps never end


def stepping_of(experiment: Experiment) -> Stepping | None:
    """An ensemble is tested by its mean step. A history that cannot be copied would take too long."""
    stepping = experiment.model.stepping or (experiment.step_model and experiment.step_model.stepping)
    if not (stepping and experiment.model.has_unit) or (
        stepping.dynamics.filter and not stepping.dynamics.filter.splits
    ):
        return None
    return stepping


def episode_of(experiment: Experiment, case: int, actions: Array, steps: int) -> Trajectory:
    noise = experiment.own_noise(case, "episode noise")
    episode = experiment.reference.begin(experiment.case(case), steps, {} if noise is None else {0: noise})
    return episode.take(actions.copy()).trajectory()


def agreement_of(run: Trajectory, values: Floats, discount: float) -> float:
    """Rank the values against what followed. Unless the episode ends, that is alike from every step."""
    if not run.terminated.any():
        return math.nan
    return summaries.rank_correlation(values, followed(run, values, discount)[0])


@np.errstate(over="ignore", invalid="ignore")
def tested(experiment: Experiment, case: int, actions: Array, steps: int) -> Along:
    stepping, search = stepping_of(experiment), experiment.search
    assert stepping
    run, horizon, discount = episode_of(experiment, case, actions, steps), search.horizon, search.discount
    first, has_ended = max(run.steps - _MOST_STEPS, 0), bool(run.terminated.any())
    size, rng = run.steps - first, experiment.rng(case, "parts")
    ahead = np.arange(size)[:, None] + np.arange(horizon)
    plans = np.concatenate([actions[first : run.steps], experiment.baseline])[ahead]
    with stepping.begun(_starts(experiment, stepping, case, run, actions)[first:], rng) as cursor:
        nodes = [cursor.root]
        for t in range(horizon):
            nodes.append(cursor.after(nodes[-1].state, plans[:, t]))
    rewards, ends, values = (
        np.column_stack([getattr(node, name) for node in nodes[1:]])
        for name in ("rewards", "ended", "values")
    )

    def grounded(imagined: Array) -> Array:
        """Take a step from each real state and, past the episode's end, the model's own continuation."""
        return np.asarray(np.concatenate([imagined[:-1, 0], imagined[-1]])[ahead])

    def score(paid: Floats, ended: Flags, last: Floats) -> Floats:
        return np.asarray(
            total_return(paid, ended, discount) + np.where(ended.any(axis=1), 0.0, discount**horizon * last)
        )

    real_ends = (ahead >= size - 1) & has_ended
    own = np.concatenate([np.full(first, np.nan), cursor.root.values])
    realised, counts = followed(run, own, discount)
    real_rewards = np.append(run.rewards[first : run.steps], np.zeros(horizon))
    at_real = np.concatenate([cursor.root.values, values[-1]])[ahead[:, -1] + 1]
    scores = [
        score(rewards, ends, values[:, -1]),
        score(grounded(rewards), grounded(ends), at_real),
        score(grounded(rewards), real_ends, at_real),
        score(real_rewards[ahead], real_ends, at_real),
    ]
    kept = has_ended | (ahead[:, -1] + 1 < size)  # no plan passes the time limit
    errors = dict(zip(("dynamics", "ending", "reward"), -np.diff(scores, axis=0)[:, kept], strict=True))
    if not experiment.model.has_value:
        return Along(errors, math.nan)
    errors["value"] = discount**horizon * (own - realised)[np.isfinite(own) if has_ended else counts]
    return Along(errors, agreement_of(run, own, discount), not cursor.predicts_endings)


def _starts(
    experiment: Experiment, stepping: Stepping, case: int, run: Trajectory, actions: Array
) -> list[Start]:
    """Return a start for each step. A recurrent model's state moves on from each to the next."""
    if not (following := stepping.dynamics.filter):
        return [Start([seen]) for seen in run.observations[:-1]]
    live, starts = experiment.start(case), []
    live.is_live = True
    with stepping.dynamics.framework.session(
        experiment.rng(case, "parts' history"), stepping.dynamics.takes_noise
    ) as noise:
        for action, seen in zip(actions, run.observations[1:], strict=False):
            own, noise = stepping.dynamics.framework.split(noise)
            following.states([live], np.zeros(1, int), own)
            starts.append(live.frozen())
            live.actions.append(action)
            live.observations.append(observations.copy(seen))
    return starts
