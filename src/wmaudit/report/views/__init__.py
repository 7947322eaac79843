"""What each kind of result shows, in a terminal and on its page."""

from wmaudit.report.layout import Layout
from wmaudit.report.views import experiment, finite, scores
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult


def layout_of(report: Result) -> Layout:
    match report:
        case ScoresResult():
            return scores.layout(report)
        case MdpResult() | LogsResult():
            return finite.layout(report)
    assert isinstance(report, ExperimentResult)
    return experiment.layout(report)
