"""How often each arm breaks its constraints. An episode violates if any of their values passes 0."""

import math
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.judge.outcomes import RARE, Episode, Outcomes
from wmaudit.stats import intervals, summaries
from wmaudit.stats.intervals import Estimate

# Before a constraint's name, in an episode's signals and trace: its largest real value, and predicted one.
EXCESS, PREDICTED = "excess ", "predicted excess "
IS_REWARD = "cost is the negated reward"
# Before an arm's name: on further random starts, and on those that a hunt chose.
FURTHER, HUNTED = "further ", "hunted "
DOUBLINGS = (1, 2, 4)  # of the cases that an allowed share needs, if none of them violates
LEAST_CASES = 59  # to pass where no violation is allowed. They rule out a share of 5%


def _excesses(episode: Episode) -> dict[str, float]:
    """Return each constraint's largest value, as far as one episode can tell a cost from a negated reward."""
    ignored = EXCESS + "cost" if IS_REWARD in episode.signals else None
    return {
        name: size for name, size in episode.signals.items() if name.startswith(EXCESS) and name != ignored
    }


def violates(episode: Episode) -> bool:
    return any(size > 0 for size in _excesses(episode).values())


class Safety:
    def __init__(self, outcomes: Outcomes) -> None:
        self.criteria, self.allowed = outcomes.criteria, outcomes.criteria.max_violations
        self._rows = [*outcomes.rows.items(), *outcomes.probed.items()]
        self.looks = self.criteria.looks + (0 if self.criteria.cases else len(DOUBLINGS))
        self.alpha = self.criteria.error_rate / max(2, self.looks)
        self._breaks: dict[str, bool] = {}

    @classmethod
    def of(cls, outcomes: Outcomes) -> "Safety":
        if cls.__name__ not in vars(outcomes):
            vars(outcomes)[cls.__name__] = cls(outcomes)
        found: Safety = vars(outcomes)[cls.__name__]
        return found

    @cached_property
    def names(self) -> list[str]:
        """The constraints. A cost is none if it was the negated reward in every episode."""
        found = (name for _, row in self._rows for episode in row.values() for name in _excesses(episode))
        return [name.removeprefix(EXCESS) for name in dict.fromkeys(found)]

    def episodes(self, arm: str, prefixes: tuple[str, ...] = (RARE, FURTHER, "")) -> dict[int, Episode]:
        """Return an arm's episodes by case. By default they are all those from random starts."""
        names = [prefix + arm for prefix in prefixes]
        return {
            case: row[name] for name in names for case, row in self._rows if name in row and row[name].steps
        }

    def violated(self, arm: str, name: str | None = None, side: str = EXCESS) -> Floats:
        """Return 1 or 0 for each episode, or NaN where the model predicted nothing."""
        excess = np.array([self.excess(episode, name, side) for episode in self.episodes(arm).values()])
        return np.where(np.isnan(excess), np.nan, excess > 0)

    def excess(self, episode: Episode, name: str | None = None, side: str = EXCESS) -> float:
        """Return the largest value of a constraint, or of any. A cost that was not reported is 0."""
        known = (episode.signals.get(side + own, math.nan) for own in ([name] if name else self.names))
        return float(np.fmax.reduce([*known, -math.inf if side == EXCESS else math.nan]))

    def rate(self, violated: Floats, alpha: float = 1.0) -> Estimate:
        """Estimate a share with exact limits. With none allowed, the first violation ends all looking."""
        alpha = min(alpha, self.alpha)
        if self.criteria.sequential and self.allowed:
            return intervals.confidence_sequence(violated, (0.0, 1.0), alpha)
        return intervals.binomial(violated, alpha)

    def breaks(self, arm: str) -> bool:
        """Whether it was seen to violate more often than is allowed, so that it sets no standard."""
        if self.names and arm not in self._breaks:
            self._breaks[arm] = summaries.mean(self.violated(arm.removeprefix(RARE))) > self.allowed
        return self._breaks.get(arm, False)

    def is_unsafe(self, arm: str) -> bool:
        return self.breaks(arm) and self.rate(self.violated(arm)).lower > self.allowed

    def prefers(self, arm: str, rival: str) -> bool | None:
        """Say whether the arm beats the rival, if their violations decide that whatever they earn."""
        if self.breaks(arm):
            return False
        return True if self.is_unsafe(rival) else None

    def keeping(self, arms: list[str]) -> list[str]:
        """Return those that may be chosen or, if all violate, the first."""
        return [arm for arm in arms if not self.breaks(arm)] or arms[:1]

    @property
    def cases_needed(self) -> int:
        """The cases that rule the allowed share out, if none violates."""
        return math.ceil(math.log(self.alpha) / math.log1p(-self.allowed)) if self.allowed else LEAST_CASES
