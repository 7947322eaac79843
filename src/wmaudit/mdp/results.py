"""A decision as the plain records that a report stores."""

import math
from typing import Any

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.gap import Gap
from wmaudit.mdp.generic import Difference
from wmaudit.mdp.pacing import EQUIVALENCE
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.value_equivalence import value_equivalence
from wmaudit.mdp.witness import Witness

_KEY_STATES = 8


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
        record
        for pair, name, policy in policies
        if gap.pace.affords(EQUIVALENCE, deadline)
        for record in value_equivalence(pair, {name: policy})
    ]


def horizon_records(apart: Difference, tolerance: float, value_range: float) -> dict[str, Any]:
    """The safe horizon at the tolerance, and at round ones near the range of the reference's values."""
    power = math.floor(math.log10(value_range)) if value_range > 1e-200 else 0
    several = {float(f"1e{power + shift}") for shift in (-2, -1, 0, 1)} | (
        {tolerance} if tolerance else set()
    )

    def record(level: float) -> dict[str, Any]:
        horizon = apart.safe_horizon(level)
        reason = None
        if math.isnan(horizon):
            reason = "no horizon is safe: the rewards alone differ by more than the tolerance allows"
        elif math.isinf(horizon):
            reason = "every horizon is safe"
        return {"tolerance": level, "horizon": horizon, "discount": 1 - 1 / horizon, "reason": reason}

    own = record(tolerance)
    return {
        "safe_horizon": own["horizon"],
        "safe_horizon_reason": own["reason"],
        "safe_horizons": [record(level) for level in sorted(several)],
    }
