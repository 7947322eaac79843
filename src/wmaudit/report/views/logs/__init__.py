"""How a log audit is shown."""

from wmaudit.core.stored import Json
from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.logs import charts, horizon_study, tables
from wmaudit.report.views.mdp.tables import safe_horizons


def layout(report: Json) -> Layout:
    settings, data = report["settings"], report["data"]
    episodes = f" in {count(data['episodes'], 'episode')}" if data["episodes"] else ""
    subject = (
        f"{settings['log']}: {count(data['rows'], 'step')}{episodes}, {data['entered_states']:,} of "
        f"{count(data['states'], 'state')} entered, {count(len(report['actions']), 'action')}, "
        f"discount {settings['discount']:g}"
    )
    subject += f"; planned in {settings['model']}" if settings["model"] else ""
    terminal = [tables.policies(report, brief=True), tables.figures(report, assumed=True)]
    lead = [
        Section(
            "What each policy is worth",
            charts=[charts.values(report), charts.gains(report)],
            tables=[tables.policies(report), tables.methods(report)],
        )
    ]
    details = [
        Section("Assumptions", tables=[tables.assumptions(report)]),
        Section("Rankings", tables=[tables.rankings(report)]),
        Section("The recommended policy", tables=[tables.recommended(report)]),
        Section("Distance and horizon", charts=[charts.discounts(report)], tables=[tables.figures(report)]),
    ]
    if any(row["horizon"] or row["discount"] for row in report["safe_horizons"]):
        details.append(Section("The safe horizon", tables=[safe_horizons(report)]))
    if report["more_data"]:
        details.insert(2, Section("Where more data would help", tables=[tables.more_data(report)]))
    if any(each["role"] == "given" for each in report["policies"]):
        terminal.insert(1, tables.rankings(report))
    if study := report.get("horizon_study"):
        terminal.insert(0, horizon_study.table(study))
        lead.insert(0, horizon_study.section(study))
    return Layout(subject, terminal, lead, details)
