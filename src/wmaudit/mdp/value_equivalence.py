"""How far two Bellman updates differ on given policies.

A model is value equivalent to the reference on a policy when both update that policy's true values alike
(Grimm et al., "Proper Value Equivalence", 2021). It then gives the policy its true value, however large the
distance δ.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wmaudit.mdp.pair import Pair
from wmaudit.mdp.solving import Evaluation
from wmaudit.mdp.tables import Floats


def value_equivalence(pair: Pair, policies: Mapping[str, Floats]) -> list[dict[str, Any]]:
    """One record for each policy, which is a table over the states of `pair`, time-expanded or not."""
    return [{"policy": name, **_record(pair, policy)} for name, policy in policies.items()]


def _record(pair: Pair, policy: Floats) -> dict[str, Any]:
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
