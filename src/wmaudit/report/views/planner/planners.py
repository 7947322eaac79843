"""Several planners side by side."""

from functools import partial
from itertools import cycle

from wmaudit.core.text import number, with_limits
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.shared.axes import budget_axis, error_bars, tame
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import PlannerReport

_COLOURS = (NEUTRAL, REFERENCE, MODEL, CONTROL, ACCENT)
_MARKERS = ("o-", "s-", "^-", "D-", "v-", "P--", "X--", "*--")


def section(report: PlannerReport, units: Units) -> Section:
    chart = partial(_chart, report, units)
    charts = [chart("executed", f"The real {units.noun} under each planner", f"executed {units.axis}")]
    if report["has_unit"]:
        charts.append(chart("optimism", "Optimism under each planner", "how much worse than predicted"))
    charts.append(chart("inversion", "Inversion under each planner", "inversion"))
    what = (
        "Each planner met the same starts and was allowed to score as many plans. The rest of this page is "
        f"about {report['settings']['planner']}, which decides the verdict."
    )
    return Section("The planners compared", [what], charts, [table(report, units)])


def table(report: PlannerReport, units: Units) -> Table:
    rows = []
    for planner in report["planners"]:
        row = planner["budgets"][-1]
        levels = [units.level(row["executed"]["mean"]), number(row["optimism"]["mean"])]
        rows.append([planner["name"], planner["verdict"], *levels, with_limits(row["inversion"])])
    return Table(
        ["planner", "verdict", "executed", "optimism", "inversion [95%]"],
        rows,
        f"Verdicts over all budgets, and figures at {report['settings']['budgets'][-1]:,}. The other figures "
        f"are those of {report['settings']['planner']}.",
    )


def _chart(report: PlannerReport, units: Units, name: str, title: str, label: str) -> Chart:
    budgets = report["settings"]["budgets"]

    def draw(axes: Axes) -> None:
        for planner, colour, marker in zip(report["planners"], cycle(_COLOURS), _MARKERS, strict=False):
            figures = [
                units.figure(row[name]) if name == "executed" else row[name] for row in planner["budgets"]
            ]
            error_bars(axes, budgets, figures, planner["name"], colour, marker)
        if name != "executed":
            tolerance = report["settings"]["tolerance"]
            axes.axhspan(0, tolerance, color=NEUTRAL, alpha=0.25, linewidth=0, label="tolerance")
        budget_axis(axes, budgets, label)
        tame(axes, [row["executed"]["mean"] for row in report["budgets"]])

    return Chart(f"planners-{name}", title, draw, "Bars are 95% intervals.")
