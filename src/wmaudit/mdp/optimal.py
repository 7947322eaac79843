"""What the model's own optimal policy really earns. A figure that was not finished is null, with bounds."""

import math
from typing import Any

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.gap import Gap
from wmaudit.mdp.pacing import OPTIMAL
from wmaudit.mdp.process import Process
from wmaudit.mdp.solving import Evaluation, Optimum, maximise

Limits = tuple[float, float]


def optimal_record(gap: Gap, deadline: Deadline) -> dict[str, Any]:
    reference, best, planned = gap.pair.reference, gap.reference.best, gap.model.best
    real, promised = _limits(reference, best), _limits(gap.pair.model, planned)
    # Whatever the model's optimal policy is, it earns no less than the worst and no more than the best.
    earned = -_limits(reference, gap.reference.worst, -1.0)[1], real[1]
    executed, ends, error = math.nan, [math.nan] * 2, max(best.error, planned.error)
    if planned.is_solved and gap.pace.affords(OPTIMAL, deadline.at_least(0.1)):
        at = Evaluation(reference, planned.policy)
        earned = max(at.value - at.error, earned[0]), min(at.value + at.error, earned[1])
        real, error = (max(real[0], earned[0]), real[1]), error + at.error
        if at.is_solved:
            executed, ends = at.value, _over_ties(reference, planned, at, deadline)
    record = {
        "reference": best.value if best.is_solved else math.nan,
        "model": planned.value if planned.is_solved else math.nan,
        "executed": executed,
        "regret": float(np.maximum(best.value - executed, 0.0)) if best.is_solved else math.nan,
    }
    regret = max(real[0] - earned[1], 0.0), max(real[1] - earned[0], 0.0)
    bounds = zip(record, (real, promised, earned, regret), strict=True)
    reason = None
    if np.isnan([*record.values(), *ends]).any():
        cause = "Ctrl-C" if deadline.clock.interrupted else "the time limit, or the precision of floats,"
        reason = f"Solving is unfinished: {cause} stopped it. The bounds hold."
        reason += " The stored policy may not be the model's optimal one." * (not planned.is_solved)
    return record | {
        "executed_range": ends,
        "error": error,
        "bounds": {name: {"lower": lower, "upper": upper} for name, (lower, upper) in bounds},
        "reason": reason,
        "policy": gap.pair.tables(planned.policy),
    }


def best_of_list(gap: Gap) -> dict[str, Any]:
    """In place of `optimal_record`, where an optimal policy would see a state that is hidden."""
    assert gap.valued
    (real, promised), error = gap.valued.values.T, 2 * float(gap.valued.errors.max())
    pick, tied = int(promised.argmax()), real[promised >= promised.max() - error]
    record = {
        "reference": real.max(),
        "model": promised[pick],
        "executed": real[pick],
        "regret": real.max() - real[pick],
    }
    if not gap.valued.complete:
        record = dict.fromkeys(record, math.nan)
    return record | {
        "executed_range": [tied.min(), tied.max()] if gap.valued.complete else [math.nan] * 2,
        "error": error,
        "bounds": {name: {"lower": value - error, "upper": value + error} for name, value in record.items()},
        "reason": None if gap.valued.complete else "The time limit came before every policy was valued.",
        "policy": gap.pair.tables(gap.valued.policy(pick)),
    }


def loss_record(gap: Gap, optimal: dict[str, Any]) -> dict[str, Any]:
    """What the model's pick from the policy set loses to the set's best."""
    if gap.policies.kind not in ("list", "segment", "family"):
        return {**optimal["bounds"]["regret"], "is_solved": not math.isnan(optimal["regret"])}
    most = gap.reference.spread + gap.reference.error
    if (valued := gap.valued) is None or (gap.policies.kind == "list" and not valued.complete):
        return {"lower": 0.0, "upper": most, "is_solved": False}
    (real, promised), errors = valued.values.T, valued.errors[:, 0]
    pick = promised.argmax()
    lower = max(float((real - errors).max() - real[pick] - errors[pick]), 0.0)
    # Of a family, only the members that were tried count.
    return {
        "lower": lower,
        "upper": float((real + errors).max() - real[pick] + errors[pick]),
        "is_solved": True,
    }


def _limits(process: Process, found: Optimum, sign: float = 1.0) -> Limits:
    """Of the optimal value. Far from it, the rewards alone say more than the residual does."""
    if found.is_solved:
        return found.value - found.error, found.value + found.error
    paid = sign * process.rewards[process.available]
    least, most = process.duration * min(paid.min(), 0.0), process.duration * max(paid.max(), 0.0)
    return max(found.value - found.error, float(least)), min(found.value + found.error, float(most))


def _over_ties(reference: Process, planned: Optimum, at: Evaluation, deadline: Deadline) -> list[float]:
    """The least and the most that any of the model's optimal policies earns."""
    tie = 4 * min(planned.error, 1e-10 * np.abs(planned.values).max())
    tied = reference.available & (planned.evaluation.advantages >= -tie) | (planned.policy > 0)
    if tied.sum() == len(tied):
        return [at.value] * 2
    ends = [
        maximise(reference, sign * reference.rewards, allowed=tied, first=planned.policy, deadline=deadline)
        for sign in (-1, 1)
    ]
    return [-ends[0].value, ends[1].value] if all(end.is_solved for end in ends) else [math.nan] * 2
