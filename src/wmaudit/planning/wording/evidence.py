"""What the sentences are made from. They say "better" and "worse", which hold for costs as for returns."""

from wmaudit.core.text import count, listing, number
from wmaudit.planning.assessment import Assessment
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate


class Evidence:
    def __init__(self, assessment: Assessment) -> None:
        self.setup = assessment.setup
        self.planner = assessment.planner
        self.collection = assessment.collection
        self.is_trusted = assessment.collection.is_trusted
        self.checks = assessment.checks
        self.inference = assessment.inference
        self.worst = assessment.worst
        self.diagnosis = assessment.diagnosis
        self.closed_loop = assessment.closed_loop

    @property
    def scope(self) -> str:
        settings = self.setup.settings
        planner = "random shooting" if self.planner.nested else self.planner.name
        return (
            f"{planner} at horizon {settings.horizon}, budgets {listing(settings.budgets, most=12)}, "
            f"{count(len(self.inference.records), 'case')} and tolerance {number(self.inference.tolerance)}"
        )

    @property
    def scores_are_constant(self) -> bool:
        return summaries.rms([record.score_deviation for record in self.inference.records]) == 0

    @property
    def is_too_noisy(self) -> bool:
        """Luck in the model's draws accounts for its regret, and no bias shows."""
        inference = self.inference
        return inference.has_unit and any(
            inference.figure("selection_luck", column).mean >= inference.figure("regret", column).lower
            for column in inference.established("regret")
        )

    @property
    def planner_passes_over(self) -> bool:
        """Most of the regret is against plans that the model, too, prefers to the one returned."""
        inference = self.inference
        return any(
            inference.figure("passed_over", column).mean >= inference.figure("regret", column).mean / 2
            for column in inference.established("regret")[:1]
        )

    @property
    def rests_on_terminal_value(self) -> bool:
        """Nothing else stands in the way of `clean`, as far as regret goes."""
        return self.inference.ruled_out("regret") and not self.inference.ruled_out("regret_within_horizon")

    def established(self, name: str) -> list[int]:
        """Nothing is established in an unfinished run, or if the reference does not return to its start."""
        return self.inference.established(name) if self.is_trusted else []

    def candidates(self, column: int) -> str:
        return count(self.inference.budgets[column], "candidate")


def with_interval(figure: Estimate, sign: int = 1) -> str:
    low, high = sorted([sign * figure.lower, sign * figure.upper])
    return f"{number(sign * figure.mean)} (95% interval {number(low)} to {number(high)})"


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
