"""A decision as the plain records that a report stores."""

import math
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.mdp.gap.decision import EQUIVALENCE, OPTIMAL, Gap
from wmaudit.mdp.gap.recheck import packed
from wmaudit.mdp.gap.witness import Witness
from wmaudit.mdp.model import Floats
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import Process
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation, Optimum, maximise

Limits = tuple[float, float]

_KEY_STATES = 8


def value_equivalence(pair: Pair, policy: Floats) -> dict[str, Any]:
    """How far the two Bellman updates differ on a table over the states of `pair`, time-expanded or not.

    A model is value equivalent to the reference on a policy when both update that policy's true values
    alike (Grimm et al., "Proper Value Equivalence", 2021). It then gives the policy its true value,
    however large the distance δ.
    """
    reference, model = pair.sides
    true, planned = Evaluation(reference, policy), Evaluation(model, policy)
    apart = model.rewards + model.expected(true.values) - reference.rewards - reference.expected(true.values)
    # Only the states that the model reaches enter its value, and there the differences add up to its error:
    # J_model - J_reference = Σ visits(s) · difference(s).
    differences = np.where(model.reached_by(policy), (policy * apart).sum(axis=1), 0.0)
    worst = int(np.abs(differences).argmax())
    largest = abs(float(differences[worst]))
    rounding = 2 * true.error + model.roundoff * float(
        np.abs(model.rewards).max() + np.abs(true.values).max()
    )
    equal = largest <= rounding
    return {
        "largest": 0.0 if equal else largest,
        "state": None if equal else pair.states[worst % len(pair.states)],
        "step": None if equal or pair.steps == 1 else worst // len(pair.states),
        "accumulated": 0.0 if equal else float(planned.visits @ np.abs(differences)),
        "value_error": 0.0 if equal else planned.value - true.value,
    }


def certificate_of(gap: Gap, base: Pair) -> Json:
    """The value tables behind the best upper bound that one Bellman backup can recheck.

    A finite horizon needs no tables: the recheck works back from the last step itself.
    """
    is_finite, names = bool(gap.pair.reference.steps), {"generic", "slack"}
    history = gap.narrowing.solved_history
    optima = [optimum for side in (gap.reference, gap.model) for optimum in (side.best, side.worst)]
    is_undiscounted = base.reference.discount == 1 and not is_finite
    if is_finite or gap.pair.steps == 1:
        names |= {"range", "weighted", "overlap"}
        # Without a discount, a table that starts from unfinished values may be a bound and fail a backup.
        is_sound = not is_undiscounted or all(optimum.is_solved for optimum in optima)
        names |= {"history"} if history and is_sound and (is_finite or history.tables) else set()
    name = min((name for name in gap.bounds if name in names), key=gap.bounds.__getitem__)
    record: Json = {"bound": name, "upper": gap.bounds[name]}
    tables = {}
    if name in ("range", "weighted", "overlap"):
        tables["extremes"] = [optimum.values for optimum in optima]
    if name in ("weighted", "overlap"):
        cut = min(gap.overlap.cuts, key=lambda cut: cut.bound)
        record["weight"] = cut.weight
        tables["values"] = [cut.reference_prefers.values, cut.model_prefers.values]
    if name == "history" and history:
        at = int((history.highest + history.lowest).argmin())
        record |= {"scales": history.scales, "beliefs": history.beliefs, "belief": at}
        tables["values"] = [history.tables[raises] for raises in (True, False) if not is_finite]
    if is_undiscounted:
        tables["durations"] = [maximise(side, side.available.astype(float)).values for side in base.sides]
    return record | {key: packed(np.array(each)) for key, each in tables.items() if not is_finite}


def optimal_record(gap: Gap, deadline: Deadline) -> dict[str, Any]:
    """What the model's own optimal policy really earns. A figure that was not finished is null, with
    bounds.
    """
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
        reason += " The stored policy may not be the model's optimal one." if not planned.is_solved else ""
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


def gap_record(gap: Gap) -> dict[str, Any]:
    outcome = gap.outcome
    return {
        "lower": outcome.lower,
        "upper": outcome.upper,
        "bound": outcome.bound,
        "rounding": gap.rounding,
        "stopped": outcome.stopped,
    }


def witness_record(witness: Witness) -> dict[str, Any]:
    points = {"model_prefers": witness.model_prefers, "reference_prefers": witness.reference_prefers}
    return {
        **{role: witness.pair.tables(point.policy) for role, point in points.items()},
        "values": {
            role: {"reference": point.values[0], "model": point.values[1]} for role, point in points.items()
        },
        **{key: dict(zip(points, both, strict=True)) for key, both in witness.membership.items()},
        **_key_states(witness),
    }


def _key_states(witness: Witness) -> dict[str, Any]:
    """By the performance difference lemma, each margin is a sum over the states where the two differ."""
    pair, first, second = witness.pair, witness.model_prefers, witness.reference_prefers
    change = second.policy - first.policy
    parts = np.array(
        [
            (
                own.visits * (change * other.advantages).sum(axis=1)
                + other.visits * (change * own.advantages).sum(axis=1)
            )
            / 2
            for own, other in zip(second.sides, first.sides, strict=True)
        ]
    ) * [[1], [-1]]
    weights = np.abs(parts / witness.margins[:, None]).sum(axis=0)
    order = np.argsort(-weights, kind="stable")
    enough = int(np.searchsorted(np.cumsum(weights[order]), 0.95 * weights.sum())) + 1
    return {
        "differing_states": int((np.abs(change).max(axis=1) > 1e-9).sum()),
        "key_states": [
            {
                "state": pair.states[index % len(pair.states)],
                "step": index // len(pair.states) if pair.steps > 1 else None,
                "model_prefers": first.policy[index],
                "reference_prefers": second.policy[index],
                "reference_margin": parts[0, index],
                "model_margin": parts[1, index],
            }
            for index in order[: min(enough, _KEY_STATES)].tolist()
        ],
    }


def value_equivalence_records(gap: Gap, incumbent: Floats | None, deadline: Deadline) -> list[dict[str, Any]]:
    """For as many of the policies as there is time for. One that may not be optimal is left out."""
    optima = {"model_optimal": gap.model.best, "reference_optimal": gap.reference.best}
    policies = [(gap.pair, name, best.policy) for name, best in optima.items() if best.is_solved]
    if incumbent is not None:
        policies.append((gap.pair, "incumbent", incumbent))
    if witness := gap.outcome.witness:
        roles = zip(("model_prefers", "reference_prefers"), witness.points, strict=True)
        policies += [(witness.pair, role, point.policy) for role, point in roles]
    return [
        {"policy": name, **value_equivalence(pair, policy)}
        for pair, name, policy in policies
        if gap.pace.affords(EQUIVALENCE, deadline)
    ]
