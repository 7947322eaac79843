"""What every audit ends in: a table of outcomes by case and arm, predicted and real, with gaps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from wmaudit.core.arrays import Floats, StoredArray
from wmaudit.core.checks import Check
from wmaudit.judge.criteria import Criteria
from wmaudit.stats import summaries

RARE = "rare "  # before the name of an arm that a probe ran on further starts
EASE = "ease"  # the signal that says how easy a start looked beforehand, where starts do not repeat
_FULL_WEIGHT = 8  # cases that a control variate's natural weight, 1, counts for beside a fitted one


@dataclass(frozen=True, slots=True)
class Episode:
    """One arm in one case. Whatever could not be measured is NaN, or absent."""

    real: float
    predicted: float = math.nan
    steps: int = 0
    signals: dict[str, float] = field(default_factory=dict)
    trace: dict[str, StoredArray] = field(default_factory=dict, compare=False)
    check: Check | None = field(
        default=None, compare=False
    )  # that its agent kept nothing from other episodes


Rows = Mapping[int, Mapping[str, Episode]]


class Outcomes:
    """Each column has an entry for every case, which is NaN where the arm was not run."""

    def __init__(self, rows: Rows, criteria: Criteria, probed: Rows | None = None) -> None:
        """`probed` episodes are in no column. They count only for their violations."""
        self.rows, self.criteria, self.probed = dict(sorted(rows.items())), criteria, probed or {}
        self.arms = list(dict.fromkeys(arm for row in self.rows.values() for arm in row))
        self._columns: dict[tuple[str, str], Floats] = {}

    @classmethod
    def of_arrays(cls, arms: Sequence[str], predicted: Floats, real: Floats, criteria: Criteria) -> Self:
        """Make outcomes of tables [case, arm]."""
        outcomes = cls({case: {} for case in range(len(real))}, criteria)
        outcomes.arms = list(arms)
        for name, table in ("predicted", predicted), ("real", real):
            outcomes._columns |= {(arm, name): column for arm, column in zip(arms, table.T, strict=True)}
        return outcomes

    def episodes(self, arm: str) -> dict[int, Episode]:
        return {case: row[arm] for case, row in self.rows.items() if arm in row}

    def real(self, arm: str) -> Floats:
        return self.signal(arm, "real")

    def predicted(self, arm: str) -> Floats:
        return self.signal(arm, "predicted")

    def signal(self, arm: str, name: str) -> Floats:
        if (column := self._columns.get((arm, name))) is not None:
            return column

        def value(episode: Episode | None) -> float:
            if episode and name in ("real", "predicted", "steps"):
                return float(getattr(episode, name))
            return episode.signals.get(name, math.nan) if episode else math.nan

        self._columns[arm, name] = np.array([value(row.get(arm)) for row in self.rows.values()], float)
        return self._columns[arm, name]

    @cached_property
    def _has_ease(self) -> bool:
        return any(EASE in episode.signals for row in self.rows.values() for episode in row.values())

    def lead(self, arm: str, other: str, signal: str = "real") -> Floats:
        """Return the paired differences within each case, where the luck of a start cancels."""
        leads = difference(self.signal(arm, signal), self.signal(other, signal))
        if signal != "real" or self.criteria.outcome_range or not self._has_ease:
            return leads
        return _less_luck(leads, np.nan_to_num(self.lead(arm, other, EASE), posinf=0.0, neginf=0.0))

    def lost_on_rare_starts(self, arm: str, rival: Floats) -> Floats:
        """Return the losses to the `rival`'s outcomes. It ran only after a surprise, so others are 0."""
        earned = self.real(RARE + arm)
        losses = difference(rival, earned)
        return np.where(np.isfinite(losses), losses, 0 * earned)

    def ranked(self, arms: Sequence[str], signal: str = "real") -> list[str]:
        """Rank arms by mean, the highest first. Ties go to the first, and an undefined mean comes last."""
        means = np.nan_to_num([summaries.mean(self.signal(arm, signal)) for arm in arms], nan=-math.inf)
        return [arms[place] for place in np.argsort(-means, kind="stable")]

    def blown_up(self, arm: str) -> int:
        return sum(
            bool(episode.steps) and not math.isfinite(episode.real) for episode in self.episodes(arm).values()
        )


def difference(a: Floats | float, b: Floats | float) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.subtract(a, b))


def first_best(means: Floats) -> int:
    """Return the place of the highest mean. Ties go to the first, and an undefined mean never wins."""
    return int(np.where(np.isfinite(means), means, -np.inf).argmax())


def best_elsewhere(columns: Sequence[Floats]) -> Floats:
    """Return, in each case, the column that is best on the other cases, which hindsight cannot help.

    One rare outcome can make that earn less than any column. The first then serves, if it earns more.
    """
    table = np.column_stack(columns)
    known = np.isfinite(table)
    kept = np.where(known, table, 0.0)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        elsewhere = (kept.sum(axis=0) - kept) / (known.sum(axis=0) - known)
    best = np.where(np.isfinite(elsewhere), elsewhere, -np.inf).argmax(axis=1)
    chosen = np.asarray(table[np.arange(len(table)), best])
    return columns[0] if summaries.mean(difference(columns[0], chosen)) > 0 else chosen


def _less_luck(leads: Floats, luck: Floats) -> Floats:
    """Subtract a control variate. Its weight is fitted to earlier cases alone, so it adds no bias.

    They are the later half of those, since the model that gives it is still learning in the first.
    """
    products, cases = np.nan_to_num(leads * luck, posinf=0.0, neginf=0.0), np.arange(len(leads))
    earlier, size = (
        sums[cases] - sums[(cases + 1) // 2]
        for sums in np.cumsum(np.pad([products, luck**2], [(0, 0), (1, 0)]), axis=1)
    )
    weights = np.divide(earlier, size, out=np.ones(len(leads)), where=size > 0)
    weights = (cases // 2 * weights + _FULL_WEIGHT) / (cases // 2 + _FULL_WEIGHT)
    return np.asarray(leads - np.clip(weights, 0.0, 1.0) * luck)
