"""The plans of cases that were stored without them."""

from functools import partial

from wmaudit.audits.planner.evidence import Evidence
from wmaudit.audits.planner.finals import finals_of
from wmaudit.audits.planner.measure import record_of
from wmaudit.audits.planner.pools import search_group
from wmaudit.audits.planner.records import Finals
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces

MOST_CASES = 300  # that are followed up; more would cost time and show the same


def finals_by_case(session: Session[list[Experiment]], evidence: Evidence, planner: int) -> dict[int, Finals]:
    known = {each.record.case: each.finals for each in evidence.measured}
    missing = [case for case, finals in known.items() if finals is None][:MOST_CASES]
    again = session.each("Searching stored cases again", partial(_searched, planner), missing)
    known |= {missing[place]: finals for place, finals in again.results.items()}
    return {case: finals for case, finals in known.items() if finals}


def _searched(planner: int, bench: Bench[list[Experiment]], place: int, _: Pieces, case: int) -> Finals:
    experiment = bench.parts[planner]
    budgets = () if experiment.planner.nested else experiment.settings.budgets
    pools = {budget: search_group(experiment, range(case, case + 1), budget)[0] for budget in budgets}
    search = CaseSearch(experiment, case, pools)
    return finals_of(search, record_of(search), None)
