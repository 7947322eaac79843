"""What a planner's report shows."""

from collections.abc import Iterator
from itertools import cycle

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, count, number, or_more
from wmaudit.report.layout import Chart, Layout, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.experiment import cells, plans
from wmaudit.report.views.experiment.cells import Units, if_known
from wmaudit.report.views.plots import Series, by_budget
from wmaudit.results.records import Figure
from wmaudit.results.schema import ExperimentResult, PlannerResult
from wmaudit.results.searches import PlannerBudget

_MOST_BUDGETS = 6  # more columns would not fit a printed page
_BARS = "Bars are 95% intervals."
_COLOURS = NEUTRAL, REFERENCE, MODEL, CONTROL, ACCENT
_MARKERS = "o-", "s-", "^-", "D-", "v-", "P--", "X--", "*--"
_CONTROLLERS = {
    "baseline": ("baseline", NEUTRAL),
    "open_loop": ("model, open loop", REFERENCE),
    "closed_loop": ("model, replanning", REFERENCE),
    "reference_open_loop": ("reference, open loop", CONTROL),
    "reference_closed_loop": ("reference, replanning", CONTROL),
}


def subject(report: ExperimentResult) -> str:
    settings = report.settings
    text = f"Model {settings.model} against reference {settings.reference}, horizon {settings.horizon}"
    is_one_of_several = isinstance(report, PlannerResult) and report.planners
    return (
        text if is_one_of_several or settings.planner == "shooting" else f"{text}, planner {settings.planner}"
    )


def layout(report: PlannerResult) -> Layout:
    settings, units = report.settings, Units(report.settings.costs)
    starts, steps = count(len(report.cases), "start state"), count(settings.horizon, "step")
    run = f"That plan was then run in {cells.REFERENCE}."
    how = f"a planner drew random plans of {steps} and chose the one that the model scored best. {run}"
    if not report.nested:
        how = f"{settings.planner} searched the model for a plan of {steps}. {run} "
        how += "Each budget is a search of its own, so even the prediction need not improve with it."
    search = Section(
        "Does more search help?", f"From each of {starts}, {how}", *_against_budget(report, units)
    )
    lost = cells.harm_section(report.harm, units, "the baseline")
    compared = _planners(report, units) if report.planners else Section("")
    feedback = _feedback(report.closed_loop, units) if report.closed_loop else Section("")
    return Layout(
        f"{subject(report)}, {count(len(report.cases), 'case')}",
        terminal=[*compared.tables, _brief(report, units), *lost.tables, *feedback.tables],
        lead=[lost, compared, search],
        details=[
            plans.hunt(report.hunt, units) if report.hunt else None,
            plans.worst(report, units) if report.worst else None,
            Section("All figures", *_full(report, units)),
            plans.diagnosis(report, units),
            feedback,
        ],
    )


def _has_oracle(report: PlannerResult) -> bool:
    """Only a pool that the scores did not steer is one that the reference would also have searched."""
    return report.settings.oracle and report.nested


def _regret(row: PlannerBudget, text: str) -> str:
    return or_more(text, True) if row.regret_is_lower_bound and row.regret.is_known else text


def _brief(report: PlannerResult, units: Units) -> Table:
    rows = (
        {
            "budget": amount(row.budget),
            "predicted" if report.has_unit else "score": units.level(row.predicted),
            "executed": units.level(row.executed),
            "optimism": number(row.optimism.mean),
            "inversion [95%]": row.inversion.text(),
            "regret": _regret(row, number(row.regret.mean)),
            "oracle": units.level(row.best_executed) if _has_oracle(report) else None,
        }
        for row in report.budgets
    )
    caption = (
        f"Mean {units.axis} of the chosen plan. The baseline gets {units.level(report.baseline.executed)}; "
        f"the tolerance is {number(report.settings.tolerance)}."
    )
    return Table.of(rows, caption)


def _full(report: PlannerResult, units: Units) -> Iterator[Table]:
    """A column for each budget. The largest decides, so it comes first."""
    rows = report.budgets[::-1]
    predicted = f"Predicted {units.noun}" if report.has_unit else "Score, with no unit"
    is_short = any(row.scored != row.budget for row in rows)
    is_lucky = any(abs(row.selection_luck.mean) > 0 for row in rows)
    table = Table.of(
        {
            "Candidates searched": f"{row.budget:,}",
            predicted: units.figure(row.predicted).text(),
            f"Executed {units.noun}": units.figure(row.executed).text(),
            "Optimism": if_known(row.optimism),
            "Selection optimism": if_known(row.selection_optimism),
            "Inversion": row.inversion.text(),
            "Regret": _regret(row, row.regret.text()),
            "Gain over baseline": row.gain_over_baseline.text(),
            "Rank agreement": row.rank_agreement.text(),
            "Terminal value": if_known(units.figure(row.terminal_value)),
            "Regret within the horizon": if_known(row.regret_within_horizon),
            "Disagreement": if_known(row.disagreement),
            "Lowest member's optimism": if_known(row.lowest_member_optimism),
            "Plans really scored": number(row.scored) if is_short else None,
            "Selection luck": row.selection_luck.text() if is_lucky else None,
        }
        for row in rows
    )
    caption = (
        "Means over cases, with 95% intervals. ≥ marks a lower bound: a better plan may have gone unseen."
    )
    for first in range(0, len(rows), _MOST_BUDGETS):
        heading, *body = zip(table.columns, *table.rows[first : first + _MOST_BUDGETS], strict=True)
        yield Table(heading, body, caption)


def _against_budget(report: PlannerResult, units: Units) -> Iterator[Chart]:
    rows, tolerance, oracle = report.budgets, report.settings.tolerance, _has_oracle(report)
    control = "reference as scorer" if oracle else "best plan tried"
    triangles = (
        "The triangles show what the planner gets when the reference itself scores the same candidates."
        if oracle
        else "The triangles show the best of the candidates that were also run in the reference; as scorer, "
        "the reference would do at least as well."
    )
    real = [units.figure(row.executed) for row in rows]
    returns = [
        Series("predicted by model", [units.figure(row.predicted) for row in rows], plots.PREDICTED),
        Series("executed in reference", real, plots.EXECUTED),
        Series(control, [units.figure(row.best_executed) for row in rows], plots.BEST),
        Series("baseline (no search)", units.figure(report.baseline.executed).mean, plots.LEVEL),
    ]
    draw = by_budget(report, units.axis, returns if report.has_unit else returns[1:], real)
    if not report.has_unit:
        yield Chart(units.noun, "What really happens", draw, f"{triangles} {_BARS}")
        return
    caption = (
        f"With a good model, the circles and the squares stay together as search grows. {triangles} {_BARS}"
    )
    yield Chart(units.noun, "What the model promises, and what really happens", draw, caption)

    series = [Series("optimism", [row.optimism for row in rows], plots.EXECUTED)]
    caption = "Above zero, the chosen plan does worse than predicted."
    # Where random plans are badly underrated, selection optimism is so large that it would flatten optimism.
    if max(abs(row.selection_optimism.mean) for row in rows) <= 3 * max(
        abs(row.optimism.mean) for row in rows
    ):
        series.append(Series("added by selection", [row.selection_optimism for row in rows], (ACCENT, "o--")))
        caption += " The circles show how much more the model overpromises for it than for a random plan."
    if oracle:
        series.append(Series(control, [Figure(mean=0, lower=0, upper=0)] * len(rows), plots.BEST))
    label = "executed − predicted cost" if units.costs else "predicted − executed return"
    draw = by_budget(report, label, series, real, (-tolerance, tolerance))
    yield Chart("optimism", "Optimism: how much the model overpromises", draw, caption)


def _planners(report: PlannerResult, units: Units) -> Section:
    settings, real = report.settings, [row.executed for row in report.budgets]

    def chart(name: str, title: str, label: str) -> Chart:
        shown, band = (units, None) if name == "executed" else (Units(False), (0, settings.tolerance))
        series = (
            Series(planner.name, [shown.figure(getattr(row, name)) for row in planner.budgets], style)
            for planner, style in zip(report.planners, zip(cycle(_COLOURS), _MARKERS), strict=False)
        )
        draw = by_budget(report, label, series, real, band)
        return Chart(f"planners-{name}", f"{title} under each planner", draw, _BARS)

    rows = (
        {
            "planner": planner.name,
            "verdict": planner.verdict,
            "executed": units.level(planner.budgets[-1].executed),
            "optimism": number(planner.budgets[-1].optimism.mean),
            "inversion [95%]": planner.budgets[-1].inversion.text(),
        }
        for planner in report.planners
    )
    caption = f"Verdicts over all budgets, and figures at {settings.budgets[-1]:,}."
    return Section(
        "The planners compared",
        "Each planner met the same starts and was allowed to score as many plans. The rest of this page is "
        f"about {settings.planner}, which decides the verdict.",
        chart("executed", f"The real {units.noun}", f"executed {units.axis}"),
        chart("optimism", "Optimism", "how much worse than predicted") if report.has_unit else None,
        chart("inversion", "Inversion", "inversion"),
        Table.of(rows, f"{caption} The other figures are those of {settings.planner}."),
    )


def _feedback(loop: Json, units: Units) -> Section:
    what = (
        f"Episodes of {count(loop['episode_steps'], 'step')}, searching {count(loop['budget'], 'candidate')} "
        "each time. Open loop runs each plan to its end; replanning starts again from the real state after "
        f"{count(loop['replan_every'], 'step')}."
    )
    shown = {
        label: Series(None, units.figure(Figure(**loop[name])), (colour, "o"))
        for name, (label, colour) in _CONTROLLERS.items()
        if name in loop
    }
    draw = plots.by_row(
        f"episode {units.axis}", [label.replace(", ", ",\n") for label in shown], [*shown.values()]
    )
    chart = Chart("closed-loop", f"Real {units.noun} of whole episodes", draw, _BARS)
    rows = [[label, series.values.text()] for label, series in shown.items()]
    table = Table(["controller", f"episode {units.noun} [95%]"], rows)
    return Section("Does feedback help?", what, loop["reference_skipped"], chart, table)
