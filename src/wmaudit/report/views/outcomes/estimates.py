"""An audit against a log: its estimates, where the agent leaves the data, and the trials to run."""

from collections.abc import Iterator

import numpy as np

from wmaudit.core.text import action_text, budget_text, number, percent, short, showing, yes_no
from wmaudit.report.layout import Chart, Layout, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes import causes, runs
from wmaudit.report.views.outcomes.tabulation import fraction, interval, whole
from wmaudit.report.views.plots import Series
from wmaudit.results.estimates import Errors, Estimated, EstimateResult
from wmaudit.results.sentences import Units, estimates, subject


def layout(result: EstimateResult, notes: Iterator[str]) -> Layout:
    sections = _estimates(result), _coverage(result), _trials(result)
    terminal = [table for section in sections[:2] for table in section.tables]
    details = runs.failed_cases(result), _errors(result), runs.checks(result)
    return Layout(
        subject(result), terminal, [runs.repair(result), *sections, causes.lacks(result)], details, notes
    )


def _name(result: EstimateResult, row: Estimated) -> dict[str, str]:
    if result.audit == "agent":
        return {"Budget": budget_text(row.budget)}
    return {"Policy" if result.audit == "policies" else "Name": row.name}


def _estimates(result: EstimateResult) -> Section:
    units, rows = Units.of(result), result.ranking
    cells = (
        {
            **_name(result, row),
            f"Estimated {units.noun}": interval(units, row.estimated, is_level=True),
            "Estimated share lost": row.estimated_share_lost.text(shown=percent),
            "Estimated violations": row.estimated_violations.text(shown=percent),
            "Predicted": units.level(row.predicted),
            "Steps outside": percent(row.coverage.outside),
            "Promised gain outside": percent(row.coverage.promised_gain_outside),
            "Validation error": fraction(row.validation.one_step)
            if row.validation and result.audit == "compare"
            else None,
            "Verdict": row.verdict if result.audit == "compare" else None,
        }
        for row in rows
    )
    series = [
        Series("estimated", [units.figure(row.estimated) for row in rows], (REFERENCE, "s")),
        Series("yardstick", float(units.values(result.estimated_yardstick.mean)), (CONTROL, ":")),
        Series("baseline", float(units.values(result.estimated_baseline.mean)), plots.LEVEL),
    ]
    names = [f"budget {budget_text(row.budget)}" if result.audit == "agent" else row.name for row in rows]
    draw = plots.by_row(f"estimated {units.axis}", names, series)
    caption = "Estimates from worlds that were learned from the log, with ranges that hold only inside it."
    chart = Chart(
        "estimates", "What it is estimated to earn", draw, f"The yardstick is {result.yardstick_in_words}."
    )
    return Section("What is it estimated to earn?", chart, Table.of(cells, caption))


def _coverage(result: EstimateResult) -> Section:
    points = result.coverage.points
    assert points
    rows = (
        {
            "Name": row.name,
            "Kind": "action" if row.is_action else "feature",
            **{
                heading: showing(text, {"lower": ends[0], "upper": ends[1]})
                for heading, text, ends in zip(
                    ("Logged", "Planned"), estimates.ranges(row), (row.logged, row.planned), strict=True
                )
            },
            "Steps that it takes outside": percent(row.outside),
        }
        for row in result.coverage.features
    )
    logged, planned, is_outside = (
        np.array(points.logged, float),
        np.array(points.planned, float),
        np.array(points.is_outside),
    )
    groups = (
        ("logged", logged, (NEUTRAL, ".")),
        ("planned, inside", planned[~is_outside], (REFERENCE, "+")),
        ("planned, outside", planned[is_outside], (ACCENT, "x")),
    )
    series = [
        Series(label, values[:, 1], style, values[:, 0]) for label, values, style in groups if len(values)
    ]
    draw = plots.scatter(*map(short, points.names), series, {}, logged[:, 0])  # type: ignore[call-arg, arg-type]
    meaning = (
        "A step is outside if it ends beyond a logged range, or if its state and action are further from "
        "every "
        "logged step than 99% of held-out steps are. So it may be outside within every range."
    )
    chart = Chart(
        "coverage", "The log, and the steps that were planned", draw, "A sample, in two of the columns."
    )
    caption = f"For {estimates.who(result).rstrip(',')}, in the drawn worlds."
    limits = (
        {
            "Constraint": limit.name,
            "Estimated violations": limit.estimated.text(shown=percent),
            "Predicted": percent(limit.predicted),
            "Largest in the worlds": number(limit.worst),
            "Largest in the log": number(limit.logged_worst),
            "Approached from beyond the log": yes_no(limit.is_approached),
        }
        for limit in result.constraints
    )
    of_limits = Table.of(limits, "Shares are of episodes, and a value above 0 violates.")
    return Section("Where does it leave the log?", meaning, chart, Table.of(rows, caption), of_limits)


def _trials(result: EstimateResult) -> Section:
    units = Units.of(result)
    rows = (
        {
            "Start": action_text(trial.start) if isinstance(trial.start, list) else str(trial.start),
            "Actions of": "the agent"
            if result.audit == "agent" and trial.whose == result.choice
            else trial.whose,
            "Actions": action_text(trial.actions),
            "Leaves the log at step": None if trial.leaves_at is None else whole(trial.leaves_at),
            f"Estimated {units.noun}": units.level(trial.estimated),
            "Predicted": units.level(trial.predicted),
        }
        for trial in result.trials
    )
    caption = "report.json has each start and all its actions, under trials. Check that they are safe to try."
    return Section("Which real trials would settle it?", Table.of(rows, caption, prose=True))


def _errors(result: EstimateResult) -> Section:
    rows = result.ranking if result.audit == "compare" else [result.chosen.but(name="the model")]
    named: list[tuple[str, Errors | None, str | None]] = [("the learner", result.log.learner, None)]
    named += [(row.name, row.validation, yes_no(row.learner_is_better)) for row in rows]
    cells = (
        {
            "Of": name,
            "One-step error": fraction(errors.one_step),
            "At the horizon": fraction(errors.by_step[-1] or 0.0) if errors.by_step else None,
            "Error of a plan's return": number(errors.of_return),
            "The learner is better": is_better,
        }
        for name, errors, is_better in named
        if errors
    )
    sides = (
        ("the learner", result.log.learner, (CONTROL, "^:")),
        (result.choice if rows[1:] else "the model", result.chosen.validation, (MODEL, "o--")),
    )
    lines = [
        Series(name, own.by_step, style, range(1, len(own.by_step) + 1))
        for name, own, style in sides
        if own and own.by_step
    ]
    draw = plots.by_step("error, in typical changes", lines, result.log.learner.by_step, xlabel="steps ahead")
    caption = "Root-mean-square errors under the logged actions, on steps that the learner was not fitted to."
    chart = Chart("errors", "The error of the state", draw) if lines else None
    return Section("How well is the log predicted?", chart, Table.of(cells, caption))
