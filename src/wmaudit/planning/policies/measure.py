"""One policy on every case, on both sides, into a plain record."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.policies.actors import Actor
from wmaudit.planning.policies.episodes import World

_MOST_ROWS = 256
_MOST_NUMBERS = 2**22  # of a batch's observations, or of its rewards
_MARKS = 50


@dataclass(frozen=True)
class PolicyRecord:
    """The first arrays have an entry for each case."""

    name: str
    predicted: Floats
    executed: Floats
    terminal_value: Floats
    steps: Array  # taken in the reference
    clipped: int
    passed_time_limit: bool
    marks: Array  # step counts, at which the next two hold the mean return so far
    predicted_so_far: Floats
    executed_so_far: Floats


def measure(
    experiment: Experiment,
    actor: Actor,
    world: World,
    steps: int,
    *,
    batched: bool,
    advance: Callable[[], None],
) -> PolicyRecord:
    """All policies meet the same starts and the same noise, so that luck cancels between them."""
    cases, discount = experiment.settings.cases, experiment.settings.discount
    numbers = max(steps, sum(part.size for _, part in observations.named_arrays(experiment.start(0))))
    rows = max(1, min(_MOST_ROWS, _MOST_NUMBERS // numbers)) if batched else 1
    marks = np.unique(np.linspace(1, steps, _MARKS).round().astype(int))
    marks[-1] = steps
    so_far = np.zeros((2, cases, len(marks)))
    values, taken = np.zeros(cases), np.zeros(cases, dtype=int)
    clipped, passed_time_limit = 0, False

    def at_marks(earned: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(earned.cumsum(axis=-1)[..., marks - 1])

    for first in range(0, cases, rows):
        batch = range(first, min(first + rows, cases))
        starts = [experiment.start(case) for case in batch]
        earned, values[batch] = world.predicted(
            actor, starts, experiment.seed(first, "start"), steps, discount, partial(experiment.rng, first)
        )
        so_far[0, batch] = at_marks(earned)
        for case in batch:
            episode = world.executed(
                actor,
                experiment.reference,
                experiment.seed(case, "start"),
                experiment.seed(case, "episode noise"),
                steps,
                discount,
                partial(experiment.rng, case),
            )
            so_far[1, case], taken[case] = at_marks(episode.earned), episode.steps
            clipped += episode.clipped
            passed_time_limit |= episode.passed_time_limit
            advance()
    usable = so_far[:, np.isfinite(so_far).all(axis=(0, 2))]
    means = (usable / usable.shape[1]).sum(axis=1) if usable.size else np.full((2, len(marks)), np.nan)
    predicted, executed = so_far[..., -1].copy()
    return PolicyRecord(
        actor.name, predicted, executed, values, taken, clipped, passed_time_limit, marks, means[0], means[1]
    )
