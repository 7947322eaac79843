"""Finite MDPs, and the theory of "Imperfect World Models are Exploitable" (arXiv 2605.15960) as functions."""

from typing import TYPE_CHECKING, Any

from wmaudit.mdp.gap.policy_sets import PolicyFamily
from wmaudit.mdp.horizon import safe_distance, safe_horizon, safe_tolerance, square_root_horizon, tight_pair
from wmaudit.mdp.model import MDP
from wmaudit.mdp.readers import read_mdp
from wmaudit.mdp.theory import (
    collinear,
    equivalent,
    find_unexploitable_model,
    gradient,
    hackable_rewards,
    hacking_reward,
    local_inversion,
    optimal_policy,
    unhackable_reward,
    value,
    visit_counts,
)

if TYPE_CHECKING:
    from wmaudit.mdp.gap.verify import verify_witness

__all__ = [
    "MDP",
    "PolicyFamily",
    "collinear",
    "equivalent",
    "find_unexploitable_model",
    "gradient",
    "hackable_rewards",
    "hacking_reward",
    "local_inversion",
    "optimal_policy",
    "read_mdp",
    "safe_distance",
    "safe_horizon",
    "safe_tolerance",
    "square_root_horizon",
    "tight_pair",
    "unhackable_reward",
    "value",
    "verify_witness",
    "visit_counts",
]


def __getattr__(name: str) -> Any:
    """Loads `verify_witness` on first use, since it brings Numba with it and the closed forms need none."""
    if name != "verify_witness":
        raise AttributeError(f"module 'wmaudit.mdp' has no attribute {name!r}")
    from wmaudit.mdp.gap.verify import verify_witness

    return verify_witness
