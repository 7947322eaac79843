"""What each kind of result shows, in a terminal and on its page."""

from wmaudit.report.layout import Layout
from wmaudit.report.views import finite, outcomes
from wmaudit.results import sentences
from wmaudit.results.finite import MdpResult
from wmaudit.results.logs import LogsResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult


def layout_of(report: Result) -> Layout:
    if isinstance(report, MdpResult | LogsResult):
        return finite.layout(report)
    assert isinstance(report, ExperimentResult | ScoresResult)
    return outcomes.layout(report)


def answer_and_method(report: Result) -> tuple[sentences.Answer, str]:
    """Returns the top of a page, and its paragraph of method."""
    if isinstance(report, MdpResult | LogsResult):
        return finite.answer(report), sentences.paragraph(report, finite.method(report))
    assert isinstance(report, ExperimentResult | ScoresResult)
    return sentences.answer(report), sentences.paragraph(report)
