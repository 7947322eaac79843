"""What each side does on a few fixed plans. It shows changes that code does not, such as in a file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Floats
from wmaudit.experiment.experiment import Experiment, trial_space
from wmaudit.experiment.randomness import differ
from wmaudit.planners.space import PlanSpace

_SCORED = 32
_EXECUTED = 4
_LARGE = 1e30


@dataclass(frozen=True)
class Behaviour:
    """A side that does not repeat itself has None."""

    model: list[float] | None
    reference: list[float] | None

    def other_side(self, other: Behaviour, *, loosely: bool = False) -> str | None:
        """`loosely` allows for another machine's rounding, grown along a rollout."""
        for side in ("reference", "model"):
            ours, theirs = getattr(self, side), getattr(other, side)
            if ours and theirs and _apart(np.array(ours), np.array(theirs), loosely):
                return side
        return None


def behaviour_of(experiment: Experiment) -> Behaviour:
    experiment = experiment.cold
    space, start = experiment.space.within(experiment.declared), experiment.start(0)
    plans = space.sample(experiment.rng(0, "behaviour"), _SCORED)
    scores, again = (experiment.model.score(start, plans, experiment.rng(0, "behaviour noise")) for _ in "12")
    replays = experiment.replays
    return Behaviour(
        _finite(scores) if replays.starts and not differ(scores, again) else None,
        _finite(_executed(experiment, space)) if replays.runs else None,
    )


def _executed(experiment: Experiment, space: PlanSpace) -> Floats:
    short = trial_space(space).sample(experiment.rng(0, "behaviour"), _EXECUTED)
    runs = [experiment.reference.run(experiment.case(0), plan, {0: 0}) for plan in short]
    ends = experiment.features.of(observations.stack([run.observations[-1] for run in runs]))
    return np.array([[run.total(1.0) for run in runs], np.abs(ends).sum(axis=1)]).ravel()


def _finite(values: Floats) -> list[float]:
    return list(map(float, np.nan_to_num(values.astype(float), nan=-_LARGE).clip(-_LARGE, _LARGE)))


def _apart(ours: Floats, theirs: Floats, loosely: bool) -> bool:
    if ours.shape != theirs.shape:
        return True
    off = np.abs(ours - theirs) / (np.abs(ours) + np.median(np.abs(ours)) + 1e-12)
    return bool(np.median(off) > 1e-3 if loosely else np.median(off) > 1e-6 or off.max() > 1e-3)
