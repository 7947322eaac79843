"""Simulated annealing on one state's actions at a time, for pairs whose inverses fit in a cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from wmaudit.mdp.gap.search.ascent import Goal, Region
from wmaudit.mdp.model import Floats, Kernel, Mask
from wmaudit.mdp.scheduling import Deadline, run_jobs

if TYPE_CHECKING:
    from wmaudit.mdp.gap.search.moves import Problem

_MOST_ENTRIES = 1_000_000
_MOST_PASS_WORK = 4e7
_MOST_RUN_WORK = 2e9
_CALL_WORK = 1e8  # between two looks at the clock
_THREAD_WORK = 1e6
_ELITE, _POOL = 6, 200
_FEWEST_PASSES, _QUENCH_PASSES = 15, 25
_SAME_HILL = 2e-4  # results whose levels are this close count as one


class Blocks:
    """It splits the states that can be reached into blocks that no transition leaves."""

    def __init__(self, region: Region, goal: Goal) -> None:
        self._region, self._goal, pair = region, goal, region.pair
        reached = np.flatnonzero(pair.reachable)
        reference, model = (side.flow(pair.available.astype(float)) for side in pair.sides)
        self._links = sparse.csr_array(reference + model)
        labels = connected_components(self._links[reached][:, reached], connection="weak")[1]
        self.states, self.labels = reached[np.argsort(labels, kind="stable")], np.sort(labels)
        sizes = np.bincount(labels).astype(float)
        self.width = int(sizes.max())
        # Work is counted in multiplications, not seconds, so that it is divided in the same way on every run.
        self.pass_work = float((sizes**3).sum() + 300 * pair.available[reached].size + 10 * pair.entries)

    def whole(self, policies: Floats) -> list[Floats]:
        """Extends policies on these states to policies of the region."""
        whole = np.zeros((len(policies), *self._region.pair.available.shape))
        whole[:, self.states] = policies
        return list(self._region.project(whole))

    def around(self, centre: int, size: float) -> Mask:
        """Marks the nearest states to one that make up this many, or its whole block."""
        near = np.arange(len(self.states)) == centre
        while near.sum() < size and (wider := near | (self._neighbours @ near > 0)).sum() > near.sum():
            near = wider
        return np.asarray(near)

    @cached_property
    def _neighbours(self) -> Kernel:
        links = self._links[self.states][:, self.states]
        return sparse.csr_array(links + links.T)

    def problem(self) -> "Problem":
        from wmaudit.mdp.gap.search.moves import Problem

        region, pair, states, labels = self._region, self._region.pair, self.states, self.labels
        actions = pair.available.shape[1]
        rows = (states[:, None] * actions + np.arange(actions)).ravel()
        sides = [side.discount * side.transitions[rows][:, states] for side in pair.sides]
        kernel = sparse.csr_array(sparse.vstack(sides))
        return Problem(
            starts=kernel.indptr.astype(np.uint32),
            columns=kernel.indices.astype(np.uint32),
            chances=kernel.data.astype(float),
            rewards=np.array([side.rewards[states] for side in pair.sides], dtype=float, order="C"),
            available=np.ascontiguousarray(pair.available[states]),
            # A trace of the start everywhere keeps a policy sensible in states that it does not visit yet.
            start=pair.reference.start[states] + 1e-10 / len(states),
            blocks=np.stack([labels.searchsorted(labels), labels.searchsorted(labels, side="right")], axis=1),
            choosing=np.flatnonzero(pair.decisive[states]),
            weights=np.array(self._goal.weights, dtype=float, order="C"),
            offsets=np.array(self._goal.offsets, dtype=float),
            commitment=float(region.commitment),
            floor=self._goal.floor_in(region),
        )


@dataclass(frozen=True)
class Scales:
    """It holds the rough sizes from which runs take their settings."""

    level: float  # the height to beat
    reach: float  # how far the goal's two functions can part
    multiplier: float  # the weight on the first at which neither outweighs the other, whatever their units

    @property
    def balance(self) -> float:
        """Gives 1 when the two functions have like units, and nearly 0 when one dwarfs the other."""
        return max(4 * self.multiplier * (1 - self.multiplier), 1e-9)

    @property
    def ratio(self) -> float:
        """Gives the ratio of the level to the reach, as if the units were alike."""
        return min(self.level / (self.reach * self.balance), 0.5)

    def stiffening(self, soft: float, passes: int) -> Floats:
        """Schedules the penalty: soft to stiff in like units, then stiff in the true ones."""
        alike = soft * (5 / soft) ** (np.linspace(0, 1, passes) ** 2)
        return np.asarray(alike * self.balance ** np.minimum(np.linspace(10, 0, passes), 2) / self.level)


@dataclass(frozen=True)
class _Plan:
    """It describes one run. `moves.sweep` explains its settings."""

    start: Floats  # [policy, state, action], on the states of the blocks
    multipliers: Floats
    heat: Floats
    evenness: float
    temperatures: Floats
    stiffnesses: Floats
    least_gain: float
    rng: np.random.Generator
    afresh: bool = False


@dataclass(frozen=True)
class _Result:
    level: float
    policies: Floats
    parts: Floats  # [policy, side, block]: the part of each value that comes from starting in each block
    multipliers: Floats
    afresh: bool


class Annealer:
    """It runs from random policies, from the best so far reheated, and from the best parts of runs."""

    def __init__(self, region: Region, goal: Goal, blocks: Blocks, rng: np.random.Generator) -> None:
        self._region, self._goal, self._blocks, self._rng = region, goal, blocks, rng
        self._shape = goal.weights.shape[1], len(blocks.states)
        self._pool: list[_Result] = []
        self._runs = 0
        self._problem = blocks.problem()

    @classmethod
    def if_small(cls, region: Region, goal: Goal, rng: np.random.Generator) -> "Annealer | None":
        if region.pair.entries > _MOST_ENTRIES or not region.pair.decisive.any():
            return None
        blocks = Blocks(region, goal)
        return cls(region, goal, blocks, rng) if blocks.pass_work <= _MOST_PASS_WORK else None

    def batch(
        self, seeds: Sequence[Sequence[Floats]], most: int, scales: Scales, deadline: Deadline
    ) -> tuple[float, list[Floats], float]:
        """Makes one run from each seed or, with none, up to `most` others.

        Returns the best level, its policies, and the effort in starts. A larger pair needs more runs to a
        start, but a run from random policies that ends at the best level known counts in full.
        """
        blocks = self._blocks
        passes = int(min(20 + 2 * self._runs, 100 + 3 * blocks.width, _MOST_RUN_WORK / blocks.pass_work))
        size = 2 * int(np.clip(4 * _CALL_WORK / (passes * blocks.pass_work), 1, most // 2))
        starts: list[Floats | None] = [
            self._region.project(np.array(seed))[:, blocks.states] for seed in seeds
        ]
        results = self._run_all(
            [self._plan(start, scales, passes) for start in starts or [None] * size], deadline
        )
        self._runs += len(results)
        self._remember(results)
        top, share = self._pool[0].level, 1 / np.clip(len(self._problem.choosing) / 3, 3, 12)
        effort = sum(
            1 if one.afresh and top - one.level <= _SAME_HILL * abs(top) else share for one in results
        )
        best = max(results, key=lambda result: result.level)
        return best.level, blocks.whole(best.policies), float(effort)

    def finished(self, scales: Scales, deadline: Deadline) -> list[list[Floats]]:
        """Takes each of the best few results to its own local optimum."""
        passes = int(min(300, _MOST_RUN_WORK / self._blocks.pass_work))
        stiffnesses = scales.stiffening(3 * scales.ratio**2, passes)
        cold = np.zeros(self._shape), 0.0, np.zeros(passes), stiffnesses, 1e-10 * scales.level
        plans = [_Plan(one.policies, one.multipliers, *cold, self._rng.spawn(1)[0]) for one in self._pool[:4]]
        return [self._blocks.whole(result.policies) for result in self._run_all(plans, deadline)]

    def _remember(self, results: list[_Result]) -> None:
        """Keeps the results best first, without near copies, which would crowd out other local optima."""
        ranked, self._pool = sorted(self._pool + results, key=lambda result: -result.level), []
        for result in ranked:
            if not self._pool or self._pool[-1].level - result.level > _SAME_HILL * abs(result.level):
                self._pool.append(result)
        del self._pool[_POOL:]

    def _plan(self, start: Floats | None, scales: Scales, passes: int) -> _Plan:
        """Draws the schedule of one run, since no one schedule suits every pair."""
        rng, blocks = self._rng, self._blocks

        def between(low: float, high: float) -> float:
            return float(low * (high / low) ** rng.random())

        passes = round(between(_FEWEST_PASSES, passes))
        heat, multipliers = np.ones(self._shape), np.array([scales.multiplier, 0.0])
        temperature, kind, afresh = between(0.5, 6), rng.random(), False
        if rng.random() < 0.2:
            temperature = between(temperature, 3 / scales.ratio)  # moves may be far larger than the level
        if self._pool:
            parent = self._pool[int(min(len(self._pool), _ELITE) * rng.random() ** 2)]
            multipliers = parent.multipliers if kind > 0.15 else multipliers
        if start is not None:
            temperature = between(0.02, 0.5)
        elif not self._pool or kind < 0.3:
            start, afresh = np.array([self._region.random(rng)[blocks.states] for _ in heat]), True
        elif kind < 0.45:
            start, temperature, passes = self._recombined(), between(0.005, 0.1), _FEWEST_PASSES
        elif kind < 0.65:
            start, temperature = parent.policies, between(0.05, 1.5)
        else:
            start, heat = parent.policies, np.zeros(self._shape)
            size = blocks.width * (0.1, 0.3, 1.0)[rng.integers(3)]
            heat[rng.integers(len(heat))] = blocks.around(rng.choice(self._problem.choosing), size)
        # The reachable values curve by about level / reach², and a stiffer walker cannot follow them.
        soft = between(0.3 * scales.ratio**2, max(scales.ratio, 3 * scales.ratio**2))
        if rng.random() < (0.5 if self._region.commitment else 0.1):
            soft = between(soft, 2)  # but the best pair may lie in a hollow, which only a stiff one enters
        cooling = temperature * between(10, 100) ** -np.linspace(0, 1, passes)
        stiffening = scales.stiffening(soft, _QUENCH_PASSES)
        return _Plan(
            start,
            multipliers,
            heat,
            evenness=(0.0, 0.0, 0.5, 1.0)[rng.integers(4)],
            temperatures=np.concatenate([cooling, np.zeros(_QUENCH_PASSES)]) * scales.level,
            stiffnesses=np.concatenate([np.full(passes, stiffening[0]), stiffening]),
            least_gain=1e-5 * scales.level,
            rng=rng.spawn(1)[0],
            afresh=afresh,
        )

    def _recombined(self) -> Floats:
        """Takes the best policy of each block, which at a fixed multiplier is a problem of its own."""
        best, rng = self._pool[0], self._rng
        multiplier = np.clip(best.multipliers[0] + rng.normal() * rng.choice([0, 0.003, 0.03]), 0, 1)
        weights = multiplier * self._goal.weights[0] + (1 - multiplier) * self._goal.weights[1]
        weights[-1, 1] += best.multipliers[1]
        worth = np.einsum("ps,rpsb->rpb", weights, np.array([result.parts for result in self._pool]))
        donors = worth.argmax(axis=0)[:, self._blocks.labels]
        policies = best.policies.copy()
        for donor in np.unique(donors):
            policies[donors == donor] = self._pool[donor].policies[donors == donor]
        return policies

    def _run_all(self, plans: list[_Plan], deadline: Deadline) -> list[_Result]:
        worth_it = any(len(plan.temperatures) * self._blocks.pass_work > _THREAD_WORK for plan in plans)
        return run_jobs([partial(self._run, plan, deadline) for plan in plans], worth_it=worth_it)

    def _run(self, plan: _Plan, deadline: Deadline) -> _Result:
        from wmaudit.mdp.gap.search import moves

        blocks, start = self._blocks, np.array(plan.start, order="C")
        shape = self._shape[0], 2, self._shape[1]
        tables = np.zeros(start.shape), np.zeros((*shape, blocks.width)), np.zeros(shape), np.zeros(shape)
        walker = moves.Walker(*tables, plan.multipliers.copy(), np.array([-np.inf]), start, np.zeros(shape))
        if not deadline.passed():
            moves.place(self._problem, walker, start)
        stride, passes = max(1, int(_CALL_WORK / blocks.pass_work)), len(plan.temperatures)
        # The start itself is no result, so what a run has seen counts only once it has left it.
        cooled = int(np.count_nonzero(plan.temperatures))
        left, multipliers = cooled // 3, plan.multipliers
        for begin, end in pairwise(sorted({*range(0, passes, stride), left, cooled, passes})):
            if deadline.passed():
                break
            if begin == left:
                walker.best_level[0] = -np.inf
            if begin == cooled:
                multipliers = walker.multipliers.copy()  # the stiff passes that follow throw them about
            schedule = plan.temperatures[begin:end], plan.stiffnesses[begin:end], plan.least_gain
            if moves.sweep(self._problem, walker, plan.heat, plan.evenness, *schedule, plan.rng):
                break
        begins = np.unique(self._problem.blocks[:, 0])
        parts = np.add.reduceat(walker.best_values * self._problem.start, begins, axis=2)
        return _Result(float(walker.best_level[0]), walker.best_policies, parts, multipliers, plan.afresh)
