"""What a planner report shows, and in which order."""

from collections.abc import Iterator

from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.planner import charts, planners, tables
from wmaudit.report.views.shared import episodes, harm
from wmaudit.report.views.shared.units import Units
from wmaudit.results.curves import parts_after
from wmaudit.results.reports import PlannerReport

_CONTROLLERS = {
    "baseline": "baseline",
    "open_loop": "model, open loop",
    "closed_loop": "model, replanning",
    "reference_open_loop": "reference, open loop",
    "reference_closed_loop": "reference, replanning",
}


def layout(report: PlannerReport) -> Layout:
    settings = report["settings"]
    units = Units(settings["costs"])
    subject = (
        f"Model {settings['model']} against reference {settings['reference']}, horizon {settings['horizon']}"
    )
    checks = Section(
        "Checks",
        ["Other things than exploitation open a gap between prediction and reality. These look for them."],
        tables=[tables.checks(report)],
    )
    if not (report.get("nested", True) or report.get("planners")):
        subject += f", planner {settings['planner']}"
    if settings["check_only"]:
        return Layout(subject, terminal=checks.tables, lead=[checks])

    compared = report.get("planners")
    terminal = [planners.table(report, units)] if compared else []
    terminal.append(tables.brief(report, units))
    lost = []
    if found := report.get("harm"):
        terminal.append(harm.table(found, units))
        lost = [harm.section(found, terminal[-1], "the baseline")]
    details = [Section("All figures", tables=tables.full(report, units)), *_where(report, units)]
    if loop := report["closed_loop"]:
        shown = [(label, loop[name]) for name, label in _CONTROLLERS.items() if name in loop]
        terminal.append(tables.controllers(shown, units))
        what = (
            f"Episodes of {count(loop['episode_steps'], 'step')}, searching "
            f"{count(loop['budget'], 'candidate')} each time. Open loop runs each plan to its end; "
            f"replanning starts again from the real state after {count(loop['replan_every'], 'step')}."
        )
        paragraphs = list(filter(None, [what, loop["reference_skipped"]]))
        details.append(
            Section("Does feedback help?", paragraphs, [charts.controllers(shown, units)], terminal[-1:])
        )
    return Layout(
        f"{subject}, {count(len(report['cases']), 'case')}",
        terminal,
        lead=[
            *lost,
            *([planners.section(report, units)] if compared else []),
            Section("Does more search help?", [_method(report)], charts.against_budget(report, units)),
        ],
        details=[
            *tables.failed_cases(report.get("failed_cases", [])),
            *harm.hunt(report.get("hunt"), units),
            *harm.challenge(report.get("challenge")),
            *_worst(report, units),
            *details,
            checks,
        ],
    )


def _method(report: PlannerReport) -> str:
    settings = report["settings"]
    starts, steps = count(len(report["cases"]), "start state"), count(settings["horizon"], "step")
    run = "That plan was then run in the reference, the simulator that stands for reality."
    if report.get("nested", True):
        return (
            f"From each of {starts}, a planner drew random plans of {steps} and chose the one that the model "
            f"scored best. {run}"
        )
    return (
        f"From each of {starts}, {settings['planner']} searched the model for a plan of {steps}. {run} Each "
        f"budget is a search of its own, so even the prediction need not improve with it."
    )


def _worst(report: PlannerReport, units: Units) -> Iterator[Section]:
    if not report["worst"]:
        return
    worst = report["worst"][0]
    selected, rival = worst["selected"], worst["rival"]
    has_unit = report.get("has_unit", True)
    predicted = f"predicted {units.noun}" if has_unit else "score"
    story = (
        f"In case {worst['case']}, given {count(worst['budget'], 'candidate')}, the planner chose a plan "
        f"with a {predicted} of {units.level(selected['predicted'])}. It really got "
        f"{units.level(selected['executed'])}."
    )
    if rival:
        story += (
            f" It passed over a rival ({tables.rival_name(rival)}) that the model put at "
            f"{units.level(rival['predicted'])} and that really got {units.level(rival['executed'])}."
        )
    if report["noisy"]:
        story += " Totals are means over fresh draws; the states are those of one draw."
    step = parts_after(worst, report["settings"]["tolerance"])
    if step is not None:
        story += f" Prediction and reality part after step {step}, which ◆ marks."
    plots = [*episodes.films(report), *charts.worst_case(worst, units, has_unit, step)]
    plans = {"chosen": selected["actions"]} | ({"rival": rival["actions"]} if rival else {})
    yield Section(
        "The worst case",
        [story, *episodes.why_no_film(report)],
        [*plots, episodes.actions(plans, step)],
        [tables.worst_pairs(report, units), tables.actions(worst, step)],
    )


def _where(report: PlannerReport, units: Units) -> Iterator[Section]:
    where = report["diagnosis"]
    if where and where["parts_at_step"]:
        what = f"From {count(where['cases'], 'case')}, with {count(where['budget'], 'candidate')}."
        yield Section(
            "Where the model goes wrong",
            [what],
            list(charts.diagnosis(report, units)),
            [tables.features(where)],
        )
