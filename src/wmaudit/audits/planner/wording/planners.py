"""Several planners in one report."""

from collections.abc import Iterator, Sequence

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.wording import summary
from wmaudit.core.findings import Finding
from wmaudit.core.text import listing, with_interval


def summary_of(sentence: str, chosen: Assessment, assessments: Sequence[Assessment]) -> str:
    if chosen.verdict == "mismatch":
        return sentence
    others = [f"{_name(each)} is {each.verdict}" for each in assessments if each is not chosen]
    return f"Under {_name(chosen)}, {sentence[0].lower()}{sentence[1:-1]} ({listing(others)})."


def compared(assessments: Sequence[Assessment]) -> Iterator[Finding]:
    first = assessments[0]
    for each in assessments:
        text = f"Under {_name(each)} the figures give {each.underlying}."
        if each.verdict != "mismatch":
            text += f" {summary.of_verdict(each.verdict, each)}"
        is_shown = each.verdict not in ("inconclusive", "mismatch")
        yield Finding("planner", "statistical" if is_shown else "observed", text, each.scope)
        if each is not first:
            gain = with_interval(each.gain_over(first, -1))
            text = f"With {each.candidates(-1)} each, {_name(each)} really gains {gain} over {_name(first)}."
            yield Finding("planner-gain", "observed", text, each.scope)


def _name(assessment: Assessment) -> str:
    return assessment.planner.name
