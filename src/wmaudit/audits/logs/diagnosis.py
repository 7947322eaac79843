"""How far the model can be from the truth, and where more data would help."""

from dataclasses import replace

import numpy as np

from wmaudit.audits.logs.judging import Candidate, Judgement
from wmaudit.audits.logs.plausible import movable
from wmaudit.core.stored import Json
from wmaudit.mdp.generic import Difference
from wmaudit.mdp.results import horizon_records
from wmaudit.mdp.solving import Evaluation

_ROUNDING = 1e-12


def distance_records(judgement: Judgement) -> Json:
    """δ and the safe horizon, over the logged states and those that the model leads to from them.

    The model's other rows never enter its values, so they might as well be exact.
    """
    problem, sets, planner = judgement.problem, judgement.robust.sets, judgement.planner
    log, model = problem.log, planner.model
    begun = replace(model, start=np.maximum(log.entered, problem.start))
    covered = begun.reached_by(problem.available.astype(float))[:, None] & problem.available
    if problem.support is not None:
        covered &= problem.support.available | (planner.visits > 0)
    radius = movable(sets.moves).reshape(log.shape)
    most = np.where(covered, np.minimum(planner.misfit + radius, 1.0), 0.0)
    state, action = np.unravel_index(most.argmax(), log.shape)
    low, high = (end.reshape(log.shape)[covered] for end in sets.rewards)
    paid = model.rewards[covered]
    apart = Difference(
        distance=float(most.max()),
        state=log.states[state],
        action=log.actions[action],
        reward_span=max(problem.reward_range[1], 0.0) - min(problem.reward_range[0], 0.0),
        mismatch_span=float(np.max(high - paid, initial=0.0) - np.min(low - paid, initial=0.0)),
    )
    worth = max(abs(judgement.recommended.lower), abs(judgement.recommended.upper))
    return {
        "distance": apart.distance,
        "distance_lower": float(np.max((planner.misfit - radius)[covered] - _ROUNDING, initial=0.0)),
        "distance_at": {
            "state": apart.state,
            "action": apart.action,
            "visits": int(planner.visits[state, action]),
        },
        "untried_pairs": int((covered & (planner.visits == 0)).sum()),
        **horizon_records(apart, problem.settings.tolerance, worth),
    }


def more_data(judgement: Judgement, candidate: Candidate, most: int, batch: int) -> list[Json]:
    """The pairs at which `batch` more visits would narrow a policy's robust bounds the most.

    By the simulation lemma, each bound's distance from the fitted value is a sum over pairs: the visits in
    the fitted model, times what the robust update gives up there.
    """
    problem, bounds = judgement.problem, candidate.robust
    log, fitted, seen = problem.log, problem.fitted, problem.tally.visits
    ahead = fitted.expected((bounds.below.states + bounds.above.states)[: len(log.states)])
    given_up = ahead - (bounds.below.pairs + bounds.above.pairs).reshape(log.shape)
    width = max(bounds.interval[1] - bounds.interval[0], 1e-300)
    weights = Evaluation(fitted, candidate.policy).visits[:, None] * candidate.policy
    share = np.clip(weights * given_up / width, 0.0, 1.0)
    narrowing = share * (1 - np.sqrt(seen / (seen + batch)))
    return [
        {
            "policy": candidate.name,
            "state": log.states[state],
            "action": log.actions[action],
            "visits": int(seen[state, action]),
            "share": share[state, action],
            "narrowing": narrowing[state, action],
        }
        for pair in np.argsort(-narrowing, axis=None, kind="stable")[:most]
        for state, action in [divmod(pair, len(log.actions))]
        if narrowing[state, action] > 1e-9
    ]
