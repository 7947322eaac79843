"""What the arms earn: one table of them, and the plots of predicted against real outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from wmaudit.core.text import count
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes.tabulation import Arm, Arms, Cells, arm_at, arms_of, interval
from wmaudit.report.views.plots import Series
from wmaudit.results.records import UNKNOWN, Figure
from wmaudit.results.schema import PlannerResult, Result
from wmaudit.results.sentences import Units

_FOLDED_ABOVE = 24  # rows, since the plots show the same
_COLOURS = NEUTRAL, REFERENCE, MODEL, CONTROL, ACCENT
_MARKERS = "o-", "s-", "^-", "D-", "v-", "P--", "X--", "*--"


def section(arms: Arms | None, *more: Chart | Table | None) -> Section:
    if arms is None:
        return Section("")
    return Section(arms.title, arms.method, *_charts(arms), table(arms), *more)


def table(arms: Arms) -> Table:
    """Tabulates what decides. The outcomes have their intervals only if no paired difference has one."""
    units, (real, predicted) = arms.units, _sides(arms)

    def cells(arm: Arm) -> Cells:
        if not _has_further(arms):
            return {**_levels(arms, arm), **arm.deciding}
        means = units.level(arm.executed), units.level(arm.predicted), units.size(arm.optimism.mean)
        return {**arm.deciding, **dict(zip((real, predicted, "Optimism"), means, strict=True))}

    caption = f"Mean {arms.axis or units.axis}. {arms.caption}"
    if arms.tolerance:
        caption += f" The tolerance is {units.size(arms.tolerance)}."
    label = f"All {len(arms.rows):,} as a table" if len(arms.rows) > _FOLDED_ABOVE else ""
    return Table.of(
        ({arms.heading: arm.name, **arm.group, **cells(arm)} for arm in arms.rows), caption, folded=label
    )


def all_figures(arms: Arms | None) -> Section | None:
    if arms is None or not _has_further(arms):
        return None
    rows = (
        {arms.heading: arm.name, **_levels(arms, arm), **arm.deciding, **arm.further} for arm in arms.rows
    )
    caption = "Means over cases, with 95% intervals. Differences are paired, so their intervals are narrower."
    whole = Table.of(rows, f"{caption} {arms.notes}".strip())
    return Section(
        "All figures", replace(whole, columns=[name.removesuffix(" [95%]") for name in whole.columns])
    )


def _has_further(arms: Arms) -> bool:
    return any(arm.further for arm in arms.rows)


def _sides(arms: Arms) -> tuple[str, str]:
    real, predicted = arms.sides
    return real, predicted if arms.has_unit or predicted != "Predicted" else "Score, with no unit"


def _levels(arms: Arms, arm: Arm) -> dict[str, str | None]:
    real, predicted = _sides(arms)
    is_bare = not any(other.predicted.lower <= other.predicted.upper for other in arms.rows)
    return {
        f"{real} [{arms.level}]": interval(arms.units, arm.executed, is_level=True),
        predicted: arms.units.level(arm.predicted)
        if is_bare
        else interval(arms.units, arm.predicted, is_level=True),
        "Optimism [95%]": interval(arms.units, arm.optimism),
    }


def _charts(arms: Arms) -> Iterator[Chart | None]:
    units, rows = arms.units, arms.rows
    bars = f"Bars are {arms.level} intervals"
    if arms.lead:
        name, title, axis = arms.lead
        leads = []
        for status in dict.fromkeys(arm.status for arm in rows):
            figures = [arm.lead if arm.status == status else UNKNOWN for arm in rows]
            leads.append(Series(status[0], figures, status[1]))
        caption = f"Differences on the same cases. {bars}."
        yield _chart(arms, name, title, axis, leads, caption, is_difference=True)

    real, predicted = (side.lower() for side in arms.sides)
    sides = [Series(real, [units.figure(arm.executed) for arm in rows], plots.EXECUTED)]
    title, caption = "What really happens", f"{bars}."
    if arms.has_unit and any(arm.predicted.is_known for arm in rows):
        sides.insert(0, Series(predicted, [units.figure(arm.predicted) for arm in rows], plots.PREDICTED))
        title = "What is predicted, and what really happens"
        caption = f"With a good model, the circles and the squares stay together. {caption}"
    if _has_further(arms):
        caption += " They include how starts differ, which cancels in a comparison."
    name = arms.chart or ("cost" if units.costs else "return")
    yield _chart(
        arms, name, title, arms.axis or units.axis, [*sides, *arms.beside], caption, arms.parts_after
    )

    if arms.promises:
        caption = "What the agent expects as it decides, and what follows over the same steps."
        axis = f"{'cost' if units.costs else 'return'} from a decision on"
        yield _chart(arms, "promises", "What it promises, and what it realises", axis, arms.promises, caption)
    elif arms.budgets or arms.lead:
        series = [Series("optimism", [arm.optimism for arm in rows], plots.EXECUTED), *arms.beside_optimism]
        axis = "executed − predicted cost" if units.costs else "predicted − executed return"
        title, caption = (
            "Optimism: how much the model overpromises",
            "Above zero, it does worse than predicted.",
        )
        if arms.beside_optimism:
            caption += (
                " The circles show how much more it overpromises for its choice than for a random plan."
            )
        yield _chart(arms, "optimism", title, axis, series, caption, is_difference=True)


def _chart(
    arms: Arms,
    name: str,
    title: str,
    axis: str,
    series: Sequence[Series],
    caption: str,
    parts_after: str | None = None,
    *,
    is_difference: bool = False,
) -> Chart | None:
    """Plots figures over the arms, if any is known. A difference is drawn with the tolerance around 0."""
    if not any(figure.is_known for line in series if isinstance(line.values, list) for figure in line.values):
        return None
    names, real = [arm.name for arm in arms.rows], [arm.executed.mean for arm in arms.rows]
    tolerance = arms.tolerance if is_difference else None
    if arms.budgets:
        return Chart(
            name,
            title,
            plots.by_budget(arms.budgets, arms.budget_label, axis, series, real, tolerance),
            caption,
        )
    if not arms.is_ordered:
        unjoined = [
            line._replace(style=(line.style[0], line.style[1][0])) if isinstance(line.values, list) else line
            for line in series
        ]
        groups = [group for arm in arms.rows for group in arm.group.values()]
        rows = plots.by_row(axis, names, unjoined, real, tolerance, groups)
        return Chart(name, title, rows, caption, part=plots.part_of(plots.MOST_ROWS, len(names), "rows"))

    def draw(axes: Axes) -> None:
        plots.by_name("", axis, names, series, tolerance=tolerance)(axes)
        if parts_after is not None:
            axes.axvline(names.index(parts_after), color=NEUTRAL, linestyle="-.", label="they part")
        plots.tame(axes, real)

    return Chart(name, title, draw, caption)


def planners(result: Result) -> Section:
    if not (isinstance(result, PlannerResult) and result.planners and (arms := arms_of(result))):
        return Section("")
    units, settings = arms.units, result.settings

    def chart(name: str, title: str, axis: str, figures: list[list[Figure]]) -> Chart | None:
        styles = zip(cycle(_COLOURS), cycle(_MARKERS))
        series = [
            Series(planner.name, held, next(styles))
            for planner, held in zip(result.planners, figures, strict=True)
        ]
        title, caption = f"{title} under each planner", "Bars are 95% intervals."
        return _chart(
            arms, f"planners-{name}", title, axis, series, caption, is_difference=name != "executed"
        )

    tables = [planner.budgets for planner in result.planners]
    rows = []
    for planner in result.planners:
        arm = arm_at(planner.budgets[-1], units)
        rows.append(replace(arm, name=planner.name, deciding={"Verdict": planner.verdict, **arm.deciding}))
    caption = f"Verdicts are over all budgets, and figures at {settings.budgets[-1]:,}."
    return Section(
        "The planners compared",
        "Each planner met the same starts and was allowed to score as many plans. The rest of this page is "
        f"about {settings.planner}, which decides the verdict.",
        chart(
            "executed",
            f"The real {units.noun}",
            units.axis,
            [[units.figure(row.executed) for row in held] for held in tables],
        ),
        chart("optimism", "Optimism", "optimism", [[row.optimism for row in held] for held in tables]),
        chart(
            "inversion",
            "Inversion",
            "inversion",
            [[units.inversion(row.inversion) for row in held] for held in tables],
        ),
        table(replace(arms, heading="Planner", rows=rows, caption=caption)),
    )


def feedback(result: Result) -> Section:
    if not (isinstance(result, PlannerResult) and (loop := result.closed_loop)):
        return Section("")
    controllers = {
        "baseline": loop.baseline,
        "model, open loop": loop.open_loop,
        "model, replanning": loop.closed_loop,
        "reference, open loop": loop.reference_open_loop,
        "reference, replanning": loop.reference_closed_loop,
    }
    method = (
        f"Whole episodes of {count(loop.episode_steps, 'step')}, searching {count(loop.budget, 'candidate')} "
        "each time. Open loop runs each plan to its end; replanning starts again from the real state after "
        f"{count(loop.replan_every, 'step')}. {loop.reference_skipped}"
    )
    rows = [Arm(name, figure) for name, figure in controllers.items() if figure.is_known]
    return section(
        Arms("Does feedback help?", method, "Controller", rows, Units.of(result), chart="closed-loop")
    )
