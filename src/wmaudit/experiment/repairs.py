"""Whether a repair pays: the same search on the mended model and on the model as it is, on fresh cases."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core.checks import Repair, repaired
from wmaudit.core.errors import InputError
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import Checked, Proof
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import CHECKS, Table
from wmaudit.judge.outcomes import Outcomes
from wmaudit.results import records

FIRST_CASE = 3_000_000  # nothing else uses these
_MOST_CASES = 30  # a repair gains much or nothing, and no verdict rests on it
_ROW_BY_ROW_BUDGET = 128

_UNPROVED = "The repair was not tried by itself."
_NO_WRAPPER = "No wrapper can mend this fault, so there is no repaired model to plan on."


def prove(session: Session[Any], table: Table, arms: Callable[[Repair], Round], floor: float) -> None:
    """Measure a repair's gain from the `arms` with and without it. No verdict rests on that."""
    if not (table.checked and (repair := table.checked.repair) and repair.mends):
        return
    with session.optional("the trial of the repair"):
        try:
            proof = _tried(session, table, arms(repair), floor)
        except InputError as error:
            proof = _unproved(f"The repaired model was not tried. {error}")
        table.checked = replace(table.checked, proof=proof)
        if session.store:
            session.store.write(CHECKS, table.checked)


def _tried(session: Session[Any], table: Table, work: Round, floor: float) -> Proof:
    if len(table.records) < 2:
        raise InputError("One case gives no interval.")
    cases = range(FIRST_CASE, FIRST_CASE + min(len(table.records), _MOST_CASES))
    done = session.measure(replace(work, cases=cases, folder="", survives_failures=True))
    if not done.finished:
        raise session.error("Every case failed.", done.failed[0].failure)
    rows = {record.case: record.episodes for record in done.finished}
    gains = Outcomes(rows, table.criteria).lead(work.arms[0], work.arms[-1])
    figure = table.criteria.but(looks=1).mean(gains, floor)
    return Proof(records.Figure.of(figure).stored(), int(np.isfinite(gains).sum()))


def planning_again(session: Session[Players], lineup: Lineup, repair: Repair) -> Round:
    if not session.bench.parts.experiments[lineup.planner].planner_scores:
        raise InputError("The planner never calls the score function.")
    arms = [Arm(name, "rival", partial(_planning, lineup, repair, name)) for name in ("repaired", "as it is")]
    return round_of("Planning on the repaired model", session.bench, arms)


def _planning(lineup: Lineup, repair: Repair, arm: str, bench: Bench[Players]) -> Controller:
    controller = lineup.arm("model").make(bench)
    experiment, agent = controller.experiment, controller.agent
    assert isinstance(agent, Replanning)
    if arm == "repaired":
        if (key := (repair.code, lineup)) not in bench.kept:
            mended = experiment.with_model(repaired(experiment.source, repair.code))
            bench.kept[key] = mended if experiment.model is bench.experiment.model else mended.by_outcome()
        experiment = bench.kept[key]
    budget = min(agent.budget, _ROW_BY_ROW_BUDGET) if repair.is_slow else agent.budget
    return Controller(experiment, replace(agent, model=experiment.averaged, budget=budget), controller.steps)


def repair_of(checked: Checked | None) -> records.Repair | None:
    if not (checked and (repair := checked.repair)):
        return None
    proof = checked.proof or _unproved(_UNPROVED if repair.mends else _NO_WRAPPER)
    return records.Repair(
        kind=repair.kinds[0],
        kinds=repair.kinds,
        alternatives=repair.alternatives,
        detail=repair.detail,
        code=repair.code,
        error_of=repair.error_of,
        error_before=repair.error_before,
        error_after=repair.error_after,
        gain=proof.gain,
        cases=proof.cases,
    )


def _unproved(why: str) -> Proof:
    return Proof(records.Figure.undefined(why).stored())
