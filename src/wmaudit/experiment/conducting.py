"""An audit from start to end: its folder, a second start if what is stored does not hold, and its report."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

from wmaudit.core import meter
from wmaudit.core.errors import InputError, no_exits
from wmaudit.core.findings import Finding
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import count, listing
from wmaudit.experiment.filming import films_of
from wmaudit.experiment.job import Job, Parts
from wmaudit.experiment.rechecking import Reuse
from wmaudit.experiment.resuming import OLDER_METHOD, Superseded, steps_taken
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Execution
from wmaudit.report.report import Report, folder_for
from wmaudit.runs.store import CASES, Store, locked, set_aside, unreported
from wmaudit.simulators.cache import StaleCache
from wmaudit.simulators.fingerprint import fingerprint_or_none

_UNREPEATABLE = (
    "The model or the reference does not repeat itself, so the recheck cannot show that it is unchanged."
)
_NOT_RERUN = "No real episode was run again, so a change in the reference since then would not show."

Audit = Callable[[Session[Parts]], Json]  # gives the stored report


@no_exits()
def conduct(job: Job[Parts], execution: Execution, audit: Audit[Parts], *, films: bool = True) -> Report:
    out, cap, began = execution.out, execution.max_real_steps, time.monotonic()
    # Taken before the first call, which may fill a cache or count itself.
    fingerprints = _fingerprints(job) if out else {}
    with nullcontext() if out is None else locked(out), meter.metering(cap) as steps:
        taken = steps_taken(execution, job.criteria.cases) if cap else 0
        steps.most -= taken
        try:
            with progress_bar(execution.progress) as bar, job(identify=bool(out)) as bench:
                placement = replace(execution.placement, preparing=time.monotonic() - began)
                first = Session(job, bench, bar, replace(execution, placement=placement), fingerprints)
                session, stored = _audited(first, audit)
                with closing(session), session.optional("the films"):
                    stored |= films_of(bench.experiment, stored) if films else {}
        except meter.OutOfSteps:
            lacks = (
                f"and the stored run has taken {taken:,}. The rest does not cover the trials of the "
                "reference and a recheck. Raise it, or discard that run with --on-change restart"
                if taken
                else "which does not cover the trials of the reference and one case. Raise it, or shorten "
                "the episodes"
            )
            raise InputError(f"max_real_steps is {cap:,}, {lacks}.") from None
        if cap and session.store and session.left_out:
            session.store.mark_capped(cap)
        stored |= {"real_steps": session.real_steps, "left_out": session.left_out}
        stored["settings"]["max_real_steps"] = cap
        report = Report(_with_reuse(stored, session) if session.reused else stored)
        if out:
            report.save(folder_for(report, out))
        if out and session.store:
            unreported(out).unlink(missing_ok=True)
    return report


def _audited(session: Session[Parts], audit: Audit[Parts]) -> tuple[Session[Parts], Json]:
    job, bench, bar, has_dropped_cache = session.job, session.bench, session.bar, False
    while True:
        try:
            with closing(session):
                return session, audit(session)
        except Superseded as reason:
            why = str(reason)
        except StaleCache:
            if has_dropped_cache:
                raise
            has_dropped_cache, why = True, "it may rest on those returns"
            session.say("The reference has changed, so its cached returns are dropped.")
        remark = None
        if (out := session.execution.out) and Store.holds_records(out):
            kept = set_aside(out)
            session.say(f"Measuring afresh. The stored run is kept in {kept}: {why}.")
            if why == OLDER_METHOD:
                remark = (
                    f"This audit measured afresh. The stored run is kept in {kept.relative_to(out)}: {why}."
                )
        for task in bar.task_ids:
            bar.remove_task(task)
        bench.experiment.prefixes.clear()
        session = Session(
            job, bench, bar, replace(session.execution, on_change="restart"), session.fingerprints
        )
        session.superseded = remark


def _fingerprints(job: Job[Any]) -> Json:
    task = job.task
    further = {
        "outcome": task.outcome if callable(task.outcome) else None,
        "warm-up policy": task.warm_up_policy,
    }
    code = job.users_code() | {part: (value,) for part, value in further.items() if value is not None}
    return {part: fingerprint_or_none(objects) if objects else "" for part, objects in code.items()}


def _with_reuse(stored: Json, session: Session[Any]) -> Json:
    reused = session.reused
    own = reused.get(CASES, Reuse(0, 0, (), True))
    amounts = [
        count(reuse.cases, {CASES: "case", "choosing": "choosing case"}.get(folder, "warm-up"))
        for folder, reuse in reused.items()
    ]
    statement = f"This audit reused {listing(amounts)} of an earlier run."
    if own.replayed:
        statement += f" The plans chosen in {count(own.replayed, 'case')} were run again on both sides."
    if own.measured_again:
        statement += f" Measured again in full, the worst included: {count(len(own.measured_again), 'case')}."
    if all(reuse.repeats for reuse in reused.values()):
        statement += " The recheck found no change."
    else:
        doubt = _NOT_RERUN if session.job.criteria.sequential else _UNREPEATABLE
        statement += f" {doubt}"
        stored["findings"].append(plain(Finding("unchecked-resume", "observed", doubt, "these cases")))
    resumed = {"reused": own.cases, "replayed": own.replayed, "measured_again": list(own.measured_again)}
    return stored | {"resumed": resumed | {"real_steps": session.earlier_steps, "statement": statement}}
