"""Further starts at little real cost: rivals are run only where the chosen plan's return is a surprise."""

from dataclasses import replace
from functools import partial

import numpy as np

from wmaudit.audits.planner.contest import Contest
from wmaudit.audits.planner.evidence import Evidence
from wmaudit.audits.planner.records import Bout
from wmaudit.audits.planner.trying.challenge import against_others
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces

RIVALS = 6

_ALWAYS_CONTESTED = 8  # one start in so many, for errors that lie off the chosen plan
_TIMES_THE_CASES = 4
_MOST_STARTS = 1200
_LEAST_BUDGET = 64


def on_more_starts(
    session: Session[list[Experiment]], evidence: Evidence, planner: int
) -> tuple[Bout | None, ...]:
    """Drawn as the cases were. A smaller budget, if the audit has one, keeps the model's work as it was."""
    experiment, budgets = session.bench.parts[planner], evidence.inference.budgets
    cheaper = [each for each in budgets if _LEAST_BUDGET <= each <= budgets[-1] / _TIMES_THE_CASES]
    budget, cases = max(cheaper, default=budgets[-1]), experiment.settings.cases
    count = min(_TIMES_THE_CASES * cases, _MOST_STARTS)
    first = cases + count * len(evidence.follow_up.rare)
    session.warm_up(range(first, first + count))
    origins = [experiment.case(case) for case in range(first, first + count)]
    errand = partial(screened, planner, budget, 2 * evidence.losses.material)
    return tuple(session.each("Looking for more such starts", errand, origins).results.values())


def planned(experiment: Experiment, origin: Case, budget: int) -> Array:
    start, noise = experiment.reference.start(origin), experiment.rng(origin.number, "search noise")
    agent = replace(experiment.replanning(0), budget=budget)
    return np.asarray(agent.plans(0, [start], experiment.baseline[None, :0], noise)[0])


def screened(
    planner: int,
    budget: int,
    large: float,
    bench: Bench[list[Experiment]],
    turn: int,
    _: Pieces,
    origin: Case,
) -> Bout | None:
    experiment = bench.parts[planner]
    plan = planned(experiment, origin, budget)
    if experiment.model.has_unit and turn % _ALWAYS_CONTESTED:
        alone = Contest(experiment, origin)
        alone.enter(plan[None])
        if abs(alone.scores[0] - alone.values[0] - alone.returns[0]) < large / 2:
            return None
    contest = against_others(experiment, origin, plan, RIVALS)
    return contest.bout(0, contest.best_refused(0))
