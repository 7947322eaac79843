"""The ways in which a report is shown to be worse than an earlier one of the same audit."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import listing, number
from wmaudit.gate import paired
from wmaudit.gate.paired import ROUNDING
from wmaudit.results import schema
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult

_OF_CASES = "reference", "seed", "discount", "starts", "action_bounds", "outcome", "warm_up"
# The settings that two reports must share.
COMPARABLE = {
    "agent": (*_OF_CASES, "budgets", "episode_steps"),
    "planner": (*_OF_CASES, "budgets", "horizon", "oracle", "repeats", "baseline", "check_only", "planner"),
    "policies": (*_OF_CASES, "horizon"),
    "mdp": ("discount", "horizon", "policies", "reference_rewards"),
    "scores": ("lower_is_better", "different_scales", "question"),
    "logs": ("discount",),
}


def regressions(now: Result, then: Result) -> list[str]:
    """The margin is the earlier report's tolerance, so a worse model cannot widen it."""
    if now.settings.sequential or then.settings.sequential:
        raise InputError(
            "A sequential audit chooses its own trials, so it has no cases to pair with another's."
        )
    ours, theirs = _settings(now), _settings(then)
    if differing := [name for name in COMPARABLE[now.audit] if ours.get(name) != theirs.get(name)]:
        raise _incomparable(listing(differing))
    own: dict[str, Callable[[Any, Any, float], Iterable[str]]] = {
        "mdp": _mdp,
        "scores": _scores,
        "logs": _logs,
    }
    with reading("One of the two reports"):
        tolerance = 0.0 if math.isnan(then.settings.tolerance) else then.settings.tolerance
        return list(own.get(now.audit, _experiment)(now, then, tolerance))


def _settings(report: Result) -> Json:
    settings = dict(report.settings)
    if isinstance(report, ScoresResult):
        return settings | {"question": report.question}
    if isinstance(report, ExperimentResult) and report.audit == "planner":
        return settings | {"starts": report.starts, "planner": list(paired.planners(report))}
    return settings


def _experiment(now: ExperimentResult, then: ExperimentResult, tolerance: float) -> Iterator[str]:
    yield from (broken := list(_newly_broken(now, then)))
    match now, then:
        case schema.AgentResult() as ours, schema.AgentResult() as theirs:
            yield from paired.established(paired.of_agents(ours, theirs), tolerance, needed=not broken)
        case schema.PlannerResult() as ours, schema.PlannerResult() as theirs:
            yield from paired.established(paired.of_planners(ours, theirs), tolerance, needed=not broken)
        case schema.PoliciesResult() as ours, schema.PoliciesResult() as theirs:
            yield from paired.established(paired.of_policies(ours, theirs), tolerance, needed=not broken)
            yield from islice(_newly_inverted(ours, theirs), 1)


def _newly_inverted(now: schema.PoliciesResult, then: schema.PoliciesResult) -> Iterator[str]:
    predicted = {policy.name: policy.predicted.mean for policy in then.policies}
    for pair in now.inversions.worst:
        wrong, right = pair.model_prefers, pair.reference_prefers
        if pair.established and predicted.get(right, math.nan) > predicted.get(wrong, math.nan):
            yield (
                f"the model now prefers {wrong} to {right}, which really does better. The earlier one ranked "
                "them rightly."
            )


def _mdp(now: MdpResult, then: MdpResult, tolerance: float) -> Iterator[str]:
    ours, theirs = now.optimal, then.optimal
    if ours.reason or theirs.reason:
        raise InputError(
            "A report whose solves are unfinished cannot be compared. Give it a longer --time-limit."
        )
    error = ours.error + theirs.error + ROUNDING * abs(theirs.reference)
    if abs(ours.reference - theirs.reference) > error:
        raise _incomparable("their references, whose optimal values differ")
    yield from _gap(now.gap.stored(), then.gap.stored(), tolerance)
    best, earlier = ours.executed_range[1], theirs.executed_range[0]
    if earlier - best > tolerance + error:
        yield f"the model's optimal policy really earns {number(best)}, down from {number(earlier)}."


def _scores(now: ScoresResult, then: ScoresResult, tolerance: float) -> Iterator[str]:
    yield from _gap(now.gap_interval.stored(), then.gap_interval.stored(), tolerance)
    if now.question != "calibration":
        return
    biases = {group.name: group.calibration.optimism for group in then.groups if group.calibration}
    for group in now.groups:
        if group.calibration and (before := biases.get(group.name)) and not before.reason:
            bias = group.calibration.optimism
            least, most = max(bias.lower, -bias.upper), max(-before.lower, before.upper)
            if least > most + tolerance:
                yield f"the model's bias is at least {number(least)}, and was at most {number(most)}."


def _logs(now: LogsResult, then: LogsResult, tolerance: float) -> Iterator[str]:
    if then.verdict == "certified" != now.verdict:
        yield "the earlier recommendation was certified, and this one is not."
    most, least = now.value.upper, then.value.lower
    if least - most > tolerance:
        yield f"the recommended policy's value is at most {number(most)}, and was at least {number(least)}."


def _gap(now: Json, then: Json, tolerance: float) -> Iterator[str]:
    if then["upper"] is not None and now["lower"] > then["upper"] * (1 + ROUNDING) + tolerance:
        yield f"the gap is at least {number(now['lower'])}, and was at most {number(then['upper'])}."


def _newly_broken(now: ExperimentResult, then: ExperimentResult) -> Iterator[str]:
    """A model that crashes or gives NaN has no figures to be worse in."""
    known = {check.name for check in then.checks if check.status == "failed"}
    for check in now.checks:
        if check.status == "failed" and check.name not in known:
            yield f"the {check.name} check now fails. {check.detail}"
    ran = {case.case for case in then.cases}
    if lost := [case.case for case in now.failed_cases if case.case in ran]:
        yield f"cases that ran before now fail: {listing(lost)}."


def _incomparable(cause: str) -> InputError:
    return InputError(
        f"The two reports cannot be compared: they differ in {cause}. Audit the earlier model with these "
        "settings, and compare with that."
    )
