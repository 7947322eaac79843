"""What a comparison shows, and in which order."""

from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.compare import charts, tables
from wmaudit.report.views.planner.tables import checks
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import CompareReport


def layout(report: CompareReport) -> Layout:
    settings, of_remedies = report["settings"], report["compared"] == "remedies"
    units = Units(settings["costs"])
    who = f"Remedies for model {settings['model']}" if of_remedies else f"{len(report['ranking'])} models"
    subject = (
        f"{who} against reference {settings['reference']}: {settings['planner']}, budget "
        f"{settings['budget']:,}, horizon {settings['horizon']}, {count(settings['cases'], 'case')}"
    )
    method = (
        f"{'Under each remedy' if of_remedies else 'On each model'}, the planner searched afresh from the "
        f"same {count(settings['cases'], 'start state')}, and its plans ran for "
        f"{count(settings['episode_steps'], 'step')} in the reference, the simulator that stands for reality."
    )
    if report["tried"]:
        method += f" Settings were chosen beforehand, on {count(settings['choosing_cases'], 'other case')}."
    plots = [charts.gains(report, units) if of_remedies else charts.shortfalls(report, units)]
    plots += [*charts.optimism(report), *(() if of_remedies else charts.error_against_return(report, units))]
    brief = tables.of_remedies(report, units) if of_remedies else tables.of_models(report, units)

    details = [Section("All figures", tables=[tables.full(report, units)])]
    if report["tried"]:
        details.append(Section("How settings were chosen", tables=[tables.tried(report)]))
    skipped = [tables.skipped(report)] if report["skipped"] else []
    if skipped:
        details.append(Section("Remedies that could not be tried", tables=skipped))
    checked = f"Other things than exploitation open a gap. These look for them in {settings['model']}."
    details.append(Section("Checks", [checked], tables=[checks(report)]))
    title = "Which remedies help?" if of_remedies else "Which model is best to plan on?"
    found = report.get("identification")
    shown = [brief, tables.parameters(found)] if found else [brief]
    return Layout(
        subject,
        [*shown, *skipped],
        [Section(title, [method], plots, shown + [tables.remedies(report)] * of_remedies)],
        details,
    )
