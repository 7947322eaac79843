"""A planner audit's report, from its table or from its checks alone."""

from dataclasses import replace

from wmaudit.audits.planner import results, wording
from wmaudit.audits.planner.hunt import Hunt
from wmaudit.core.checks import mismatches, skipped
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, stored_report
from wmaudit.experiment import sequential
from wmaudit.experiment.records import Checked
from wmaudit.experiment.repairs import explains_the_loss, with_repair
from wmaudit.experiment.reporting import Setup, report_of
from wmaudit.experiment.running import Table
from wmaudit.experiment.wording import Wording
from wmaudit.judge.verdicts import Obstacle, verdict


def planner_report(setup: Setup, table: Table, hunt: Hunt | None = None) -> Json:
    if table.criteria.sequential:
        return sequential.report_of_search(setup, table)
    chosen, planners = results.planners_in(setup, table)
    story = wording.story_of(chosen, planners, explains_the_loss(table.checked))
    own = results.results_of(chosen, planners)
    if hunt:
        own["hunt"], story = hunt.told(story, table.verdict, setup.features)
    named = {"planner": chosen.facts["name"], "planner_is_built_in": chosen.facts["is_built_in"]}
    return with_repair(report_of(replace(setup, shown=setup.shown | named), table, story, own), table.checked)


def report_of_checks(setup: Setup, found: Checked, cases: int) -> Json:
    checks = [setup.replay, *found.checks, skipped("finite", "It needs the full audit.")]
    judged = verdict(
        [], [Obstacle(check.name, str(check.cause), effect="mismatch") for check in mismatches(checks)]
    )
    steps = list(wording.of_checks(checks, bool(found.repair)))
    if judged.name == "mismatch":
        summary = Wording(judged, {}).summary()
        steps += Wording(judged, {}).advice()
    else:
        seen = "The model has a wiring fault" if found.repair else "No convention was found to differ"
        summary = f"{seen}; only the checks ran, so nothing is known of exploitation."
        steps.append("Run the full audit, without `--check-only`.")
    findings = [
        Finding(check.name, "observed", check.detail, "the plans that the checks ran")
        for check in checks
        if check.failed
    ]
    own = {
        "checks": checks,
        "failed_cases": [],
        "error_rate": None,
        "real_steps": None,
        "left_out": [],
        "claims": [],
    }
    settings = setup.shown | {"cases": cases, "tolerance": found.tolerance}
    return with_repair(
        stored_report(
            "planner", judged.name, summary, steps, findings, settings, results.unmeasured(setup) | own
        ),
        found,
    )
