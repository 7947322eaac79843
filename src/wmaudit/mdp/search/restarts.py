"""Many starts for the local search, since it has many local optima."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.model import Floats
from wmaudit.mdp.search.ascent import INVERSION, Goal, climb
from wmaudit.mdp.search.region import Region
from wmaudit.mdp.witness import Point, Witness
from wmaudit.stats.inversions import worst_inversion

PATIENCE = 40


@dataclass
class Search:
    """Keeps the best policies so far, so that a time limit or Ctrl-C loses nothing."""

    region: Region
    goal: Goal
    rng: np.random.Generator
    best: list[Point] | None = None

    @property
    def level(self) -> float:
        return float(self.goal.levels(self.best).min()) if self.best else -np.inf

    def offer(self, points: list[Point]) -> None:
        if self.goal.levels(points).min() > self.level:
            self.best = points

    def run(
        self,
        seeds: Sequence[Sequence[Floats]],
        deadline: Deadline,
        *,
        enough: float,
        patience: int = PATIENCE,
        on_result: Callable[[list[Point]], None] = lambda points: None,
    ) -> str:
        """Returns why it stopped: "closed" at `enough`, "stalled", "time-limit" or "interrupted"."""
        idle, exploring = -len(seeds), deadline.share(0.9)
        try:
            for start in chain(seeds, self._starts()):
                # With nothing found yet, the answer would be "inconclusive": try harder before giving it.
                if (
                    self.level >= enough
                    or exploring.passed()
                    or idle >= patience * (1 if self.level > 0 else 3)
                ):
                    break
                before = self.level
                points = [self.region.point(self.region.project(policy)) for policy in start]
                points = climb(self.region, self.goal, points, exploring, precision=1e-3)
                self.offer(points)
                on_result(points)
                improved = self.level > max(before + 1e-4 * abs(self.level), 1e-9 * abs(enough))
                idle = min(idle + 1, 0) if improved else idle + 1
            out_of_time = exploring.passed()
            if self.best:
                self.offer(climb(self.region, self.goal, self.best, deadline, precision=1e-9))
        except KeyboardInterrupt:
            return "interrupted"
        return "closed" if self.level >= enough else "time-limit" if out_of_time else "stalled"

    def _starts(self) -> Iterator[list[Floats]]:
        size, rng = self.goal.weights.shape[1], self.rng
        for turn in count():
            fresh = [self.region.random(rng) for _ in range(size)]
            if turn % 4 == 0 or not self.best:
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
    seeds: Sequence[Sequence[Floats]],
    rng: np.random.Generator,
    deadline: Deadline,
    *,
    enough: float,
    patience: int = PATIENCE,
) -> tuple[Witness, str]:
    """`seeds` are pairs of policies, the one for the model to prefer first."""
    search = Search(region, INVERSION, rng)
    # Policies from different runs can make a better pair than either run did.
    archive: list[tuple[Floats, Floats]] = []
    room = max(4, min(400, 5_000_000 // region.pair.available.size))

    def remember(points: list[Point]) -> None:
        archive.extend((point.values, point.policy) for point in points)
        del archive[:-room]
        values = np.array([entry[0] for entry in archive])
        gap, first, second = worst_inversion(model=values[:, 1], reference=values[:, 0])
        if gap > max(search.level, 0):
            search.offer([Point(region.pair, archive[index][1]) for index in (first, second)])

    ranked: list[tuple[float, Sequence[Floats]]] = []
    for seed in seeds:
        if ranked and deadline.passed():
            break
        points = [region.point(region.project(policy)) for policy in seed]
        search.offer(points)
        remember(points)
        ranked.append((-INVERSION.levels(points).min(), seed))
    ranked.sort(key=lambda entry: entry[0])
    stopped = search.run(
        [seed for _, seed in ranked], deadline, enough=enough, patience=patience, on_result=remember
    )
    assert search.best is not None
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
    """The policy of the region with the lowest value in the reference, or with `sign=-1` the highest.

    The level is how far it lies beyond `origin`. `scale` converts the model's values into the reference's.
    """
    # An exact penalty: below the floor the second function is the smaller, and it falls steeply.
    steep = 10 * scale
    goal = Goal(
        np.array([[[-sign, 0]], [[-sign, steep]]]), sign * origin - np.array([0, steep * region.floor])
    )
    search = Search(region, goal, rng)
    search.offer([region.point(region.project(seeds[0]))])
    search.run([[seed] for seed in seeds], deadline, enough=enough, patience=patience)
    return search.best[0] if search.best else None
