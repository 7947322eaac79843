"""A comparison of agents in the reference: all on every start, or one real episode at a time."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.audits.compare.agents import ByName, entered, handed_back, promise_of
from wmaudit.audits.compare.choosing import Compared, Field
from wmaudit.audits.compare.measure import Entrant
from wmaudit.audits.compare.results import Judged, compare_report, study_of
from wmaudit.core.stored import Json
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.reporting import setup_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Table, run
from wmaudit.judge.selection import BASELINE
from wmaudit.judge.turns import most_telling

# The baseline only gives the gain its size. It has an episode for every 8 of the pick's, and 12 at the most.
_FOR_BASELINE, _OF_BASELINE = 8, 12


def in_reference(
    agents: Mapping[str, Any], compared: Compared, prior: Mapping[str, float] | None, session: Session[ByName]
) -> Json:
    """With no `prior`, the agents' own promises say where to begin."""
    (arms, own), bench = entered(session, "compare agents"), session.bench
    own = own if compared == "models" else own | {"planner": None, "budgets": []}
    setup = setup_of(session, "compare", own, Sides.of(bench.experiment))
    field = Field([Entrant(name, arms[name].make(bench)) for name in agents], compared)
    study = replace(study_of(field, round_of("Comparing", bench, list(arms.values()))), needs_pairs=False)
    if bench.experiment.criteria.sequential:
        field.scores = np.array(
            [promise_of(entrant.controller) for entrant in field.entrants]
            if prior is None
            else [prior.get(name, math.nan) for name in agents],
            float,
        )
        study = replace(study, first_case=0, may_pass=False, is_settled=partial(_is_settled, field))
        table = run(session, study, partial(_turns, session, field, arms))
    else:
        table = run(session, study)
    judged = Judged(field, table.outcomes, table.verdict)
    first = judged.ranking[0]
    session.handover = handed_back(agents[first], played := arms[first].make(bench))
    margins = {"margins": played.experiment.planned.by_name} if "margins" in setup.shown else {}
    return compare_report(replace(setup, shown=setup.shown | margins), table, judged)


def _is_settled(field: Field[Any], table: Table) -> bool:
    return table.verdict.is_void or not field.selection(table.outcomes).unsettled(table.verdict)


def _turns(
    session: Session[ByName], field: Field[Any], arms: dict[str, Arm], table: Table
) -> Iterator[Round]:
    """Yield the rounds until the next look. Each is of one arm, on the first start that it has not met."""
    selection, experiment = field.selection(table.outcomes), session.bench.experiment
    tried = Counter(arm for row in table.outcomes.rows.values() for arm in row)
    wanted = set(selection.unsettled(table.verdict) or [selection.pick])
    signers = {name: arm.signer for name, arm in arms.items()}  # a stored turn may be of any
    for name in most_telling(selection):
        if name is None:
            start = min(tried[arm] for arm in wanted)
            # By lot, so that wear, heat or a draining battery favours no arm.
            order = experiment.rng(start, "order of trials").permutation(list(arms)).tolist()
            is_due = tried[BASELINE] < min(tried[selection.pick] // _FOR_BASELINE, _OF_BASELINE)
            name = BASELINE if is_due else next(arm for arm in order if arm in wanted and tried[arm] == start)
        yield replace(round_of("Trying", session.bench, [arms[name]]), start=tried[name], signers=signers)
        tried.update(table.records[len(table.records) - 1].episodes.keys())
