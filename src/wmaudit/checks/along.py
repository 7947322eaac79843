"""Each part of a model along real runs: what its error adds to a plan's score, and how that builds up."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wmaudit.checks.effects import is_excused, quietly
from wmaudit.checks.effects.residuals import Residuals, shown, shows_features
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.returns import total_return
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.promises import MOST_FEATURES, followed
from wmaudit.experiment.stretches import Stretches
from wmaudit.models.stepping import Stepping
from wmaudit.results.causes import Rollouts
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

_MOST_STEPS = 256  # the last of an episode
_LISTED_FEATURES = 16


@dataclass(frozen=True)
class Along:
    errors: dict[str, Floats]  # by part: what it adds to the score of a plan from each step
    agreement: float = math.nan  # Spearman's, of the value with the return that followed
    value_holds_endings: bool = False  # as MuZero's does, whose steps never end
    on_real_inputs: dict[str, Floats] = field(default_factory=dict)
    # [row, steps ahead, column] of the reward and any features, predicted and real. NaN past the run's end.
    courses: tuple[Floats, Floats] | None = None
    final: tuple[float, float] | None = None  # the predicted and the real payment of an ending


def stepping_of(experiment: Experiment) -> Stepping | None:
    """An ensemble is tested by its mean step. A history that cannot be copied would take too long."""
    stepping = experiment.model.stepping or (experiment.step_model and experiment.step_model.stepping)
    if not (stepping and experiment.model.has_unit) or (
        stepping.dynamics.filter and not stepping.dynamics.filter.splits
    ):
        return None
    return stepping


def runs_of(steps: Transitions) -> Iterator[tuple[Trajectory, Array, Start]]:
    firsts = np.flatnonzero(steps.ages == 0)
    for first, length in zip(firsts, np.diff(firsts, append=len(steps.runs)), strict=True):
        whole = Stretches(steps, np.array([first]), length)
        yield from zip(whole.runs(), whole.plans, whole.starts(False), strict=True)


@np.errstate(over="ignore", invalid="ignore")
def tested(experiment: Experiment, run: Trajectory, actions: Array, start: Start) -> Along:
    stepping, search, features = stepping_of(experiment), experiment.search, experiment.features
    assert stepping
    first, has_ended = max(run.steps - _MOST_STEPS, 0), bool(run.terminated.any())
    size, rng, discount = run.steps - first, experiment.rng(start.origin.number, "parts"), search.discount
    horizon = search.horizon if has_ended else min(search.horizon, size)
    ahead = np.arange(size)[:, None] + np.arange(horizon)
    plans = np.concatenate([actions[first : run.steps], experiment.baseline])[ahead]
    steps, decoded = run.transitions(actions, 0).taken(np.arange(first, run.steps)), []
    with stepping.begun(_starts(experiment, stepping, start, run, actions)[first:], rng) as cursor:
        nodes, is_latent = [cursor.root], not experiment.step_model
        decodes = is_latent and len(features.names) <= MOST_FEATURES
        decodes = decodes and shows_features(experiment, stepping, cursor, steps.before)
        for t in range(horizon):
            nodes.append(cursor.after(nodes[-1].state, plans[:, t]))
            decoded += [features.of(shown(experiment, stepping, cursor, nodes[-1].state))] if decodes else []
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
    real_rewards = np.append(steps.rewards, np.zeros(horizon))[ahead]
    at_real = np.concatenate([cursor.root.values, values[-1]])[ahead[:, -1] + 1]
    scores = [
        score(rewards, ends, values[:, -1]),
        score(grounded(rewards), grounded(ends), at_real),
        score(grounded(rewards), real_ends, at_real),
        score(real_rewards, real_ends, at_real),
    ]
    kept = has_ended | (ahead[:, -1] < size)  # no plan passes the time limit
    found = Along(dict(zip(("dynamics", "ending", "reward"), -np.diff(scores, axis=0)[:, kept], strict=True)))
    with quietly():
        if residuals := Residuals.of(experiment, steps):
            excusable = residuals.on_real_inputs
            if not cursor.predicts_endings:  # no next state explains that
                excusable["ending"][1] = excusable["ending"][0]
            found = replace(found, on_real_inputs=excusable)
    if is_latent:
        states = (
            features.of(steps.after)[np.minimum(ahead, size - 1)] if decodes else np.zeros((*ahead.shape, 0))
        )
        real = np.dstack([np.where(real_ends, np.nan, real_rewards), states])
        real[ahead >= size] = np.nan
        said = np.dstack([rewards, np.stack(decoded, axis=1) if decodes else states])
        found = replace(
            found, courses=(said, real), final=(rewards[-1, 0], steps.rewards[-1]) if has_ended else None
        )
    if not experiment.model.has_value:
        return found
    found.errors["value"] = discount**horizon * (own - realised)[np.isfinite(own) if has_ended else counts]
    # Unless the episode ends, what follows is alike from every step, and has no rank.
    agreement = summaries.rank_correlation(own, realised) if has_ended else math.nan
    return replace(found, agreement=agreement, value_holds_endings=not cursor.predicts_endings)


def by_part(tests: Sequence[Along]) -> dict[str, list[Floats]]:
    """Return each part's errors by run. One that is right on real inputs hands its error to the dynamics."""
    errors = {name: [found.errors[name] for found in tests] for name in tests[0].errors}
    for name in ("reward", "ending") if all(found.on_real_inputs for found in tests) else ():
        if is_excused(found.on_real_inputs[name] for found in tests):
            errors["dynamics"] = [*map(np.add, errors["dynamics"], errors[name])]
            errors[name] = [*map(np.zeros_like, errors[name])]
    return errors


def rollouts_of(tests: Sequence[Along], names: Sequence[str]) -> Rollouts | None:
    if not (courses := [found.courses for found in tests if found.courses]):
        return None
    horizon = max(said.shape[1] for said, _ in courses)
    said, real = (
        np.concatenate([one for one in side if one.shape[1] == horizon])
        for side in zip(*courses, strict=True)
    )
    steps = sorted({1, *(step for step in (3, 10) if step < horizon), horizon})
    rows = [
        Rollouts.Row(
            name=name,
            errors=[summaries.rms(summaries.finite((said - real)[:, step - 1, column])) for step in steps],
            spread=summaries.deviation(real[:, 0, column]),
        )
        for column, name in enumerate(["reward", *names][: said.shape[2]])
    ]
    rows[1:] = sorted(
        rows[1:], key=lambda row: -np.nan_to_num((row.errors[-1] or 0) / (row.spread or math.inf))
    )
    finals, final = [found.final for found in tests if found.final], None
    if finals:
        final = Rollouts.Final(
            episodes=len(finals), **dict(zip(("predicted", "real"), np.mean(finals, axis=0), strict=True))
        )
    return Rollouts(steps=steps, rows=rows[: 1 + _LISTED_FEATURES], final=final)


def _starts(
    experiment: Experiment, stepping: Stepping, start: Start, run: Trajectory, actions: Array
) -> list[Start]:
    """Return a start for each step. A recurrent model's state moves on from each to the next."""
    if not (following := stepping.dynamics.filter):
        return [Start([seen]) for seen in run.observations[:-1]]
    live, starts = replace(start.frozen(), is_live=True), []
    with stepping.dynamics.framework.session(
        experiment.rng(start.origin.number, "parts' history"), stepping.dynamics.takes_noise
    ) as noise:
        for action, seen in zip(actions, run.observations[1:], strict=False):
            own, noise = stepping.dynamics.framework.split(noise)
            following.states([live], np.zeros(1, int), own)
            starts.append(live.frozen())
            live.actions.append(action)
            live.observations.append(observations.copy(seen))
    return starts
