"""How a log audit is shown."""

from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section, Table
from wmaudit.report.views.logs import charts, horizon_study, tables
from wmaudit.report.views.mdp.tables import safe_horizons
from wmaudit.results.finite import LogsResult


def layout(report: LogsResult) -> Layout:
    settings, data = report.settings, report.data
    episodes = f" in {count(data['episodes'], 'episode')}" if data["episodes"] else ""
    subject = (
        f"{settings.log}: {count(data['rows'], 'step')}{episodes}, {data['entered_states']:,} of "
        f"{count(data['states'], 'state')} entered, {count(len(report.actions), 'action')}, "
        f"discount {settings.discount:g}"
    )
    subject += f"; planned in {settings.model}" if settings.model else ""
    is_given = any(policy["role"] == "given" for policy in report.policies)
    has_horizon = any(row["horizon"] or row["discount"] for row in report.safe_horizons)
    study = horizon_study.section(report.horizon_study) if report.horizon_study else Section("")
    terminal = [
        *study.tables,
        tables.policies(report, brief=True),
        tables.rankings(report) if is_given else None,
    ]
    worth = charts.values(report), charts.gains(report), tables.policies(report), tables.methods(report)
    assumptions = [[assumption["basis"], assumption["statement"]] for assumption in report.assumptions]
    details = [
        Section("Assumptions", Table(["Basis", "Assumption"], assumptions, prose=True)),
        Section("Rankings", tables.rankings(report)),
        Section("Where more data would help", tables.more_data(report)),
        Section("The recommended policy", tables.recommended(report)),
        Section("Distance and horizon", charts.discounts(report), tables.figures(report)),
        Section("The safe horizon", safe_horizons(report)) if has_horizon else None,
    ]
    lead = [study, Section("What each policy is worth", *worth)]
    return Layout(subject, [*terminal, tables.figures(report, assumed=True)], lead, details)
