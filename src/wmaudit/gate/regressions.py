"""The ways in which a report is shown to be worse than an earlier one of the same audit."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import listing, number
from wmaudit.gate import paired
from wmaudit.results.optimum import completed
from wmaudit.results.reports import AgentReport, PlannerReport, PoliciesReport, Results

_ROUNDING = 1e-9


def regressions(now: Json, then: Json) -> list[str]:
    """The margin is the earlier report's tolerance, so a worse model cannot widen it."""
    with reading("One of the two reports"):
        if now["settings"].get("sequential") or then["settings"].get("sequential"):
            raise InputError(
                "A sequential audit chooses its own trials, so it has no cases to pair with another's."
            )
        return list(COMPARABLE[now["audit"]](now, then, float(then["settings"]["tolerance"])))


def _agent(now: AgentReport, then: AgentReport, tolerance: float) -> Iterator[str]:
    names = ("reference", "budgets", "episode_steps", "seed", "discount", "starts", "action_bounds")
    _require_same(now["settings"], then["settings"], names)
    yield from (broken := list(_newly_broken(now, then)))
    yield from paired.established(paired.of_agents(now, then), tolerance, needed=not broken)


def _planner(now: PlannerReport, then: PlannerReport, tolerance: float) -> Iterator[str]:
    names = ("reference", "horizon", "budgets", "seed", "discount", "oracle", "repeats", "baseline")
    ours, theirs = (
        report["settings"] | {"starts": report.get("starts"), "planner": list(paired.planners(report))}
        for report in (now, then)
    )
    _require_same(ours, theirs, (*names, "action_bounds", "check_only", "starts", "planner"))
    yield from (broken := list(_newly_broken(now, then)))
    if not ours["check_only"]:
        yield from paired.established(paired.of_planners(now, then), tolerance, needed=not broken)


def _policies(now: PoliciesReport, then: PoliciesReport, tolerance: float) -> Iterator[str]:
    names = ("reference", "horizon", "seed", "discount", "starts", "action_bounds")
    _require_same(now["settings"], then["settings"], names)
    yield from (broken := list(_newly_broken(now, then)))
    yield from paired.established(paired.of_policies(now, then), tolerance, needed=not broken)
    predicted = {policy["name"]: policy["predicted"]["mean"] for policy in then["policies"]}
    for pair in now["inversions"]["worst"]:
        wrong, right = (predicted.get(pair[role]) for role in ("model_prefers", "reference_prefers"))
        if pair["established"] and wrong is not None and right is not None and right > wrong:
            yield (
                f"the model now prefers {pair['model_prefers']} to {pair['reference_prefers']}, which really "
                "does better. The earlier one ranked them rightly."
            )
            break


def _mdp(now: Json, then: Json, tolerance: float) -> Iterator[str]:
    _require_same(now["settings"], then["settings"], ("discount", "horizon", "policies", "reference_rewards"))
    ours, theirs = completed(now["optimal"]), completed(then["optimal"])
    if ours["reason"] or theirs["reason"]:
        raise InputError(
            "A report whose solves are unfinished cannot be compared. Give it a longer --time-limit."
        )
    error = ours["error"] + theirs["error"] + _ROUNDING * abs(theirs["reference"])
    if abs(ours["reference"] - theirs["reference"]) > error:
        raise _incomparable("their references, whose optimal values differ")
    yield from _gap(now["gap"], then["gap"], tolerance)
    best, earlier = ours["executed_range"][1], theirs["executed_range"][0]
    if earlier - best > tolerance + error:
        yield f"the model's optimal policy really earns {number(best)}, down from {number(earlier)}."


def _scores(now: Json, then: Json, tolerance: float) -> Iterator[str]:
    _require_same(now["settings"], then["settings"], ("lower_is_better", "different_scales"))
    now, then = ({"question": "ranking"} | each for each in (now, then))
    _require_same(now, then, ("question",))
    yield from _gap(now["gap_interval"], then["gap_interval"], tolerance)
    biases = {
        each["name"]: each["calibration"]["optimism"] for each in then["groups"] if "calibration" in each
    }
    for group in now["groups"]:
        if (before := biases.get(group["name"])) and None not in (
            *before.values(),
            *(bias := group["calibration"]["optimism"]).values(),
        ):
            least, most = max(bias["lower"], -bias["upper"]), max(-before["lower"], before["upper"])
            if least > most + tolerance:
                yield f"the model's bias is at least {number(least)}, and was at most {number(most)}."


def _logs(now: Json, then: Json, tolerance: float) -> Iterator[str]:
    _require_same(now["settings"], then["settings"], ("discount",))
    if then["verdict"] == "certified" != now["verdict"]:
        yield "the earlier recommendation was certified, and this one is not."
    most, least = now["value"]["upper"], then["value"]["lower"]
    if least - most > tolerance:
        yield f"the recommended policy's value is at most {number(most)}, and was at least {number(least)}."


COMPARABLE: dict[str, Callable[[Any, Any, float], Iterable[str]]] = {
    "agent": _agent,
    "planner": _planner,
    "policies": _policies,
    "mdp": _mdp,
    "scores": _scores,
    "logs": _logs,
}


def _gap(now: Json, then: Json, tolerance: float) -> Iterator[str]:
    if then["upper"] is not None and now["lower"] > then["upper"] * (1 + _ROUNDING) + tolerance:
        yield f"the gap is at least {number(now['lower'])}, and was at most {number(then['upper'])}."


def _newly_broken(now: Any, then: Results) -> Iterator[str]:
    """A model that crashes or gives NaN has no figures to be worse in."""
    known = {check["name"] for check in then["checks"] if check["status"] == "failed"}
    for check in now["checks"]:
        if check["status"] == "failed" and check["name"] not in known:
            yield f"the {check['name']} check now fails. {check['detail']}"
    ran = {case["case"] for case in then["cases"]}
    if lost := [case["case"] for case in now.get("failed_cases", ()) if case["case"] in ran]:
        yield f"cases that ran before now fail: {listing(lost)}."


def _require_same(now: Json, then: Json, names: Iterable[str]) -> None:
    now, then = ({"outcome": "return", **settings} for settings in (now, then))
    if differing := [name for name in (*names, "outcome", "warm_up") if now.get(name) != then.get(name)]:
        raise _incomparable(listing(differing))


def _incomparable(cause: str) -> InputError:
    return InputError(
        f"The two reports cannot be compared: they differ in {cause}. Audit the earlier model with these "
        "settings, and compare with that."
    )
