"""The verdict: the first rule that matches."""

from collections.abc import Sequence

from wmaudit.audits.planner.inference import Inference
from wmaudit.audits.planner.records import CaseRecord
from wmaudit.core.checks import Check, failed, passed
from wmaudit.core.text import count, number

# Each verdict that accuses, with the figure that must be established above the tolerance.
ACCUSATIONS = {"exploited": "inversion", "optimistic": "both_optimisms", "suboptimal": "regret"}


def verdict_of_figures(
    inference: Inference, checks: Sequence[Check], trusted: bool, *, complete: bool
) -> str:
    """The verdict, unless a convention differs. `complete`: no case failed."""
    if not trusted:
        # If the model planned from one state and the reference ran from another, a perfect one would fail.
        return "inconclusive"
    for verdict, figure in ACCUSATIONS.items():
        if inference.established(figure):
            return verdict
    sound = complete and not any(check.failed for check in checks if check.name in ("finite", "replay"))
    # The two regrets differ only by a terminal value, and nothing here can vouch for that.
    figures = (*ACCUSATIONS.values(), "regret_within_horizon")
    if sound and inference.spread > 0 and all(map(inference.ruled_out, figures)):
        return "clean"
    return "inconclusive"


def is_always_clipped(records: Sequence[CaseRecord]) -> bool:
    """Then what was audited is no plan that the planner asked for."""
    efforts = [effort for record in records for effort in record.efforts]
    return bool(efforts) and all(effort.returned_outside for effort in efforts)


def check_finite(records: Sequence[CaseRecord]) -> Check:
    scored, executed = sum(r.scored for r in records), sum(r.executed_plans for r in records)
    bad_scores, bad_returns = sum(r.bad_scores for r in records), sum(r.bad_returns for r in records)
    causes, fixes = [], []
    if bad_scores:
        first = next(record.case for record in records if record.bad_scores)
        causes.append(
            f"{bad_scores:,} of the model's {scored:,} scores ({number(100 * bad_scores / scored)}%) are NaN "
            f"or infinite, first in case {first}"
        )
        fixes.append("They never won here, but other planners let them win: find where the model blows up.")
    if bad_returns:
        first = next(record.case for record in records if record.bad_returns)
        causes.append(
            f"the reference blew up or gave a non-finite return on {count(bad_returns, 'plan')}, "
            f"first in case {first}"
        )
        fixes.append("Those plans are left out of the figures: find where the simulator blows up.")
    if undefined := sum(effort.returned_nan for record in records for effort in record.efforts):
        causes.append(f"the planner returned a plan that holds NaN in {undefined:,} of its searches")
        fixes.append("Check how it treats a single elite, and scores of -inf.")
    unmeasured = sum(None in record.outcomes for record in records)
    if unmeasured:
        causes.append(f"at some budget that leaves {count(unmeasured, 'case')} out of the figures")
    if causes:
        return failed("finite", "; ".join(causes), " ".join(fixes) or "Find where the returns blow up.")
    return passed("finite", f"All {scored:,} scores and {executed:,} executed returns are finite.")
