"""What an agent's report shows, and in which order."""

from collections.abc import Iterator

from wmaudit.core.text import count, number
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.agent import charts, tables
from wmaudit.report.views.planner import harm
from wmaudit.report.views.planner.tables import checks, failed_cases
from wmaudit.report.views.planner.units import Units
from wmaudit.results.reports import AgentReport


def layout(report: AgentReport) -> Layout:
    settings, cases = report["settings"], count(len(report["cases"]), "case")
    units = Units(settings["costs"], settings["outcome"])
    subject = (
        f"MPC on model {settings['model']} against reference {settings['reference']}: {settings['planner']}, "
        f"horizon {settings['horizon']}, {cases}"
    )
    method = (
        f"At each budget, the agent ran {count(len(report['cases']), 'whole episode')} of up to "
        f"{count(settings['episode_steps'], 'step')} in the reference, the simulator that stands for "
        "reality. "
        f"After every {count(settings['replan_every'], 'step').removeprefix('1 ')} it searched the "
        "model for a "
        "new plan. The baseline and the yardstick met the same starts."
    )
    plots = [charts.earned(report, units), *charts.promises(report)]
    lost = harm.table(report["harm"], units)
    return Layout(
        subject,
        terminal=[tables.brief(report, units), lost],
        lead=[Section("How much is lost?", [method], plots, [lost])],
        details=[
            *failed_cases(report["failed_cases"]),
            *_where(report, units),
            Section("All figures", tables=[tables.full(report, units)]),
            Section(
                "Checks",
                [
                    "These look for other causes of a gap, with single plans. Real returns stand "
                    "whatever they find."
                ],
                tables=[checks(report)],
            ),
            Section("Terms", tables=[tables.glossary(report)]),
        ],
    )


def _where(report: AgentReport, units: Units) -> Iterator[Section]:
    if not report["worst"]:
        return
    worst = report["worst"][0]
    story = (
        f"Case {worst['case']} is the worst. The agent got {units.level(worst['executed'])} in "
        f"{count(worst['steps'], 'step')}."
    )
    if report["parting"] and (parting := worst["parting"]):
        story += (
            f" The plan that it chose at step {parting['decided_at']:,} promised "
            f"{number(parting['gap'])} more "
            f"than what followed, and the two part after step {parting['step']:,}."
        )
    shown = [tables.worst(report, units), *([tables.parting(report)] if report["parting"] else [])]
    yield Section("Where episodes go wrong", [story], list(charts.worst_episode(report, units)), shown)
