"""Paired returns into what they establish, with one error rate for everything that is compared."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.experiment.claims import Differences, difference, first_best, past_rounding
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, Estimate


class Inference(ABC):
    """`predicted` and `executed` are [case, entrant]. Unless `trusted`, nothing is established.

    A small, steady gain may hide a catastrophe on starts that were not drawn. So for one entrant to beat
    another, its lead must also outweigh a loss of `stake` on as large a share of starts as could be missed.
    """

    def __init__(
        self,
        predicted: Floats,
        executed: Floats,
        spread: float,
        tolerance: float,
        *,
        stake: float = 0.0,
        trusted: bool = True,
        reach: float = math.inf,
    ) -> None:
        self.predicted, self.executed, self.size = predicted, executed, int(executed.shape[1])
        self.spread, self.tolerance, self.trusted = spread, tolerance, trusted
        self.reach = reach
        self.threshold = past_rounding(tolerance, executed)
        self.optimism = difference(predicted, executed)
        strict = Differences(executed, spread, self.tail, reach)
        # [i, j]: limits of i's lead over j that hold for all pairs at once.
        unseen = (1 - (2 * self.tail) ** (1 / np.maximum(strict.cases, 1))) * stake
        self.least, self.most = np.minimum(strict.lower, strict.mean - unseen), strict.upper
        finite = np.isfinite(executed)
        # [i, j]: i has a return wherever j has. If not, its mean leaves out what may be its worst cases.
        self.covers = np.all(finite[:, :, None] | ~finite[:, None, :], axis=0)
        self.failures = np.sum(~finite, axis=0)
        means = np.nan_to_num([summaries.mean(column) for column in executed.T], nan=-np.inf)
        self.ranking: list[int] = np.lexsort((-means, self.failures)).tolist()

    @cached_property
    def usual(self) -> Differences:
        return Differences(self.executed, self.spread, reach=self.reach)

    @property
    @abstractmethod
    def tail(self) -> float:
        """Each limit's share of the error rate."""

    @abstractmethod
    def verdict(self) -> str: ...

    @abstractmethod
    def choice(self) -> int | None:
        """What the evidence supports using."""

    def outcome(self, entrant: int, other: int = 0) -> str:
        if not self.trusted:
            return "inconclusive"
        if self.least[entrant, other] > self.threshold and self.covers[entrant, other]:
            return "gain"
        if self.covers[other, entrant]:
            if self.least[other, entrant] > self.threshold:
                return "harm"
            if self.most[entrant, other] < self.threshold and self.spread > 0:
                return "no-gain"
        return "inconclusive"


class Remedies(Inference):
    """The first column is the unchanged controller."""

    @property
    def tail(self) -> float:
        """For each remedy, both limits of its gain and one of its optimism; and both against the control."""
        return ALPHA / (3 * (self.size - 1) + 2)

    def optimism_removed(self, entrant: int, tail: float = ALPHA / 2) -> Estimate:
        return Differences(self.optimism[:, [0, entrant]], self.spread, tail, 2 * self.reach)[0, 1]

    def less_optimism(self, entrant: int) -> bool:
        """A pessimistic model that grows more so has no optimism to lose."""
        was_optimistic = summaries.mean(self.optimism[:, 0]) > self.threshold
        return (
            self.trusted
            and was_optimistic
            and self.optimism_removed(entrant, self.tail).lower > self.threshold
        )

    def confirmed(self) -> list[int]:
        return [entrant for entrant in self.ranking if entrant and self.outcome(entrant) == "gain"]

    def verdict(self) -> str:
        if self.confirmed():
            return "improved"
        settled = all(self.outcome(entrant) != "inconclusive" for entrant in range(1, self.size))
        return "no-gain" if settled else "inconclusive"

    def choice(self) -> int | None:
        return next(iter(self.confirmed()), 0 if self.verdict() == "no-gain" else None)


class Models(Inference):
    @property
    def tail(self) -> float:
        """Both limits for every pair, so that they hold for whichever model comes first."""
        return ALPHA / (self.size * (self.size - 1))

    @property
    def leader(self) -> int:
        return self.ranking[0]

    @property
    def _rivals(self) -> list[int]:
        return self.ranking[1:]

    def contenders(self) -> list[int]:
        """Those that no other model is established to beat."""
        beats = (self.least > past_rounding(0.0, self.executed)) & self.covers & self.trusted
        return [model for model in self.ranking if not beats[:, model].any()]

    def level_with_leader(self) -> list[int]:
        """Those that are established to be within the tolerance of it, either way."""
        leader = self.leader
        return [
            rival
            for rival in self._rivals
            if self.outcome(rival, leader) == self.outcome(leader, rival) == "no-gain"
        ]

    def verdict(self) -> str:
        if self.choice() is None:
            return "inconclusive"
        if self.level_with_leader():
            return "tied"
        return "winner" if self.contenders() == [self.leader] else "inconclusive"

    def choice(self) -> int | None:
        """The leader, if no other model can be better by more than the tolerance."""
        is_safe = all(self.outcome(rival, self.leader) in ("harm", "no-gain") for rival in self._rivals)
        return self.leader if is_safe else None

    def favourite_by(self, figures: Floats) -> int | None:
        """The model with the highest of some other figure, if all have one."""
        return first_best(figures) if np.isfinite(figures).all() else None
