"""Values, visit counts and gradients, and the two lemmas that compare gradients."""

from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.seeds import generator
from wmaudit.mdp.clock import NEVER
from wmaudit.mdp.equivalence import MOST_STATES, is_equivalent, is_trivial, tangent_gradient
from wmaudit.mdp.pair import Pair, with_shared_endings
from wmaudit.mdp.pairing import pair_up
from wmaudit.mdp.process import Process
from wmaudit.mdp.readers import read_mdp
from wmaudit.mdp.solving import Evaluation, extremes, maximise
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.witness import Point, Witness


def alone(mdp: Any, discount: float | None, horizon: int | None = None) -> Pair:
    """One MDP as a pair with itself."""
    mdp = read_mdp(mdp)
    return pair_up(model=mdp, reference=mdp, discount=discount, horizon=horizon)


def stationary(pair: Pair, policy: Any) -> Floats:
    tables = pair.policy_reader.one(policy)
    if len(tables) > 1:
        raise InputError("This needs a stationary policy: one table, not one for each step.")
    return np.asarray(tables[0])


def evaluated(pair: Pair, policy: Any, horizon: int | None = None) -> Evaluation:
    tables = pair.policy_reader.one(policy)
    if horizon is not None or len(tables) > 1:
        pair = pair.expanded(horizon or len(tables), repeats=horizon is None)
    return Evaluation(pair.reference, pair.spread(tables))


def counts(pair: Pair, policy: Any, horizon: int | None = None) -> Floats:
    at = evaluated(pair, policy, horizon)
    return np.asarray((at.visits[:, None] * at.policy).reshape(-1, *pair.available.shape).sum(axis=0))


def value(mdp: Any, policy: Any, *, discount: float | None = None, horizon: int | None = None) -> float:
    """J(π), the expected return from the start.

    A policy is a states x actions table of probabilities, a list of tables whose last one repeats, one action
    index for each state, or a file.
    """
    return evaluated(alone(mdp, discount, horizon), policy, horizon).value


def visit_counts(
    mdp: Any, policy: Any, *, discount: float | None = None, horizon: int | None = None
) -> Floats:
    """F(s, a), the discounted number of times that each action is taken in each state. J is <R, F>."""
    return counts(alone(mdp, discount, horizon), policy, horizon)


def optimal_policy(mdp: Any, *, discount: float | None = None, horizon: int | None = None) -> Floats:
    """A deterministic optimal policy, as a table or, where it varies with the step, a list of tables."""
    pair = alone(mdp, discount, horizon)
    if horizon is not None:
        pair = pair.expanded(horizon, repeats=False)
    return pair.tables(maximise(pair.reference, pair.reference.rewards).policy)


def gradient(mdp: Any, policy: Any, *, discount: float) -> Floats:
    """dJ/dπ(a|s) along the simplices: each row sums to 0, and unavailable actions get 0."""
    pair = alone(mdp, discount)
    return tangent_gradient(Evaluation(pair.reference, stationary(pair, policy)))


def local_inversion(policy: Any, *, model: Any, reference: Any, discount: float) -> dict[str, Floats] | None:
    """Lemma 1: `{"model_prefers": ..., "reference_prefers": ...}` on either side of an interior policy.

    They lie along g1/|g1| - g2/|g2|, and are checked by evaluating them. It is None where a gradient vanishes
    or the two are positively proportional, as far as floats can tell. That does not show equivalence.
    """
    pair = pair_up(model=read_mdp(model), reference=read_mdp(reference), discount=discount)
    centre = stationary(pair, policy)
    free = pair.available & pair.decisive[:, None]
    if not (centre[free] > 0).all():
        raise InputError(
            "Lemma 1 needs an interior policy, which gives every available action some probability."
        )
    first, second = (tangent_gradient(side) * free for side in Point(pair, centre).sides)
    if not np.linalg.norm(first) or not np.linalg.norm(second):
        return None
    direction = first / np.linalg.norm(first) - second / np.linalg.norm(second)
    moving = np.abs(direction) > 1e-100
    if not moving.any():
        return None
    room = (centre[moving] / np.abs(direction[moving])).min()
    for step in room * 0.5 ** np.arange(1, 40):
        ends = centre - step * direction, centre + step * direction
        ends = ends[0] / ends[0].sum(axis=1, keepdims=True), ends[1] / ends[1].sum(axis=1, keepdims=True)
        if Witness(pair, Point(pair, ends[0]), Point(pair, ends[1])).lower > 0:
            return {"model_prefers": ends[0], "reference_prefers": ends[1]}
    return None


def equivalent(*, model: Any, reference: Any, discount: float, seed: int = 0) -> bool:
    """Lemma 2: whether the two are shown, in modular arithmetic, to order all stationary policies alike.

    By Theorem 1, a pair that is not equivalent is exploitable unless one side is trivial.
    """
    pair = with_shared_endings(
        pair_up(model=read_mdp(model), reference=read_mdp(reference), discount=discount)
    )
    rng, known = generator(seed, 0, "equivalence"), [extremes(side) for side in pair.sides]
    flat = [is_trivial(side, ends, rng, NEVER) for side, ends in zip(pair.sides, known, strict=True)]
    if any(flat):
        return all(flat)
    if is_equivalent(pair, known[0], rng, NEVER):
        return True
    if (largest := max(map(_size, pair.sides))) > MOST_STATES:
        raise InputError(
            f"The exact test takes up to {MOST_STATES:,} reachable states, and there are {largest:,}."
        )
    return False


def _size(process: Process) -> int:
    return int(process.reachable.sum())
