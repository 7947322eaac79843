"""An audit from start to end: its folder, a second start if what is stored does not hold, and its report."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

from wmaudit.core import meter
from wmaudit.core.errors import InputError, no_exits
from wmaudit.core.files_read import FilesRead
from wmaudit.core.findings import Finding
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import count, listing
from wmaudit.experiment.changes import OF_THE_TASK
from wmaudit.experiment.filming import films_of
from wmaudit.experiment.job import Job, Parts
from wmaudit.experiment.resuming import OLDER_METHOD, Superseded, steps_taken
from wmaudit.experiment.session import NOUNS, Session
from wmaudit.experiment.settings import Execution
from wmaudit.experiment.signatures import DEEP
from wmaudit.report.report import Report, folder_for
from wmaudit.runs.store import CASES, Store, locked, set_aside, unreported, withdrawing
from wmaudit.simulators.cache import StaleCache

_UNREPEATABLE = (
    "The model or the reference does not repeat itself, so a small change could hide in its noise."
)
_NOT_RERUN = "No real episode was run again, so only its code and files show that the reference is unchanged."

Audit = Callable[[Session[Parts]], Json]  # gives the stored report


@no_exits()
def run_audit(
    job: Job[Parts], execution: Execution, audit: Audit[Parts], *, films: bool = True, is_whole: bool = True
) -> Report:
    """Run an audit. One that `is_whole` replaces any report in its folder, even if it then fails."""
    out, cap, began, read = execution.out, execution.max_real_steps, time.monotonic(), FilesRead()
    identify = bool(out or job.cache or job.is_reusable)
    with (
        locked(out) if out else nullcontext(),
        withdrawing(out if is_whole else None),
        meter.metering(cap) as steps,
    ):
        # Taken before the first call, which may fill a cache or count itself.
        fingerprints = job.fingerprints(read, None if out else OF_THE_TASK) if identify else {}
        taken = steps_taken(execution, job.criteria.cases) if cap else 0
        steps.most -= taken
        try:
            with (
                progress_bar(execution.progress) as bar,
                job(read, identify=identify) as bench,
                read.watching(),
            ):
                fingerprints |= {"reference": bench.experiment.reference_fingerprint} if identify else {}
                placement = replace(execution.placement, preparing=time.monotonic() - began)
                first = Session(job, bench, bar, replace(execution, placement=placement), fingerprints)
                session, stored = _audited(first, audit, films)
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
        stored |= {"provenance": plain(session.provenance.of_the_task())} if job.is_reusable else {}
        stored["settings"]["max_real_steps"] = cap
        report = Report(_with_reuse(stored, session) if session.reused else stored)
        report._handover = session.handover
        if out:
            report.save(folder_for(report, out))
        if out and session.store:
            unreported(out).unlink(missing_ok=True)
    return report


def _audited(session: Session[Parts], audit: Audit[Parts], films: bool) -> tuple[Session[Parts], Json]:
    job, bench, bar, has_dropped_cache = session.job, session.bench, session.bar, False
    while True:
        try:
            with closing(session):
                stored = audit(session)
                stored |= {} if bench.experiment.model_repeats else {"model_repeats": False}
                session.close_workers()
                with session.optional("the films"):
                    stored |= films_of(bench.experiment, Report(stored)._result) if films else {}
                return session, stored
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


def _with_reuse(stored: Json, session: Session[Any]) -> Json:
    cases, is_sequential = session.reused.get(CASES, []), session.job.criteria.sequential
    amounts = [count(len(found), NOUNS[folder]) for folder, found in session.reused.items()]
    statement = f"This audit reused {listing(amounts)} of an earlier run."
    if session.recheck.is_exact:
        statement += " The recheck found no change."
    if doubt := _NOT_RERUN if is_sequential else None if session.recheck.is_exact else _UNREPEATABLE:
        statement += f" {doubt}"
        stored["findings"].append(plain(Finding("unchecked-resume", "observed", doubt, "these cases")))
    resumed = {
        "reused": len(cases),
        "replayed": 0 if is_sequential else len(cases),
        "measured_again": [case for case in cases if case % DEEP == 0 and not is_sequential],
    }
    return stored | {"resumed": resumed | {"real_steps": session.earlier_steps, "statement": statement}}
