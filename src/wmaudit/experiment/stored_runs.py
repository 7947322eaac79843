"""A run's folder as a table, without the model. It may be read while its run goes on."""

from collections.abc import Callable

from wmaudit.core.text import count
from wmaudit.experiment import migration
from wmaudit.experiment.records import Badness, Checked, Record, Records
from wmaudit.experiment.reporting import SETUP, Setup
from wmaudit.experiment.running import CHECKS, PLAN, Evidence, Plan, Table, is_settled
from wmaudit.judge.verdicts import Obstacle
from wmaudit.runs.store import CASES, FORMAT, Store, unchecked

_GO_ON = "Run the audit's command again, to go on from the stored cases."

Judging = Callable[[Setup], tuple[Evidence, Badness]]


def table_in(store: Store, judging: Judging) -> tuple[Setup, Table, bool] | None:
    """With whether it is finished. None if too little is stored."""
    read = store.read if store.format == FORMAT else migration.reader(store)
    setup, plan = read(SETUP, Setup), read(PLAN, Plan)
    if not (setup and plan):
        return None
    evidence, badness = judging(setup)
    records = Records(badness)
    for case in store.cases():
        if case < plan.looks[-1] and (record := read(f"{CASES}/{case:06}", Record)):
            records.keep(record)
    if not records.finished:
        return None
    table = Table(
        plan.criteria, evidence, records, setup.replay, plan.conventions_decide, read(CHECKS, Checked)
    )
    table.obstacles, table.is_last_look = list(plan.obstacles), len(records) == plan.looks[-1]
    if unchecked(store.out).exists():
        cause = "the last audit in this folder ended before it had shown that these cases still hold"
        table.obstacles.append(Obstacle("unfinished", cause, _GO_ON, "voids"))
        return setup, table, False
    if plan.criteria.sequential:
        return setup, table, table.is_last_look or is_settled(table)
    is_judged = len(records) in plan.looks and (table.is_last_look or is_settled(table))
    if not is_judged:  # looking again and again until it accuses would raise the error rate
        due = min(look for look in plan.looks if look > len(records))
        cause = f"the run is unfinished at {len(records):,} of {count(due, 'case')}"
        table.obstacles.append(Obstacle("unfinished", cause, _GO_ON, "voids"))
    elif table.verdict.name == "clean":
        is_judged = False
        table.obstacles.append(
            Obstacle("unfinished", "the run is unfinished: its probes have not run", _GO_ON)
        )
    table.changed()
    return setup, table, is_judged
