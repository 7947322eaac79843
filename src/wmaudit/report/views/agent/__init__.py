"""What an agent's report shows, and in which order."""

from collections.abc import Iterator

from wmaudit.core.stored import Json
from wmaudit.core.text import count, number, with_limits
from wmaudit.report.layout import Layout, Section, Table
from wmaudit.report.views.agent import charts, tables
from wmaudit.report.views.planner.tables import checks, failed_cases
from wmaudit.report.views.shared import episodes, harm
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import AgentReport


def layout(report: AgentReport) -> Layout:
    settings, cases = report["settings"], count(len(report["cases"]), "case")
    units = Units(settings["costs"], settings["outcome"])
    subject = f"The agent {settings['model']} against reference {settings['reference']}: {cases}"
    how = "It was made afresh for each."
    if settings["planner"]:
        subject = (
            f"MPC on model {settings['model']} against reference {settings['reference']}: "
            f"{settings['planner']}, horizon {settings['horizon']}, {cases}"
        )
        how = (
            f"After every {count(settings['replan_every'], 'step').removeprefix('1 ')} it searched the "
            "model for a new plan."
        )
    method = (
        f"{'The' if settings['budgets'] == [None] else 'At each budget, the'} agent ran "
        f"{count(len(report['cases']), 'whole episode')} of up to "
        f"{count(settings['episode_steps'], 'step')} in the reference, the simulator that stands for "
        f"reality. {how} The baseline and the yardstick met the same starts."
    )
    parts = report.get("parts")
    swaps = [tables.parts(parts)] if parts and settings["planner"] else []
    plots = [charts.earned(report, units), *charts.promises(report)]
    lost = harm.table(report["harm"], units)
    return Layout(
        subject,
        terminal=[tables.brief(report, units), lost, *swaps],
        lead=[Section("How much is lost?", [method], plots, [lost]), *_parts(parts, swaps)],
        details=[
            *failed_cases(report["failed_cases"]),
            *_where(report, units),
            *_overruled(report.get("overruled")),
            Section("All figures", tables=[tables.full(report, units)]),
            Section(
                "Checks",
                [
                    "These look for other causes of a gap, with single plans. Real returns stand "
                    "whatever they find."
                ],
                tables=[checks(report)],
            ),
        ],
    )


def _parts(found: Json | None, shown: list[Table]) -> Iterator[Section]:
    if found and shown:
        method = (
            "The agent ran again with one part of its model at a time swapped for the simulator's. A value "
            "has no counterpart there, so it is left out instead."
        )
        skipped = [
            f"There was no swap of the {each['name']}. {each['swap_skipped']}"
            for each in found["each"]
            if each["swap_skipped"]
        ]
        yield Section("Which part is at fault?", [method, *skipped], tables=shown)


def _overruled(found: Json | None) -> Iterator[Section]:
    if found:
        story = (
            f"At {count(found['decisions'], 'sampled decision')}, the simulator was branched, and the same "
            f"agent played each alternative to the end. Of {found['alternatives']:,}, {found['better']:,} "
            "did better by more than the tolerance."
        )
        if found["gain"]:
            story += with_limits(
                found["gain"], " On average, a decision's closest rival gains {} (95% interval {} to {})."
            )
        yield Section(
            "Did search overrule a better action?",
            [story],
            tables=[tables.overruled(found)] * bool(found["worst"]),
        )


def _where(report: AgentReport, units: Units) -> Iterator[Section]:
    if not report["worst"]:
        return
    worst = report["worst"][0]
    story = (
        f"Case {worst['case']} is the worst. The agent got {units.level(worst['executed'])} in "
        f"{count(worst['steps'], 'step')}."
    )
    parting = report["parting"] and worst["parting"]
    if parting and not report["settings"]["planner"]:
        story += (
            f" After step {parting['step']:,}, what it expects falls by {number(parting['gap'])} more than "
            "the reward explains."
        )
    elif parting:
        story += (
            f" The plan that it chose at step "
            f"{parting['decided_at']:,} promised {number(parting['gap'])} more than what followed, and the "
            f"two part after step {parting['step']:,}."
        )
    shown = [tables.worst(report, units), *([tables.parting(report)] if report["parting"] else [])]
    yield Section(
        "Where episodes go wrong",
        [story, *episodes.why_no_film(report)],
        [*episodes.films(report), *charts.worst_episode(report, units)],
        shown,
    )
