"""One planner's cases, judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.planning.checks import Check
from wmaudit.planning.closed_loop import summarise
from wmaudit.planning.collection import Collection
from wmaudit.planning.diagnosis import diagnose
from wmaudit.planning.inference import Inference
from wmaudit.planning.records import CaseDetail
from wmaudit.planning.setup import PlannerFacts, Setup
from wmaudit.planning.verdict import ACCUSATIONS, check_finite, mismatches, verdict_of_figures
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

    def gain_over(self, other: Assessment, column: int) -> Estimate:
        """In executed return, on the same cases and at the same budget."""
        ours, theirs = (side.inference.per_case["executed"][:, column] for side in (self, other))
        with np.errstate(over="ignore", invalid="ignore"):
            return estimate(ours - theirs, spread=0.0 if other is self else self.inference.spread)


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
    worst = collection.worst[place]
    return Assessment(setup, planner, collection, checks, inference, worst, where, feedback, underlying)


def decisive(assessments: Sequence[Assessment]) -> Assessment:
    """Any planner's accusation stands, and `clean` needs them all. The larger figure wins a tie."""
    order = [*ACCUSATIONS, "inconclusive", "clean"]

    def rank(assessment: Assessment) -> tuple[int, float]:
        inference, name = assessment.inference, ACCUSATIONS.get(assessment.underlying)
        size = inference.figure(name, inference.established(name)[0]).mean if name else 0.0
        return order.index(assessment.underlying), -size

    return min(assessments, key=rank)
