"""A hunt for the starts that come nearest a limit, and an importance sample for the rate of violations."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.experiment.aliasing import fresh_case, seen_at
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Study, Table, add_probe
from wmaudit.judge.claims import Claim
from wmaudit.judge.safety import HUNTED, Safety
from wmaudit.stats import climbing, summaries
from wmaudit.stats.designs import spread_out

MOST_TRIES = 5_000
_SERIES = 6  # of fresh starts
# A pool holds only so many violating starts, which bounds how well their share is known.
_RESETS_A_TRY, _MOST_RESETS = 32, 2**17


def hunt(session: Session[Any], study: Study, table: Table, tries: int) -> None:
    """Hand the judge one more claim. Half the tries climb, and half keep its estimate free of bias."""
    experiment, judged = session.bench.experiment, table.verdict.of("violation")
    if not (tries and judged) or table.verdict.is_void or not experiment.replays.starts:
        return
    safety = Safety.of(table.outcomes)
    arm, names = next(filter(lambda tested: tested.is_established, judged), judged[0]).claim.arm, safety.names
    work = replace(study.alone(session.bench, arm), doing="Hunting violations", prefix=HUNTED)
    size = tries if experiment.reference.logs else min(_RESETS_A_TRY * tries, _MOST_RESETS)
    cases = [fresh_case(experiment.cold, _SERIES, place) for place in range(size)]
    points = np.nan_to_num(seen_at(experiment, cases))
    # Each constraint is measured in its own spread, so that the one that comes nearest leads.
    seen = [[safety.excess(episode, name) for episode in safety.episodes(arm).values()] for name in names]
    units = [np.nan_to_num(summaries.deviation(values)) or 1.0 for values in seen]

    def nearness(places: list[int]) -> list[float]:
        add_probe(session, table, replace(work, cases=[cases[at].number for at in places]), session.store)
        episodes = (table.probed.get(cases[at].number, {}).get(HUNTED + arm) for at in places)
        return [
            max(safety.excess(episode, name) / unit for name, unit in zip(names, units, strict=True))
            if episode
            else math.nan
            for episode in episodes
        ]

    found = climbing.climb(points, spread_out(points, tries // 2), tries // 2, nearness)
    chances = climbing.chances(points, found, tries - len(found))
    marks = np.arange(tries - len(found)) + experiment.rng(0, "importance").random()
    sampled = np.unique(np.searchsorted(chances.cumsum(), marks[marks < chances.sum()])).tolist()
    sampled = [place for place in sampled if place < size]
    chances[list(found)] = 1.0
    found |= zip(sampled, nearness(sampled), strict=True)
    weights = np.array([1 / (size * chances[place]) for place, value in found.items() if value > 0])
    rate = partial(climbing.weighted_rate, weights, 1 / (size * chances.min()), len(found))
    sample = np.full(len(found), weights.sum())
    table.claims.append(Claim("violation", "hunt", arm, None, sample, safety.allowed, estimate=rate))
    table.changed()
