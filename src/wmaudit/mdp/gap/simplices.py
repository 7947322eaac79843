"""Branch and bound on the policies themselves, which closes the interval on small pairs.

`min(J1(p) - J1(q), J2(q) - J2(p))` is `height(p) - height(q) - |level(p) - level(q)|`. So there is one list
of nodes for p and one for q, which sees the sides swapped, and they meet only through their envelopes: the
gap is at most the largest sum of the two at one level. The sizes of batches and cells, and the counts of
work, decide how fast that bound falls, and never whether it holds.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.mdp.gap import nodes
from wmaudit.mdp.gap.enumeration import Condensed
from wmaudit.mdp.gap.nodes import MOST_RATIO, Problem
from wmaudit.mdp.model import EPSILON, Floats, Indices, Mask
from wmaudit.mdp.process import Process
from wmaudit.mdp.scheduling import Deadline, run_jobs
from wmaudit.mdp.solving import Extremes, maximise
from wmaudit.stats.inversions import best_rivals

MOST_DIMENSIONS = 40  # choices, less one for each state that has any
_MOST_BYTES = 120e6  # for each list
_FEWEST_CELLS, _MOST_CELLS = 64, 16_384
_BATCH_WORK = 4e7


@dataclass
class _Nodes:
    problem: Problem
    corners: Floats  # [node, state, corner, choice]
    records: Floats  # [node, column]

    @property
    def split_work(self) -> int:
        states, widest = self.corners.shape[1:3]
        return int(10 * states * widest * (states + 8) ** 2)

    def keep(self, chosen: Mask) -> None:
        self.corners, self.records = self.corners[chosen], self.records[chosen]

    def envelope(self, cells: Floats) -> tuple[Floats, int]:
        heights = np.full(cells.shape, -np.inf)
        return heights, nodes.envelope(self.records, cells, heights)

    def trim(self, cells: Floats, need: Floats) -> float:
        """Drops the nodes that cannot matter, and more if memory is short. Returns the most excess lost."""
        nodes.compare_all(self.records, cells, need)
        excess, least = self.records[:, nodes.EXCESS], 0.0
        if self.corners.nbytes + self.records.nbytes > _MOST_BYTES:
            least = float(np.quantile(excess, 0.25))
        self.keep(excess > least)
        return least

    def branch(self, cells: Floats, need: Floats, deadline: Deadline) -> int:
        """Splits the most pressing quarter of the nodes, and returns how many that was."""
        records = self.records
        # A node that is already bounded tightly waits: its excess comes from the other list.
        urgency = np.minimum(records[:, nodes.EXCESS], 2 * records[:, nodes.DOUBT])
        able = np.flatnonzero(records[:, nodes.STATE] >= 0)
        chosen = able[np.argsort(-urgency[able], kind="stable")[: max(32, len(able) // 4)]]
        batch, waiting = int(_BATCH_WORK / self.split_work) + 1, np.ones(len(records), dtype=bool)
        children = []
        for begin in range(0, len(chosen), batch):
            if deadline.passed():
                break
            parents = chosen[begin : begin + batch]
            corners, own = nodes.split(self.problem, self.corners[parents], records[parents])
            halves = slice(len(own) // 2), slice(len(own) // 2, None)
            jobs = (
                partial(nodes.assess, self.problem, corners[half], own[half], cells, need) for half in halves
            )
            run_jobs(jobs, worth_it=len(parents) * 20 > batch)
            alive = own[:, nodes.EXCESS] > 0
            children.append((corners[alive], own[alive]))
            waiting[parents] = False
        parts = zip((self.corners[waiting], records[waiting]), *children, strict=True)
        self.corners, self.records = map(np.concatenate, parts)
        return len(waiting) - int(waiting.sum())


class SimplexTree:
    name = "branch-and-bound"

    def __init__(
        self, condensed: Condensed, known: tuple[Extremes, Extremes], *, commitment: float, floor: float
    ) -> None:
        """Covers the policies with this `commitment` to one action, which earn `floor` in the model."""
        self._condensed = condensed
        problems = _problems(condensed, commitment, floor)
        self._noise = float(problems[0].value_noise.sum())
        highest = sum(ends.best.value + ends.best.error for ends in known) / 2 + self._noise
        lowest = -sum(ends.worst.value + ends.worst.error for ends in known) / 2 - self._noise
        edges = np.linspace(lowest, highest, _FEWEST_CELLS + 1)
        self._cells, self._lists = np.c_[edges[:-1], edges[1:]], []
        for problem in problems:
            states, widest = problem.tables.shape[1:3]
            corners, records = np.tile(np.eye(widest), (1, states, 1, 1)), np.zeros((1, nodes.COLUMNS))
            records[0, [nodes.LOW, nodes.HIGH]] = lowest, highest
            nodes.assess(problem, corners, records, self._cells, np.full(self._cells.shape, -np.inf))
            self._lists.append(_Nodes(problem, corners, records))
        self._dropped = 0.0  # no pair of policies that has been dropped exceeds this
        self.upper, self.work = np.inf, 0.0
        self._measure()

    def _measure(self) -> None:
        size = sum(len(own.records) for own in self._lists)
        jobs = (partial(own.envelope, self._cells) for own in self._lists)
        (first, touched), (second, more) = run_jobs(jobs, worth_it=size > 10_000)
        self._heights, self._coarse = (first, second), touched + more < 16 * size
        self.upper = min(self.upper, float((first + second).max(initial=self._dropped)))
        self.work += 20 * (touched + more) + 200_000

    def step(self, target: float, deadline: Deadline) -> bool:
        """Drops what cannot exceed the target, and splits. Returns whether there is more to gain."""
        target = self._dropped = max(self._dropped, target, 4 * self._noise)
        live = (self._heights[0] + self._heights[1]).max(axis=1) > target
        cells, first, second = (ends[live] for ends in (self._cells, *self._heights))
        whole = not any((own.records[:, nodes.STATE] >= 0).any() for own in self._lists)
        if len(cells) < _MOST_CELLS and (len(cells) < _FEWEST_CELLS or self._coarse or whole):
            cells, first, second = map(_halved, (cells, first, second))
        self._cells = cells
        for own, other in zip(self._lists, (second, first), strict=True):
            self._dropped = max(self._dropped, target + own.trim(cells, target - other))
            self.work += own.split_work * own.branch(cells, target - other, deadline)
        self._measure()
        return self.upper > self._dropped

    def best_centres(self) -> tuple[float, list[Floats]]:
        """Estimates the worst inversion among the nodes' centres, with its policies, the model's first."""
        if not all(len(own.records) for own in self._lists):
            return -np.inf, []
        pressing = [np.argsort(-own.records[:, nodes.EXCESS])[:20_000] for own in self._lists]
        real, imagined = (
            own.records[chosen, nodes.VALUES : nodes.VALUES + 2].T
            for own, chosen in zip(self._lists, pressing, strict=True)
        )
        margins, rivals = best_rivals(imagined[0], imagined[1], real[1], real[0])
        best, counts = int(margins.argmax()), self._lists[0].problem.choices
        corners = self._lists[1].corners[pressing[1][best]], self._lists[0].corners[pressing[0][rivals[best]]]
        used = (np.arange(counts.max()) < counts[:, None]) / counts[:, None]
        return float(margins[best]), [
            self._condensed.policy(np.einsum("sk,ska->sa", used, own)) for own in corners
        ]


def _halved(ends: Floats) -> Floats:
    middle = ends.mean(axis=1)
    return np.asarray(np.c_[ends[:, 0], middle, middle, ends[:, 1]].reshape(-1, 2))


def _problems(condensed: Condensed, commitment: float, floor: float) -> list[Problem]:
    pair, choices = condensed.pair, np.array([len(own) for own in condensed.choices])
    tables = np.zeros((2, len(choices), choices.max(), len(choices) + 1))
    tables[:, np.arange(choices.max()) < choices[:, None]] = condensed.tables[:, :-1]
    duration = pair.duration
    # Sums run over the states and choices, and each of a node's ancestors rounded its corners once more.
    terms = pair.reachable.sum() + choices.max()
    roundoff = float((1 + MOST_RATIO) * EPSILON * (8 * terms + 200))
    visit_noise = 4 * roundoff * duration**2
    value_noise = condensed.errors + roundoff * duration * condensed.sizes
    visits = np.array([_visit_limits(side, condensed.states, visit_noise) for side in pair.sides])
    problems = []
    # The policy that the model prefers earns more there than the other, so it needs no floor of its own.
    for order, least in (([0, 1], floor), ([1, 0], -np.inf)):
        sides = tables[order], np.ascontiguousarray(condensed.tables[order, -1]), choices, visits[order]
        problems.append(Problem(*sides, duration, visit_noise, value_noise[order], least, commitment))
    return problems


def _visit_limits(process: Process, states: Indices, noise: float) -> Floats:
    limits = np.empty((2, len(states)))
    for column, state in enumerate(states):
        there = np.zeros_like(process.rewards)
        there[state] = process.available[state]
        least, most = maximise(process, -there), maximise(process, there)
        limits[:, column] = max(-least.value - least.error - noise, 0.0), most.value + most.error + noise
    return limits
