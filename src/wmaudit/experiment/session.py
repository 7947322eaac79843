"""What an audit is given while it runs: its store, its progress bar, and a way to run its studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol

from rich.progress import Progress

from wmaudit.core.errors import UserCodeError
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, stored_report
from wmaudit.core.text import count, printable
from wmaudit.experiment import warm_ups
from wmaudit.experiment.behaviour import behaviour_of
from wmaudit.experiment.errands import Errand, Errands, done
from wmaudit.experiment.error_rates import error_rate
from wmaudit.experiment.harm import led_by_share
from wmaudit.experiment.job import Bench, Job, Parts
from wmaudit.experiment.rechecking import Changed, Reuse
from wmaudit.experiment.records import Record, Records
from wmaudit.experiment.resuming import (
    FINISHED,
    SETUP,
    Doubts,
    Superseded,
    doubts_of,
    identity_of,
    objection,
    resumable,
)
from wmaudit.experiment.running import run
from wmaudit.experiment.study import Study
from wmaudit.report.report import Report
from wmaudit.results.figures import with_reasons
from wmaudit.runs.executors import Placement
from wmaudit.runs.store import CASES, Store
from wmaudit.runs.tasks import Failure

_WARM_UPS = "warm-ups"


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
    reused: dict[str, Reuse] = field(default_factory=dict)  # by the folder of a study's records
    lost: dict[int, Failure] = field(default_factory=dict)  # cases that failed as they warmed up

    def resume(self, audit: str, **settings: Any) -> Store | None:
        """Opens the stored run. It comes after every trial, so that bad input costs no stored case."""
        experiment = self.bench.experiment
        if self.out or not self.placement.is_here:
            behaviour = behaviour_of(experiment)
            self.job = replace(self.job, expected=behaviour)
        if self.out:
            identity = identity_of(experiment, settings, self.fingerprints, behaviour)
            stored = resumable(self.out, audit, identity, self.on_change, experiment.settings.cases)
            self.doubts = doubts_of(stored, identity) if stored else ()
            self.store = stored or Store.create(self.out, audit, identity)
        return self.store

    def keep(self, setup: object = None) -> None:
        """What a report needs besides the cases, with the doubts."""
        if self.store:
            self.store.write(SETUP, setup or Doubts(self.doubts))

    def run(self, study: Study) -> None:
        if not study.is_settled:  # which may never reach most of its cases
            self.warm_up(study.records.cases)
        self._run(replace(study, lost=self.lost))

    def run_aside(self, study: Study) -> None:
        """A study that follows from the stored cases' figures. It is not stored, and so never stale."""
        job = replace(self.job, prefixes=self.bench.experiment.prefixes)
        run(study, job, self.bench, self.placement, self.bar, lambda _: None)

    def each(
        self, doing: str, errand: Errand, items: Sequence[Any], shared: Mapping[Any, int] | None = None
    ) -> Errands:
        """`errand(bench, place, pieces, item)` for each item, wherever the cases run. Any may fail."""
        records = Errands(items)
        if items:
            study = Study(doing, records, partial(done, errand), shared or {}, survives_failures=True)
            try:
                self.run_aside(study)
            except UserCodeError:
                if not records.failed:
                    raise
        return records

    def warm_up(self, cases: range, *, survives_failures: bool = False) -> None:
        experiment = self.bench.experiment
        is_done = all(case in experiment.prefixes or case in self.lost for case in cases)
        if experiment.settings.warm_up and not (is_done or experiment.reference.logs):
            records = Records(Record, cases, self.store, folder=_WARM_UPS)
            self._run(Study("Warming up", records, warm_ups.warmed_up, survives_failures=survives_failures))
            self.lost |= {each.case: each.failure for each in records.failed if each.failure}
            experiment.prefixes.update(
                {each.case: each.prefix for each in records.finished if each.prefix is not None}
            )

    def _run(self, study: Study) -> None:
        job = replace(self.job, prefixes=self.bench.experiment.prefixes)
        try:
            run(
                study,
                job,
                self.bench,
                self.placement,
                self.bar,
                partial(self._going_on, study.records.folder),
            )
        except Changed as change:
            assert self.store
            raise objection(self.store, self.on_change, [str(change)]) from None

    def _going_on(self, folder: str, reuse: Reuse | None) -> None:
        if not self.store:
            return
        if self.on_change == "refuse" and self.store.is_finished(self.job.settings.cases):
            if folder == CASES:  # nothing was found to refuse
                raise Superseded(FINISHED)
        elif folder != _WARM_UPS or not self.store.has_cases():
            self.store.release()
        if reuse:
            self.reused[folder] = reuse
            noun = "stored warm-up" if folder == _WARM_UPS else "stored case"
            how = "reused" if self.job.settings.sequential else "rechecked and reused"
            self.say(f"Going on from {count(reuse.cases, noun)}, {how}.")

    def say(self, text: str) -> None:
        if not self.bar.disable:
            self.bar.console.out(printable(text), highlight=False)

    def shown_settings(self) -> Json:
        """Those that every report has."""
        experiment, space = self.bench.experiment, self.bench.experiment.space
        names = "cases", "seed", "costs", "outcome", "warm_up", "outcome_range"
        return {
            "reference": experiment.reference.name,
            "starts": experiment.reference.starts,
            **{name: getattr(experiment.settings, name) for name in names},
            **({"feature_names": named} if (named := experiment.settings.feature_names) else {}),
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
        sentence = story.summary()
        if "harm" in results and verdict != "mismatch":
            sentence = led_by_share(sentence, results["harm"], "The model's pick")
        told = sentence, story.next_steps(), [*story.findings(), *self.remarks()]
        rate = {"error_rate": error_rate(self.job.settings, self.job.settings.cases)}
        return Report(stored_report(audit, verdict, *told, settings, with_reasons({**results, **rate})))
