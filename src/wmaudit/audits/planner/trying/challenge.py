"""Attempts to make a model fail, where the planner's own first plans have not."""

from functools import partial
from itertools import chain

import numpy as np

from wmaudit.audits.planner.contest import Contest
from wmaudit.audits.planner.evidence import MOST_WEIGHT, Evidence
from wmaudit.audits.planner.follow_ups import Attempt, Challenge
from wmaudit.audits.planner.records import Bout, Finals
from wmaudit.audits.planner.trying.recalling import MOST_CASES, finals_by_case
from wmaudit.audits.planner.trying.walks import Walk, Walking
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.experiment.claims import first_best
from wmaudit.experiment.dependence import pays_actions_alone
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
from wmaudit.planners.holding import constant_plans, held_plans, varied
from wmaudit.planners.shooting import candidate_batches
from wmaudit.stats import summaries

_CHOSEN = 0
_CONSTANT = 4
_SCORED = (16, 128)  # held plans, at the least and the most
_EXECUTED = 8  # of those
_ROUNDS, _NEIGHBOURS = 3, 6
_ELSEWHERE = 8


def challenged(session: Session[list[Experiment]], evidence: Evidence, planner: int) -> Challenge:
    experiment = session.bench.parts[planner]
    cases = [
        each for each in finals_by_case(session, evidence, planner).items() if each[1].chosen is not None
    ]
    # Fresh starts double the chance of meeting a rare one. But a warm-up is too dear to repeat.
    walking = Walking(planner, None if experiment.prefixes else 1)
    attempt = partial(_attempt, planner, evidence.losses_by_hindsight.ideal is None)
    done = session.each(
        "Trying to make it fail", attempt, cases[:MOST_CASES], {walking: walking.together(experiment)}
    )
    causes = [each.failure.message for each in done.failed if each.failure]
    is_complete = len(causes) < len(done.results) and all(each.startswith("The reference") for each in causes)
    return Challenge(tuple(done.results.values()), causes[0].strip()[:300] if causes else None, is_complete)


def against_others(experiment: Experiment, origin: Case, plan: Array, count: int) -> Contest:
    """The plan, beside the baseline and others that owe nothing to the model."""
    contest, space, rng = (
        Contest(experiment, origin),
        experiment.space,
        experiment.rng(origin.number, "others"),
    )
    held, random = held_plans(space, rng, count // 2), space.sample(rng, count // 4)
    others = np.concatenate([experiment.baseline[None], constant_plans(space, rng, 2), held, random])
    contest.enter(np.concatenate([plan[None], others[:count]]))
    return contest


def _attempt(
    planner: int,
    seeks_rival: bool,
    bench: Bench[list[Experiment]],
    _: int,
    walks: Pieces,
    item: tuple[int, Finals],
) -> Attempt:
    experiment, (case, finals), (walk,) = bench.parts[planner], item, walks.values()
    assert finals.chosen is not None
    contest = Contest(experiment, experiment.case(case))
    lure = _with_held_plans(contest, finals.chosen, _EXECUTED * seeks_rival)
    first_reachable = len(contest.scores) * experiment.planner.nested  # shooting draws no held plan
    if seeks_rival and experiment.planner.nested:
        contest.enter(_from_the_pool(experiment, case, finals.runners_up))
    elif seeks_rival:
        _climb(contest)
    extremes = dict.fromkeys([first_best(contest.returns), first_best(-contest.returns), _CHOSEN])
    reachable = np.arange(first_reachable, len(contest.scores))
    later, weight = _later(experiment, walk)
    return Attempt(
        case,
        None if lure is None else contest.bout(lure, _CHOSEN),
        contest.bout(_CHOSEN, contest.best_refused(_CHOSEN)) if seeks_rival else None,
        contest.duel(_CHOSEN, contest.best_refused(_CHOSEN, reachable) if seeks_rival else None),
        later,
        weight,
        walk.steps,
        summaries.mean(list(walk.optimism.values())),
        walk.cost_of_value,
        walk.is_whole,
        all(pays_actions_alone(experiment, contest.origin, contest.plan(each)) for each in extremes),
    )


def _with_held_plans(contest: Contest, chosen: Array, refused: int) -> int | None:
    """Enters the chosen plan, the constant ones, the best by score and so many `refused`. Gives the lure."""
    experiment = contest.experiment
    rng, space = experiment.rng(contest.origin.number, "held plans"), experiment.space
    first = np.concatenate([chosen[None], constant_plans(space, rng, _CONSTANT)])
    plans = np.concatenate(
        [first, held_plans(space, rng, int(np.clip(experiment.settings.budgets[-1] // 8, *_SCORED)))]
    )
    scores = contest.scored(plans)
    lower = [place for place in range(len(first), len(plans)) if scores[place] <= scores[_CHOSEN]]
    # The closest in score need the smallest error to win, and the others meet more of the world.
    closest = sorted(lower, key=lambda place: -scores[place])[: refused // 2]
    places = list(dict.fromkeys([*range(len(first)), first_best(scores), *closest, *lower[: refused // 2]]))
    contest.enter(plans[places], scores[places])
    return first_best(contest.scores) or None


def _from_the_pool(experiment: Experiment, case: int, places: tuple[int, ...]) -> Array:
    pool = candidate_batches(experiment.space, max(places, default=-1) + 1, experiment.rng(case, "pool"))
    return np.array([plan.copy() for place, plan in enumerate(chain.from_iterable(pool)) if place in places])


def _climb(contest: Contest) -> None:
    """A small search on the reference, among the plans that the model would refuse."""
    experiment = contest.experiment
    rng = experiment.rng(contest.origin.number, "neighbours")
    for _ in range(_ROUNDS):
        base = contest.plan(contest.best_refused(_CHOSEN) or _CHOSEN)
        plans = varied(base, experiment.space, rng, 4 * _NEIGHBOURS)
        scores = contest.scored(plans)
        lower = np.flatnonzero(scores <= contest.scores[_CHOSEN])
        closest = lower[np.argsort(-scores[lower], kind="stable")]
        kept = np.union1d(closest[: 2 * _NEIGHBOURS : 4], lower[: _NEIGHBOURS // 2])
        contest.enter(plans[kept], scores[kept])


def _later(experiment: Experiment, walk: Walk) -> tuple[Bout | None, float]:
    """One plan of the walk, more likely one that the model got wrong, and the weight that undoes that."""
    steps, errors = list(walk.plans), np.nan_to_num(np.abs(list(walk.optimism.values())), posinf=0.0)
    even = np.full(len(steps), 1 / len(steps))
    by_error = errors / errors.sum() if 0 < errors.sum() < np.inf else even
    chances = even / MOST_WEIGHT + (1 - 1 / MOST_WEIGHT) * by_error
    leg = int(experiment.rng(walk.end.number, "later state").choice(len(steps), p=chances))
    others = _ELSEWHERE if experiment.reference.restores else max(_ELSEWHERE // (1 + leg), 3)
    contest = against_others(experiment, walk.at(steps[leg]), walk.plans[steps[leg]], others)
    return contest.bout(_CHOSEN, contest.best_refused(_CHOSEN)), float(even[leg] / chances[leg])
