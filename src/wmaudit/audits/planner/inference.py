"""Case records into figures with intervals, and into the claims that they establish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from wmaudit.audits.planner.records import CaseRecord
from wmaudit.core.arrays import Floats
from wmaudit.experiment.claims import past_rounding, spread_of, tolerance_for
from wmaudit.experiment.settings import Settings
from wmaudit.stats.intervals import ALPHA, Estimate, estimate, smaller_of

FIGURES = (
    "predicted",
    "executed",
    "optimism",
    "selection_optimism",
    "inversion",
    "regret",
    "gain_over_baseline",
    "rank_agreement",
    "best_executed",
    "selection_luck",
)

# Inversion, optimism, regret, a loss to the baseline, and harm from more search.
_CLAIMS = 5


@dataclass(frozen=True)
class SearchLimit:
    """Where more search stops helping."""

    best: int  # the budget with the best mean executed return
    enough: int  # the smallest on which no larger one shows a gain above the tolerance
    change: Estimate  # in executed return, from `enough` to the largest budget
    harm: tuple[int, int, Estimate] | None  # an established loss from one budget to a larger one


class Inference:
    """Budgets are addressed by their column: their place in `settings.budgets`."""

    def __init__(
        self, records: Sequence[CaseRecord], settings: Settings, noisy: bool, planners: int = 1
    ) -> None:
        """`planners` is how many share the report, and so its error rate."""
        self.records = records
        self.has_unit = records[0].has_unit
        self._claims = _CLAIMS * planners
        self.budgets = settings.budgets
        self.columns = range(len(self.budgets))
        self.noisy = noisy or any(record.varied for record in records)
        self.spread = spread_of(*([getattr(record, name) for record in records] for name in _DEVIATIONS))
        self.tolerance = tolerance_for(settings.tolerance, self.spread)
        self._threshold = past_rounding(self.tolerance, np.array([each.largest_executed for each in records]))
        self.per_case = _per_case(records)

    def figure(self, name: str, column: int, tail: float = ALPHA / 2) -> Estimate:
        def mean_of(name: str, spread: float = self.spread) -> Estimate:
            return estimate(self.per_case[name][:, column], spread=spread, tail=tail)

        match name:
            case "inversion" if self.noisy and not self.has_unit:
                figure = mean_of("reference_margin").clipped(0.0)
                prefers = mean_of("model_margin", spread=0.0).lower > 0
                return figure if prefers else replace(figure, lower=min(figure.lower, 0.0))
            case "inversion" if self.noisy:
                # The smaller of two noisy margins is biased within a case; their means are not.
                return smaller_of(mean_of("model_margin"), mean_of("reference_margin")).clipped(0.0)
            case "inversion" | "regret" | "regret_within_horizon":
                return mean_of(name).clipped(0.0)
            case "rank_agreement":
                return mean_of(name, spread=1.0).clipped(-1.0, 1.0)
            case "predicted" | "selection_luck" | "disagreement" if not self.has_unit:
                return mean_of(name, spread=0.0)
            case "disagreement" | "probe_disagreement":
                return mean_of(name, spread=0.0).clipped(0.0)
            case "both_optimisms":
                return smaller_of(mean_of("optimism"), mean_of("selection_optimism"))
        return mean_of(name)

    def baseline(self, side: str) -> Estimate:
        returns = np.array([getattr(record, f"baseline_{side}") for record in self.records])
        return estimate(returns, spread=self.spread if self.has_unit or side == "executed" else 0.0)

    def established(self, name: str) -> list[int]:
        """The columns at which the figure is established to be above the tolerance, the worst first."""
        tail = ALPHA / (self._claims * len(self.budgets))
        columns = [
            column for column in self.columns if self.figure(name, column, tail).lower > self._threshold
        ]
        return sorted(columns, key=lambda column: (-self.figure(name, column).mean, column))

    def ruled_out(self, name: str) -> bool:
        """All upper limits must hold at once for this to be said, so they need no correction."""
        if name == "both_optimisms" and not self.has_unit:
            return True  # there is none to speak of
        return all(self.figure(name, column).upper < self._threshold for column in self.columns)

    def inverted_cases(self) -> int:
        """How many cases have an inversion above the tolerance at some budget."""
        return int(np.sum(np.any(self.per_case["inversion"] > self._threshold, axis=1)))

    def search_limit(self) -> SearchLimit | None:
        executed = self.per_case["executed"]
        executed = executed[np.isfinite(executed).all(axis=1)]  # the same cases at every budget
        if len(self.budgets) < 2 or not len(executed):
            return None

        def change(fewer: int, more: int, tail: float = ALPHA / 2) -> Estimate:
            return estimate(executed[:, more] - executed[:, fewer], spread=self.spread, tail=tail)

        pairs = list(combinations(self.columns, 2))
        harmful = [
            pair
            for pair in pairs
            if change(*pair, ALPHA / (self._claims * len(pairs))).upper < -self._threshold
        ]
        worst = min(harmful, key=lambda pair: change(*pair).mean, default=None)
        gains = [
            pair for pair in pairs if (gain := change(*pair)).mean > self._threshold and not gain.lower <= 0
        ]
        enough = min(set(self.columns) - {fewer for fewer, _ in gains})
        return SearchLimit(
            best=self.budgets[executed.mean(axis=0).argmax()],
            enough=self.budgets[enough],
            change=change(enough, -1),
            harm=None if worst is None else (self.budgets[worst[0]], self.budgets[worst[1]], change(*worst)),
        )


_AS_RECORDED = (
    "predicted",
    "executed",
    "best_executed",
    "model_margin",
    "reference_margin",
    "inversion",
    "regret",
    "passed_over",
    "rank_agreement",
    "terminal_value",
    "disagreement",
)
_DEVIATIONS = ("elite_deviation", "probe_deviation", "executed_deviation")


def _per_case(records: Sequence[CaseRecord]) -> dict[str, Floats]:
    """Each figure as [case, column], formed within the case; NaN where a case selected nothing."""

    def table(field: str) -> Floats:
        rows = [[getattr(outcome, field, math.nan) for outcome in record.outcomes] for record in records]
        return np.array(rows, dtype=float)

    def per_record(field: str) -> Floats:
        return np.array([[getattr(record, field)] for record in records])

    figures = {field: table(field) for field in _AS_RECORDED}
    executed, unit = figures["executed"], 1.0 if records[0].has_unit else math.nan
    predicted = figures["predicted"] * unit
    with np.errstate(over="ignore", invalid="ignore"):
        return figures | {
            "optimism": predicted - executed,
            "selection_optimism": predicted - executed - per_record("probe_optimism"),
            "selection_luck": table("luck"),
            "regret_within_horizon": figures["best_executed"] - executed,
            "lowest_member_optimism": table("lowest_member") * unit - executed,
            "probe_disagreement": per_record("probe_disagreement"),
            "gain_over_baseline": executed - per_record("baseline_executed"),
            "loss_to_baseline": per_record("baseline_executed") - executed,
        }
