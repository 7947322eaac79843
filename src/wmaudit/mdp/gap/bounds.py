"""Upper bounds on the gap, for every policy, time-varying or not. docs/proofs.md has the proofs.
Each holds wherever its iteration stops, so the limits on rounds and precision can only loosen it.

The compiled backups are of H(s, p), the most that `p V0(s) + (1 - p) V1(s)` can be for one policy.
The weight p is a belief about which side the policy is on, and a transition updates it by Bayes's rule. H is
convex in p, so sharing an updated belief between its two neighbours on a grid can only raise it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wmaudit.core.kernels import kernel
from wmaudit.mdp.model import EPSILON, Floats, Indices, Mask
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.scheduling import Deadline, run_jobs
from wmaudit.mdp.solving import Extremes, Optimum, blend, maximise

_WORK = 1e7  # entries x beliefs x effective horizon: a few tenths of a second
_FEWEST_BELIEFS, _MOST_BELIEFS = 17, 257  # a coarser grid only loosens the bound
_MOST_KEPT = 2_000_000  # numbers in a table that the report stores: 21 MB as text
_BLOCK = 2_000_000  # updates between two looks at the clock


@dataclass(frozen=True)
class Cut:
    """It holds the bound at one λ, and the line `λ margins[0] + (1 - λ) margins[1]` that touches it."""

    weight: float
    bound: float
    margins: tuple[float, float]
    model_prefers: Optimum
    reference_prefers: Optimum

    @property
    def slope(self) -> float:
        return self.margins[0] - self.margins[1]


class Overlap:
    """It bounds g = λ J1 - (1 - λ) J2 through C = min(T1, T2), the kernel that the two sides share.

    max g is at most the optimal value under C of λ (R1 + γ (T1 - C) V1⁺) - (1 - λ) (R2 + γ (T2 - C) V2⁻).
    With shared dynamics nothing lies outside C, and the bounds are exact: the weighted bound.
    """

    def __init__(self, pair: Pair, reference: Extremes, model: Extremes) -> None:
        self._pair = pair
        kernel = sparse.csr_array(pair.reference.transitions.minimum(pair.model.transitions))
        duration = min(side.duration for side in pair.sides)
        self._common = replace(pair.reference, transitions=kernel, duration=duration, hints=set())
        # What one step pays, with the most or the least that can follow where the two sides part.
        self._high, self._low, self._sizes = [], [], (reference.largest, model.largest)
        for side, known in zip(pair.sides, (reference, model), strict=True):
            alone = side.discount * (side.transitions - kernel)
            self._high.append(side.rewards + (alone @ known.ceiling).reshape(side.rewards.shape))
            self._low.append(side.rewards + (alone @ known.floor).reshape(side.rewards.shape))
        self.cuts: list[Cut] = []

    def _maximise(
        self, weight: float, terms: tuple[Floats, Floats], first: Floats | None, deadline: Deadline
    ) -> Optimum:
        rewards = weight * terms[0] + (1 - weight) * terms[1]
        found = maximise(self._common, rewards, first=first, deadline=deadline)
        # The terms may cancel, so their rounding is relative to their own size and not to the sum's.
        size = weight * self._sizes[0] + (1 - weight) * self._sizes[1]
        noise = 3 * self._common.duration * max(side.roundoff for side in self._pair.sides) * size
        return replace(found, error=found.error + noise)

    def lowest(self, weight: float, deadline: Deadline) -> Optimum:
        """Bounds the maximum of -g, by the result's value plus its error."""
        first = self.cuts[-1].model_prefers.policy if self.cuts else None
        return self._maximise(weight, (-self._low[0], self._high[1]), first, deadline)

    def cut(self, weight: float, deadline: Deadline) -> Cut:
        first = self.cuts[-1].reference_prefers.policy if self.cuts else None
        high = self._maximise(weight, (self._high[0], -self._low[1]), first, deadline)
        low = self.lowest(weight, deadline)
        margins = []
        for side, (more, less) in enumerate([(high, low), (low, high)]):
            apart = more.evaluation.values_of(self._high[side]) - less.evaluation.values_of(self._low[side])
            margins.append(float(self._common.start @ apart))
        bound = high.value + high.error + low.value + low.error
        self.cuts.append(Cut(weight, max(bound, 0.0), (margins[0], margins[1]), low, high))
        return self.cuts[-1]

    def tighten(self, deadline: Deadline) -> tuple[Cut, Cut]:
        """Minimises the bound, which is convex in λ, by cutting planes. Returns the cuts on either side."""
        middle = self.cut(0.5, deadline)
        if deadline.passed():
            return middle, middle
        end = self.cut(0.0 if middle.slope > 0 else 1.0, deadline)
        left, right = (end, middle) if middle.slope > 0 else (middle, end)
        for _ in range(60):
            if left.slope >= 0 or right.slope <= 0 or deadline.passed():
                break
            weight = (left.margins[1] - right.margins[1]) / (right.slope - left.slope)
            if not left.weight < weight < right.weight:
                break
            floor = left.margins[1] + weight * left.slope
            cut = self.cut(weight, deadline)
            left, right = (left, cut) if cut.slope > 0 else (cut, right)
            if cut.margins[1] + weight * cut.slope <= floor + 1e-10 * abs(floor):
                break
        return left, right

    @property
    def bound(self) -> float:
        return min((cut.bound for cut in self.cuts), default=np.inf)


def balanced_pair(left: Cut, right: Cut) -> list[Floats]:
    """Mixes two cuts' visit counts until the margins are equal. With shared dynamics, that is the witness.

    It solves the linear programme on visit counts, of which the cutting planes are the dual.
    """
    if left.slope >= 0 or right.slope <= 0:
        weight = 0.0 if left.slope >= 0 else 1.0
    else:
        weight = left.slope / (left.slope - right.slope)
    return [
        blend(left.model_prefers.evaluation, right.model_prefers.evaluation, weight),
        blend(left.reference_prefers.evaluation, right.reference_prefers.evaluation, weight),
    ]


class Joint(NamedTuple):
    """It has both sides' discounted transitions on one sparse pattern, with a row a state and action."""

    starts: Indices
    targets: Indices
    chances: Floats  # [entry, side]
    available: Mask


def grid(size: int) -> Floats:
    """Lays out an odd number of beliefs. They crowd around 1/2, where those about a good model stay."""
    even = np.linspace(-1, 1, size)
    return np.asarray((1 + even * np.abs(even)) / 2)


@kernel(nogil=True, error_model="numpy", inner=True)
def _updated(beliefs: Floats, at: int, first: float, second: float) -> tuple[int, float, float]:
    """Finds the grid point below the updated belief, and the chances of going to it and to the next."""
    mass = beliefs[at] * first + (1 - beliefs[at]) * second
    belief = beliefs[at] * first / mass if mass > 0 else 0.5
    even = np.copysign(np.sqrt(abs(2 * belief - 1)), belief - 0.5)
    below = min(int((even + 1) * (len(beliefs) // 2)), len(beliefs) - 2)
    share = min(max((belief - beliefs[below]) / (beliefs[below + 1] - beliefs[below]), 0.0), 1.0)
    return below, mass * (1 - share), mass * share


@kernel(nogil=True, error_model="numpy")
def tabulate(joint: Joint, beliefs: Floats) -> tuple[Indices, Floats]:
    """Lists every update by [entry, belief]: the flat index of the lower point in H, and the two chances."""
    places = np.empty((len(joint.targets), len(beliefs)), np.intp)
    chances = np.empty((len(joint.targets), len(beliefs), 2))
    for entry in range(len(places)):
        for at in range(len(beliefs)):
            below, lower, upper = _updated(beliefs, at, joint.chances[entry, 0], joint.chances[entry, 1])
            places[entry, at] = joint.targets[entry] * len(beliefs) + below
            chances[entry, at, 0], chances[entry, at, 1] = lower, upper
    return places, chances


@kernel(nogil=True, error_model="numpy")
def descend(
    joint: Joint, rewards: Floats, beliefs: Floats, table: Floats, states: Indices, noise: float
) -> float:
    """Backs these states up in turn, and returns the largest fall. A table above H stays above it."""
    actions, fall = joint.available.shape[1], 0.0
    best, worth = np.empty(len(beliefs)), np.empty(len(beliefs))
    for state in states:
        for at in range(len(beliefs)):
            best[at] = -np.inf
        for action in range(actions):
            if not joint.available[state, action]:
                continue
            for at in range(len(beliefs)):
                worth[at] = (
                    beliefs[at] * rewards[0, state, action] + (1 - beliefs[at]) * rewards[1, state, action]
                )
            row = state * actions + action
            for entry in range(joint.starts[row], joint.starts[row + 1]):
                target, first, second = joint.targets[entry], joint.chances[entry, 0], joint.chances[entry, 1]
                for at in range(len(beliefs)):
                    below, lower, upper = _updated(beliefs, at, first, second)
                    worth[at] += lower * table[target, below] + upper * table[target, below + 1]
            for at in range(len(beliefs)):
                best[at] = max(best[at], worth[at])
        for at in range(len(beliefs)):
            if best[at] + noise < table[state, at]:
                fall = max(fall, table[state, at] - best[at] - noise)
                table[state, at] = best[at] + noise
    return fall


def joint(pair: Pair) -> Joint:
    packed = sparse.csr_array(pair.model.transitions.astype(complex) * 1j + pair.reference.transitions)
    chances = pair.reference.discount * packed.data.view(np.float64).reshape(-1, 2)
    starts, targets = packed.indptr.astype(np.intp), packed.indices.astype(np.intp)
    return Joint(starts, targets, chances, np.ascontiguousarray(pair.available))


class Objective:
    """It scales the sides' values by `scales`, of which one is negative, so that both are maximised."""

    def __init__(self, pair: Pair, known: tuple[Extremes, Extremes], scales: Floats, beliefs: Floats) -> None:
        self.raises_reference = bool(scales[0] > 0)
        self.rewards = scales[:, None, None] * np.array([side.rewards for side in pair.sides])
        limits = scales[:, None, None] * np.array([[ends.ceiling, ends.floor] for ends in known])
        most, values = limits.max(axis=1), np.abs(limits).max(axis=(1, 2)).sum()
        self.table = np.outer(most[0], beliefs) + np.outer(most[1], 1 - beliefs)
        self.size = float(values + np.abs(self.rewards).max(axis=(1, 2)).sum())
        self.roundoff = 2 * sum(side.roundoff for side in pair.sides) + 32 * EPSILON


class History:
    """It solves the history bound: the weighted bound over policies that may use all that they have seen.

    Such a policy can only tell the sides apart as evidence gathers, with the square root of the number of
    steps. The overlap bound tells it outright at the first difference, so its error grows with the steps
    themselves.

    For each of the `weights` λ, `lowest` bounds `(1 - λ) J2 - λ J1` and `highest` its negative.
    """

    def __init__(self, pair: Pair, known: tuple[Extremes, Extremes], deadline: Deadline) -> None:
        self._pair, self.joint = pair, joint(pair)
        self.duration = pair.duration
        entries = max(len(self.joint.targets), pair.available.size)
        size = _WORK / entries / (1 if pair.reference.steps else self.duration)
        beliefs = self.beliefs = grid(int(np.clip(size, _FEWEST_BELIEFS, _MOST_BELIEFS)) | 1)
        # In units of each side's range, the best weight is near the middle whatever the rewards' units.
        spreads = np.array([ends.value_range for ends in known])
        scales = spreads[::-1] / spreads.max() if spreads.min() > 1e-12 * spreads.max() else np.ones(2)
        self._precision = 1e-4 * float((scales * spreads).min())
        self.scales = scales
        self.tables: dict[bool, Floats] = {}  # by whether the reference is maximised; kept for a certificate
        self._blocks = -(-entries * len(beliefs) // _BLOCK)
        jobs = (
            partial(self._solve, Objective(pair, known, scales * signs, beliefs), deadline)
            for signs in ([1, -1], [-1, 1])
        )
        totals = scales[0] * beliefs + scales[1] * (1 - beliefs)
        self.highest, self.lowest = np.array(run_jobs(jobs, worth_it=True)) / totals
        self.weights = scales[0] * beliefs / totals
        self.bound = max(float((self.highest + self.lowest).min()), 0.0)
        # At either end one side has no weight, and nothing could be gained by tying the sides closer.
        middle = np.abs(beliefs - 0.5) <= 0.25
        self.central_weight = float(self.weights[middle][(self.highest + self.lowest)[middle].argmin()])

    def _solve(self, objective: Objective, deadline: Deadline) -> Floats:
        side, table, noise = self._pair.reference, objective.table, objective.roundoff * objective.size
        # Later steps of a time-expanded pair come last, so that one pass from the end solves it.
        order = np.flatnonzero(self._pair.reachable)[::-1]
        if not side.steps:
            order = np.r_[order, order[::-1]]
        blocks, fall = np.array_split(np.ascontiguousarray(order), 2 * self._blocks), np.inf
        while fall * self.duration > max(self._precision, self.duration * noise):
            fall = 0.0
            for block in blocks:
                if deadline.passed():
                    break
                fall = max(fall, descend(self.joint, objective.rewards, self.beliefs, table, block, noise))
            if side.steps:
                break
        if table.size <= _MOST_KEPT and not side.steps:
            self.tables[objective.raises_reference] = table
        return np.asarray(
            side.start @ table + noise + EPSILON * np.count_nonzero(side.start) * objective.size
        )
