"""The plots of a log audit."""

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.logs.tables import resting_on

_MOST_ROWS = 12


def _bars(axes: Axes, report: Json, key: str) -> list[Json]:
    """One interval a policy, from the top down."""
    every = [each for each in report["policies"] if each[key]]
    always = (report["recommended"], "incumbent", "logging")
    shown = [each for at, each in enumerate(every) if at < _MOST_ROWS or each["name"] in always]
    for chosen, colour, label in ((True, CONTROL, "Best guarantee"), (False, NEUTRAL, "Bounds")):
        rows = {
            at: each[key]
            for at, each in enumerate(shown)
            if (each["name"] == report["recommended"]) == chosen
        }
        lower, upper = ([row[end] for row in rows.values()] for end in ("lower", "upper"))
        axes.hlines(list(rows), lower, upper, color=colour, linewidth=6, alpha=0.6, label=label)
        axes.plot(lower + upper, list(rows) * 2, "|", color=colour, markersize=10)
    names = [each["name"] if len(each["name"]) <= 18 else f"{each['name'][:17]}…" for each in shown]
    axes.set_yticks(range(len(shown)), names)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(visible=False, axis="y")
    return shown


def values(report: Json) -> Chart:
    def draw(axes: Axes) -> None:
        shown = _bars(axes, report, "value")
        places = range(len(shown))
        axes.plot([each["predicted"] for each in shown], places, "o", color=MODEL, label="Model says")
        if report["best_true"] is not None:
            axes.plot(
                [each["true"] for each in shown], places, "x", color=REFERENCE, mew=2, label="Reference"
            )
        axes.set_xlabel("Value")

    return Chart("values", "Bounds on each policy's true value", draw, resting_on(report))


def gains(report: Json) -> Chart:
    def draw(axes: Axes) -> None:
        _bars(axes, report, "improvement")
        axes.axvline(-report["settings"]["tolerance"], color="black", linestyle=":", label="Needed")
        axes.set_xlabel("Gain in true value")

    incumbent = "logging policy" if report["incumbent"] == "logging" else "incumbent"
    caption = "A policy is shown to be good enough when its whole bar is to the right of the dotted line."
    return Chart("gains", f"Gain over the {incumbent}", draw, caption)


def discounts(report: Json) -> Chart:
    def draw(axes: Axes) -> None:
        rows = report["planning_discounts"][::-1]
        tried, scores = ([row[key] for row in rows] for key in ("discount", "validated"))
        axes.plot(scores, "o-", color=MODEL)
        chosen = next(each for each in report["policies"] if each["name"] == "short-horizon")
        at = tried.index(chosen["setting"]["discount"])
        axes.plot(at, scores[at], "o", color=CONTROL, markersize=11, label="Chosen")
        axes.set_xticks(range(len(rows)), [f"{each:g}" for each in tried], rotation=45 * (len(rows) > 8))
        axes.set(xlabel="Planning discount", ylabel="Validated value")

    judge = "the log" if report["settings"]["model"] else "rows that each policy was not planned on"
    caption = f"Estimates, at the task's own discount, from {judge}."
    return Chart("discounts", "Planning with a shorter horizon", draw, caption)
