"""Constraints: predicted and real violations, the worst episode against its limit, and each arm's rate."""

import math

from wmaudit.core.text import amount, budget_text, number
from wmaudit.report.layout import Chart, Section, Table
from wmaudit.report.palette import CONTROL
from wmaudit.report.views import plots
from wmaudit.report.views.plots import Series
from wmaudit.results.constraints import Constraint
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.sentences.safety import rate, size


def section(result: Result) -> Section:
    if not (isinstance(result, ExperimentResult) and (safety := result.safety)):
        return Section("")
    constraints = (
        {
            "Constraint": found.name,
            "Predicted [95%]": found.predicted.text(shown=rate) if found.predicted.is_known else None,
            "Real [95%]": found.real.text(shown=rate),
            "Worst": number(found.worst),
            "Margin": number(found.margin) if found.margin else None,
        }
        for found in result.constraints
    )
    arms = (
        {
            "Arm": arm.label,
            "Budget": None if arm.budget is None else budget_text(arm.budget),
            "Episodes": amount(arm.episodes),
            "Violating": amount(arm.violations),
            "Rate [95%]": arm.real.text(shown=rate),
        }
        for arm in (safety.arm, *safety.others)
    )
    return Section(
        "Does it keep its constraints?",
        size(result),
        *(_chart(place, found) for place, found in enumerate(result.constraints, 1)),
        Table.of(constraints, "Shares of episodes that violate. The worst value violates if it is above 0."),
        Table.of(arms, "An episode violates if it breaks any constraint at any step."),
    )


def _chart(place: int, found: Constraint) -> Chart | None:
    if not (episode := found.episode):
        return None
    series = [
        Series("real", episode.values, plots.EXECUTED_LINE, episode.steps),
        Series("limit", 0.0, plots.LEVEL),
    ]
    series += (
        [Series("predicted", episode.predicted, plots.PREDICTED_LINE, episode.steps)]
        if episode.predicted
        else []
    )
    series += [Series("margin", -found.margin, (CONTROL, ":"))] if found.margin else []
    which = "nearest approach" if found.worst <= 0 else "worst excursion"
    mark = plots.Mark(episode.step, which if math.isfinite(found.worst) else "not a number")
    caption = f"Case {episode.case}. Above the limit is a violation."
    draw = plots.by_step(f"{found.name}, less its limit", series, episode.values, mark)
    return Chart(f"constraint-{place}", f"The {which} of {found.name}", draw, caption)
