"""What each kind of result shows, in a terminal and on its page."""

from wmaudit.report.layout import Layout
from wmaudit.report.views import experiment, logs, mdp, scores
from wmaudit.results.schema import ExperimentResult, LogsResult, MdpResult, Result, ScoresResult


def layout_of(report: Result) -> Layout:
    match report:
        case ScoresResult():
            return scores.layout(report)
        case MdpResult():
            return mdp.layout(report)
        case LogsResult():
            return logs.layout(report)
    assert isinstance(report, ExperimentResult)
    return experiment.layout(report)
