"""Two reports of the same cases, compared within each case."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.core.text import number
from wmaudit.results.reports import AgentReport, PlannerReport, PoliciesReport
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Change:
    """A figure in each case, signed so that a rise is worse."""

    what: str
    where: str
    now: Floats
    then: Floats
    must_be_positive: bool = False  # less pessimism is no fault

    def rise(self, tail: float = ALPHA / 2) -> Estimate:
        rises = self.now - self.then
        # A few cases that all moved alike do not show that the others would not move the other way.
        sizes = np.abs(rises[np.isfinite(rises)])
        return estimate(rises, spread=2 * float(np.median(sizes)) if len(sizes) else 0.0, tail=tail)

    def is_above(self, tolerance: float, tail: float) -> bool:
        margin = max(tolerance, _ROUNDING * float(np.abs(self.then[np.isfinite(self.then)]).max(initial=0)))
        is_positive = not self.must_be_positive or estimate(self.now, tail=tail).lower > margin
        return is_positive and self.rise(tail).lower > margin


def established(changes: Iterable[Change], tolerance: float, *, needed: bool) -> Iterator[str]:
    """The largest of each kind. They share one error rate. If `needed`, having no evidence is an error."""
    changes = list(changes)
    if needed and not any(change.rise().cases > 1 for change in changes):
        raise InputError("The two reports share fewer than two measured cases, so they cannot be compared.")
    shown = [change for change in changes if change.is_above(tolerance, ALPHA / len(changes))]
    for change in {each.what: each for each in sorted(shown, key=lambda each: each.rise().mean)}.values():
        rise = change.rise()
        yield (
            f"{change.what} by {number(rise.mean)} ({number(rise.lower)} to {number(rise.upper)}) "
            f"{change.where}, on the same {rise.cases:,} cases. The tolerance is {number(tolerance)}."
        )


def planners(report: PlannerReport) -> dict[str, Any]:
    return {each["name"]: each for each in report.get("planners") or ()} or {
        report["settings"]["planner"]: report
    }


def of_planners(now: PlannerReport, then: PlannerReport) -> Iterator[Change]:
    units = [report.get("has_unit", True) for report in (now, then)]
    # With noise, a single case's inversion is biased, and by more for a noisier model.
    inversions = units[0] == units[1] and not (now["noisy"] or then["noisy"])
    for name, entry in planners(now).items():
        ours, theirs = _common(entry["cases"], planners(then)[name]["cases"])
        for column, budget in enumerate(now["settings"]["budgets"]):
            where = f"under {name} at budget {budget:,}"
            if inversions:
                both = (_figure(cases, "inversion", column) for cases in (ours, theirs))
                yield Change("the inversion rose", where, next(both), next(both))
            yield from _returns(where, (ours, column), (theirs, column), all(units))


def of_agents(now: AgentReport, then: AgentReport) -> Iterator[Change]:
    """Promises are comparable only if they are for the same span."""
    both = _common(now["cases"], then["cases"])
    same_span = all(now["settings"][name] == then["settings"][name] for name in ("horizon", "plan_discount"))
    for column, budget in enumerate(now["settings"]["budgets"]):
        executed, promised, realised = (
            [_figure(cases, name, column) for cases in both] for name in ("executed", "promised", "realised")
        )
        where = "for the agent" if budget is None else f"at budget {budget:,}"
        yield Change("executed return fell", where, -executed[0], -executed[1])
        if same_span and now["settings"]["outcome"] == "return":
            optimism = [promise - real for promise, real in zip(promised, realised, strict=True)]
            yield Change("optimism rose", where, optimism[0], optimism[1], True)


def of_policies(now: PoliciesReport, then: PoliciesReport) -> Iterator[Change]:
    """The policy that each model picks. Two training runs need not share any."""
    ours, theirs = _common(now["cases"], then["cases"])
    picks = [
        [policy["name"] for policy in report["policies"]].index(report["selection"]["model_picks"])
        for report in (now, then)
    ]
    has_unit = now["settings"]["unit"] and then["settings"]["unit"]
    return _returns("for the policy that the model picks", (ours, picks[0]), (theirs, picks[1]), has_unit)


def _returns(
    where: str, now: tuple[list[Json], int], then: tuple[list[Json], int], has_unit: bool
) -> Iterator[Change]:
    executed, predicted = (
        [_figure(cases, name, column) for cases, column in (now, then)] for name in ("executed", "predicted")
    )
    yield Change("executed return fell", where, -executed[0], -executed[1])
    if has_unit:
        yield Change("optimism rose", where, predicted[0] - executed[0], predicted[1] - executed[1], True)


def _common(now: list[Json], then: list[Json]) -> tuple[list[Json], list[Json]]:
    earlier = {case["case"]: case for case in then}
    shared = [case for case in now if case["case"] in earlier]
    return shared, [earlier[case["case"]] for case in shared]


def _figure(cases: list[Json], name: str, column: int) -> Floats:
    return np.array([case[name][column] for case in cases], dtype=float)
