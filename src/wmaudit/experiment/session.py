"""What an audit is given while it runs: its store, its workers, its progress bar and its real steps."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Generic

import numpy as np
from rich.progress import Progress, TaskID

from wmaudit.core import meter
from wmaudit.core.errors import InputError, UserCodeError
from wmaudit.core.stored import Json
from wmaudit.core.text import count, number, printable
from wmaudit.experiment import changes, signatures, warm_ups
from wmaudit.experiment.changes import Changed, Provenance, Recheck
from wmaudit.experiment.job import Bench, Job, Parts
from wmaudit.experiment.records import Record, Records
from wmaudit.experiment.resuming import (
    FINISHED,
    PROVENANCE,
    Doubts,
    Superseded,
    objection,
    resumable,
    settings_of,
)
from wmaudit.experiment.rounds import Round, Schedule, gathered
from wmaudit.experiment.settings import Execution
from wmaudit.judge.outcomes import Episode
from wmaudit.report.report import Handover
from wmaudit.runs.executors import Executor, executor_for
from wmaudit.runs.store import CASES, Store
from wmaudit.runs.tasks import Failure

WARM_UPS, PROBES, LEARNING, MARGINS = "warm-ups", "probes", "learning", "margins"
_UNFINISHED = "unfinished/case"
NOUNS = {CASES: "case", "choosing": "choosing case", WARM_UPS: "warm-up", PROBES: "probe"}
NOUNS |= {LEARNING: "learning episode", MARGINS: "margin episode"}
_HOPELESS = 10  # failures with no success
_MOST_TASKS = 64  # that workers are started for, if the cases are not known


@dataclass
class Session(Generic[Parts]):
    job: Job[Parts]
    bench: Bench[Parts]
    bar: Progress
    execution: Execution
    fingerprints: dict[str, str | None]  # by part, as the audit began
    store: Store | None = None
    doubts: tuple[str, ...] = ()
    reused: dict[str, list[int]] = field(default_factory=dict)  # cases, by the folder of their records
    left_out: list[str] = field(default_factory=list)  # for want of real steps
    earlier_steps: int = 0  # that the stored run had taken
    superseded: str | None = None  # why a stored run of an earlier release was not continued
    handover: Handover | None = None  # an agent to go with the report
    _ended: dict[str, str | None] = field(default_factory=dict)  # the fingerprints as it ended
    _earlier: Provenance | None = None  # of the stored run
    _files_kept: int = 0
    _lost: dict[int, Failure] = field(default_factory=dict)  # cases that failed as they warmed up
    _workers: ExitStack = field(default_factory=ExitStack)
    _executor: tuple[object, Executor] | None = None
    _shown: dict[str, TaskID] = field(default_factory=dict)
    _noted: float = 0.0

    def close_workers(self) -> None:
        self._workers.close()

    def close(self) -> None:
        self.close_workers()
        experiment, read = self.bench.experiment, self.bench.read
        with suppress(InputError):  # a full disk or a broken reference is reported by what it stops
            self._ended = self.job.fingerprints(read, self.fingerprints)
            # To read an environment takes a reset, which must not move a robot once its audit is over.
            if self.fingerprints and not (experiment.criteria.sequential and experiment.replays.starts):
                self._ended["reference"] = changes.of_reference(
                    experiment.reference, read, experiment.replays.starts
                )
            self._keep_provenance()
        if self.store:
            self.store.note_steps(self.real_steps)

    @cached_property
    def recheck(self) -> Recheck:
        return Recheck(self.map)

    @property
    def provenance(self) -> Provenance:
        """The provenance of all that this audit has measured so far."""
        ends = self.fingerprints, self._ended
        parts = {part: list(dict.fromkeys(end[part] for end in ends if part in end)) for part in ends[0]}
        return Provenance.of(parts, self.bench.read.files)

    @property
    def real_steps(self) -> int:
        return self.earlier_steps + meter.current().steps

    def resume(self, audit: str, **settings: Any) -> None:
        """Open the stored run. This comes after every trial, so that bad input costs no stored case."""
        experiment, out = self.bench.experiment, self.execution.out
        if not self.execution.placement.is_here:
            first, again = (signatures.of_fixed_plans(experiment) for _ in range(2))
            # No worker is held to a side that does not repeat itself.
            self.job = replace(
                self.job, expected=np.where(signatures.gaps(first, again)[:, None], np.nan, first)
            )
        if out:
            identity = settings_of(experiment, settings)
            found = resumable(out, audit, identity, self.execution, experiment.criteria.cases)
            self.store, self._earlier = found or (Store.create(out, audit, identity), None)
            self._compare_provenance()
            self._keep_provenance()
            self.earlier_steps = self.store.steps()
        meter.current().most = (self.execution.max_real_steps or math.inf) - self.earlier_steps

    def fitting(self, real_steps: float, share: float = 1.0) -> float:
        """Return how many times so many steps fit into a share of those that are left."""
        left = meter.current().left
        return left if math.isinf(left) else share * left // max(real_steps, 1)

    @contextmanager
    def optional(self, what: str, share: float = 1.0) -> Iterator[None]:
        """Leave the work inside out, and say so, if it needs more than a share of the steps that are left."""
        steps = meter.current()
        most, steps.most = steps.most, steps.steps + share * steps.left
        try:
            yield
        except meter.OutOfSteps:
            self.leave_out(what)
        finally:
            steps.most = most

    def leave_out(self, what: str) -> None:
        text = f"The cap of {count(self.execution.max_real_steps or 0, 'real step')} left out {what}."
        if text not in self.left_out:
            self.left_out.append(text)

    def measure(self, work: Round, records: Records | None = None, store: Store | None = None) -> Records:
        """Recheck the cases that the store holds, and measure the rest. Failed ones are tried again."""
        records, experiment = Records() if records is None else records, self.bench.experiment
        is_warm = not work.items and work.folder != WARM_UPS
        if is_warm:
            starts = work.cases if work.start is None else range(work.start, work.start + 1)
            self.warm_up(starts, store and self.store, survives_failures=work.survives_failures)
        shown = self._shown_as(work)
        self._recall(work, records, store)
        self.bar.advance(shown, len(records.keys() & work.cases))
        for case in self._lost.keys() & work.cases if is_warm else ():
            records.keep(Record(case, experiment.case(case).seed, self._lost[case]))
        missing = [case for case in work.cases if case not in records]
        is_here, advance = self.execution.placement.is_here, partial(self.bar.advance, shown)
        schedule = Schedule(work, self.bench, missing, is_here=is_here, signs=bool(store), advance=advance)
        done = schedule.records(self._running()) if missing else ()
        if store and experiment.criteria.sequential and work.measure is gathered and len(work.works) > 1:
            done = (self._arm_by_arm(work, case, store, advance) for case in missing)
        for record in done:
            if record.failure and not work.survives_failures:
                raise self.error("A case failed.", record.failure)
            self._add(record, work, records, store)
        return records

    def _arm_by_arm(self, work: Round, case: int, store: Store, advance: Callable[[float], None]) -> Record:
        """Store each episode as it ends, so that a kill never costs a robot one that it has finished."""
        done = store.read(_UNFINISHED, Record)
        done = done if done and done.case == case else Record(case, 0)
        self._recheck(work, store, {case: done.episodes})
        for arm in [arm for arm in work.works if getattr(arm, "name", "") not in done.episodes]:
            (new,) = Schedule(replace(work, works=[arm]), self.bench, [case], signs=True).records(
                self._running()
            )
            if new.failure:
                return new
            done = replace(new, episodes=done.episodes | new.episodes, spent=done.spent + new.spent)
            store.write(_UNFINISHED, done)
            store.note_steps(self.real_steps)
        advance(1)
        return done

    def _recheck(self, work: Round, store: Store, rows: dict[int, dict[str, Episode]]) -> None:
        try:
            self.recheck.episodes(work.signers, rows)
        except Changed as change:
            raise objection(store, self.execution.on_change, [str(change)]) from None

    def map(self, doing: str, function: Callable[[Bench[Any], Any], Any], items: Sequence[Any]) -> Records:
        """Map `function(bench, item)` over the items, wherever the cases run. Any may fail."""
        return self.measure(
            Round(doing, (), range(len(items)), partial(_applied, function), folder="", items=items)
        )

    def error(self, what: str, failure: Failure | None) -> UserCodeError:
        assert failure
        raised = self._executor[1].last_error if self._executor else None
        return raised or UserCodeError(f"{what} {failure.message}\n{failure.traceback}".strip())

    def say(self, text: str) -> None:
        if not self.bar.disable:
            self.bar.console.out(printable(text), highlight=False)

    def _compare_provenance(self) -> None:
        if self.store and self._earlier:
            on_change, differences = self.execution.on_change, self._earlier.differences(self.provenance)
            if differences and on_change != "trust":
                raise objection(self.store, on_change, differences, trustable=True)
            earlier = self.doubts or (self.store.read("setup", Doubts) or Doubts()).doubts
            self.doubts = tuple(dict.fromkeys([*earlier, *self._earlier.doubts(self.provenance)]))

    def _keep_provenance(self) -> None:
        if self.store:
            self.store.write(PROVENANCE, self.provenance.joined(self._earlier))
            self._files_kept = len(self.bench.read.files)

    def _add(self, record: Record, work: Round, records: Records, store: Store | None) -> None:
        if store:
            if len(self.bench.read.files) > self._files_kept:  # before any record that rests on them
                self._keep_provenance()
            store.write(f"{work.folder}/{record.case:06}", record)
            if self.execution.max_real_steps or time.monotonic() > self._noted + 1:
                self._noted = time.monotonic()
                store.note_steps(self.real_steps)
        self._keep(record, records)
        is_hopeless = len(records) == _HOPELESS and not records.finished
        if is_hopeless and work.folder in (CASES, WARM_UPS):
            raise self.error(f"The first {_HOPELESS} cases all failed.", record.failure)

    def _keep(self, record: Record, records: Records) -> None:
        low, high = self.bench.experiment.criteria.outcome_range or (-math.inf, math.inf)
        slack = 1e-9 * (high - low)
        for real in filter(math.isfinite, (episode.real for episode in record.episodes.values())):
            if not low - slack <= real <= high + slack:
                raise InputError(
                    f"Case {record.case} has the real outcome {number(real, 6)}, outside the declared range "
                    f"of {number(low, 6)} to {number(high, 6)}. The range is of whole returns, and not of "
                    "single rewards or of costs. Any stored cases are kept, and serve under another range."
                )
        records.keep(record)

    def _recall(self, work: Round, records: Records, store: Store | None) -> None:
        """Add the round's stored cases to the records, if they pass the recheck."""
        if not store:
            return

        read = (store.read(f"{work.folder}/{case:06}", Record) for case in work.cases if case not in records)
        found = []
        for record in filter(None, read):
            if not record.failure and set(work.arms) <= set(record.episodes):
                self._keep(record, records)
                found.append(record.case)
        criteria, execution, files = self.job.criteria, self.execution, len(self.bench.read.files)
        try:
            self._recheck(work, store, {records[case].row: records[case].episodes for case in found})
        except meter.OutOfSteps:  # no verdict may rest on cases that were not rechecked
            for case in found:
                del records[case]
            raise
        if len(self.bench.read.files) > files:  # the recheck may have read a file that is new
            self._compare_provenance()
        whole = self.store or store
        if execution.on_change == "refuse" and whole.is_finished(criteria.cases, execution.max_real_steps):
            if work.folder == CASES:  # nothing was found to refuse
                raise Superseded(FINISHED)
        elif work.folder != WARM_UPS or not store.cases():
            store.release()
        if found:
            if work.folder not in self.reused and not work.folder.startswith(PROBES):
                held = len(store.cases(work.folder)[: criteria.cases])
                what = f"stored {NOUNS[work.folder]}"
                self.say(f"Going on from {count(held, what)}.")
            self.reused.setdefault(PROBES if work.folder.startswith(PROBES) else work.folder, []).extend(
                found
            )

    def warm_up(
        self, cases: Sequence[int], store: Store | None = None, *, survives_failures: bool = True
    ) -> None:
        experiment = self.bench.experiment
        cases = [case for case in cases if case not in experiment.prefixes and case not in self._lost]
        if cases and experiment.task.warm_up and not experiment.reference.logs:
            warming = Round("Warming up", (), cases, warm_ups.warmed_up, folder=WARM_UPS)
            signers = {warm_ups.ARM: warm_ups.signer}
            done = self.measure(
                replace(warming, survives_failures=survives_failures, signers=signers), store=store
            )
            self._lost |= {record.case: record.failure for record in done.failed if record.failure}
            experiment.prefixes.update(
                {record.case: record.prefix for record in done.finished if record.prefix is not None}
            )

    def _running(self) -> Executor:
        """Return the executor. Workers last from round to round, until the job or its warm-ups change."""
        prefixes = self.bench.experiment.prefixes
        key = id(self.job), id(self.bench), len(prefixes)
        if not self._executor or self._executor[0] != key:
            self._workers.close()
            tasks = 1 if self.job.criteria.sequential else self.job.criteria.cases or _MOST_TASKS
            opened = executor_for(
                self.execution.placement, replace(self.job, prefixes=prefixes), self.bench, tasks
            )
            self._executor = key, self._workers.enter_context(opened)
        return self._executor[1]

    def _shown_as(self, work: Round) -> TaskID:
        """Return the progress bar, which rounds of the same work share."""
        if work.doing not in self._shown:
            self._shown[work.doing] = self.bar.add_task(work.doing, total=0)
        shown = next(task for task in self.bar.tasks if task.id == self._shown[work.doing])
        self.bar.update(shown.id, total=(shown.total or 0) + len(work.cases))
        return shown.id


def _applied(function: Callable[[Bench[Any], Any], Any], item: Any, bench: Bench[Any], *_: object) -> Json:
    return {"result": function(bench, item)}
