"""Further starts at little real cost: rivals are run only where the chosen plan's return is a surprise."""

import math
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
    return tuple(screened(session, planner, budget, 2 * evidence.losses.material, origins).values())


def screened(
    session: Session[list[Experiment]], planner: int, budget: int, large: float, origins: list[Case]
) -> dict[int, Bout | None]:
    """By each start's place. They are searched in groups, and one that fails takes its group with it."""
    size = min(session.bench.parts[planner].cases_in_a_batch(budget), _ALWAYS_CONTESTED)
    groups = [list(enumerate(origins))[first : first + size] for first in range(0, len(origins), size)]
    done = session.each("Trying further starts", partial(_screened, planner, budget, large), groups)
    return {place: bout for found in done.results.values() for place, bout in found.items()}


def planned(experiment: Experiment, origins: list[Case], budget: int) -> Array:
    starts, noise = (
        list(map(experiment.reference.start, origins)),
        experiment.rng(origins[0].number, "search noise"),
    )
    rest = np.repeat(experiment.baseline[None, :0], len(origins), axis=0)
    return replace(experiment.replanning(0), budget=budget).plans(0, starts, rest, noise)


def _screened(
    planner: int,
    budget: int,
    large: float,
    bench: Bench[list[Experiment]],
    turn: int,
    _: Pieces,
    group: list[tuple[int, Case]],
) -> dict[int, Bout | None]:
    experiment, found = bench.parts[planner], dict[int, Bout | None]()
    for (place, origin), plan in zip(
        group, planned(experiment, [each for _, each in group], budget), strict=True
    ):
        found[place] = None
        if place % _ALWAYS_CONTESTED == 0 or not _surprise(experiment, origin, plan) < large / 2:
            contest = against_others(experiment, origin, plan, RIVALS)
            found[place] = contest.bout(0, contest.best_refused(0))
    return found


def _surprise(experiment: Experiment, origin: Case, plan: Array) -> float:
    if not experiment.model.has_unit:
        return math.inf
    alone = Contest(experiment, origin)
    alone.enter(plan[None])
    return abs(float(alone.scores[0]) - float(alone.values[0]) - float(alone.returns[0]))
