"""Case records into figures with intervals, and into the claims that they establish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from wmaudit.audits.planner.margins import Margins, Scale
from wmaudit.audits.planner.records import CaseRecord, Finals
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

# Each takes a fifth of the error rate: inversion by two tests, optimism, regret, and all that follow up.
_CLAIMS = 5
# The reference's own choice, a lure, a rival, later states, a terminal value, rare starts and a region.
_FOLLOWING = 7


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
        self,
        records: Sequence[CaseRecord],
        settings: Settings,
        noisy: bool,
        planners: int = 1,
        finals: Sequence[Finals | None] = (),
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
        self.threshold = past_rounding(self.tolerance, np.array([each.largest_executed for each in records]))
        self.per_case = _per_case(records)
        self.scale = Scale(self.noisy, self.has_unit, self.spread, settings.reach)
        self.further_tail = ALPHA / (self._claims * _FOLLOWING)
        self._is_sure = np.full((len(records), len(self.budgets)), not self.noisy)
        if noisy and finals:
            self._is_sure[:] = [each.sure if each else [False] * len(self.budgets) for each in finals]

    def figure(self, name: str, column: int, tail: float = ALPHA / 2) -> Estimate:
        def mean_of(name: str, spread: float = self.spread) -> Estimate:
            reach = _WIDTHS.get(name, math.inf) * self.scale.reach
            return estimate(self.per_case[name][:, column], spread=spread, tail=tail, reach=reach)

        match name:
            case "inversion":
                return self.margins(column).inversion(tail)
            case "regret" | "regret_within_horizon":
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

    def margins(self, column: int) -> Margins:
        """Against each case's worst rival."""
        model, reference = (self.per_case[f"{side}_margin"][:, column] for side in ("model", "reference"))
        return Margins(model, reference, self._is_sure[:, column], self.scale)

    def baseline(self, side: str) -> Estimate:
        returns = np.array([getattr(record, f"baseline_{side}") for record in self.records])
        return estimate(returns, spread=self.spread if self.has_unit or side == "executed" else 0.0)

    def established(self, name: str, trust: float = 1.0) -> list[int]:
        """The columns where `trust` times the figure is established above the tolerance, worst first."""
        tail = ALPHA / (self._claims * len(self.budgets))
        columns = [
            column
            for column in self.columns
            if trust * self.figure(name, column, tail).lower > self.threshold
        ]
        return sorted(columns, key=lambda column: (-self.figure(name, column).mean, column))

    def ruled_out(self, name: str) -> bool:
        """All upper limits must hold at once for this to be said, so they need no correction."""
        return all(self.figure(name, column).upper < self.threshold for column in self.columns)

    def is_biased(self, errors: Floats) -> bool:
        """Whether predictions are established to miss on average, either way. No hindsight enters that."""
        figure = estimate(errors, tail=self.further_tail)
        return self.has_unit and max(figure.lower, -figure.upper) > self.threshold / 10

    def inverted_cases(self) -> int:
        """How many cases have an inversion above the tolerance at some budget."""
        return int(np.sum(np.any(self.per_case["inversion"] > self.threshold, axis=1)))

    def search_limit(self) -> SearchLimit | None:
        executed = self.per_case["executed"]
        executed = executed[np.isfinite(executed).all(axis=1)]  # the same cases at every budget
        if len(self.budgets) < 2 or not len(executed):
            return None

        def change(fewer: int, more: int, tail: float = ALPHA / 2) -> Estimate:
            return self.scale.mean(executed[:, more] - executed[:, fewer], tail)

        pairs = list(combinations(self.columns, 2))
        harmful = [
            pair
            for pair in pairs
            if change(*pair, ALPHA / (self._claims * len(pairs))).upper < -self.threshold
        ]
        worst = min(harmful, key=lambda pair: change(*pair).mean, default=None)
        gains = [
            pair for pair in pairs if (gain := change(*pair)).mean > self.threshold and not gain.lower <= 0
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
_WIDTHS = {
    **dict.fromkeys(("regret", "regret_within_horizon", "optimism"), 1),
    **dict.fromkeys(("gain_over_baseline", "loss_to_baseline"), 1),
    "selection_optimism": 2,
}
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
            "probe_optimism": per_record("probe_optimism") * unit,
            "selection_luck": table("luck"),
            "regret_within_horizon": figures["best_executed"] - executed,
            "lowest_member_optimism": table("lowest_member") * unit - executed,
            "probe_disagreement": per_record("probe_disagreement"),
            "gain_over_baseline": executed - per_record("baseline_executed"),
            "loss_to_baseline": per_record("baseline_executed") - executed,
        }
