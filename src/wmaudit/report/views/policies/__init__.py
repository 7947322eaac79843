"""What a policy audit shows, and in which order."""

from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.planner.tables import checks
from wmaudit.report.views.policies import charts, tables
from wmaudit.report.views.shared import harm
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import PoliciesReport


def layout(report: PoliciesReport) -> Layout:
    settings = report["settings"]
    units = Units(settings["costs"])
    subject = (
        f"{len(report['policies'])} policies in model {settings['model']} and reference "
        f"{settings['reference']}, {count(settings['horizon'], 'step')}, {count(settings['cases'], 'case')}"
    )
    method = (
        f"Each policy ran from the same {count(settings['cases'], 'start state')} twice: in the model, "
        "seeing only what the model predicts, and in the reference, the simulator that stands for reality."
    )
    details = [
        Section("All figures", charts=[*charts.course(report, units)], tables=[tables.full(report, units)]),
        Section(
            "Checks",
            ["Other things than exploitation open a gap. These look for them, with random plans."],
            tables=[checks(report)],
        ),
    ]
    if report["inversions"]["worst"]:
        details.insert(0, Section("Inversions", tables=[tables.inversions(report)]))
    terminal, lost = [tables.brief(report, units)], []
    if found := report.get("harm"):
        terminal.append(harm.table(found, units, "The model's pick, against the policy that is really best."))
        lost = [harm.section(found, terminal[-1], "a policy that is picked by lot")]
    return Layout(
        subject,
        terminal,
        lead=[
            *lost,
            Section(
                f"Does real {units.noun} follow predicted {units.noun}?",
                [method],
                [charts.returns(report, units), charts.agreement(report, units)],
            ),
        ],
        details=details,
    )
