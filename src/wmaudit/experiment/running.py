"""`run(study)`: recheck the cases that are stored, and measure the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rich.progress import Progress

from wmaudit.experiment.error_rates import check_range
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.rechecking import Reuse, rechecked
from wmaudit.experiment.schedule import Schedule
from wmaudit.experiment.study import Study
from wmaudit.runs.executors import Placement, executor_for


def run(
    study: Study,
    job: Job[Any],
    bench: Bench[Any],
    placement: Placement,
    bar: Progress,
    going_on: Callable[[Reuse | None], None],
) -> None:
    """`going_on` is called between the two. Cases that failed in an earlier run are tried again."""
    records = study.records
    stored = {record.case for record in records.finished}
    missing = sorted(set(records.cases) - stored - set(study.lost))
    records.checked = None  # stored checks may be another model's
    shown = bar.add_task(study.doing, total=len(records.cases), completed=len(stored))
    schedule = Schedule(study, bench.experiment, missing, placement.is_here, partial(bar.advance, shown))
    tasks = 1 if study.is_settled else max(len(records.cases), len(schedule.queue))
    with executor_for(placement, job, bench, tasks) as executor:
        bar.update(shown, description="Rechecking stored cases" if stored else study.doing)
        if stored and study.is_settled:  # a recheck would cost real episodes
            going_on(Reuse(len(stored), 0, (), False))
        else:
            going_on(rechecked(study, bench.experiment, executor) if stored else None)
        for record in records.finished:
            check_range(bench.experiment.settings, record.case, study.outcomes(record))
        for case in set(study.lost) - stored:
            records.add(records.kind(case, bench.experiment.case(case).seed, study.lost[case]))
        bar.update(shown, description=study.doing)
        schedule.run(executor)
