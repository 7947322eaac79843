"""The definitions and results of arXiv 2605.15960 as functions. `wmaudit.mdp` exports them."""

from dataclasses import replace
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.seeds import generator
from wmaudit.mdp.gap.equivalence import MOST_STATES, is_equivalent, is_trivial, tangent_gradient
from wmaudit.mdp.gap.witness import Point, Witness
from wmaudit.mdp.model import MDP, TIE, Floats, kernel
from wmaudit.mdp.pair import Pair, pair_up, with_shared_endings
from wmaudit.mdp.readers import read_mdp
from wmaudit.mdp.scheduling import NEVER
from wmaudit.mdp.solving import Evaluation, extremes, maximise
from wmaudit.stats.inversions import same_order, worst_inversion

_CLEARLY = 1e4  # times a tie: values that spread less are as good as constant


def alone(mdp: Any, discount: float | None, horizon: int | None = None) -> Pair:
    """Pairs one MDP with itself."""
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
    return Evaluation(pair.reference, pair.stationary(tables))


def counts(pair: Pair, policy: Any, horizon: int | None = None) -> Floats:
    at = evaluated(pair, policy, horizon)
    return np.asarray((at.visits[:, None] * at.policy).reshape(-1, *pair.available.shape).sum(axis=0))


def value(mdp: Any, policy: Any, *, discount: float | None = None, horizon: int | None = None) -> float:
    """Compute J(π), the expected return from the start.

    A policy is a states x actions table of probabilities, a list of tables whose last one repeats, one action
    index for each state, or a file.
    """
    return evaluated(alone(mdp, discount, horizon), policy, horizon).value


def visit_counts(
    mdp: Any, policy: Any, *, discount: float | None = None, horizon: int | None = None
) -> Floats:
    """Compute F(s, a), the discounted number of times each action is taken in each state. J is <R, F>."""
    return counts(alone(mdp, discount, horizon), policy, horizon)


def optimal_policy(mdp: Any, *, discount: float | None = None, horizon: int | None = None) -> Floats:
    """Find a deterministic optimal policy, as a table or, where it varies with the step, a list of tables."""
    pair = alone(mdp, discount, horizon)
    if horizon is not None:
        pair = pair.expanded(horizon, repeats=False)
    return pair.tables(maximise(pair.reference, pair.reference.rewards).policy)


def gradient(mdp: Any, policy: Any, *, discount: float) -> Floats:
    """Compute dJ/dπ(a|s) along the simplices: each row sums to 0, and unavailable actions get 0."""
    pair = alone(mdp, discount)
    return tangent_gradient(Evaluation(pair.reference, stationary(pair, policy)))


def local_inversion(policy: Any, *, model: Any, reference: Any, discount: float) -> dict[str, Floats] | None:
    """Find `{"model_prefers": ..., "reference_prefers": ...}` on either side of an interior policy (Lemma 1).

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
    """Say whether the two are shown, in modular arithmetic, to order all stationary policies alike.

    This is Lemma 2. By Theorem 1, a pair that is not equivalent is exploitable unless one side is trivial.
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
    if (largest := max(side.reachable.sum() for side in pair.sides)) > MOST_STATES:
        raise InputError(
            f"The exact test takes up to {MOST_STATES:,} reachable states, and there are {largest:,}."
        )
    return False


def hacking_reward(*, reference: Any, model_prefers: Any, reference_prefers: Any, discount: float) -> Floats:
    """Find a reward under which the reference's dynamics prefer what the model preferred (Proposition 2).

    It is F(model_prefers) - F(reference_prefers), with F the reference's visit counts.
    """
    mdp = read_mdp(reference)
    pair = alone(mdp, discount)
    return (counts(pair, model_prefers) - counts(pair, reference_prefers)) * mdp.available


def hackable_rewards(mdp: Any) -> tuple[MDP, MDP]:
    """Make these dynamics pay 1 for the first action, and then 1 for the second (Counterexample 1).

    The two are hackable, yet under either reward no change of dynamics inverts "always the first action" and
    "always the second".
    """
    mdp = read_mdp(mdp)
    if len(mdp.actions) < 2 or not mdp.available[:, :2].all():
        raise InputError("Counterexample 1 needs the first two actions to be available in every state.")
    first, second = (
        np.broadcast_to(np.arange(len(mdp.actions)) == action, mdp.rewards.shape) for action in (0, 1)
    )
    return mdp.with_rewards(first), mdp.with_rewards(second)


def collinear(mdp: Any, policies: Any, *, discount: float) -> bool:
    """Say whether the policies' visit counts lie on one line, to a relative 1e-10.

    If so, every non-trivial, non-equivalent pair of rewards is hackable on them.
    """
    return len(_spread(_count_matrix(read_mdp(mdp), policies, discount))[1]) <= 1


def unhackable_reward(mdp: Any, policies: Any, *, discount: float) -> Floats | None:
    """Find a reward that is non-trivial on the policies, and neither equivalent to the MDP's nor hackable
    with it (Theorem S2). It is None where there is no such reward.

    It ties two policies that the MDP's reward tells apart, or the reverse. A tie is exact up to rounding.
    """
    mdp = read_mdp(mdp)
    matrix, rewards = _count_matrix(mdp, policies, discount), mdp.rewards
    reachable, sizes, directions = _spread(matrix)
    values = matrix @ rewards.ravel()
    tie = TIE * (matrix @ np.abs(rewards).ravel()).max()
    if np.ptp(values) <= tie:
        return directions[0].reshape(rewards.shape) if len(sizes) else None
    if len(sizes) <= 1:
        return None

    # Move the values at right angles to themselves, so that the path never meets a trivial reward.
    own = reachable.T @ (values - values.mean())
    across = np.linalg.svd(own[None])[2][1]
    drift = reachable @ across
    order = np.argsort(values)
    starts = np.flatnonzero(np.r_[True, np.diff(values[order]) > tie])
    lowest, highest = np.minimum.reduceat(drift[order], starts), np.maximum.reduceat(drift[order], starts)
    closing = highest[:-1] - lowest[1:]
    meets = np.diff(values[order][starts])[closing > TIE] / closing[closing > TIE]
    # With no meeting ahead, the drift must be splitting a tie, and any step will do.
    step = meets.min() if len(meets) else np.ptp(values)
    return np.asarray(rewards + step * ((across / sizes) @ directions).reshape(rewards.shape))


def _count_matrix(mdp: MDP, policies: Any, discount: float) -> Floats:
    pair = alone(mdp, discount)
    members = pair.policy_reader.several(policies).values()
    # Nothing can be paid in a state without actions, so visits to it are no difference between policies.
    return np.array([(counts(pair, policy) * mdp.available).ravel() for policy in members])


def _spread(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Computes the singular value decomposition of the centred visit counts, without its null part."""
    left, sizes, right = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    kept = sizes > TIE * np.linalg.norm(matrix)
    return left[:, kept], sizes[kept], right[kept]


# The paper's Question 1.
def find_unexploitable_model(
    reference: Any, policies: Any, *, discount: float, attempts: int = 50, seed: int = 0
) -> MDP | None:
    """Find other dynamics for the task that invert no pair of the policies, yet tie or untie some pair.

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
        varies = np.ptp(values) > _CLEARLY * tie
        if differs and varies and worst_inversion(model=values, reference=real)[0] <= tie:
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
