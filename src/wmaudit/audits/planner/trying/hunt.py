"""A search over starts and warm-ups for large inversions. Resets cost no steps, so it picks among many."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wmaudit.audits.planner.contest import Contest
from wmaudit.audits.planner.evidence import Evidence
from wmaudit.audits.planner.follow_ups import Condition, Hunt, Quarry, Region
from wmaudit.audits.planner.records import Bout, Duel
from wmaudit.audits.planner.trying import regions
from wmaudit.audits.planner.trying.challenge import against_others
from wmaudit.audits.planner.trying.screening import RIVALS, planned, screened
from wmaudit.audits.planner.trying.walks import Walk, Walking, steps_left
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Case
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.harm import CLEAN_SHARE
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
from wmaudit.experiment.twins import distances, fresh_case, seen_at
from wmaudit.stats.designs import by_rank, spread_out

_EXPLORING = 0.75  # of the tries
_LATER = 0.2  # of those
_POOL = (1024, 8192)  # resets, at the least and the most
_TRIES_A_WALK = 32
_BAD = 0.25  # of a typical large loss
_CONFIRMING = 24
_WORST = 5
_SEARCHING, _FRESH = 2, 4  # series of fresh starts: each for resets, and the next for walks


@dataclass
class _Pool:
    """Starts, and the states of walks. `origins` tells which reset or walk each is from."""

    cases: list[Case] = field(default_factory=list)
    states: list[Floats] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)

    def add(self, case: Case, state: Floats, origin: int) -> None:
        if np.isfinite(state).all():
            self.cases.append(case)
            self.states.append(state)
            self.origins.append(origin)


def hunted(session: Session[list[Experiment]], evidence: Evidence, planner: int) -> Hunt:
    return _Hunter(session, evidence, planner).hunt()


class _Hunter:
    def __init__(self, session: Session[list[Experiment]], evidence: Evidence, planner: int) -> None:
        self._session, self._planner, self._experiment = session, planner, session.bench.parts[planner]
        self._tries, self._shows_state = evidence.setup.settings.hunt, evidence.setup.reference.shows_state
        self._large = max(evidence.inference.threshold, 2 * CLEAN_SHARE * evidence.losses.gain)
        # Every start inside a log has to be replayed.
        self._size = (
            4 * self._tries if self._experiment.reference.logs else int(np.clip(10 * self._tries, *_POOL))
        )
        pool = self._resets(_SEARCHING, range(self._size))
        self._first_later = len(pool.cases)
        self._walks(pool, _SEARCHING + 1, -(-self._tries // _TRIES_A_WALK))
        self._cases, self._states = pool.cases, np.reshape(pool.states, (len(pool.cases), -1))
        self._tried: dict[int, Bout | None] = {}
        self._failed: set[int] = set()

    def hunt(self) -> Hunt:
        order = self._order()
        self._try(order[: round(_EXPLORING * self._tries)])
        if self._losses():
            ranks = by_rank(self._states)
            nearest = np.argsort(np.square(ranks - ranks[self._anchor()]).sum(axis=1), kind="stable")
            self._try(nearest.tolist(), self._left // 2)
            self._try(self._along_edges(self._conditions()), self._left)
        self._try(order, self._left)
        losses = self._losses()
        worst = [
            Quarry(bout, self._states[place])
            for place in list(losses)[:_WORST]
            if (bout := self._tried[place])
        ]
        region = self._confirmed(self._conditions()) if losses else None
        return Hunt(len(self._tried), len(self._failed), self._large, len(losses), tuple(worst), region)

    @property
    def _left(self) -> int:
        return self._tries - len(self._tried) - len(self._failed)

    def _resets(self, series: int, places: range) -> _Pool:
        pool, cases = _Pool(), [fresh_case(self._experiment, series, place) for place in places]
        for place, case, state in zip(places, cases, seen_at(self._experiment, cases), strict=True):
            pool.add(case, state, place)
        return pool

    def _walks(self, pool: _Pool, series: int, count: int) -> _Pool:
        if steps_left(self._experiment) > self._experiment.settings.horizon:
            walking = Walking(self._planner, series)
            shared = {walking: walking.together(self._experiment)}
            for place, walk in self._session.each(
                "Warming up", _walked, range(count), shared
            ).results.items():
                for step in range(1, len(walk.states), max(len(walk.states) // 128, 1)):
                    pool.add(walk.at(step), walk.states[step], place)
        return pool

    def _order(self) -> list[int]:
        """Resets and later states in turn, each as unlike those before it as can be."""
        first = self._first_later
        later = [first + place for place in spread_out(self._states[first:], round(_LATER * self._tries))]
        resets = spread_out(self._states[:first], self._tries - len(later))
        turns = [(turn / len(kind), place) for kind in (resets, later) for turn, place in enumerate(kind)]
        return [place for _, place in sorted(turns)]

    def _try(self, places: list[int], most: int | None = None) -> None:
        places = [place for place in places if place not in self._tried and place not in self._failed][:most]
        budget, origins = self._experiment.settings.budgets[-1], [self._cases[place] for place in places]
        done = screened(self._session, self._planner, budget, self._large, origins)
        self._tried |= {places[turn]: bout for turn, bout in done.items()}
        self._failed |= set(places) - set(self._tried)

    def _losses(self) -> dict[int, float]:
        """The large ones, the largest first."""
        losses = {place: bout.duel.reference_margin for place, bout in self._tried.items() if bout}
        return {
            place: losses[place]
            for place in sorted(losses, key=lambda each: -losses[each])
            if self._large < losses[place] < np.inf
        }

    def _anchor(self) -> int:
        return next(iter(self._losses()))

    def _is_bad(self) -> Flags:
        losses = self._losses()
        least = _BAD * float(np.median(list(losses.values())[:3]))
        return np.array([losses.get(place, 0.0) > least for place in self._tried])

    def _conditions(self) -> tuple[Condition, ...]:
        tried = list(self._tried)
        is_label = self._experiment.features.is_label
        return regions.fitted(self._states[tried], self._is_bad(), tried.index(self._anchor()), is_label)

    def _along_edges(self, conditions: tuple[Condition, ...]) -> list[int]:
        """In turn: starts inside, and starts that break each condition alone, which shows if it is needed."""
        is_like = (np.arange(len(self._states)) >= self._first_later) == (self._anchor() >= self._first_later)
        within = regions.inside(conditions, self._states)
        groups = [within & is_like]
        for left_out in conditions:
            others = regions.inside([each for each in conditions if each is not left_out], self._states)
            places = np.flatnonzero(others & ~within & is_like)
            beyond = np.abs(self._states[places, left_out.feature] - left_out.value)
            groups.append(
                np.isin(np.arange(len(within)), places[np.argsort(beyond)[: max(int(groups[0].sum()), 8)]])
            )
        orders = [
            np.flatnonzero(group)[spread_out(self._states[group], self._left)].tolist() for group in groups
        ]
        return list(
            dict.fromkeys(place for _, place in sorted(each for order in orders for each in enumerate(order)))
        )

    def _confirmed(self, conditions: tuple[Condition, ...]) -> Region:
        """On starts that had no part in finding it, at most one from each walk."""
        is_later, pool = self._anchor() >= self._first_later, _Pool()
        if is_later:
            self._walks(pool, _FRESH + 1, _CONFIRMING)
        else:
            pool = self._resets(_FRESH, range(2 * self._size))
        states = np.reshape(pool.states, (-1, self._states.shape[1]))
        within = np.flatnonzero(regions.inside(conditions, states))
        shuffled = self._experiment.rng(0, "confirming").permutation(within).tolist()
        places = list({pool.origins[place]: place for place in shuffled}.values())[:_CONFIRMING]
        rivals: list[Array | None] = [None] * len(places)
        if places and not self._shows_state:  # the best in hindsight would be no fair rival
            bad = [place for place, is_bad in zip(self._tried, self._is_bad(), strict=True) if is_bad]
            bouts = [
                self._tried[bad[each]]
                for each in distances(self._experiment, states[places], self._states[bad]).argmin(axis=1)
            ]
            rivals = [bout.rival if bout else None for bout in bouts]
        items = [(pool.cases[place], rival) for place, rival in zip(places, rivals, strict=True)]
        duels = self._session.each("Confirming", partial(_dueled, self._planner), items).results.values()
        return Region(
            conditions, is_later, len(within) / max(len(states), 1), tuple(duels), not self._shows_state
        )


def _walked(bench: Bench[list[Experiment]], place: int, walks: Pieces, _: int) -> Walk:
    walk: Walk = next(iter(walks.values()))
    return walk


def _dueled(
    planner: int, bench: Bench[list[Experiment]], turn: int, _: Pieces, item: tuple[Case, Array | None]
) -> Duel:
    experiment, (origin, rival) = bench.parts[planner], item
    (plan,) = planned(experiment, [origin], experiment.settings.budgets[-1])
    if rival is None:
        contest = against_others(experiment, origin, plan, RIVALS)
        return contest.duel(0, contest.best_refused(0))
    contest = Contest(experiment, origin)
    contest.enter(np.array([plan, rival]))
    return contest.duel(0, 1 if contest.scores[1] <= contest.scores[0] else None)
