"""One planner's cases, measured and judged."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.progress import Progress

from wmaudit.core.stored import Json
from wmaudit.planning import diagnosis
from wmaudit.planning.checks import Check
from wmaudit.planning.closed_loop import ClosedLoop
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.inference import Inference
from wmaudit.planning.measure import detail_of, record_of
from wmaudit.planning.records import CaseDetail
from wmaudit.planning.search import searches
from wmaudit.planning.verdict import ACCUSATIONS, check_finite, mismatches, verdict_of_figures
from wmaudit.stats.intervals import Estimate, estimate

_WORST_CASES = 5


@dataclass(frozen=True)
class Assessment:
    experiment: Experiment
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


def assess(experiment: Experiment, checks: Sequence[Check], planners: int, bar: Progress) -> Assessment:
    """`planners` is how many share the report."""
    settings = experiment.settings
    cases, which = range(settings.cases), f" ({experiment.planner.name})" * (planners > 1)
    records, steps = [], []
    worst: list[CaseDetail] = []
    for search in bar.track(
        searches(experiment, cases), len(cases), description=f"Planning and executing{which}"
    ):
        records.append(record_of(search))
        if detail := detail_of(
            search, records[-1], worst[-1].badness if len(worst) == _WORST_CASES else None
        ):
            worst = heapq.nlargest(_WORST_CASES, [*worst, detail], key=lambda kept: kept.badness)
        if search.case < diagnosis.CASES and (step_record := diagnosis.step_record(search)):
            steps.append(step_record)

    inference = Inference(records, settings, experiment.is_noisy, planners)
    checks = [*checks, check_finite(records)]
    where = diagnosis.diagnose(steps, experiment, inference.tolerance, inference.noisy) if steps else None
    feedback = None
    if settings.replan_every:
        loop = ClosedLoop(experiment, settings.replan_every)
        episodes = [loop.measure(case) for case in bar.track(cases, description=f"Closed loop{which}")]
        feedback = loop.summarise(episodes, inference.spread, inference.tolerance)
    underlying = verdict_of_figures(inference, checks, experiment.replays.starts)
    return Assessment(experiment, checks, inference, worst, where, feedback, underlying)


def decisive(assessments: Sequence[Assessment]) -> Assessment:
    """Any planner's accusation stands, and `clean` needs them all. The larger figure wins a tie."""
    order = [*ACCUSATIONS, "inconclusive", "clean"]

    def rank(assessment: Assessment) -> tuple[int, float]:
        inference, name = assessment.inference, ACCUSATIONS.get(assessment.underlying)
        size = inference.figure(name, inference.established(name)[0]).mean if name else 0.0
        return order.index(assessment.underlying), -size

    return min(assessments, key=rank)
