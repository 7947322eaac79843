"""The history bound: the weighted bound over policies that may use all that they have seen.

Such a policy can only tell the sides apart as evidence gathers, with the square root of the number of steps.
The overlap bound tells it outright at the first difference, so its error grows with the steps themselves.
"""

from functools import partial

import numpy as np
from scipy import sparse

from wmaudit.mdp.bounds.beliefs import Joint, descend, grid
from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.solving import Extremes
from wmaudit.mdp.tables import EPSILON, Floats
from wmaudit.mdp.threads import both

_WORK = 1e7  # entries x beliefs x effective horizon: a few tenths of a second
_FEWEST_BELIEFS, _MOST_BELIEFS = 17, 257
_MOST_KEPT = 2_000_000
_BLOCK = 2_000_000  # updates between two looks at the clock


def joint(pair: Pair) -> Joint:
    packed = sparse.csr_array(pair.model.transitions.astype(complex) * 1j + pair.reference.transitions)
    chances = pair.reference.discount * packed.data.view(np.float64).reshape(-1, 2)
    starts, targets = packed.indptr.astype(np.intp), packed.indices.astype(np.intp)
    return Joint(starts, targets, chances, np.ascontiguousarray(pair.available))


class Directed:
    """The sides' values times `scales`, of which one is negative, so that both are to be maximised."""

    def __init__(self, pair: Pair, known: tuple[Extremes, Extremes], scales: Floats, beliefs: Floats) -> None:
        self.raises_reference = bool(scales[0] > 0)
        self.rewards = np.array(
            [scale * side.rewards for scale, side in zip(scales, pair.sides, strict=True)]
        )
        most = [
            scale * (ends.ceiling if scale > 0 else ends.floor)
            for scale, ends in zip(scales, known, strict=True)
        ]
        self.table = np.outer(most[0], beliefs) + np.outer(most[1], 1 - beliefs)
        values = sum(
            abs(scale) * np.abs([ends.ceiling, ends.floor]).max()
            for scale, ends in zip(scales, known, strict=True)
        )
        self.size = float(values + np.abs(self.rewards).max(axis=(1, 2)).sum())
        self.roundoff = 2 * sum(side.roundoff for side in pair.sides) + 32 * EPSILON


class History:
    """For each of the `weights` λ, `lowest` bounds `(1 - λ) J2 - λ J1` and `highest` its negative."""

    def __init__(self, pair: Pair, known: tuple[Extremes, Extremes], deadline: Deadline) -> None:
        self._pair, self.joint = pair, joint(pair)
        self.duration = max(side.duration for side in pair.sides)
        entries = max(len(self.joint.targets), pair.available.size)
        size = _WORK / entries / (1 if pair.reference.steps else self.duration)
        beliefs = self.beliefs = grid(int(np.clip(size, _FEWEST_BELIEFS, _MOST_BELIEFS)) | 1)
        # In units of each side's range, the best weight is near the middle whatever the rewards' units.
        spreads = np.array([ends.spread for ends in known])
        scales = spreads[::-1] / spreads.max() if spreads.min() > 1e-12 * spreads.max() else np.ones(2)
        self._precision = 1e-4 * float((scales * spreads).min())
        self.scales = scales
        self.tables: dict[bool, Floats] = {}  # by whether the reference is maximised; kept for a certificate
        self._blocks = -(-entries * len(beliefs) // _BLOCK)
        jobs = (
            partial(self._solve, Directed(pair, known, scales * signs, beliefs), deadline)
            for signs in ([1, -1], [-1, 1])
        )
        totals = scales[0] * beliefs + scales[1] * (1 - beliefs)
        self.highest, self.lowest = np.array(both(*jobs, worth_it=True)) / totals
        self.weights = scales[0] * beliefs / totals
        self.bound = max(float((self.highest + self.lowest).min()), 0.0)
        # At either end one side has no weight, and nothing could be gained by tying the sides closer.
        middle = np.abs(beliefs - 0.5) <= 0.25
        self.central_weight = float(self.weights[middle][(self.highest + self.lowest)[middle].argmin()])

    def _solve(self, directed: Directed, deadline: Deadline) -> Floats:
        side, table, noise = self._pair.reference, directed.table, directed.roundoff * directed.size
        # Later steps of a time-expanded pair come last, so that one pass from the end solves it.
        order = np.flatnonzero(side.reachable | self._pair.model.reachable)[::-1]
        if not side.steps:
            order = np.r_[order, order[::-1]]
        blocks, fall = np.array_split(np.ascontiguousarray(order), 2 * self._blocks), np.inf
        while fall * self.duration > max(self._precision, self.duration * noise):
            fall = 0.0
            for block in blocks:
                if deadline.passed():
                    break
                fall = max(fall, descend(self.joint, directed.rewards, self.beliefs, table, block, noise))
            if side.steps:
                break
        if table.size <= _MOST_KEPT and not side.steps:
            self.tables[directed.raises_reference] = table
        return np.asarray(side.start @ table + noise + EPSILON * np.count_nonzero(side.start) * directed.size)
