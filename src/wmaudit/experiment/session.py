"""An audit from start to end: its folder, its progress bar, and the processes that run its studies."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Protocol

from rich.progress import Progress

from wmaudit.core.errors import InputError
from wmaudit.core.findings import Finding
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import Json, stored_report
from wmaudit.experiment import warm_ups
from wmaudit.experiment.behaviour import behaviour_of
from wmaudit.experiment.job import Bench, Job, Parts
from wmaudit.experiment.records import Record, Records
from wmaudit.experiment.resuming import SETUP, Doubts, identity_of, resumed
from wmaudit.experiment.study import Study, run
from wmaudit.report.report import Report
from wmaudit.results.figures import with_reasons
from wmaudit.runs.executors import Placement
from wmaudit.runs.store import Store, locked, unreported
from wmaudit.simulators.fingerprint import fingerprint_or_none


class Story(Protocol):
    def summary(self) -> str: ...
    def next_steps(self) -> list[str]: ...
    def findings(self) -> list[Finding]: ...


@dataclass
class Session(Generic[Parts]):
    job: Job[Parts]
    bench: Bench[Parts]
    bar: Progress
    placement: Placement
    out: Path | None
    on_change: str | None
    fingerprints: Json
    store: Store | None = None
    doubts: tuple[str, ...] = ()

    def resume(self, audit: str, **settings: Any) -> Store | None:
        """Opens the stored run. It comes after every trial, so that bad input costs no stored case."""
        experiment = self.bench.experiment
        if self.out or not self.placement.is_here:
            behaviour = behaviour_of(experiment)
            self.job = replace(self.job, expected=behaviour)
        if self.out:
            identity = identity_of(experiment, settings, self.fingerprints, behaviour)
            self.store, found = resumed(self.out, audit, identity, self.on_change, experiment.settings.cases)
            self.doubts = found.doubts
        return self.store

    def keep(self, setup: object = None) -> None:
        """What a report needs besides the cases, with the doubts."""
        if self.store:
            self.store.write(SETUP, setup or Doubts(self.doubts))

    def run(self, study: Study) -> None:
        self.warm_up(study.records.cases)
        self._run(study)

    def warm_up(self, cases: range) -> None:
        experiment = self.bench.experiment
        is_done = all(case in experiment.prefixes for case in cases)
        if experiment.settings.warm_up and not (is_done or experiment.reference.logs):
            records = Records(Record, cases, self.store, folder="warm-ups")
            self._run(Study("Warming up", records, warm_ups.warmed_up))
            experiment.prefixes.update(
                {each.case: each.prefix for each in records.finished if each.prefix is not None}
            )

    def _run(self, study: Study) -> None:
        run(
            study,
            replace(self.job, prefixes=self.bench.experiment.prefixes),
            self.bench,
            self.placement,
            self.bar,
        )

    def shown_settings(self) -> Json:
        """Those that every report has."""
        experiment, space = self.bench.experiment, self.bench.experiment.space
        names = "cases", "seed", "costs", "outcome", "warm_up"
        return {
            "reference": experiment.reference.name,
            "starts": experiment.reference.starts,
            **{name: getattr(experiment.settings, name) for name in names},
            "discount": experiment.outcome.discount,
            "tolerance_is_default": experiment.settings.tolerance is None,
            "action_bounds": None if self.job.action_bounds is None else [space.low, space.high],
        }

    def remarks(self) -> list[Finding]:
        experiment = self.bench.experiment
        remarks = [("unchecked-resume", doubt) for doubt in self.doubts]
        settings, lengths = experiment.settings, map(len, experiment.prefixes.values())
        if where := warm_ups.remark(settings.warm_up, experiment.reference.starts, settings.cases, lengths):
            remarks.append(("mid-episode", where))
        if not experiment.outcome.is_return:
            text = f"What counts is the outcome {experiment.outcome.name}, wherever this report says return."
            remarks.append(("outcome", text))
        return [Finding(name, "observed", text, "these cases") for name, text in remarks]

    def report(
        self, audit: str, verdict: str, story: Story, own: Json, tolerance: float, results: Mapping[str, Any]
    ) -> Report:
        """`own` holds the audit's further settings."""
        settings = own | self.shown_settings() | {"tolerance": tolerance}
        told = story.summary(), story.next_steps(), [*story.findings(), *self.remarks()]
        return Report(stored_report(audit, verdict, *told, settings, with_reasons(results)))


def conduct(job: Job[Parts], given: dict[str, Any], audit: Callable[[Session[Parts]], Report]) -> Report:
    """`given` holds the audit's arguments: `out`, `on_change`, `progress` and those of a `Placement`."""
    placement = Placement.checked(given["workers"], given["ray"], given["case_timeout"])
    if (on_change := given["on_change"]) not in ("refuse", "restart", "trust", None):
        raise InputError(f"on_change must be 'refuse', 'restart' or 'trust', not {on_change!r}.")
    out = None if given["out"] is None else Path(given["out"]).expanduser().absolute()
    # Taken before the first call, which may fill a cache or count itself.
    further = {
        "outcome": job.outcome if callable(job.outcome) else None,
        "warm-up policy": job.warm_up_policy,
    }
    code = (
        job.users_code() | {part: (value,) for part, value in further.items() if value is not None}
        if out
        else {}
    )
    fingerprints = {part: fingerprint_or_none(objects) if objects else "" for part, objects in code.items()}
    with nullcontext() if out is None else locked(out):
        with progress_bar(given["progress"]) as bar, job(identify=bool(out)) as bench:
            session = Session(job, bench, bar, placement, out, on_change, fingerprints)
            report = audit(session)
        if out:
            report.save(out)
        if out and session.store:
            unreported(out).unlink(missing_ok=True)
    return report
