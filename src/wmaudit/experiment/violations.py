"""An episode's constraints: their real values, and what the plans in force predicted for them."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.experiment.experiment import Experiment
from wmaudit.judge.outcomes import Episode
from wmaudit.judge.safety import EXCESS, IS_REWARD, PREDICTED
from wmaudit.models.constraints import COST, Constraints
from wmaudit.models.scorers import Scorer, Unpredicted
from wmaudit.simulators.episodes import Trajectory

NEEDED = "needed margin "  # before a constraint's name: the one with which this episode would have kept it
_PLOTTED_STEPS = 120

Decided = Sequence[tuple[int, Array]]  # each plan, with the step at which it was made


def note_real(
    episode: Episode, experiment: Experiment, run: Trajectory, actions: Sequence[Array] | Array
) -> dict[str, Floats]:
    """Add each constraint's real values to the episode, and return them."""
    real = experiment.limits.of(run, actions)
    for name, values in real.items():
        steps = _plotted(values)
        episode.signals[EXCESS + name] = float(values.max())
        episode.trace[EXCESS + name] = np.array([steps + 1, values[steps]])
    if (
        COST in real
        and not experiment.limits.constraints.functions.get(COST)
        and experiment.limits.is_reward(run)
    ):
        episode.signals[IS_REWARD] = 1.0
    return real


def note_predicted(episode: Episode, name: str, predicted: Floats, largest: float) -> None:
    """Add the predictions for the episode's steps, and the one that says whether the model expected any."""
    episode.signals[PREDICTED + name] = largest
    if (real := episode.trace.get(EXCESS + name)) is not None:
        episode.trace[PREDICTED + name] = predicted.take(real[0].astype(int) - 1, mode="clip")


def note_plans(
    episode: Episode,
    experiment: Experiment,
    real: dict[str, Floats],
    model: Scorer,
    history: Start,
    decided: Decided,
    planned: Constraints,
) -> None:
    """Add what the model made of the plans.

    Predictions count up to the first real violation, with all of the plan then in force. From a state that
    is already past a limit, even the worst model expects to stay there.
    """
    limits, firsts = experiment.limits, np.array([step for step, _ in decided])
    for name, values in real.items():
        with suppress(Unpredicted):
            plans = _predicted(experiment, model, limits.with_cost.only([name]), history, decided)
            taken = np.concatenate([*map(np.resize, plans, np.diff(firsts, append=len(values)))])
            until = np.searchsorted(firsts, np.argmax(values > 0), "right") - 1
            counted = np.append(taken[: firsts[until]], plans[until]) if values.max() > 0 else taken
            taken = limits.in_all(name, taken)
            note_predicted(episode, name, taken, float(limits.in_all(name, counted).max()))
            # Where a plan kept further from the limit than it had to, a smaller margin may bring it nearer.
            margin = planned.margins.get(name, 0.0)
            with np.errstate(invalid="ignore"):
                needed = np.where(values > 0, values + margin, values - np.maximum(taken, -margin))
            episode.signals[NEEDED + name] = float(np.nan_to_num(needed.max()))


def _predicted(
    experiment: Experiment, model: Scorer, constraint: Constraints, history: Start, decided: Decided
) -> list[Floats]:
    before, found = len(history.origin.prefix), list[Floats]()
    rng, together = experiment.rng(history.origin.number, "constraints"), experiment.model.batches_starts
    for _, alike in groupby(decided, lambda decision: len(decision[1]) if together else decision[0]):
        steps, plans = zip(*alike, strict=True)
        starts = [history.after(before + step) for step in steps]
        found += list(model.under(constraint, starts, np.array(plans)[:, None], rng)[1][:, 0, :, 0])
    return found


def _plotted(values: Floats) -> Array:
    """Return the steps to plot: of a long episode, the worst of each stretch."""
    stretches = np.array_split(np.arange(len(values)), min(len(values), _PLOTTED_STEPS))
    return np.array([steps[values[steps].argmax()] for steps in stretches])
