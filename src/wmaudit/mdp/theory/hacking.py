"""Reward hacking, and its relation to exploitation."""

from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.mdp.model import MDP
from wmaudit.mdp.readers import read_mdp
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.theory.values import alone, counts

TIE = 1e-10  # relative to the size of the visit counts or values


def hacking_reward(*, reference: Any, model_prefers: Any, reference_prefers: Any, discount: float) -> Floats:
    """Proposition 2: a reward under which the reference's own dynamics prefer what the model preferred.

    It is F(model_prefers) - F(reference_prefers), with F the reference's visit counts.
    """
    mdp = read_mdp(reference)
    pair = alone(mdp, discount)
    return (counts(pair, model_prefers) - counts(pair, reference_prefers)) * mdp.available


def hackable_rewards(mdp: Any) -> tuple[MDP, MDP]:
    """Counterexample 1: these dynamics paying 1 for the first action, and paying 1 for the second.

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
    """Whether the policies' visit counts lie on one line, to a relative 1e-10.

    If so, every non-trivial, non-equivalent pair of rewards is hackable on them.
    """
    return len(_spread(_count_matrix(read_mdp(mdp), policies, discount))[1]) <= 1


def unhackable_reward(mdp: Any, policies: Any, *, discount: float) -> Floats | None:
    """Theorem S2: a reward that is non-trivial on the policies, and neither equivalent to the MDP's nor
    hackable with it. None where there is no such reward.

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
    """The singular value decomposition of the centred visit counts, without its null part."""
    left, sizes, right = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    kept = sizes > TIE * np.linalg.norm(matrix)
    return left[:, kept], sizes[kept], right[kept]
