"""A planner report from records alone, whether fresh or stored."""

from wmaudit.audits.planner import results
from wmaudit.audits.planner.assessment import Assessment, decisive
from wmaudit.audits.planner.setup import Setup
from wmaudit.audits.planner.tasks import Collection
from wmaudit.audits.planner.wording import advice, findings, planners, summary
from wmaudit.core.checks import mismatches, skipped
from wmaudit.core.stored import stored_report
from wmaudit.experiment import remarks
from wmaudit.experiment.harm import led_by_share
from wmaudit.experiment.mending import with_repair
from wmaudit.experiment.records import Checked
from wmaudit.experiment.resuming import SETUP
from wmaudit.report.report import Report
from wmaudit.results.figures import with_reasons
from wmaudit.runs.store import Store


def report_of(collection: Collection) -> Report:
    assessments = _assessments(collection)
    chosen = decisive(assessments)
    sentence, found = summary.of_verdict(chosen.verdict, chosen), findings.of_audit(chosen)
    if len(assessments) > 1:
        sentence = planners.summary_of(sentence, chosen, assessments)
        found = [*planners.compared(assessments), *found]
    measured = results.of_audit(chosen, assessments)
    if measured["harm"] and chosen.verdict != "mismatch":
        sentence = led_by_share(sentence, measured["harm"], summary.loser(chosen))
    steps = [
        *remarks.advice(collection, collection.setup.doubts, collection.is_pending),
        *advice.of_audit(chosen.verdict, chosen),
    ]
    settings = results.settings_of(chosen.setup, chosen.planner, chosen.inference.tolerance)
    spent = sum(map(results.real_episodes, assessments)) + (chosen.proof.episodes if chosen.proof else 0)
    told = chosen.verdict, remarks.of_summary(sentence, collection), steps, found
    stored = stored_report("planner", *told, settings, with_reasons({**measured, "real_episodes": spent}))
    return Report(with_repair(stored, chosen.repair, chosen.proof))


def report_of_checks(setup: Setup, found: Checked) -> Report:
    checks = [setup.replays.check, *found.checks, skipped("finite", "It needs the full audit.")]
    verdict, sentence, steps = (
        "mismatch",
        summary.of_mismatch(checks),
        list(advice.of_checks(checks, bool(found.repair))),
    )
    if not mismatches(checks):
        verdict = "inconclusive"
        seen = "The model has a wiring fault" if found.repair else "No convention was found to differ"
        sentence = f"{seen}; only the checks ran, so nothing is known of exploitation."
        steps.append("Run the full audit, without `--check-only`.")
    told = sentence, steps, findings.of_checks(checks, "the plans that the checks ran")
    settings = results.settings_of(setup, setup.planners[0], found.tolerance)
    stored = stored_report("planner", verdict, *told, settings, results.of_checks(setup, checks))
    return Report(with_repair(stored, found.repair, None))


def stored_run(store: Store) -> tuple[Report, bool] | None:
    """The report, and whether every case has been tried. It may be read while its run goes on."""
    setup = store.read(SETUP, Setup)
    collection = setup and Collection(setup, store)
    if not (collection and collection.finished and collection.checked):
        return None
    collection.is_pending = any(each.due for each in _assessments(collection))
    return report_of(collection), not (collection.untried or collection.is_pending)


def _assessments(collection: Collection) -> list[Assessment]:
    return [Assessment(collection, place) for place in range(len(collection.setup.planners))]
