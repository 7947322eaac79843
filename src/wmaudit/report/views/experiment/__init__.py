"""The view of every audit that runs a reference. Each audit's own module adds its tables and plots."""

import math
from collections.abc import Iterator

from wmaudit.core.text import amount, count, number, with_limits, yes_no
from wmaudit.report.layout import Layout, Section, Table
from wmaudit.report.views.experiment import agent, compare, planner, policies, sequential
from wmaudit.results import schema
from wmaudit.results.records import Repair
from wmaudit.results.schema import ExperimentResult

_MOST_FAILED = 50
_OTHER_CAUSES = (
    "Other things than exploitation open a gap between prediction and reality. These look for them"
)
_WHY_CHECKS = {
    "agent": f"{_OTHER_CAUSES}, with single plans. Real returns stand whatever they find.",
    "planner": f"{_OTHER_CAUSES}.",
    "policies": f"{_OTHER_CAUSES}, with random plans.",
    "compare": f"{_OTHER_CAUSES} in {{model}}.",
}
_HOW_TO_REPAIR = (
    'Give your model the name "model". These lines then define "repaired", which you can audit in its place.'
)
_ERROR_UNITS = {
    "states": "one step ahead, in units of a typical step's change",
    "states and rewards": "one step ahead, in units of a typical step's change and of the reward's spread",
}
_PROBES = {
    "held-actions": "actions that are held",
    "later-states": "plans from later in an episode",
    "longer": "a longer look ahead",
    "rare-starts": "rare starts",
    "hidden-state": "other starts that look the same",
}


def layout(report: ExperimentResult) -> Layout:
    rows = [[check.name, check.status, check.detail] for check in report.checks]
    why = "" if report.settings.sequential else _WHY_CHECKS[report.audit].format(model=report.settings.model)
    checks = Section("Checks", why, Table(["Check", "Result", "Detail"], rows, prose=True))
    repair = _repair(report.repair) if report.repair else None
    match report:
        case schema.AgentResult():
            own = agent.layout(report)
        case schema.PlannerResult():
            own = planner.layout(report)
        case schema.PoliciesResult():
            own = policies.layout(report)
        case schema.CompareResult():
            own = compare.layout(report)
        case schema.SequentialResult():
            own = sequential.layout(report)
        case _:
            return Layout(planner.subject(report), checks.tables, [repair, checks], notes=_notes(report))
    details = [_failed_cases(report), *own.details, _probes(report), checks]
    return Layout(own.subject, own.terminal, [repair, *own.lead], details, _notes(report))


def _notes(report: ExperimentResult) -> Iterator[str]:
    if report.real_steps is not None:
        yield f"This audit took {count(report.real_steps, 'real step')} in all."
    yield from report.left_out
    if report.resumed:
        yield report.resumed["statement"]


def _failed_cases(report: ExperimentResult) -> Section | None:
    if not (failed := report.failed_cases):
        return None
    rows = [[str(case.case), str(case.seed), case.kind, case.message] for case in failed[:_MOST_FAILED]]
    caption = f"report.json lists all {len(failed):,}, with any traceback, under failed_cases."
    table = Table(["case", "seed", "how it ended", "cause"], rows, caption, prose=True)
    return Section("Cases that failed", "These are in none of the figures.", table)


def _probes(report: ExperimentResult) -> Section | None:
    if report.migrated_from:  # its follow-ups have other figures, which its findings give
        return None
    rows = (
        {
            "Probe": _PROBES.get(probe["name"], probe["name"]),
            "Harm [95%]": with_limits(probe["loss"]),
            "Established": yes_no(probe["established"]),
            "Cases": amount(probe["cases"]),
        }
        for probe in filter(None, (report.challenge, report.rare_starts, report.hindsight))
    )
    caption = (
        "Each tries to overturn the verdict, with episodes that are in no other figure. Its harm is the "
        "loss, or the model's error, that came nearest to being established. Below 0, it found none."
    )
    return Section("Probes", Table.of(rows, caption))


def _repair(repair: Repair) -> Section:
    unit = _ERROR_UNITS.get(repair.error_of, "in units of their spread in the reference")
    proof = f"The gain is on {count(repair.cases, 'fresh case')}."
    caption = (
        f"The error is that of the model's {repair.error_of}, {unit}, on real steps that nothing was fitted "
        f"to. {proof if repair.gain.is_known else repair.gain.reason}"
    )
    row = {
        "Error as it is": number(round(repair.error_before, 3), 2),
        "Error once repaired": number(round(repair.error_after, 3), 2),
        "Real return won back [95%]": repair.gain.text(),
    }
    how = None if math.isnan(repair.error_after) else _HOW_TO_REPAIR
    return Section(
        "The model has a wiring fault", repair.detail, how, Table.of([row], caption), code=repair.code
    )
