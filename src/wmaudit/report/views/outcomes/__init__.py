"""The view of every result that is a table of outcomes by case and arm, predicted and real, with claims.

It is one list of sections. Each takes what it shows from the result, and is left out if there is nothing.
"""

from collections.abc import Iterator

from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.outcomes import (
    arms,
    causes,
    claims,
    corrections,
    episodes,
    estimates,
    ranking_plots,
    rankings,
    runs,
    safety,
)
from wmaudit.report.views.outcomes.tabulation import arms_of
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult
from wmaudit.results.sentences import subject


def layout(result: ExperimentResult | ScoresResult) -> Layout:
    if isinstance(result, EstimateResult):
        return estimates.layout(result, _notes(result))
    table = arms_of(result)
    lost, planners, choice = (
        claims.harm(result),
        arms.planners(result),
        arms.section(table, ranking_plots.policies(result), *runs.remedies(result)),
    )
    evidence, parts, feedback = claims.evidence(result), causes.parts(result), arms.feedback(result)
    checks, skipped = runs.checks(result), runs.skipped(result)
    gains, lacks = causes.gains(result), causes.lacks(result)
    learned = corrections.learned(result)
    kept = safety.section(result)
    lost = Section("") if result.verdict == "unsafe" else lost
    lead = [
        kept,
        runs.repair(result),
        lost,
        planners,
        rankings.overview(result),
        choice,
        evidence,
        claims.pairs(result),
        gains,
        parts,
        lacks,
        learned,
        corrections.deploying(result),
    ]
    details = [
        runs.failed_cases(result),
        episodes.worst_starts(result),
        episodes.worst(result),
        causes.overruled(result),
        causes.errors(result),
        feedback,
        rankings.each_group(result),
        rankings.figures(result),
        arms.all_figures(table),
        runs.settings_tried(result),
        skipped,
        claims.tested(result),
        claims.probes(result),
        checks,
    ]
    if isinstance(result, ScoresResult):
        terminal = rankings.in_terminal(result, lost, choice)
    else:
        brief = (
            (kept, planners, choice, lost, evidence, gains, parts, lacks, learned, feedback, skipped)
            if table
            else (checks,)
        )
        terminal = [held for section in brief for held in section.tables if not (held.prose and held.folded)]
    return Layout(subject(result), terminal, lead, details, _notes(result))


def _notes(result: Result) -> Iterator[str]:
    if not isinstance(result, ExperimentResult):
        return
    if result.real_steps is not None:
        yield f"This audit took {count(result.real_steps, 'real step')} in all."
    yield from result.left_out
    if result.resumed:
        yield result.resumed.statement
