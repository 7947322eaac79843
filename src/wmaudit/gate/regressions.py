"""The ways in which a report is worse, or may be worse, than an earlier one of the same audit."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.stored import VERDICTS, Json, reading
from wmaudit.core.text import listing, number
from wmaudit.judge import claims
from wmaudit.judge.claims import Claim, Tested
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import difference
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.finite import MdpResult
from wmaudit.results.logs import LogsResult
from wmaudit.results.records import Case, Limits
from wmaudit.results.schema import AgentResult, ExperimentResult, PlannerResult, PoliciesResult, Result
from wmaudit.results.scores import ScoresResult
from wmaudit.stats import summaries

ACCUSATIONS = ("exploited", "exploitable", "suboptimal")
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
ROUNDING = 1e-9  # of a figure: the same audit on another machine may add up in another order
# Noise alone makes the falls this many times the rises in under 5% of audits with 16 cases or more.
_ONE_SIDED = 3.5
_PLANS = "predicted", "executed"


@dataclass(frozen=True)
class Change:
    """A figure in each case, signed so that a rise is worse."""

    what: str
    where: str
    now: Floats
    then: Floats
    must_be_positive: bool = False  # less pessimism is no fault
    is_the_share: bool = False  # it is the fall in the return that the share lost is of

    def claim(self, tolerance: float) -> Claim:
        rises = difference(self.now, self.then)
        margin = max(tolerance, ROUNDING * float(np.abs(summaries.finite(self.then)).max(initial=0)))
        # A few cases that all moved alike do not show that the others would not move the other way.
        sizes = np.abs(summaries.finite(rises))
        floor = 2 * float(np.median(sizes)) if len(sizes) else 0.0
        conditions = ((self.now, margin),) if self.must_be_positive else ()
        return Claim("loss", self.what, self.where, None, rises, margin, floor, conditions)


def regressions(now: Result, then: Result) -> list[str]:
    """Name what is shown to be worse, by the earlier tolerance, which a worse model cannot widen."""
    if isinstance(now, EstimateResult) or isinstance(then, EstimateResult):
        raise InputError(
            "An audit against a log only estimates, so it cannot be held against another report."
        )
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
        found = list(own.get(now.audit, _experiment)(now, then, _tolerance(then)))
    return found + ([_fall(now, then)] if passes(then) and now.verdict in (*ACCUSATIONS, "mismatch") else [])


def doubts(now: Result, then: Result) -> list[str]:
    """Name what is not shown to be worse, and is no pass either. More cases may settle it."""
    found = [_fall(now, then)] if passes(then) and not passes(now) else []
    if isinstance(now, ExperimentResult) and isinstance(then, ExperimentResult) and not passes(now):
        changes, tolerance = changes_in(now, then), _tolerance(then)
        # Otherwise an unchanged model would differ from itself, and fail by chance.
        if _is_repeatable(now) and _is_repeatable(then):
            loses_nothing = now.harm and now.harm.against == "reference" and now.harm.loss.mean <= 0
            found += () if loses_nothing else unsettled(changes, tolerance)
            found += islice(_newly_harmful(now, then, changes, tolerance), 1)
    ours, theirs = getattr(now, "harm", None), getattr(then, "harm", None)
    if ours and theirs and ours.loss.mean > theirs.loss.upper + _tolerance(then):
        found.append(
            f"the loss is about {number(ours.loss.mean)}, and was at most {number(theirs.loss.upper)}."
        )
    return found


def passes(report: Result) -> bool:
    return VERDICTS[report.audit][report.verdict] == "good"


def _fall(now: Result, then: Result) -> str:
    return f"the earlier verdict was {then.verdict}, and this one is {now.verdict}."


def _tolerance(report: Result) -> float:
    return 0.0 if math.isnan(report.settings.tolerance) else report.settings.tolerance


def _is_repeatable(report: ExperimentResult) -> bool:
    """Whether the same seed gives the same episodes."""
    checks = (check for check in report.checks if check.name in ("replay", "isolation"))
    return report.model_repeats and all(check.status == "passed" for check in checks)


def _newly_harmful(
    now: ExperimentResult, then: ExperimentResult, changes: list[Change], tolerance: float
) -> Iterator[str]:
    """Name the harms that the paired cases do not measure: those of probes, and of closed loops."""
    is_same = all(np.array_equal(change.now, change.then, equal_nan=True) for change in changes)
    if is_same and len(now.cases) > len(then.cases):  # it may be the same model, under a closer look
        return
    before = {(claim.kind, claim.name, claim.arm): claim.figure.mean for claim in then.claims}
    # An accused model was spared the probes, so nothing says what they would have found.
    usual = math.inf if then.verdict in (*ACCUSATIONS, "mismatch") or not then.harm else then.harm.loss.mean
    in_the_way = now.judgement.ground if now.judgement else None  # such as a loss that is only suspected
    for claim in filter(None, [*(claim for claim in now.claims if claim.established), in_the_way]):
        is_unpaired = claim.is_secondary or claim.name == "closed-loop"
        was = before.get((claim.kind, claim.name, claim.arm), usual)
        if claim.is_harm and is_unpaired and claim.figure.mean > was + tolerance:
            loss = claim.figure.text("{} ({} to {})")
            yield f"the finding {claim.name} is now a loss of {loss}, up from {number(was)}."


def _settings(report: Result) -> Json:
    settings = dict(report.settings)
    if isinstance(report, ScoresResult):
        return settings | {"question": report.question}
    if isinstance(report, ExperimentResult) and report.audit == "planner":
        return settings | {"starts": report.starts, "planner": list(cases_by_planner(report))}
    return settings


def _experiment(now: ExperimentResult, then: ExperimentResult, tolerance: float) -> Iterator[str]:
    yield from (broken := list(_newly_broken(now, then)))
    if changes := changes_in(now, then):
        yield from established(changes, tolerance, needed=not broken)
    if isinstance(now, PoliciesResult) and isinstance(then, PoliciesResult):
        yield from islice(_newly_inverted(now, then), 1)


def _newly_inverted(now: PoliciesResult, then: PoliciesResult) -> Iterator[str]:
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
    yield from _gap(now.gap, then.gap, tolerance)
    best, earlier = ours.executed_range[1], theirs.executed_range[0]
    if earlier - best > tolerance + error:
        yield f"the model's optimal policy really earns {number(best)}, down from {number(earlier)}."


def _scores(now: ScoresResult, then: ScoresResult, tolerance: float) -> Iterator[str]:
    yield from _gap(now.gap_interval, then.gap_interval, tolerance)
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
    most, least = now.value.upper, then.value.lower
    if least - most > tolerance:
        yield f"the recommended policy's value is at most {number(most)}, and was at least {number(least)}."


def _gap(now: Limits, then: Limits, tolerance: float) -> Iterator[str]:
    if now.lower > then.upper * (1 + ROUNDING) + tolerance:  # never, if there was no upper limit
        yield f"the gap is at least {number(now.lower)}, and was at most {number(then.upper)}."


def _newly_broken(now: ExperimentResult, then: ExperimentResult) -> Iterator[str]:
    """Name the checks and cases that newly fail, since those leave no figures to be worse in."""
    known = {check.name for check in then.checks if check.failed}
    for check in now.checks:
        if check.failed and check.name not in known:
            yield f"the {check.name} check now fails. {check.detail}"
    failed = {case.case for case in then.failed_cases}
    ran = max((case.case for case in then.cases), default=0)
    # Past the earlier report's cases, a failure is news only if that had none.
    if lost := [
        case.case for case in now.failed_cases if case.case not in failed and (case.case <= ran or not failed)
    ]:
        yield f"cases now fail that did not before: {listing(lost)}."


def _incomparable(cause: str) -> InputError:
    return InputError(
        f"The two reports cannot be compared: they differ in {cause}. Audit the earlier model with these "
        "settings, and compare with that."
    )


def established(changes: Iterable[Change], tolerance: float, *, needed: bool) -> Iterator[str]:
    """Name the largest established change of each kind. If `needed`, having no evidence is an error."""
    tested = claims.test([change.claim(tolerance) for change in changes], Criteria())
    if needed and not any(rise.cases > 1 for rise in tested):
        raise InputError("The two reports share fewer than two measured cases, so they cannot be compared.")
    shown = sorted((rise for rise in tested if rise.is_established), key=lambda rise: rise.mean)
    for what, rise in {rise.claim.name: rise for rise in shown}.items():
        yield _sentence(what, rise, tolerance)


def unsettled(changes: Iterable[Change], tolerance: float) -> Iterator[str]:
    """Name each rise in the share lost that is seen, and is not ruled out.

    It is seen if its mean is past the tolerance, or if the cases that fell outweigh those that rose.
    """
    for change in (change for change in changes if change.is_the_share):
        (rise,) = claims.test([change.claim(tolerance)], Criteria())
        moves = summaries.finite(rise.claim.sample)
        is_one_sided = moves.clip(min=0).sum() > -_ONE_SIDED * moves.clip(max=0).sum()
        if (rise.is_promising or is_one_sided) and not rise.figure.upper <= rise.claim.threshold:
            yield f"{_sentence(change.what, rise, tolerance)} A fall past it is not ruled out."


def _sentence(what: str, rise: Tested, tolerance: float) -> str:
    return (
        f"{what} by {number(rise.mean)} ({number(rise.figure.lower)} to {number(rise.figure.upper)}) "
        f"{rise.claim.arm}, on the same {rise.cases:,} cases. The tolerance is {number(tolerance)}."
    )


def changes_in(now: ExperimentResult, then: ExperimentResult) -> list[Change]:
    match now, then:
        case AgentResult() as ours, AgentResult() as theirs:
            return list(_of_agents(ours, theirs))
        case PlannerResult() as ours, PlannerResult() as theirs:
            return list(_of_planners(ours, theirs))
        case PoliciesResult() as ours, PoliciesResult() as theirs:
            return list(_of_policies(ours, theirs))
    return []


def cases_by_planner(report: ExperimentResult) -> dict[str, Sequence[Case]]:
    """Return the cases of each of a report's planners."""
    several = report.planners if isinstance(report, PlannerResult) else []
    return {planner.name: planner.cases for planner in several} or {report.settings.planner: report.cases}


def _of_planners(now: PlannerResult, then: PlannerResult) -> Iterator[Change]:
    # With noise, a single case's inversion is biased, and by more for a noisier model.
    inversions = now.has_unit == then.has_unit and not (now.noisy or then.noisy)
    for name, cases in cases_by_planner(now).items():
        for column, budget in enumerate(now.settings.budgets):
            where = f"under {name} at budget {budget:,}"
            figure = partial(_figure, cases, cases_by_planner(then)[name], (column, column))
            if inversions:
                yield Change("the inversion rose", where, *figure("inversion"))
            optimism = _PLANS if now.has_unit and then.has_unit else None
            yield from _returns(where, figure, optimism, is_the_share=budget == now.settings.budgets[-1])


def _of_agents(now: AgentResult, then: AgentResult) -> Iterator[Change]:
    """Yield an agent's changes. Promises are comparable only if they are for the same span."""
    spans = {(report.settings.horizon, report.settings.plan_discount) for report in (now, then)}
    promises = ("promised", "realised") if len(spans) == 1 and now.settings.outcome == "return" else None
    for column, budget in enumerate(now.settings.budgets):
        where = "for the agent" if budget is None else f"at budget {budget:,}"
        figure = partial(_figure, now.cases, then.cases, (column, column))
        yield from _returns(where, figure, promises, is_the_share=budget == now.settings.budgets[-1])


def _of_policies(now: PoliciesResult, then: PoliciesResult) -> Iterator[Change]:
    """Yield the changes of each model's pick, since two training runs need not share a policy."""
    picks = [
        [policy.name for policy in report.policies].index(report.selection.model_picks)
        for report in (now, then)
    ]
    figure = partial(_figure, now.cases, then.cases, picks)
    has_unit = now.settings.unit and then.settings.unit
    return _returns(
        "for the policy that the model picks", figure, _PLANS if has_unit else None, is_the_share=True
    )


def _returns(
    where: str, figure: Callable[[str], Floats], optimism: tuple[str, str] | None, *, is_the_share: bool
) -> Iterator[Change]:
    """Yield the changes in return and in optimism, which is the difference of the two named figures."""
    now, then = -figure("executed")
    yield Change("executed return fell", where, now, then, is_the_share=is_the_share)
    if optimism:
        now, then = figure(optimism[0]) - figure(optimism[1])
        yield Change("optimism rose", where, now, then, must_be_positive=True)


def _figure(now: Sequence[Case], then: Sequence[Case], columns: Sequence[int], name: str) -> Floats:
    """Return a figure as [report, case], over the cases that both have."""
    ours, theirs = (
        {case.case: getattr(case, name)[column] for case in cases}
        for cases, column in zip((now, then), columns, strict=True)
    )
    return np.array([[side[case] for case in ours if case in theirs] for side in (ours, theirs)], float)
