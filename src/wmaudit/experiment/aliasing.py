"""Aliased starts: those that look the same. Whatever differs between them, no model could have known."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Floats
from wmaudit.core.cases import Case
from wmaudit.core.errors import UserCodeError
from wmaudit.experiment.experiment import Experiment
from wmaudit.planners.shooting import constant_plans, held_plans
from wmaudit.stats import summaries

NEAR = 0.15  # of the typical distance between two starts

_FIRST = 2**32  # of the numbers of fresh starts, far past any case's
_APART = 2**24  # between series
# The nearest tenth of 256 pairs. Fewer pairs would be nearer, and their returns would show less.
_POOL, _PAIRS = 512, 24
_MOST_STEPS = 200
_SMOOTH = 0.2  # of the difference between unlike starts, which aliased ones may show without any hidden cause


def fresh_case(experiment: Experiment, series: int, place: int) -> Case:
    """Return a start that no case of the audit has, nor any other series."""
    return experiment.case(_FIRST + series * _APART + place)


def fresh_resets(experiment: Experiment, count: int) -> list[Case]:
    """Return fresh cases that begin at a reset, even if the audit's begin inside logged episodes."""
    cases = [fresh_case(experiment, 0, place) for place in range(count)]
    if experiment.reference.logs:
        return [Case(experiment.seed(case.number, "start"), case.number) for case in cases]
    return cases


def seen_at(experiment: Experiment, cases: Sequence[Case]) -> Floats:
    """Return the first observations as [case, feature]. A start that raises has NaN."""
    rows = np.full((len(cases), len(experiment.features.names)), math.nan)
    for row, case in enumerate(cases):
        with suppress(UserCodeError):
            first = experiment.reference.start(case).observation
            rows[row] = experiment.features.of(observations.tile(first, 1))[0]
    return rows


def distances(experiment: Experiment, these: Floats, those: Floats) -> Floats:
    """Return distances [this, that], in units of the typical one. A start with NaN is infinitely far."""
    scale = np.nan_to_num([summaries.deviation(column) for column in np.vstack([these, those]).T])
    varies = scale > 0
    scale = np.where(experiment.features.is_label, 0.5, scale)[varies] * math.sqrt(2 * varies.sum())
    found = [
        np.linalg.norm(experiment.features.difference(row, those)[:, varies] / scale, axis=1) for row in these
    ]
    is_lost = np.isnan(these).any(axis=1, keepdims=True) | np.isnan(those).any(axis=1)
    return np.where(is_lost, math.inf, found)


def hides_state(experiment: Experiment, steps: int) -> bool:
    """Whether aliased starts are seen to earn different returns for the same actions and noise.

    With many features no two starts are near, and then nothing is seen.
    """
    if experiment.reference.shows_state:
        return False
    cases = fresh_resets(experiment, _POOL)
    first, second = np.split(seen_at(experiment, cases), 2)
    apart = distances(experiment, first, second)
    # Among equally near ones, each takes the next along, so that identical starts do not share a partner.
    partners = [(row + int(np.roll(gaps, -row).argmin())) % len(gaps) for row, gaps in enumerate(apart)]
    nearest = apart[np.arange(len(apart)), partners]
    rows = np.argsort(nearest, kind="stable")[:_PAIRS]
    if not (nearness := float(nearest[rows].mean())) < NEAR:
        return False
    space = replace(experiment.space.within(experiment.declared), horizon=min(steps, _MOST_STEPS))
    rng = experiment.rng(0, "twin plans")
    plans = [*constant_plans(space, rng, 2), *held_plans(space, rng, 2)]

    def earned(places: Sequence[int]) -> Floats:
        runs = ([experiment.reference.run(cases[place], plan, {0: 0}) for plan in plans] for place in places)
        return np.array([[*map(experiment.outcome, own)] for own in runs])

    try:
        ours, theirs = earned(rows.tolist()), earned([len(first) + partners[row] for row in rows])
    except UserCodeError:
        return False
    among_aliased, among_others = (
        summaries.rms(ours - other) for other in (theirs, np.roll(theirs, 1, axis=0))
    )
    among_plans = summaries.rms([summaries.deviation(row) for row in ours])
    return among_aliased > max(max(_SMOOTH, 2 * math.sqrt(nearness)) * among_others, 0.05 * among_plans)
