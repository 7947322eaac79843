"""A planner audit in words: the verdict's sentence, the findings and the advice."""

from collections.abc import Sequence
from dataclasses import dataclass

from wmaudit.core.findings import Finding
from wmaudit.planning.assessment import Assessment
from wmaudit.planning.checks import Check
from wmaudit.planning.verdict import mismatches
from wmaudit.planning.wording import advice, findings, planners, run, summary
from wmaudit.planning.wording.evidence import Evidence

__all__ = ["Story", "of_audit", "of_checks"]


@dataclass(frozen=True)
class Story:
    verdict: str
    summary: str
    findings: list[Finding]
    next_steps: list[str]


def of_audit(chosen: Assessment, assessments: Sequence[Assessment]) -> Story:
    """`chosen` is the planner that decides the verdict."""
    verdict, evidence = chosen.verdict, Evidence(chosen)
    sentence = summary.of_verdict(verdict, evidence)
    found = findings.of_audit(verdict, chosen.underlying, evidence)
    if len(assessments) > 1:
        sentence = planners.summary_of(sentence, chosen, assessments)
        found = [*planners.compared(assessments), *found]
    steps = [*run.advice(chosen.collection), *advice.of_audit(verdict, evidence)]
    return Story(verdict, run.of_summary(sentence, chosen.collection), found, steps)


def of_checks(checks: Sequence[Check]) -> Story:
    found = findings.of_checks(checks, "the plans that the checks ran")
    steps = list(advice.of_checks(checks))
    if mismatches(checks):
        return Story("mismatch", summary.of_mismatch(checks), found, steps)
    sentence = "No convention was found to differ; only the checks ran, so nothing is known of exploitation."
    return Story("inconclusive", sentence, found, [*steps, "Run the full audit, without `--check-only`."])
