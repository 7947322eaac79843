"""Choosing the class of result that a stored report belongs to."""

from wmaudit.core.stored import Json
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.schema import (
    AgentResult,
    CompareResult,
    ExperimentResult,
    ExperimentSettings,
    PlannerResult,
    PoliciesResult,
    Result,
    SequentialResult,
)
from wmaudit.results.scores import ScoresResult

_OF_AUDIT: dict[str, type[Result]] = {
    "agent": AgentResult,
    "planner": PlannerResult,
    "policies": PoliciesResult,
    "compare": CompareResult,
    "scores": ScoresResult,
    "mdp": MdpResult,
    "logs": LogsResult,
}


def validated(stored: Json) -> Result:
    kind = _OF_AUDIT[Result.model_validate(stored).audit]
    if issubclass(kind, ExperimentResult):
        settings = ExperimentSettings.model_validate(stored["settings"])
        kind = SequentialResult if settings.sequential else ExperimentResult if settings.check_only else kind
    return kind.model_validate(stored)
