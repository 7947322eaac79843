"""Whether a repair pays: the same search on the mended model and on the model as it is, on fresh cases."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core.checks import Repair, repaired
from wmaudit.core.errors import InputError
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import IN_WORDS, count, number, with_limits
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import Checked, Proof
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.running import CHECKS, Table
from wmaudit.experiment.session import Session
from wmaudit.judge.outcomes import Outcomes
from wmaudit.results.figures import undefined, with_reasons

FIRST_CASE = 3_000_000  # nothing else uses these
_MOST_CASES = 30
_ROW_BY_ROW_BUDGET = 128
AUDIT_AGAIN = (
    "Then audit again. These figures hold that fault too, so they do not judge the rest of the model."
)

_UNPROVED = "Only a finished audit plans on the repaired model."
_NO_WRAPPER = "No wrapper can mend this fault, so there is no repaired model to plan on."


def prove(session: Session[Any], table: Table, arms: Callable[[Repair], Round], floor: float) -> None:
    """`arms` gives those with the repair and without. No verdict rests on it, so it takes no error rate."""
    if not (table.checked and (repair := table.checked.repair) and repair.mends):
        return
    with session.optional("the trial of the repair"):
        try:
            proof = _tried(session, table, arms(repair), floor)
        except InputError as error:
            proof = Proof(undefined(f"The repaired model was not tried. {error}"))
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
    return Proof(plain(with_reasons(figure)), int(np.isfinite(gains).sum()))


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


def _record_of(repair: Repair | None, proof: Proof | None) -> Json | None:
    if repair is None:
        return None
    proof = proof or Proof(undefined(_UNPROVED if repair.mends else _NO_WRAPPER))
    return {
        "kind": repair.kinds[0],
        "kinds": repair.kinds,
        "alternatives": repair.alternatives,
        **{
            name: getattr(repair, name)
            for name in ("detail", "code", "error_of", "error_before", "error_after")
        },
        "gain": proof.gain,
        "cases": proof.cases,
    }


def with_repair(stored: Json, checked: Checked | None, who: str = "planning") -> Json:
    """The verdict and its sentence stay as they are: the planner really is using this model."""
    repair, proof = (checked.repair, checked.proof) if checked else (None, None)
    found = plain(_record_of(repair, proof))
    if found is None:
        return stored | {"repair": None}
    gain = found["gain"]
    first = f"Mend the wiring first. {found['detail']}"
    findings = [
        Finding("wiring", "observed", f"{found['detail']} {_errors(found)}", "the plans that the checks ran")
    ]
    if gain["mean"] is not None:
        amount = with_limits(gain, IN_WORDS)
        is_shown = gain["lower"] is not None and gain["lower"] > 0
        cases = count(found["cases"], "fresh case")
        text = (
            f"With the repair, {who} wins back {amount} in real return, on {cases}."
            if is_shown
            else f"The repair is not shown to pay: it changes real return by {amount}, on {cases}."
        )
        first = f"{first if is_shown else 'Check the wiring. ' + found['detail']} {text}"
        findings.append(Finding("repair", "statistical" if is_shown else "observed", text, cases))
    return stored | {
        "next_steps": [first, *stored["next_steps"]],
        "findings": [*plain(findings), *stored["findings"]],
        "repair": found,
    }


def explains_the_loss(checked: Checked | None) -> bool:
    """If so, any other advice on the model would be for a fault that it does not have."""
    repair, proof = (checked.repair, checked.proof) if checked else (None, None)
    return bool(repair and not (proof and proof.gain["upper"] is not None and not proof.gain["mean"] > 0))


def _errors(found: Json) -> str:
    before = f"The error in its {found['error_of']} is {number(found['error_before'], 2)}"
    if found["error_after"] is None:
        return f"{before}."
    return (
        f"{before}, and {number(round(found['error_after'], 3), 2)} once repaired, on real steps that "
        "nothing was fitted to."
    )
