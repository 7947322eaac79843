"""Choosing a policy again in the repaired model, and what that choice really gains."""

from dataclasses import replace

import numpy as np

from wmaudit.audits.policies.measure import CaseResult, Player, PoliciesJob, imaginings, study_of
from wmaudit.core.arrays import Floats
from wmaudit.core.repairs import Repair, repaired
from wmaudit.experiment.claims import difference, first_best
from wmaudit.experiment.records import Records
from wmaudit.experiment.session import Session
from wmaudit.stats import summaries

_CHOOSING_CASES = 60


def gains(session: Session[list[Player]], favourite: int, repair: Repair, cases: range) -> tuple[Floats, int]:
    """The new pick over the old one. Checkpoints share their wiring, so each one's model is repaired."""
    pick = _pick(session, repair)
    if pick == favourite:
        return np.zeros(len(cases)), 0
    records = Records(CaseResult, cases, None)
    session.warm_up(cases)
    session.run_aside(study_of(records, session.bench, (pick, favourite)))
    executed = np.array([[trial.outcomes[1] for trial in case.policies] for case in records.finished])
    return difference(*executed.T), executed.size


def _pick(session: Session[list[Player]], repair: Repair) -> int:
    job = session.job
    assert isinstance(job, PoliciesJob)
    mended = {id(model): repaired(model, repair.code) for model in job.models}
    job = replace(job, model=mended[id(job.model)], models=[mended[id(model)] for model in job.models])
    experiment = session.bench.experiment.with_model(job.model)
    bench = replace(session.bench, experiment=experiment, parts=job.parts(experiment))
    cases = range(min(job.settings.cases, _CHOOSING_CASES))
    predicted = [
        summaries.mean([each[2] for at in cases[::size] for each in work(bench, cases[at : at + size])])
        for work, size in imaginings(bench, range(len(bench.parts))).items()
    ]
    return first_best(np.array(predicted))
