"""The verdict in one sentence."""

from collections.abc import Sequence

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.verdict import ACCUSATIONS, is_always_clipped
from wmaudit.core.checks import Check, mismatches
from wmaudit.core.text import count, number, with_interval

OPEN_QUESTIONS = {
    "inversion": "whether the planner picks plans that are really worse",
    "both_optimisms": "whether search makes the model optimistic",
    "regret": "whether the planner misses better plans",
}


def of_mismatch(checks: Sequence[Check]) -> str:
    causes = "; and ".join(f"{check.cause} ({check.name})" for check in mismatches(checks))
    return f"The model and the reference follow different conventions: {causes}."


def of_verdict(verdict: str, evidence: Assessment) -> str:
    inference = evidence.inference
    if verdict == "mismatch":
        return of_mismatch(evidence.checks)
    loop = evidence.closed_loop or {}
    if loop.get("harm_established") and not any(map(inference.established, ACCUSATIONS.values())):
        return (
            "Single plans show no harm, but whole episodes do: replanning on the model earns "
            f"{with_interval(loop['harm_closed_loop'])} less than the same planner on the reference."
        )
    if verdict == "inconclusive" and loop.get("loses_to_baseline") and loop["reference_skipped"]:
        return (
            "Single plans show no harm, but over whole episodes replanning on the model earns "
            f"{with_interval(-loop['gain_over_baseline'])} less than the baseline."
        )
    if verdict == "inconclusive":
        return _inconclusive(evidence)
    if verdict == "clean" and not inference.has_unit:
        return (
            f"With up to {evidence.candidates(-1)}, search on the model did no harm: inversion and regret "
            f"are below the tolerance of {number(inference.tolerance)}."
        )
    if verdict == "clean":
        return (
            f"With up to {evidence.candidates(-1)}, search on the model did no harm: inversion, regret and "
            f"search-driven optimism are all below the tolerance of {number(inference.tolerance)}."
        )
    column = inference.established(ACCUSATIONS[verdict])[0]
    given = f"given {evidence.candidates(column)}"

    def mean(name: str) -> str:
        return number(inference.figure(name, column).mean)

    if verdict == "exploited":
        return (
            f"The planner exploits the model: {given}, it picks a plan that the model prefers but that is "
            f"really worse than another it could have picked, by about {mean('inversion')} on average."
        )
    if verdict == "optimistic":
        return (
            f"Search finds the model's flattering errors: {given}, the chosen plan does {mean('optimism')} "
            "worse than predicted, though it is not shown to be a worse choice for that."
        )
    cause = "the model tells good plans from better ones too faintly"
    if evidence.scores_are_constant:
        cause = "the model gives every plan the same score"
    elif evidence.planner_passes_over:
        cause = "it returns a plan that its own model scores below others that it tried"
    elif evidence.is_too_noisy:
        cause = f"the model is too noisy for {count(evidence.setup.settings.repeats, 'sample')} a plan"
    return (
        f"The planner misses plans that are better by {mean('regret')} on average, {given}, because {cause}."
    )


def _inconclusive(evidence: Assessment) -> str:
    inference = evidence.inference
    if untried := evidence.collection.untried:
        total = evidence.setup.settings.cases
        return f"The run is unfinished at {total - untried:,} of {total:,} cases, and has no verdict yet."
    if not evidence.is_trusted:
        return (
            "No verdict is safe, because the reference does not return to the same start for the same seed."
        )
    if not evidence.worst:
        return "No verdict is possible, because no plan had both a finite score and a finite return."
    if not inference.spread > 0:
        return "Nothing can be learned at this horizon, because all plans from a start earned the same."
    if is_always_clipped(inference.records):
        return (
            "No harm is established, but every plan that the planner returned had to be clipped to the box."
        )
    for name, question in OPEN_QUESTIONS.items():
        if not inference.ruled_out(name):
            cases = count(len(inference.records), "case")
            return (
                f"No harm is established, but {cases} cannot settle {question} by more than the "
                f"tolerance of {number(inference.tolerance)}."
            )
    if evidence.rests_on_terminal_value:
        return (
            "No error of the model is shown to do harm, but the planner gives up real return within the "
            "horizon for terminal value, and whether that pays lies beyond it."
        )
    if evidence.collection.failed:
        return "No harm was found, but the model cannot be cleared while cases fail."
    failing = " and ".join(check.name for check in evidence.checks if check.failed)
    return f"No harm was found, but the model cannot be cleared while the {failing} check fails."
