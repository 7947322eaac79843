"""One planner's cases, judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wmaudit.audits.planner.closed_loop import summarise
from wmaudit.audits.planner.diagnosis import diagnose
from wmaudit.audits.planner.inference import Inference
from wmaudit.audits.planner.records import CaseDetail
from wmaudit.audits.planner.setup import PlannerFacts, Setup
from wmaudit.audits.planner.tasks import Collection
from wmaudit.audits.planner.verdict import ACCUSATIONS, check_finite, is_always_clipped, verdict_of_figures
from wmaudit.core.checks import Check, mismatches
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number
from wmaudit.experiment.claims import difference
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate, estimate


@dataclass(frozen=True)
class Assessment:
    setup: Setup
    planner: PlannerFacts
    collection: Collection
    checks: Sequence[Check]
    inference: Inference
    worst: Sequence[CaseDetail]
    diagnosis: Json | None
    closed_loop: Json | None
    underlying: str  # the verdict that the figures give, which a mismatch overrides

    @property
    def verdict(self) -> str:
        return "mismatch" if mismatches(self.checks) else self.underlying

    @property
    def is_trusted(self) -> bool:
        return self.collection.is_trusted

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

    def gain_over(self, other: Assessment, column: int) -> Estimate:
        """In executed return, on the same cases and at the same budget."""
        ours, theirs = (side.inference.per_case["executed"][:, column] for side in (self, other))
        return estimate(difference(ours, theirs), spread=0.0 if other is self else self.inference.spread)


def assess(collection: Collection, place: int) -> Assessment:
    """`place` is the planner's, among those that share the report."""
    setup, planner = collection.setup, collection.setup.planners[place]
    measured = [result.planners[place] for result in collection.finished]
    records, steps = [each.record for each in measured], [each.steps for each in measured if each.steps]
    inference = Inference(records, setup.settings, setup.is_noisy, len(setup.planners))
    assert collection.checked
    checks = [setup.replays.check, *collection.checked.checks, check_finite(records)]
    where = None
    if steps:
        budget = setup.settings.budgets[-1]
        where = diagnose(steps, setup.features, setup.space, budget, inference.tolerance, inference.noisy)
    trusted = collection.is_trusted
    episodes = [each.episodes for each in measured if each.episodes]
    feedback = None
    if loop := planner.loop:
        feedback = summarise(loop, episodes, setup.settings, inference.spread, inference.tolerance, trusted)
    underlying = verdict_of_figures(inference, checks, trusted, complete=not collection.failed)
    if underlying == "clean" and is_always_clipped(records):
        underlying = "inconclusive"
    if underlying == "clean" and feedback:
        # Without the reference's own planner, nothing says whose fault a loss to the baseline is.
        is_unexplained = feedback["loses_to_baseline"] and feedback["reference_skipped"]
        underlying = (
            "exploited" if feedback["harm_established"] else "inconclusive" if is_unexplained else "clean"
        )
    worst = collection.worst[place]
    return Assessment(setup, planner, collection, checks, inference, worst, where, feedback, underlying)


def decisive(assessments: Sequence[Assessment]) -> Assessment:
    """Any planner's accusation stands, and `clean` needs them all. The larger figure wins a tie."""
    order = [*ACCUSATIONS, "inconclusive", "clean"]

    def rank(assessment: Assessment) -> tuple[int, float]:
        inference, name = assessment.inference, ACCUSATIONS.get(assessment.underlying)
        columns = inference.established(name) if name else []
        size = inference.figure(name, columns[0]).mean if name and columns else 0.0
        return order.index(assessment.underlying), -size

    return min(assessments, key=rank)
