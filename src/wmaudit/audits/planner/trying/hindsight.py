"""Is a rival really better, or did it only suit a part of the start that no model could see?

Each is tried again on a twin of its start. There it was chosen without the real returns, and counts with
its sign, so that a model which knows all that can be known is never behind on average.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from wmaudit.audits.planner.contest import Contest
from wmaudit.audits.planner.evidence import Evidence
from wmaudit.audits.planner.follow_ups import CASES, Hindsight
from wmaudit.audits.planner.margins import Margins
from wmaudit.audits.planner.records import Bout, Duel
from wmaudit.audits.planner.trying.recalling import finals_by_case
from wmaudit.core import observations
from wmaudit.core.arrays import Floats
from wmaudit.core.cases import Case
from wmaudit.experiment.error_rates import further_cases
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
from wmaudit.experiment.twins import NEAR, distances, fresh_resets, seen_at
from wmaudit.stats.intervals import ALPHA, estimate

_TWINS = 32
_LEAST_NEAR = 8
_POOL = (256, 1024)  # resets to find them among, at the least and the most
_TAIL = ALPHA / 5


def on_twins(session: Session[list[Experiment]], evidence: Evidence, planner: int, where: str) -> Hindsight:
    experiment, cases = session.bench.parts[planner], len(evidence.measured)
    found = (
        [finals.doubted for finals in finals_by_case(session, evidence, planner).values()]
        if where == CASES
        else evidence.follow_up.bouts(where)
    )
    bouts = [bout for bout in found if bout and 0 < bout.duel.reference_margin < math.inf]
    if not bouts:
        return Hindsight(estimate(np.ones(2)), estimate(np.ones(2)), True)  # no rival owes anything to it
    leads = np.array([bout.duel.reference_margin for bout in bouts])
    may_be_rare = leads[[bout.duel.underrates_rival for bout in bouts]].sum() > leads.sum() / 2
    count = max(_TWINS, further_cases(cases) * (may_be_rare and experiment.model.has_unit))
    # In proportion to their leads, so that the mean of the ratios is the ratio of the totals.
    picks = np.searchsorted(leads.cumsum(), (np.arange(count) + 0.5) / count * leads.sum())
    pool = fresh_resets(experiment, int(np.clip(max(16 * cases, 4 * count), *_POOL)))
    resets = seen_at(experiment, pool)
    items = _paired(experiment, [bouts[pick] for pick in picks], pool, resets)
    done = session.each("Ruling out hindsight", partial(_again, planner), items).results
    places = [place for place, result in done.items() if result]
    if not places:
        return Hindsight(estimate(np.zeros(0)), estimate(np.zeros(0)), False)
    duels, own, twins = zip(*(done[place] for place in places), strict=True)
    is_near = np.diagonal(distances(experiment, np.array(own), np.vstack([twins, resets]))) < NEAR
    kept = is_near if is_near.sum() >= _LEAST_NEAR else np.ones_like(is_near)
    margins = Margins.of(duels, evidence.inference.scale, 1 / leads[picks[places]])
    unforeseen = margins.unforeseen if experiment.model.has_unit else margins.reference * (margins.model > 0)
    lead, error = (estimate(values[kept], tail=_TAIL) for values in (margins.reference, unforeseen))
    return Hindsight(lead, error, bool(is_near[kept].all()))


def _paired(
    experiment: Experiment, bouts: list[Bout], pool: list[Case], resets: Floats
) -> list[tuple[Bout, Case]]:
    """Each with the nearest reset that is still free, followed by the same actions and noise."""
    own = seen_at(experiment, [Case(bout.origin.seed) for bout in bouts])
    apart, items = distances(experiment, own, resets), []
    for bout, row in zip(bouts, apart, strict=True):
        twin = pool[nearest := int(row.argmin())]
        apart[:, nearest] = math.inf
        items.append((bout, replace(twin, prefix=bout.origin.prefix, noise=bout.origin.noise)))
    return items


def _again(
    planner: int, bench: Bench[list[Experiment]], place: int, _: Pieces, item: tuple[Bout, Case]
) -> tuple[Duel, Floats, Floats] | None:
    """The duel, and the features at both starts. None if the twin's episode ends before it gets there."""
    experiment, (bout, twin) = bench.parts[planner], item
    (own,) = seen_at(experiment, [bout.origin])
    contest = Contest(experiment, twin)
    if len(contest.start.observations) <= len(twin.prefix):
        return None
    contest.enter(np.array([bout.favourite, bout.rival]))
    return contest.duel(0, 1), own, experiment.features.of(observations.tile(contest.start.observation, 1))[0]
