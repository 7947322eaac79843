"""Stored figures as they are shown: in returns, or in costs where the user asked for those."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.text import number, or_more, percent
from wmaudit.report.layout import Section, Table
from wmaudit.results.records import Figure, Harm

PAIRED = "Means over cases, with 95% intervals. Differences are paired, so their intervals are narrower."
REFERENCE = "the reference, the simulator that stands for reality"
_YARDSTICKS = {
    "reference": "the same planner on the reference",
    "given": "the yardstick that was given",
    "best-rival": "the best rival that was run",
}
_NOUNS = {"return": "return", "final": "last reward", "success": "success rate"}


@dataclass(frozen=True)
class Units:
    """Only levels change sign. Optimism, regret and the other differences mean the same either way."""

    costs: bool
    outcome: str = "return"

    @property
    def noun(self) -> str:
        return "cost" if self.costs else _NOUNS.get(self.outcome, "outcome")

    @property
    def axis(self) -> str:
        return f"{self.noun} ({'lower' if self.costs else 'higher'} is better)"

    def values(self, returns: Any) -> Floats:
        return np.asarray(np.array(returns, dtype=float) * (-1 if self.costs else 1))

    def level(self, value: Figure | float | None) -> str:
        return number(float(self.values(value.mean if isinstance(value, Figure) else value)), 4)

    def figure(self, figure: Figure) -> Figure:
        return Figure(mean=-figure.mean, lower=-figure.upper, upper=-figure.lower) if self.costs else figure


def if_known(figure: Figure) -> str | None:
    """For a column that only some reports have."""
    return figure.text() if figure.is_known else None


def roles(audit: str, harm: Harm) -> tuple[str, str]:
    """What the yardstick and the baseline were."""
    if audit == "policies":
        return "the really best policy", "a pick by lot"
    return _YARDSTICKS[harm.against], "the baseline"


def harm_table(harm: Harm, units: Units, against: str = "") -> Table:
    over = " over whole episodes" if harm.over == "episodes" else ""
    against = against or f"At the largest budget{over}, against {_YARDSTICKS[harm.against]}."
    row = {
        "share lost [95%]": or_more(
            harm.share.text(shown=percent), harm.is_lower_bound and harm.share.is_known
        ),
        "loss [95%]": or_more(harm.loss.text(), harm.is_lower_bound),
        "yardstick": units.level(harm.yardstick),
    }
    return Table.of([row], f"{against} {harm.share.reason}".strip())


def harm_section(harm: Harm | None, units: Units, baseline: str, against: str = "") -> Section:
    if harm is None:
        return Section("")
    meaning = (
        "The loss is what the yardstick really earns over the model's choice. The share is that, over what "
        f"the yardstick gains on {baseline}."
    )
    return Section("How much is lost?", meaning, harm.reference_skipped, harm_table(harm, units, against))
