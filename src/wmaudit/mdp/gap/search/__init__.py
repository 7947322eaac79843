"""The two searches: for an inverted pair, and for the worst policy above a floor.

The problem has many local optima, so a schedule says which method runs next, from where, and when to stop.
The constants of this package change how good a witness is found, and never whether it holds.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np

from wmaudit.mdp.gap.search.annealing import Annealer, Scales
from wmaudit.mdp.gap.search.ascent import INVERSION, Goal, Region, climb
from wmaudit.mdp.gap.witness import Point, Witness
from wmaudit.mdp.model import Floats
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import extremes
from wmaudit.stats.inversions import worst_inversion

Seeds = Sequence[Sequence[Floats]]

_STEP_COST = 4  # one step of the ascent takes about as long as valuing this many candidates
_FEW_STATES = 30  # up to here, the ascent gets a turn whenever annealing falls short of the best
_MOST_SEEDS = 12
_STEPS = (0.7, 0.2, 0.7, 0.05)  # of the mean-field runs: graphs that mix slowly need the small ones

PATIENCE = 40  # starts in a row that bring nothing


class Search:
    """It keeps the best policies so far, so that a time limit or Ctrl-C loses nothing.

    The methods only propose. A proposal counts once it has been valued as a `Point`.
    """

    def __init__(self, region: Region, goal: Goal, rng: np.random.Generator) -> None:
        self._region, self._goal, self._rng = region, goal, rng
        self.best: list[Point] = []
        self.level = -np.inf
        self._annealer: Annealer | None = None
        self._archive: list[tuple[Floats, Floats]] = []  # values and policies
        self._lowest, self._highest = np.full(2, np.inf), np.full(2, -np.inf)
        self._seconds = 0.0  # that the last candidate took to value
        self._hurried = False  # the clock changed what was done

    def run(self, seeds: Seeds, deadline: Deadline, *, enough: float, patience: int) -> str:
        """Returns why it stopped: "closed" at `enough`, "stalled", "time-limit" or "interrupted"."""
        try:
            ranked = self._ranked(seeds, deadline.share(0.15))
            exploring = deadline.share(0.93)
            turns = self._turns(ranked, exploring, enough)
            idle = -float(len(ranked))
            # With nothing found yet, the answer would be "inconclusive": try harder before giving it.
            while self.level < enough and idle < patience * (1 if self._found else 3):
                if self._sooner(exploring, 2).passed():
                    self._hurried = True
                    break
                before, effort = self.level, next(turns)
                improved = self.level > max(before + 1e-4 * abs(self.level), 1e-9 * abs(enough))
                idle = min(idle + effort, 0) if improved else idle + effort
            if self.level < enough:
                self._polish(deadline)
        except KeyboardInterrupt:
            if not self.best:
                raise
            return "interrupted"
        if self.level >= enough:
            return "closed"
        return "time-limit" if self._hurried or self._sooner(deadline, _STEP_COST).passed() else "stalled"

    def _ranked(self, seeds: Seeds, deadline: Deadline) -> Seeds:
        levels: list[float] = []
        for seed in seeds:
            # A seed is the quickest way to a first witness, so a second is tried even when time is up.
            if levels and deadline.passed() and (self._found or len(levels) > 1):
                self._hurried = True
                break
            levels.append(self._goal.levels(self._valued(seed)).min())
        return [seeds[index] for index in np.argsort(-np.array(levels), kind="stable")]

    def _turns(self, seeds: Seeds, deadline: Deadline, enough: float) -> Iterator[float]:
        """Runs the methods in turn, and yields each turn's effort, in starts of the ascent."""
        self._annealer = Annealer.if_small(self._region, self._goal, self._rng)
        if self._annealer:
            # The seeds may show only a small part of the range of values, and here all of it comes cheap.
            known = [extremes(side, deadline) for side in self._region.pair.sides]
            self._lowest = np.minimum(self._lowest, [-ends.worst.value for ends in known])
            self._highest = np.maximum(self._highest, [ends.best.value for ends in known])
            yield from self._small_turns(self._annealer, seeds, deadline, enough)
        else:
            yield from self._large_turns(seeds, deadline)

    def _small_turns(
        self, annealer: Annealer, seeds: Seeds, deadline: Deadline, enough: float
    ) -> Iterator[float]:
        """Anneals once a level sets its temperatures. Until then the ascent has most turns."""
        starts, astray = chain(seeds, self._starts()), False
        for turn in count(1):
            if astray or (not self._found and (turn % 4 or not self._scale)):
                before, astray = self.level, False
                self._ascend(self._valued(next(starts)), deadline, 1e-3)
                if self.level > before:
                    seeds = [*seeds, [point.policy for point in self.best]][-_MOST_SEEDS:]
                yield 1
                continue
            most = 12 if self._found else 2
            level, policies, effort = annealer.batch(seeds, most, self._scales, deadline)
            seeds, astray = (), level < 0.99 * self.level and len(policies[0]) <= _FEW_STATES
            if level > self.level + 1e-6 * abs(level):
                self._valued(policies)
                if 0.9999 * enough < self.level < enough:
                    self._polish(deadline)
            yield effort if self._found else 0

    def _large_turns(self, seeds: Seeds, deadline: Deadline) -> Iterator[float]:
        """Runs the mean field briefly, then for longer, and then it and the ascent in turn."""
        from wmaudit.mdp.gap.search.mean_field import MeanField

        starts, rng = chain(seeds, self._starts()), self._rng
        field = MeanField(self._goal, self._goal.floor_in(self._region), self._scales.multiplier)
        for turn in count():
            if self._scale:
                # At first the level may be far below what can be reached.
                heat = max(self._scale, field.sensitivity(self.best) if turn == 0 else 0.0)
                heat *= 0.7 if turn < 2 else float(np.exp(rng.uniform(-2.5, 1)))
                sweeps, step = min(40 * 4**turn, 640), _STEPS[max(turn - 1, 0) % len(_STEPS)]
                policies, hurried = field.cool(self.best, heat, step, sweeps, self._sooner(deadline, 1.5))
                self._hurried |= hurried
                points = self._valued(policies)
                if turn:
                    self._ascend(points, deadline, 1e-3)
                yield 2
            if turn or not self._scale:
                self._ascend(self._valued(next(starts)), deadline, 1e-3)
                yield 1

    def _polish(self, deadline: Deadline) -> None:
        if self._found and self._annealer and not deadline.passed():
            for policies in self._annealer.finished(self._scales, deadline.share(0.5)):
                self._valued(policies)
        self._ascend(self.best, deadline, 1e-9)

    @property
    def _found(self) -> bool:
        return self.level > 1e-9 * self._range(self._goal.weights[0])

    @property
    def _scale(self) -> float:
        return self.level if self._found else 0.03 * self._range(self._goal.weights[0])

    @property
    def _scales(self) -> Scales:
        weights = self._goal.weights
        first, second, apart = map(self._range, (*weights, weights[0] - weights[1]))
        multiplier = second / (first + second) if first and second else 0.5
        return Scales(self._scale, max(apart / 2, self._scale), multiplier)

    def _range(self, weights: Floats) -> float:
        """Estimates how far a function of the policies' values can vary, from the values seen so far."""
        return float((np.abs(weights) @ (self._highest - self._lowest)).mean())

    def _sooner(self, deadline: Deadline, candidates: float) -> Deadline:
        """Leaves the time to value this many candidates."""
        return deadline.share(max(1 - candidates * self._seconds / (deadline.remaining + 1e-9), 0.0))

    def _valued(self, policies: Sequence[Floats]) -> list[Point]:
        began = time.monotonic()
        points = [self._region.point(self._region.project(policy)) for policy in policies]
        self._seconds = time.monotonic() - began
        self._offer(points)
        return points

    def _ascend(self, points: list[Point], deadline: Deadline, precision: float) -> None:
        deadline = self._sooner(deadline, _STEP_COST)
        for higher in climb(self._region, self._goal, points, deadline, precision):
            self._keep(points := higher)
        self._hurried |= deadline.passed()
        self._offer(points)

    def _keep(self, points: list[Point]) -> None:
        if (level := float(self._goal.levels(points).min())) > self.level or not self.best:
            self.best, self.level = points, level

    def _offer(self, points: list[Point]) -> None:
        """Keeps these policies too, since those of different runs can make a better pair than either run."""
        self._keep(points)
        self._archive += [(point.values, point.policy) for point in points]
        del self._archive[: -max(4, min(400, 5_000_000 // points[0].policy.size))]
        values = np.array([entry[0] for entry in self._archive])
        self._lowest = np.minimum(self._lowest, values.min(axis=0))
        self._highest = np.maximum(self._highest, values.max(axis=0))
        if self._goal is INVERSION:
            gap, first, second = worst_inversion(model=values[:, 1], reference=values[:, 0])
            if gap > max(self.level, 0):
                self._keep([Point(self._region.pair, self._archive[index][1]) for index in (first, second)])

    def _starts(self) -> Iterator[list[Floats]]:
        size, rng = self._goal.weights.shape[1], self._rng
        for turn in count():
            fresh = [self._region.random(rng) for _ in range(size)]
            if turn % 4 == 0:
                yield fresh
            elif turn % 8 == 1 or self.level <= 0:
                yield fresh[:1] * size  # from one policy, the first step is Lemma 1's inversion
            else:
                # Redraw some states of the best so far: a few or most, and in one policy or in all.
                redrawn = rng.random((size, len(fresh[0]), 1)) < rng.choice([0.15, 0.4, 0.8])
                if turn % 2:
                    redrawn &= (np.arange(size) == rng.integers(size))[:, None, None]
                else:
                    redrawn[:], fresh = redrawn[0], fresh[:1] * size
                yield list(np.where(redrawn, fresh, [point.policy for point in self.best]))


def find_witness(
    region: Region,
    seeds: Seeds,
    rng: np.random.Generator,
    deadline: Deadline,
    *,
    enough: float,
    patience: int = PATIENCE,
) -> tuple[Witness, str]:
    """Searches from `seeds`: pairs of policies, with the one for the model to prefer first."""
    search = Search(region, INVERSION, rng)
    stopped = search.run(seeds, deadline, enough=enough, patience=patience)
    return Witness(region.pair, search.best[0], search.best[1]), stopped


def lowest_above_floor(
    region: Region,
    scale: float,
    seeds: Sequence[Floats],
    rng: np.random.Generator,
    deadline: Deadline,
    *,
    sign: float = 1.0,
    origin: float,
    enough: float,
    patience: int = PATIENCE,
) -> Point | None:
    """Finds the policy of the region with the lowest value in the reference, or with `sign=-1` the highest.

    The level is how far it lies beyond `origin`. `scale` converts the model's values into the reference's.
    """
    # An exact penalty: below the floor the second function is the smaller, and it falls steeply.
    steep = 10 * scale
    goal = Goal(
        np.array([[[-sign, 0]], [[-sign, steep]]]), sign * origin - np.array([0, steep * region.floor])
    )
    search = Search(region, goal, rng)
    search.run([[seed] for seed in seeds], deadline, enough=enough, patience=patience)
    return search.best[0]
