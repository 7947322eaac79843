"""Margins from a constraint: wide while a model is learned, and then the least that its errors call for."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import Record
from wmaudit.experiment.violations import NEEDED
from wmaudit.models.constraints import Constraints

# Of the allowed share, to aim at. At the share itself, no number of cases could confirm it.
_AIM = 0.2
_IF_NONE_ALLOWED = 1e-4
_ROUNDING = 1e-6  # of the distance from a start to the limit


def distances(experiment: Experiment, constraints: Constraints) -> Floats:
    """Return how far inside each limit an episode starts."""
    return np.asarray(
        -constraints.at(experiment.cold.start(0).observation, experiment.baseline[0]).clip(None, 0)
    )


def cautious(
    experiment: Experiment, constraints: Constraints, fits: int, last: Iterable[Record]
) -> Constraints:
    """Keep as far from each limit as the start is. Each fit halves that, unless the last episodes forbid."""
    needed = _needed(constraints, last).max(axis=1, initial=0.0)
    return _with(constraints, np.maximum(distances(experiment, constraints) / 2**fits, 1.5 * needed))


def least(experiment: Experiment, constraints: Constraints, records: Iterable[Record]) -> Constraints:
    """Return the margins that all but a small share of episodes need at most.

    A few episodes do not reach that quantile, so an exponential tail is fitted to their top third.
    """
    needed = np.sort(_needed(constraints, records), axis=1)
    share = _AIM * experiment.criteria.max_violations / len(needed) or _IF_NONE_ALLOWED
    top = needed[:, -(needed.shape[1] // 3 + 1) :]
    scale = (top[:, 1:] - top[:, :1]).sum(axis=1) / max(top.shape[1] - 1, 1)
    margins = np.maximum(top[:, 0] + scale * math.log(max(1 / (3 * share), 1)), top[:, -1])
    return _with(
        constraints, np.where(margins > 0, margins + _ROUNDING * distances(experiment, constraints), 0)
    )


def _needed(constraints: Constraints, records: Iterable[Record]) -> Floats:
    """Return [constraint, episode]. An episode that went to NaN says nothing of a distance."""
    episodes = [episode for record in records for episode in record.episodes.values()]
    needed = np.array(
        [[own.signals.get(NEEDED + name, 0.0) for own in episodes] for name in constraints.names]
    )
    return np.where(np.abs(needed) < 1e300, needed, 0.0)


def _with(constraints: Constraints, margins: Floats) -> Constraints:
    return replace(constraints, margins=dict(zip(constraints.names, margins.tolist(), strict=True)))
