"""An audit from start to end: its folder, a second start if what is stored does not hold, and its report."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from wmaudit.core.errors import InputError, no_exits
from wmaudit.core.findings import Finding
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import count, listing
from wmaudit.experiment.filming import films_of
from wmaudit.experiment.job import Job, Parts
from wmaudit.experiment.rechecking import Reuse
from wmaudit.experiment.resuming import Superseded
from wmaudit.experiment.session import Session
from wmaudit.report.report import Report, folder_for
from wmaudit.runs.executors import Placement
from wmaudit.runs.store import CASES, Store, locked, set_aside, unreported
from wmaudit.simulators.cache import StaleCache
from wmaudit.simulators.fingerprint import fingerprint_or_none

_UNREPEATABLE = (
    "The model or the reference does not repeat itself, so the recheck cannot show that it is unchanged."
)
_NOT_RERUN = "No real episode was run again, so a change in the reference since then would not show."


@no_exits()
def conduct(job: Job[Parts], given: dict[str, Any], audit: Callable[[Session[Parts]], Report]) -> Report:
    """`given` holds the audit's arguments: `out`, `on_change`, `progress` and those of a `Placement`."""
    placement = Placement.checked(given["workers"], given["ray"], given["case_timeout"], given["worker_gpus"])
    if (on_change := given["on_change"]) not in ("refuse", "restart", "trust", None):
        raise InputError(f"on_change must be 'refuse', 'restart' or 'trust', not {on_change!r}.")
    out = None if given["out"] is None else Path(given["out"]).expanduser().absolute()
    # Taken before the first call, which may fill a cache or count itself.
    fingerprints = _fingerprints(job) if out else {}
    began = time.monotonic()
    with nullcontext() if out is None else locked(out):
        with progress_bar(given["progress"]) as bar, job(identify=bool(out)) as bench:
            placement = replace(placement, preparing=time.monotonic() - began)
            session, has_dropped_cache = (
                Session(job, bench, bar, placement, out, on_change, fingerprints),
                False,
            )
            while True:
                try:
                    report = audit(session)
                    break
                except Superseded as reason:
                    why = str(reason)
                except StaleCache:
                    if has_dropped_cache:
                        raise
                    has_dropped_cache, why = True, "it may rest on those returns"
                    session.say("The reference has changed, so its cached returns are dropped.")
                if out and Store.holds_records(out):
                    session.say(f"Measuring afresh. The stored run is kept in {set_aside(out)}: {why}.")
                for task in bar.task_ids:
                    bar.remove_task(task)
                bench.experiment.prefixes.clear()
                session = Session(job, bench, bar, placement, out, "restart", fingerprints)
            if given.get("diagnose", True):
                report = Report(report._stored | films_of(bench.experiment, report._stored))
        if session.reused:
            report = _with_reuse(report.to_dict(), session.reused)
        if out:
            report.save(folder_for(report, out))
        if out and session.store:
            unreported(out).unlink(missing_ok=True)
    return report


def _fingerprints(job: Job[Any]) -> Json:
    further = {
        "outcome": job.outcome if callable(job.outcome) else None,
        "warm-up policy": job.warm_up_policy,
    }
    code = job.users_code() | {part: (value,) for part, value in further.items() if value is not None}
    return {part: fingerprint_or_none(objects) if objects else "" for part, objects in code.items()}


def _with_reuse(stored: Json, reused: dict[str, Reuse]) -> Report:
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
        doubt = _NOT_RERUN if stored["settings"].get("sequential") else _UNREPEATABLE
        statement += f" {doubt}"
        stored["findings"].append(plain(Finding("unchecked-resume", "observed", doubt, "these cases")))
    resumed = {"reused": own.cases, "replayed": own.replayed, "measured_again": list(own.measured_again)}
    return Report(stored | {"resumed": resumed | {"statement": statement}})
