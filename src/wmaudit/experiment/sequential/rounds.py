"""A sequential audit from its first round to its report."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from wmaudit.core.stored import Json, plain
from wmaudit.experiment.records import Records
from wmaudit.experiment.resuming import SETUP
from wmaudit.experiment.sequential.evidence import Standing
from wmaudit.experiment.sequential.playing import Play, played_round
from wmaudit.experiment.sequential.records import Lesson, Order, Round, Setup
from wmaudit.experiment.sequential.reporting import progress_line, report_of
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Study
from wmaudit.report.report import Report
from wmaudit.runs.store import Store

Reading = Callable[[Setup, list[Round]], Standing]

_LESSONS = 64
_EVERY_ROUND = 200  # up to here. A look costs time in proportion to the rounds.
_LOOK_EVERY = 25


class Rounds(Records[Round]):
    def __init__(self, setup: Setup, reading: Reading, store: Store | None) -> None:
        self._setup, self._reading = setup, reading
        self._lessons: deque[Lesson] = deque(maxlen=_LESSONS)
        self._looked: Standing | None = None
        super().__init__(Round, range(setup.settings.cases), store)

    def standing(self) -> Standing:
        if not self._looked or len(self._looked.rounds) != len(self._kept):
            self._looked = self._reading(self._setup, self.finished)
        return self._looked

    def latest_look(self) -> Standing:
        is_due = len(self._kept) <= _EVERY_ROUND or len(self._kept) % _LOOK_EVERY == 0
        return self._looked if self._looked and not is_due else self.standing()

    def hint(self, case: int) -> Order:
        return replace(self.latest_look().order(), lessons=tuple(self._lessons))

    def _slimmed(self, record: Round) -> Round:
        if record.lesson:
            self._lessons.append(record.lesson)
        return replace(record, lesson=None)

    def _is_whole(self, record: Round) -> bool:
        """Each round follows from those before it."""
        return record.case == len(self._kept) and not record.failure


def setup_of(
    session: Session[Any], audit: str, steps: int, labels: Mapping[str, str], shown: Json, **further: Any
) -> Setup:
    experiment = session.bench.experiment
    return Setup(
        audit,
        experiment.settings,
        steps,
        experiment.replays.starts,
        experiment.replays.check,
        tuple(labels),
        dict(labels),
        plain(shown | session.shown_settings() | {"sequential": True}),
        tuple(session.remarks()),
        experiment.reference.episodes,
        doubts=session.doubts,
        **further,
    )


def run_rounds(session: Session[Any], setup: Setup, reading: Reading, play: Play) -> Report:
    store = session.store
    if store and (earlier := store.read(SETUP, Setup)):
        setup = replace(setup, spent=setup.spent + earlier.spent)
    session.keep(setup)
    rounds = Rounds(setup, reading, store)

    def is_settled() -> bool:
        standing = rounds.latest_look()
        if standing.rounds:
            session.bar.update(session.bar.task_ids[-1], description=progress_line(standing))
        return standing.is_settled

    def outcomes(record: Round) -> list[float]:
        return [trial.outcome for trial in record.trials.values()]

    session.run(
        Study("Trying", rounds, partial(played_round, play), outcomes=outcomes, is_settled=is_settled)
    )
    if store:
        store.mark_stopped(setup.settings.cases)
    return report_of(rounds.standing())


def stored_rounds(store: Store, reading: Reading) -> tuple[Report, bool] | None:
    """The report so far, and whether the run has stopped."""
    setup = store.read(SETUP, Setup)
    if not setup or not (standing := Rounds(setup, reading, store).standing()).rounds:
        return None
    return report_of(standing), standing.is_settled or len(standing.rounds) >= setup.settings.cases
