"""One planner's cases, judged."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from wmaudit.audits.planner.diagnosis import diagnose
from wmaudit.audits.planner.evidence import Evidence
from wmaudit.audits.planner.tasks import Collection
from wmaudit.audits.planner.verdict import ACCUSATIONS, Ruling, check_finite, due, ruling_of
from wmaudit.core.checks import mismatches
from wmaudit.core.repairs import Proof
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number
from wmaudit.experiment.claims import difference
from wmaudit.experiment.proof import proof_in
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate, estimate


class Assessment(Evidence):
    def __init__(self, collection: Collection, place: int) -> None:
        super().__init__(collection, place)
        assert collection.checked
        self.checks = [
            self.setup.replays.check,
            *collection.checked.checks,
            check_finite(self.inference.records),
        ]
        self.worst = collection.worst[place]
        self.repair = collection.repair

    @cached_property
    def proof(self) -> Proof | None:
        return proof_in(self.collection, self.setup.settings)

    @cached_property
    def ruling(self) -> Ruling:
        """That of the figures, which a mismatch overrides."""
        return ruling_of(self)

    @property
    def underlying(self) -> str:
        return self.ruling.verdict

    @property
    def verdict(self) -> str:
        return "mismatch" if mismatches(self.checks) else self.underlying

    @property
    def due(self) -> str | None:
        return None if mismatches(self.checks) or not self.worst else due(self)

    @cached_property
    def diagnosis(self) -> Json | None:
        setup, inference = self.setup, self.inference
        if not (steps := [each.steps for each in self.measured if each.steps]):
            return None
        return diagnose(
            steps, setup.features, setup.space, inference.budgets[-1], inference.tolerance, inference.noisy
        )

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

    def candidates(self, column: int) -> str:
        return count(self.inference.budgets[column], "candidate")

    def gain_over(self, other: Assessment, column: int) -> Estimate:
        """In executed return, on the same cases and at the same budget."""
        ours, theirs = (side.inference.per_case["executed"][:, column] for side in (self, other))
        return estimate(difference(ours, theirs), spread=0.0 if other is self else self.inference.spread)


def decisive(assessments: Sequence[Assessment]) -> Assessment:
    """Any planner's accusation stands, and `clean` needs them all. The larger figure wins a tie."""
    order = [*ACCUSATIONS, "inconclusive", "clean"]
    return min(assessments, key=lambda each: (order.index(each.underlying), -each.ruling.size))
