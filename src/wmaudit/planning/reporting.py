"""A planner report from records alone, whether fresh or stored."""

from collections.abc import Sequence
from pathlib import Path

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, stored_report
from wmaudit.planning import results, wording
from wmaudit.planning.assessment import assess, decisive
from wmaudit.planning.checks import Check, skipped
from wmaudit.planning.collection import Collection
from wmaudit.planning.resuming import SETUP
from wmaudit.planning.setup import Setup
from wmaudit.report.report import Report
from wmaudit.runs.store import FOLDER, Store, unreported


def report_of(collection: Collection) -> Report:
    assessments = [assess(collection, place) for place in range(len(collection.setup.planners))]
    chosen = decisive(assessments)
    settings = results.settings_of(chosen.setup, chosen.planner, chosen.inference.tolerance)
    return _report(wording.of_audit(chosen, assessments), settings, results.of_audit(chosen, assessments))


def report_of_checks(setup: Setup, conventions: Sequence[Check], tolerance: float) -> Report:
    checks = [setup.replays.check, *conventions, skipped("finite", "It needs the full audit.")]
    settings = results.settings_of(setup, setup.planners[0], tolerance)
    return _report(wording.of_checks(checks), settings, results.of_checks(setup, checks))


def run_is_ahead(out: Path) -> bool:
    """Whether the folder holds a run that its report.json does not describe."""
    has_run = (out / FOLDER / f"{SETUP}.json").is_file()
    return has_run and (unreported(out).exists() or not (out / "report.json").exists())


def stored_run(out: Path) -> tuple[Report, bool]:
    """The report, and whether every case has been tried. It may be read while its run goes on."""
    store = Store.open(out)
    setup = store.read(SETUP, Setup)
    collection = setup and Collection(setup, store)
    if not (collection and collection.finished and collection.checked):
        raise InputError(
            f"The run in {out} has too little stored for a report. Run the audit's command again, to go on."
        )
    return report_of(collection), not collection.untried


def _report(story: wording.Story, settings: Json, found: Json) -> Report:
    stored = stored_report(
        audit="planner",
        verdict=story.verdict,
        summary=story.summary,
        next_steps=story.next_steps,
        findings=story.findings,
        settings=settings,
        results=found,
    )
    return Report(stored)
