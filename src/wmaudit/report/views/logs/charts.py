"""The plots of a log audit."""

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.logs.tables import resting_on
from wmaudit.report.views.plots import Series, by_name, labels_of
from wmaudit.results.finite import LogsResult

_MOST_ROWS = 12


def _bars(axes: Axes, report: LogsResult, key: str) -> list[Json]:
    """One interval a policy, from the top down."""
    every = [policy for policy in report.policies if policy[key]]
    always = (report.recommended, "incumbent", "logging")
    shown = [policy for at, policy in enumerate(every) if at < _MOST_ROWS or policy["name"] in always]
    for chosen, colour, label in ((True, CONTROL, "Best guarantee"), (False, NEUTRAL, "Bounds")):
        rows = {
            at: policy[key]
            for at, policy in enumerate(shown)
            if (policy["name"] == report.recommended) == chosen
        }
        lower, upper = ([row[end] for row in rows.values()] for end in ("lower", "upper"))
        axes.hlines(list(rows), lower, upper, color=colour, linewidth=6, alpha=0.6, label=label)
        axes.plot(lower + upper, list(rows) * 2, "|", color=colour, markersize=10)
    axes.set_yticks(range(len(shown)), labels_of([policy["name"] for policy in shown], 18))
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(visible=False, axis="y")
    return shown


def values(report: LogsResult) -> Chart:
    def draw(axes: Axes) -> None:
        shown = _bars(axes, report, "value")
        places = range(len(shown))
        axes.plot([policy["predicted"] for policy in shown], places, "o", color=MODEL, label="Model says")
        if report.best_true is not None:
            axes.plot(
                [policy["true"] for policy in shown], places, "x", color=REFERENCE, mew=2, label="Reference"
            )
        axes.set_xlabel("Value")

    return Chart("values", "Bounds on each policy's true value", draw, resting_on(report))


def gains(report: LogsResult) -> Chart:
    def draw(axes: Axes) -> None:
        _bars(axes, report, "improvement")
        axes.axvline(-report.settings.tolerance, color="black", linestyle=":", label="Needed")
        axes.set_xlabel("Gain in true value")

    incumbent = "logging policy" if report.incumbent == "logging" else "incumbent"
    caption = "A policy is shown to be good enough when its whole bar is to the right of the dotted line."
    return Chart("gains", f"Gain over the {incumbent}", draw, caption)


def discounts(report: LogsResult) -> Chart:
    rows = report.planning_discounts[::-1]
    tried, scores = ([row[key] for row in rows] for key in ("discount", "validated"))
    chosen = next(policy for policy in report.policies if policy["name"] == "short-horizon")
    at = tried.index(chosen["setting"]["discount"])
    lines = Series(None, scores, (MODEL, ".-")), Series("Chosen", [scores[at]], (CONTROL, "D"), [at])
    draw = by_name("Planning discount", "Validated value", [f"{discount:g}" for discount in tried], lines)
    judge = "the log" if report.settings.model else "rows that each policy was not planned on"
    caption = f"Estimates, at the task's own discount, from {judge}."
    return Chart("discounts", "Planning with a shorter horizon", draw, caption)
