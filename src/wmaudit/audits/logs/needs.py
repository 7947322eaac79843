"""How large a log would have to be to certify anything, if it went on as it has."""

import math
from bisect import bisect_left

import numpy as np

from wmaudit.audits.logs.judging import Candidate, Judgement
from wmaudit.audits.logs.plausible import plausible
from wmaudit.audits.logs.robust import Robust
from wmaudit.core.stored import Json
from wmaudit.mdp.solving import Evaluation

_FACTORS = [2**power for power in range(1, 25)]
_MOST_ENTRIES = 50_000  # of the counts, for which the bounds are solved again
_MOST_STATES = 5


def more_needed(judgement: Judgement) -> Json | None:
    """None if no policy looks better than the incumbent, or if no amount of such data would show it."""
    problem = judgement.problem
    held = Evaluation(problem.fitted, judgement.incumbent.policy).value
    rivals = [
        each for each in (*judgement.planned, *judgement.given) if not judgement.is_incumbent(each.policy)
    ]
    at = {each: Evaluation(problem.fitted, each.policy) for each in rivals}
    best = max(rivals, key=lambda each: at[each].value, default=None)
    if best is None or not (margin := at[best].value - held + problem.settings.tolerance) > 0:
        return None
    if not (factor := _factor(judgement, best, margin)):
        return None
    visits, matters = problem.tally.visits.sum(axis=1), at[best].visits
    # An error weighs as much as the policy is there, and falls as the root of the visits.
    wanting = np.argsort(-matters / np.sqrt(visits + 1), kind="stable")[:_MOST_STATES]
    return {
        "policy": best.name,
        "factor": factor,
        "steps": (factor - 1) * problem.log.rows,
        "states": [
            {
                "state": problem.log.states[state],
                "visits": int(visits[state]),
                "more": int((factor - 1) * max(visits[state], 1)),
            }
            for state in wanting
            if matters[state] > 0
        ],
    }


def _factor(judgement: Judgement, policy: Candidate, margin: float) -> int | None:
    problem, incumbent, known = judgement.problem, judgement.incumbent, judgement.robust.sets
    tolerance, factors = problem.settings.tolerance, []

    def suffices(times: int) -> bool:
        robust = Robust(problem, plausible(problem, times, known))
        held = robust.sets.logging_policy if incumbent is judgement.logger else incumbent.robust.choices
        ours, theirs = robust.bounds(policy.robust.choices), robust.bounds(held)
        return max(ours.interval[0] - theirs.interval[1], robust.least_gain(ours, theirs)) >= -tolerance

    is_small = len(known.moves.targets) <= _MOST_ENTRIES
    if is_small:
        factors += _FACTORS[bisect_left(_FACTORS, True, key=suffices) :][:1]
    if not is_small or judgement.recommended.method == "replay":  # its width falls as the root of the log
        short = -tolerance - judgement.gain(judgement.recommended, incumbent)[0]
        factors.append(max(math.ceil(((margin + short) / margin) ** 2), 2))
    return min(factors, default=None)
