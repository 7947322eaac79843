"""What the sentences are made from. They say "better" and "worse", which hold for costs as for returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number
from wmaudit.planning.checks import Check
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.inference import Inference
from wmaudit.planning.records import CaseDetail
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate


@dataclass(frozen=True)
class Evidence:
    experiment: Experiment
    checks: Sequence[Check]
    inference: Inference
    worst: Sequence[CaseDetail]
    diagnosis: Json | None
    closed_loop: Json | None

    @property
    def scope(self) -> str:
        settings = self.experiment.settings
        return (
            f"random shooting at horizon {settings.horizon}, budgets {listing(settings.budgets, most=12)}, "
            f"{count(settings.cases, 'case')} and tolerance {number(self.inference.tolerance)}"
        )

    @property
    def scores_are_constant(self) -> bool:
        return summaries.rms([record.score_deviation for record in self.inference.records]) == 0

    @property
    def is_too_noisy(self) -> bool:
        """Luck in the model's draws accounts for its regret, and no bias shows."""
        inference = self.inference
        return any(
            inference.figure("selection_luck", column).mean >= inference.figure("regret", column).lower
            for column in inference.established("regret")
        )

    def established(self, name: str) -> list[int]:
        """Nothing is established on a reference that does not return to its start."""
        return self.inference.established(name) if self.experiment.replays.starts else []

    def candidates(self, column: int) -> str:
        return count(self.inference.budgets[column], "candidate")


def with_interval(figure: Estimate, sign: int = 1) -> str:
    low, high = sorted([sign * figure.lower, sign * figure.upper])
    return f"{number(sign * figure.mean)} (95% interval {number(low)} to {number(high)})"


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
