"""Why it goes wrong: which part of the model is at fault, what search overruled, and where the model errs."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from wmaudit.core.text import IN_WORDS, count, listing, number, percent, relative_error, short, yes_no
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import MODEL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes.tabulation import action_cell, interval, whole
from wmaudit.report.views.plots import Series
from wmaudit.results.schema import (
    AgentResult,
    CompareResult,
    ExperimentResult,
    PlannerResult,
    PoliciesResult,
    Result,
)
from wmaudit.results.searches import Diagnosis
from wmaudit.results.sentences import Units

_PLOTTED_ACTIONS = 3
_EXACT = 1e-3  # a one-step error below this has no pattern that is worth a plot


def gains(result: Result) -> Section:
    if not (isinstance(result, ExperimentResult) and any(found.part != "model" for found in result.gains)):
        return Section("")
    units = Units.of(result)
    rows = (
        {
            "Part": found.part,
            "Change": found.change.replace("`", ""),
            "Gain [95%]": interval(units, units.loss(found.gain)),
            "Cases": whole(found.cases),
            "Matters": yes_no(found.established),
        }
        for found in result.gains
    )
    caption = "Each change was tried alone. It matters if it is established to gain more than the tolerance."
    return Section("The model, the search or the horizon?", Table.of(rows, caption))


def lacks(result: Result) -> Section:
    if not isinstance(result, ExperimentResult):
        return Section("")
    rows = (
        {
            "Error in": effect.name,
            "Share of the harm": "" if effect.feature is None else percent(effect.share),
            "Size": relative_error(effect.error),
            "Formula": effect.formula,
            "Where": effect.where,
        }
        for effect in (() if result.repair else result.effects)
    )
    caption = "The size is of one step's error, beside a typical step. Formulas are judged on held-out steps."
    tables = [Table.of(rows, caption, prose=True)]
    if found := result.rollouts:
        caption = "The model's root-mean-square error, so many steps ahead along the agent's own episodes."
        if final := found.final:
            caption += (
                f" The reward leaves out final payments: for {count(final.episodes, 'ending')}, the model "
                f"pays {number(final.predicted)} on average, and reality {number(final.real)}."
            )
        errors = (
            {"Of": row.name}
            | {
                count(step, "step"): number(error)
                for step, error in zip(found.steps, row.errors, strict=False)
            }
            | {"Real deviation": number(row.spread)}
            for row in found.rows
        )
        tables.append(Table.of(errors, caption))
    return Section("What does the model lack?", *tables)


def parts(result: Result) -> Section:
    if not (isinstance(result, AgentResult) and result.settings.planner and (found := result.parts)):
        return Section("")
    units, swapped = Units.of(result), [part for part in found.each if part.won_back]
    method = "The agent ran again with one part of its model at a time swapped for the simulator's."
    if any(part.name == "value" for part in swapped):
        method += " A value has no counterpart there, so it is left out instead."
    by_reason: dict[str, list[str]] = {}
    for part in found.each:
        if part.swap_skipped:
            by_reason.setdefault(part.swap_skipped, []).append(f"the {part.name}")
    reasons = [f"There was no swap of {listing(names)}. {why}" for why, names in by_reason.items()]
    rows = (
        {
            "Part": f"{part.name} (at fault)" if part.name == found.at_fault else part.name,
            "Won back [95%]": interval(units, units.loss(part.won_back)) if part.won_back else "",
            "Share of the loss [95%]": part.share.text(shown=percent) if part.share else "",
            "Error": units.size(part.error),
        }
        for part in found.each
    )
    caption = "The error is each part's in a plan's score, along real episodes."
    return Section("Which part is at fault?", method if swapped else None, *reasons, Table.of(rows, caption))


def overruled(result: Result) -> Section | None:
    if not (isinstance(result, AgentResult) and (found := result.overruled)):
        return None
    story = (
        f"At {count(found.decisions, 'sampled decision')}, the simulator was branched, and the same agent "
        f"played each alternative to the end. Of {found.alternatives:,}, {found.better:,} did better by more "
        "than the tolerance."
    )
    if found.gain:
        story += f" On average, a decision's closest rival gains {found.gain.text(IN_WORDS)}."
    rows = (
        {
            "Case": whole(decision.case),
            "Its gain [95%]": interval(Units.of(result), decision.gain),
            "Established": yes_no(decision.established),
            "Step": whole(decision.step),
            "Chosen": action_cell(decision.chosen),
            "Passed over": action_cell(decision.alternative),
        }
        for decision in found.worst
    )
    caption = "The alternatives that gained most, played again on fresh draws."
    return Section("Did search overrule a better action?", story, Table.of(rows, caption))


def errors(result: Result) -> Section | None:
    """Shows how the model's error grows with the steps, and in which states and actions it lies."""
    title, units = "Errors of prediction", Units.of(result)
    if isinstance(result, PoliciesResult) and result.settings.unit:
        return Section(title, *_courses(result, units))
    if isinstance(result, CompareResult) and result.compared == "models":
        return Section(title, _error_against_outcome(result, units))
    if not (isinstance(result, PlannerResult) and (found := result.diagnosis) and found.parts_at_step):
        return None
    lines = [
        Series("mean gap", found.gap_by_step, (REFERENCE, ".-")),
        Series("tolerance", result.settings.tolerance, plots.LEVEL),
    ]
    draw = plots.by_step(f"gap in {units.noun} so far", lines, [row.executed.mean for row in result.budgets])
    caption = "Along the chosen plans. The model can be trusted until the line crosses the tolerance."
    charts = [Chart("gap-by-step", "When prediction and reality part", draw, caption)]
    caption = (
        "The model's one-step error from real states, by the action taken. Tall bars are where it needs work."
    )
    actions = found.actions if found.one_step_error.selected > _EXACT else []
    for place, action in enumerate(actions[:_PLOTTED_ACTIONS], 1):
        heading, draw = f"One-step error by {action.name}", partial(_by_action, action)
        charts.append(Chart(f"error-by-action-{place}", heading, draw, caption))
    rows = (
        {
            "State": feature.name,
            "Share of squared error": percent(feature.share),
            "Error along chosen plans": percent(feature.selected),
            "Error along other plans": percent(feature.unselected),
        }
        for feature in found.features
    )
    return Section(
        title,
        f"These are from {count(found.cases, 'case')}, with {count(found.budget, 'candidate')}.",
        plots.part_of(_PLOTTED_ACTIONS, len(actions), "numbers of the action"),
        *charts,
        Table.of(
            rows,
            "One-step error from real states, as a share of that part's typical change in a step. A wide "
            "state has only the parts with the most error here.",
        ),
    )


def _by_action(action: Diagnosis.ByAction, axes: Axes) -> None:
    edges, heights = plots.drawable(action.edges), 100 * plots.drawable(action.error)
    axes.bar(edges[:-1], heights, 0.9 * np.diff(edges), align="edge", color=MODEL)
    if np.all(np.diff(edges) == 1) and edges[0] % 1:
        axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=action.name, ylabel="error, % of a typical step's change")


def _courses(result: PoliciesResult, units: Units) -> Iterator[Chart]:
    roles = {result.selection.best: ("best", "Really the best")}
    roles[result.selection.model_picks] = "favourite", "The model's pick"
    for policy in result.policies:
        if policy.name in roles:
            (name, role), course = roles[policy.name], policy.course
            lines = [
                Series(
                    "predicted",
                    units.values([0, *course.predicted]),
                    plots.PREDICTED_LINE,
                    [0, *course.steps],
                ),
                Series(
                    "executed", units.values([0, *course.executed]), plots.EXECUTED_LINE, [0, *course.steps]
                ),
            ]
            draw = plots.by_step(f"mean {units.noun} so far", lines, course.executed)
            yield Chart(f"course-{name}", f"{role}, step by step: {short(policy.name, 40)}", draw)


def _error_against_outcome(result: CompareResult, units: Units) -> Chart | None:
    points = {
        row.name: (row.one_step_error.random.mean, units.figure(row.executed).mean)
        for row in result.ranking
        if row.one_step_error.random.is_known and row.executed.is_known
    }
    if len(points) < 2:
        return None
    (errors, outcomes), names = np.transpose(list(points.values())), list(points)
    named = {
        name: points[name] for name in (names[0], names[-1], names[errors.argmin()], names[errors.argmax()])
    }
    models = Series(None, outcomes, (REFERENCE, "s"), errors)
    draw = plots.scatter(
        "one-step error under random actions", units.axis, [models], named, np.median(errors)
    )
    caption = "If one-step error were enough to choose by, the best model would be the leftmost."
    return Chart("error", f"Does one-step error predict real {units.noun}?", draw, caption)
