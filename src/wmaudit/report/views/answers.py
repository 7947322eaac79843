"""The top of a page and its paragraph of method, for any result."""

from wmaudit.report.views import finite
from wmaudit.results import sentences
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult


def answer(report: Result) -> sentences.Answer:
    if isinstance(report, MdpResult | LogsResult):
        return finite.answer(report)
    assert isinstance(report, ExperimentResult | ScoresResult)
    return sentences.answer(report)


def method(report: Result) -> str:
    return sentences.paragraph(
        report, finite.method(report) if isinstance(report, MdpResult | LogsResult) else ""
    )
