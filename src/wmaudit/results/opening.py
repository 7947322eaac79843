"""Opening a stored report: its migration from an older format, which nothing else knows, and its type."""

from collections.abc import Callable
from copy import deepcopy

from wmaudit.core.stored import FORMAT, Json
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.finite import FIGURES, MdpResult
from wmaudit.results.logs import LogsResult
from wmaudit.results.schema import (
    AgentResult,
    CompareResult,
    ExperimentResult,
    ExperimentSettings,
    FixResult,
    PlannerResult,
    PoliciesResult,
    Result,
    SequentialResult,
)
from wmaudit.results.scores import Group, ScoresResult

_OF_AUDIT: dict[str, type[Result]] = {
    "agent": AgentResult,
    "planner": PlannerResult,
    "policies": PoliciesResult,
    "compare": CompareResult,
    "fix": FixResult,
    "scores": ScoresResult,
    "mdp": MdpResult,
    "logs": LogsResult,
}
_FOLLOW_UPS = dict.fromkeys(("challenge", "rare_starts", "hindsight"))


def validated(stored: Json) -> Result:
    head = Result.model_validate(stored)
    kind = EstimateResult if head.verdict in ("supported", "unsupported") else _OF_AUDIT[head.audit]
    if kind in (AgentResult, PlannerResult, PoliciesResult):
        settings = ExperimentSettings.model_validate(stored["settings"])
        kind = SequentialResult if settings.sequential else ExperimentResult if settings.check_only else kind
    return kind.model_validate(stored)


def migrate(report: Json) -> None:
    """In place. It only adds keys, unless the report claimed more than its own figures show."""
    if report["format"] == 1:
        _MIGRATIONS[report["audit"]](report)
        report |= {"format": FORMAT, "migrated_from": 1}


def _fill(record: Json, **defaults: object) -> None:
    for key, default in defaults.items():
        record.setdefault(key, deepcopy(default))


def _experiment(report: Json) -> None:
    _fill(report, real_steps=None, left_out=[], claims=[], error_rate=None)
    _fill(report["settings"], outcome="return", warm_up=None, outcome_range=None, max_real_steps=None)
    if report["error_rate"]:
        _fill(report["error_rate"], unseen=None, looks=None)


def _batches(cases: list[Json], usual: int) -> None:
    for case in cases:
        case.setdefault("searched_among", usual)


def _agent(report: Json) -> None:
    _experiment(report)
    _fill(report, repair=None, **_FOLLOW_UPS)
    if "sequential" not in report:
        _fill(report, parts=None, overruled=None, reused=None)
        _batches(report["cases"], 0)
        for case in report["cases"]:
            _fill(case, rivals={})


def _planner(report: Json) -> None:
    _experiment(report)
    if "sequential" in report:
        return
    _fill(report["settings"], planner_is_built_in=True)
    _fill(report, has_unit=True, nested=True, starts=None, failed_cases=[], planners=[], is_pending=False)
    _fill(report, repair=None, real_episodes=None)
    for planner in (report, *report["planners"]):
        _fill(planner, harm=None, hunt=None, **_FOLLOW_UPS)
        _batches(planner["cases"], report["settings"]["cases"])
        for row in planner["budgets"]:
            _fill(row, scored=row["budget"])


def _policies(report: Json) -> None:
    _experiment(report)
    _fill(report, harm=None, repair=None, real_episodes=None)


def _compare(report: Json) -> None:
    _experiment(report)
    _fill(report, identification=None)


def _mdp(report: Json) -> None:
    _fill(report, loss=None, value_equivalence=None, grid=None)
    if "bounds" not in report["optimal"]:  # any later report that lacks its certificate has been edited
        _fill(report, certificate=None)
    for row in (report, *report.get("family", ()), *report.get("sweep", ())):
        if "bounds" not in row["optimal"]:
            _bound(row["optimal"])


def _bound(optimal: Json) -> None:
    """Unfinished solves were at first stored as figures, and only `error` showed it."""
    error = optimal["error"]
    bounds: Json = {
        name: {"lower": optimal[name] - error, "upper": optimal[name] + error} for name in FIGURES
    }
    optimal |= {"bounds": bounds, "reason": None}
    if error > 1e-4 * max(abs(optimal["reference"]), abs(optimal["model"]), 1):
        bounds |= dict.fromkeys(("executed", "regret"))
        optimal |= dict.fromkeys(FIGURES) | {"executed_range": [None, None]}
        optimal["reason"] = "Solving is unfinished: the time limit stopped it."


def _scores(report: Json) -> None:
    for entry in (report, *report["groups"]):
        _fill(entry, harm=None)
    if "question" in report:
        return
    _fill(report, question="ranking", next_trial=None, comparisons=[])
    _fill(report["settings"], case=None, outcome_range=None, sequential=False)
    for entry in (*report["groups"], *report["models"]):
        for metric in ("mmrv", "pearson", "spearman", "kendall"):
            entry[f"{metric}_interval"] = {"lower": None, "upper": None}
    for group in report["groups"]:
        loss = next((regret["value"] for regret in group["regret"] if regret["k"] == 1), None)
        _fill(group, loss={"observed": loss, "lower": None}, is_paired=False, estimates=[])
    _withdraw_untested_claims(report)


def _withdraw_untested_claims(report: Json) -> None:
    """The first reports called a best n a peak within its noise, and a flip established with no test."""
    if not any(Group.model_validate(group).has_peak for group in report["groups"]):
        report["next_steps"] = [step.replace(" peaks at ", " is best at ") for step in report["next_steps"]]
    if report["reference_uncertainty"] != "exact":
        return
    report["summary"] = report["summary"].replace(" established.", " observed.")
    for finding in report["findings"]:
        statement = finding["statement"].replace("Established:", "Observed:")
        finding |= {"evidence": "observed", "statement": statement}
    for entry in (report, *report["groups"], *report["models"]):
        entry["established_pairs"], entry["inversions"]["established"] = [], 0
        for pair in entry["worst_pairs"]:
            pair["established"] = False


_MIGRATIONS: dict[str, Callable[[Json], None]] = {
    "agent": _agent,
    "planner": _planner,
    "policies": _policies,
    "compare": _compare,
    "scores": _scores,
    "mdp": _mdp,
    "logs": lambda report: _fill(report, unfinished=[], more_needed=None),
}
