"""Question 1: a search for a non-trivial, non-equivalent, unexploitable model on a finite policy set."""

from dataclasses import replace
from typing import Any

import numpy as np

from wmaudit.core.seeds import generator
from wmaudit.mdp.model import MDP
from wmaudit.mdp.readers import read_mdp
from wmaudit.mdp.tables import Floats, kernel
from wmaudit.mdp.theory.hacking import TIE
from wmaudit.mdp.theory.values import alone, evaluated
from wmaudit.stats.inversions import same_order, worst_inversion


def find_unexploitable_model(
    reference: Any, policies: Any, *, discount: float, attempts: int = 50, seed: int = 0
) -> MDP | None:
    """Other dynamics for the same task that invert no pair of the policies, yet tie or untie some pair.

    Each attempt moves from the reference toward random dynamics, and stops where the first pair is about to
    invert. A tie is exact up to rounding. None means that nothing was found, not that nothing exists.
    """
    mdp = read_mdp(reference)
    members = list(alone(mdp, discount).policy_reader.several(policies).values())

    def values_in(model: MDP) -> Floats:
        pair = alone(model, discount)
        return np.array([evaluated(pair, policy).value for policy in members])

    real = values_in(mdp)
    tie = TIE * max(np.abs(real).max(), np.abs(mdp.rewards).max())
    if np.ptp(real) <= tie:
        return None
    apart = real[:, None] - real > tie

    def inverts(values: Floats) -> bool:
        return bool((apart & (values[:, None] < values)).any())

    for attempt in range(attempts):
        target = _random_dynamics(mdp, generator(seed, attempt, "question"))
        # With discount 1 the far end may never end, and everything before it does.
        safe, unsafe = 0.0, 0.999
        if inverts(values_in(_toward(mdp, target, unsafe))):
            while unsafe - safe > 1e-15:
                middle = (safe + unsafe) / 2
                safe, unsafe = (
                    (safe, middle) if inverts(values_in(_toward(mdp, target, middle))) else (middle, unsafe)
                )
        else:
            safe = unsafe
        model = _toward(mdp, target, safe)
        values = values_in(model)
        differs = not same_order(model=values, reference=real, model_tie=tie, reference_tie=tie)
        if differs and np.ptp(values) > 1e4 * tie and worst_inversion(model=values, reference=real)[0] <= tie:
            return model
    return None


def _random_dynamics(mdp: MDP, rng: np.random.Generator) -> Any:
    rows = np.flatnonzero(mdp.available)
    chances = rng.dirichlet(np.full(3, 0.5), len(rows)).ravel()
    return kernel(
        chances, np.repeat(rows, 3), rng.integers(len(mdp.states), size=len(chances)), mdp.rewards.shape
    )


def _toward(mdp: MDP, target: Any, weight: float) -> MDP:
    transitions = (1 - weight) * mdp.transitions + weight * target
    return replace(
        mdp, name="a model found by search", transitions=transitions, ending=(1 - weight) * mdp.ending
    )
