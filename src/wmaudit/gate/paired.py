"""Two reports of the same cases, compared within each case."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.text import number
from wmaudit.judge import claims
from wmaudit.judge.claims import Claim, Tested
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import difference
from wmaudit.results.records import Case
from wmaudit.results.schema import AgentResult, ExperimentResult, PlannerResult, PoliciesResult
from wmaudit.stats import summaries

ROUNDING = 1e-9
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


def established(changes: Iterable[Change], tolerance: float, *, needed: bool) -> Iterator[str]:
    """The largest of each kind. If `needed`, having no evidence is an error."""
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


def planners(report: ExperimentResult) -> dict[str, Sequence[Case]]:
    """Each one's cases."""
    several = report.planners if isinstance(report, PlannerResult) else []
    return {planner.name: planner.cases for planner in several} or {report.settings.planner: report.cases}


def _of_planners(now: PlannerResult, then: PlannerResult) -> Iterator[Change]:
    # With noise, a single case's inversion is biased, and by more for a noisier model.
    inversions = now.has_unit == then.has_unit and not (now.noisy or then.noisy)
    for name, cases in planners(now).items():
        for column, budget in enumerate(now.settings.budgets):
            where = f"under {name} at budget {budget:,}"
            figure = partial(_figure, cases, planners(then)[name], (column, column))
            if inversions:
                yield Change("the inversion rose", where, *figure("inversion"))
            optimism = _PLANS if now.has_unit and then.has_unit else None
            yield from _returns(where, figure, optimism, is_the_share=budget == now.settings.budgets[-1])


def _of_agents(now: AgentResult, then: AgentResult) -> Iterator[Change]:
    """Promises are comparable only if they are for the same span."""
    spans = {(report.settings.horizon, report.settings.plan_discount) for report in (now, then)}
    promises = ("promised", "realised") if len(spans) == 1 and now.settings.outcome == "return" else None
    for column, budget in enumerate(now.settings.budgets):
        where = "for the agent" if budget is None else f"at budget {budget:,}"
        figure = partial(_figure, now.cases, then.cases, (column, column))
        yield from _returns(where, figure, promises, is_the_share=budget == now.settings.budgets[-1])


def _of_policies(now: PoliciesResult, then: PoliciesResult) -> Iterator[Change]:
    """The policy that each model picks. Two training runs need not share any."""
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
    """`optimism` names the two figures that it is the difference of."""
    yield Change("executed return fell", where, *-figure("executed"), is_the_share=is_the_share)
    if optimism:
        now, then = figure(optimism[0]) - figure(optimism[1])
        yield Change("optimism rose", where, now, then, must_be_positive=True)


def _figure(now: Sequence[Case], then: Sequence[Case], columns: Sequence[int], name: str) -> Floats:
    """[report, case], over the cases that both have."""
    ours, theirs = (
        {case.case: getattr(case, name)[column] for case in cases}
        for cases, column in zip((now, then), columns, strict=True)
    )
    return np.array([[side[case] for case in ours if case in theirs] for side in (ours, theirs)], float)
