"""What one planner loses at the largest budget, from the plans that were executed anyway."""

import numpy as np

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.experiment.executions import PROBES
from wmaudit.experiment.harm import NO_GAIN, best_elsewhere, harm_record, share_lost
from wmaudit.results.reports import Harm

_SKIPPED = "The same planner is known on the reference only for shooting without noise, with oracle set."


def harm_of(assessment: Assessment) -> Harm:
    inference, settings = assessment.inference, assessment.setup.settings
    executed, best = inference.per_case["executed"], inference.per_case["best_executed"][:, -1]
    earned, baseline = executed[:, -1], np.array([record.baseline_executed for record in inference.records])
    # With every candidate executed, the best of them is what shooting on the reference would pick.
    is_exact = assessment.planner.nested and (settings.oracle or settings.budgets[-1] <= PROBES)
    is_exact &= not inference.noisy
    yardstick = best if is_exact else best_elsewhere(np.column_stack([best, executed, baseline]))
    share = share_lost(yardstick, earned, baseline, inference.spread) or NO_GAIN
    return harm_record(
        yardstick,
        earned,
        inference.spread,
        share
        if assessment.is_trusted
        else "The run is unfinished, or the reference does not repeat its starts.",
        against="reference" if is_exact else "best-rival",
        is_whole=not assessment.collection.failed and bool(np.isfinite([earned, baseline]).all()),
        reference_skipped=None if is_exact else _SKIPPED,
    )
