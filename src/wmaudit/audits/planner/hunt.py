"""A search over starts and warm-ups for large inversions. Resets cost no steps, so it picks among many."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from wmaudit.audits.planner.search import Candidates
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Case
from wmaudit.experiment.aliasing import distances, fresh_case, seen_at
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.promises import error_of
from wmaudit.experiment.session import Session
from wmaudit.judge.claims import Claim
from wmaudit.judge.verdicts import Verdict
from wmaudit.planners.shooting import constant_plans, held_plans
from wmaudit.results import searches
from wmaudit.results.episodes import Plan
from wmaudit.stats.climbing import climb
from wmaudit.stats.designs import by_rank, spread_out

_MOST_CONDITIONS = 4  # a box in two features, and as much as a sentence can hold
_LEAST_GAIN = 0.03  # in the F1 score, for a condition to earn its place: more than one start in 20 bad ones
_RELATIONS = {"above": np.greater, "below": np.less, "equal to": np.equal}
_RIVALS = 6
_ALWAYS_CONTESTED = 8  # one start in so many, for errors that lie off the chosen plan
_EXPLORING = 0.75  # of the tries
_LATER = 0.2  # of those
_POOL = (1024, 8192)  # resets, at the least and the most
_TRIES_A_WALK = 32
_BAD = 0.25  # of a typical large loss
_CONFIRMING = 24  # fresh starts, of which most lose if the region is real
_WORST = 5
_SEARCHING, _FRESH = 2, 4  # series of fresh starts: each for resets, and the next for walks


@dataclass(frozen=True)
class Condition:
    feature: int
    relation: str  # "above", "below" or "equal to"
    value: float


def inside(conditions: Sequence[Condition], states: Floats) -> Flags:
    met = [_RELATIONS[part.relation](states[:, part.feature], part.value) for part in conditions]
    return np.asarray(np.all([np.isfinite(states).all(axis=1), *met], axis=0))


def fitted(states: Floats, is_bad: Flags, anchor: int, is_label: Flags) -> tuple[Condition, ...]:
    """Fit conditions greedily by their F1 score. Of several regions, find the one with the start `anchor`."""

    def score(conditions: Sequence[Condition]) -> float:
        within = inside(conditions, states)
        return float(2 * np.sum(within & is_bad) / (within.sum() + is_bad.sum()))

    def extended(conditions: list[Condition]) -> list[Condition]:
        rows = inside(conditions, states)
        options = _best_cuts(states[rows], is_bad[rows], int(is_bad.sum()), states[anchor], is_label)
        best = max(options, key=lambda option: option[:2], default=None)
        return [*conditions, best[2]] if best and best[0] > score(conditions) + _LEAST_GAIN else conditions

    conditions: list[Condition] = []
    for _ in range(_MOST_CONDITIONS):
        conditions = extended(conditions)
    for _ in range(2 * len(conditions)):  # each was chosen before the later ones, so choose it again
        again = extended(conditions[1:])
        conditions = (
            again if score(again) > score(conditions) - _LEAST_GAIN else [*conditions[1:], *conditions[:1]]
        )
    return tuple(sorted(conditions, key=lambda part: (part.feature, part.value)))


def _best_cuts(
    states: Floats, is_bad: Flags, all_bad: int, anchor: Floats, is_label: Flags
) -> Iterator[tuple[float, float, Condition]]:
    """Yield, for each feature and side, the F1 score, how clear the cut is, and the condition."""
    for feature, column in enumerate(states.T):
        if is_label[feature]:
            same = column == anchor[feature]
            score = 2 * np.sum(same & is_bad) / (same.sum() + all_bad)
            yield float(score), 1.0, Condition(feature, "equal to", float(anchor[feature]))
            continue
        for side, relation in ((1, "below"), (-1, "above")):
            order = np.argsort(side * column, kind="stable")
            values, hits = side * column[order], is_bad[order].cumsum()
            gaps, scores = np.diff(values), (2 * hits / (np.arange(1, len(values) + 1) + all_bad))[:-1]
            if (cuts := np.flatnonzero((gaps > 0) & (values[:-1] >= side * anchor[feature]))).size:
                cut = cuts[scores[cuts].argmax()]
                value = side * _roundest(float(values[cut]), float(values[cut + 1]))
                yield (
                    float(scores[cut]),
                    float(gaps[cut] / np.ptp(values)),
                    Condition(feature, relation, value + 0.0),
                )


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits in the middle half of the gap."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - middle) <= (high - low) / 4)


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


@dataclass(frozen=True)
class _Trial:
    """The planner's choice from a start, and a rival that the model scores no higher."""

    origin: Case
    plans: Array
    predicted: tuple[float, ...]
    executed: tuple[float, ...]
    loss: float


@dataclass(frozen=True)
class Hunt:
    tried: int
    failed: int
    large: float  # the loss that it looked for
    found: int  # starts with one
    worst: tuple[tuple[_Trial, Floats], ...]  # with the features of their starts
    conditions: tuple[Condition, ...] | None = None  # of the region that holds the worst
    is_later: bool = False  # it is met in the course of an episode, and not at its start
    share: float = math.nan  # of fresh starts, or of the states of fresh episodes
    claim: Claim | None = None  # of the loss on fresh draws from inside it

    def record(self, verdict: Verdict, features: Sequence[str]) -> searches.Hunt:
        tested, region = next((tested for tested in verdict.tested if tested.claim is self.claim), None), None
        if self.conditions is not None and tested:
            parts = [f"{features[part.feature]} {part.relation} {part.value:.6g}" for part in self.conditions]
            region = searches.Region(
                in_words=f"with {' and '.join(parts)}" if parts else "from any start",
                conditions=[vars(part) | {"feature": features[part.feature]} for part in self.conditions],
                is_later=self.is_later,
                share=self.share,
                fresh_starts=tested.cases,
                loss=tested.figure,
                established=tested.is_established,
            )
        worst = []
        for trial, state in self.worst:
            favourite, rival = (
                Plan(actions=actions, predicted=predicted, executed=executed)
                for actions, predicted, executed in zip(
                    trial.plans, trial.predicted, trial.executed, strict=True
                )
            )
            start = searches.Hunt.Start(
                seed=trial.origin.seed,
                prefix=np.asarray(trial.origin.prefix),
                loss=trial.loss,
                state=dict(zip(features, state, strict=True)),
                favourite=favourite,
                rival=rival,
            )
            worst.append(start)
        return searches.Hunt(
            tried=self.tried,
            failed=self.failed,
            large=self.large,
            found=self.found,
            region=region,
            worst=worst,
        )


class Hunter:
    def __init__(
        self, session: Session[Players], compared: Comparison, later: Lineup | None, tries: int
    ) -> None:
        """Gather starts to choose among. `later` walks through episodes, if plans can begin inside one."""
        self._session, self._lineup, self._later, self._tries = session, compared.lineup, later, tries
        self._experiment = session.bench.parts.experiments[compared.lineup.planner]
        self._sides = compared.sides
        self._large = max(compared.scale.threshold, compared.scale.floor)
        # Every start inside a log has to be replayed.
        self._size = (
            4 * self._tries if self._experiment.reference.logs else int(np.clip(10 * self._tries, *_POOL))
        )
        pool = self._resets(_SEARCHING, range(self._size))
        self._first_later = len(pool.cases)
        self._walks(pool, _SEARCHING + 1, -(-self._tries // _TRIES_A_WALK))
        self._cases, self._states = pool.cases, np.reshape(pool.states, (len(pool.cases), -1))
        self._tried: dict[int, _Trial | None] = {}
        self._failed: set[int] = set()

    def hunt(self) -> Hunt:
        order = self._order()
        climb(self._states, order, round(_EXPLORING * self._tries), self._try)
        if self._losses():
            ranks = by_rank(self._states)
            nearest = np.argsort(np.square(ranks - ranks[self._anchor()]).sum(axis=1), kind="stable")
            self._try(nearest.tolist(), self._left // 2)
            self._try(self._along_edges(self._conditions()), self._left)
        self._try(order, self._left)
        losses = self._losses()
        worst = tuple(
            (trial, self._states[place]) for place in list(losses)[:_WORST] if (trial := self._tried[place])
        )
        found = Hunt(len(self._tried), len(self._failed), self._large, len(losses), worst)
        return self._confirmed(found, self._conditions()) if losses else found

    @property
    def _left(self) -> int:
        return self._tries - len(self._tried) - len(self._failed)

    def _resets(self, series: int, places: range) -> _Pool:
        pool, cases = _Pool(), [fresh_case(self._experiment, series, place) for place in places]
        for place, case, state in zip(places, cases, seen_at(self._experiment, cases), strict=True):
            pool.add(case, state, place)
        return pool

    def _walks(self, pool: _Pool, series: int, count: int) -> _Pool:
        if self._later:
            numbers = [fresh_case(self._experiment, series, place).number for place in range(count)]
            for place, states in self._session.map(
                "Walking", partial(_walked, self._later), numbers
            ).results.items():
                for case, state in states:
                    pool.add(case, state, place)
        return pool

    def _order(self) -> list[int]:
        """Return resets and later states in turn, each as unlike those before it as can be."""
        first = self._first_later
        later = [first + place for place in spread_out(self._states[first:], round(_LATER * self._tries))]
        resets = spread_out(self._states[:first], self._tries - len(later))
        turns = [(turn / len(kind), place) for kind in (resets, later) for turn, place in enumerate(kind)]
        return [place for _, place in sorted(turns)]

    def _try(self, places: list[int], most: int | None = None) -> list[float]:
        """Try the starts, and return the signal to climb: how far the model errs on its chosen plan."""
        places = [place for place in places if place not in self._tried and place not in self._failed][:most]
        items = [
            (self._cases[place], None, turn % _ALWAYS_CONTESTED and self._large / 2)
            for turn, place in enumerate(places, len(self._tried))
        ]
        done = self._session.map("Hunting", partial(_tried, self._lineup), items).results
        self._tried |= {places[turn]: trial for turn, (_, trial) in done.items()}
        self._failed |= set(places) - set(self._tried)
        return [done[turn][0] if turn in done else math.nan for turn in range(len(places))]

    def _losses(self) -> dict[int, float]:
        """Return the large losses by start, the largest first."""
        losses = {place: trial.loss for place, trial in self._tried.items() if trial}
        return {
            place: losses[place]
            for place in sorted(losses, key=lambda start: -losses[start])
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
        return fitted(self._states[tried], self._is_bad(), tried.index(self._anchor()), is_label)

    def _along_edges(self, conditions: tuple[Condition, ...]) -> list[int]:
        """Alternate starts inside with starts that break one condition, which shows if it is needed."""
        is_like = (np.arange(len(self._states)) >= self._first_later) == (self._anchor() >= self._first_later)
        within = inside(conditions, self._states)
        groups = [within & is_like]
        for left_out in conditions:
            others = inside([other for other in conditions if other is not left_out], self._states)
            places = np.flatnonzero(others & ~within & is_like)
            beyond = np.abs(self._states[places, left_out.feature] - left_out.value)
            groups.append(
                np.isin(np.arange(len(within)), places[np.argsort(beyond)[: max(int(groups[0].sum()), 8)]])
            )
        orders = [
            np.flatnonzero(group)[spread_out(self._states[group], self._left)].tolist() for group in groups
        ]
        return list(
            dict.fromkeys(place for _, place in sorted(turn for order in orders for turn in enumerate(order)))
        )

    def _confirmed(self, found: Hunt, conditions: tuple[Condition, ...]) -> Hunt:
        """Test the region on starts that had no part in finding it, at most one from each walk."""
        is_later, pool = self._anchor() >= self._first_later, _Pool()
        if is_later:
            self._walks(pool, _FRESH + 1, _CONFIRMING)
        else:
            pool = self._resets(_FRESH, range(2 * self._size))
        states = np.reshape(pool.states, (-1, self._states.shape[1]))
        within = np.flatnonzero(inside(conditions, states))
        shuffled = self._experiment.rng(0, "confirming").permutation(within).tolist()
        places = list({pool.origins[place]: place for place in shuffled}.values())[:_CONFIRMING]
        rivals: list[Array | None] = [None] * len(places)
        if places and not self._sides.shows_state:  # the best in hindsight would be no fair rival
            bad = [place for place, is_bad in zip(self._tried, self._is_bad(), strict=True) if is_bad]
            trials = [
                self._tried[bad[nearest]]
                for nearest in distances(self._experiment, states[places], self._states[bad]).argmin(axis=1)
            ]
            rivals = [trial.plans[1] if trial else None for trial in trials]
        items = [(pool.cases[place], rival, 0.0) for place, rival in zip(places, rivals, strict=True)]
        done = self._session.map("Confirming", partial(_tried, self._lineup), items).results
        trials = [trial for _, trial in done.values()]
        losses = np.array([trial.loss if trial else 0.0 for trial in trials])
        # No rival was chosen by what is hidden there. Under noise, the loss must be unforeseen too.
        unforeseen = losses + [trial.predicted[0] - trial.predicted[1] if trial else 0.0 for trial in trials]
        errs = ((unforeseen, self._large),) if self._sides.is_noisy and self._sides.has_unit else ()
        is_sure = self._sides.shows_state and not self._sides.is_noisy
        arms = self._lineup.audited, self._lineup.name("best")
        claim = Claim(
            "loss",
            "region",
            *arms,
            losses,
            self._large,
            conditions=errs,
            cause="model",
            is_never_negative=is_sure,
            is_secondary=True,
        )
        return replace(
            found,
            conditions=conditions,
            is_later=is_later,
            share=len(within) / max(len(states), 1),
            claim=claim,
        )


def _walked(later: Lineup, bench: Bench[Players], number: int) -> list[tuple[Case, Floats]]:
    """Return the states of an episode under the planner's own control, wherever a whole plan could begin."""
    controller = later.arm("model").make(bench)
    episodes = controller.experiment.episodes([number], later.steps)
    (run,), end = episodes.under(controller.agent), episodes.histories[0].case
    states = controller.experiment.features.of(
        observations.stack(run.observations[: min(later.steps - later.every + 1, run.steps)])
    )
    before = len(end.prefix) - run.steps
    return [
        (replace(end, prefix=end.prefix[: before + step]), states[step])
        for step in range(1, len(states), max(len(states) // 128, 1))
    ]


def _tried(
    lineup: Lineup, bench: Bench[Players], item: tuple[Case, Array | None, float]
) -> tuple[float, _Trial | None]:
    """Run the chosen plan, and rivals only if its return is a surprise. A given rival may trail."""
    origin, rival, surprise = item
    experiment = replace(bench.parts.experiments[lineup.planner], cache=None)
    space, rng = experiment.space, experiment.rng(origin.number, "others")
    others = np.concatenate(
        [experiment.baseline[None], constant_plans(space, rng, 2), held_plans(space, rng, _RIVALS)]
    )[:_RIVALS]
    found = Candidates(experiment, origin, 1 + _RIVALS)
    chosen = experiment.replanning(None).plans(
        0, [found.start], experiment.baseline[None, :0], experiment.rng(origin.number, "search noise")
    )
    for first, plans in (0, chosen), (1, others if rival is None else rival[None]):
        places = first + np.arange(len(plans))
        found.scores[places] = found.scored(plans)
        found.execute(places, plans, np.ones(len(plans), bool))
        error = abs(error_of(found.scores[0] - found.values[0], found.returns[0]))
        if not first and experiment.model.has_unit and error < surprise:
            return error, None
    error = error if experiment.model.has_unit else 0.0
    best = (
        found.best_refused(places, 0) if rival is None else 1 if found.scores[1] <= found.scores[0] else None
    )
    if best is None:
        return error, None
    both = 0, best
    return error, _Trial(
        origin,
        np.array([*map(found.plan, both)]),
        tuple(map(found.prediction, both)),
        tuple(map(found.execution, both)),
        found.margins(*both).reference,
    )
