"""A model's policy prior, as probabilities of choices or as a plan to start a search from."""

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.models.stepping import Cursor, Nodes
from wmaudit.planners.space import PlanSpace

_ROUNDING = 0.02  # of a sum in half precision


def choices_in(space: PlanSpace) -> int | None:
    """Returns the number of choices, or None unless an action is one choice."""
    return int(space.high - space.low) + 1 if space.unordered and not space.low.shape else None


def probabilities(nodes: Nodes, choices: int) -> Floats:
    """Returns the prior's probabilities, which are uniform for a model with no prior."""
    if nodes.priors is None:
        return np.full((len(nodes.rewards), choices), 1 / choices)
    if nodes.priors.shape[1:] != (choices,):
        raise InputError(
            f"The model's prior must give a probability for each of the {choices} actions, as [N, "
            f"{choices}], and its rows have shape {nodes.priors.shape[1:]}."
        )
    return nodes.priors


def preferred(nodes: Nodes, space: PlanSpace) -> Array:
    """Returns the prior's action in each state, inside the space."""
    if choices := choices_in(space):
        chances = probabilities(nodes, choices)
        if np.any(chances < 0) or np.any(np.abs(chances.sum(axis=1) - 1) > _ROUNDING):
            raise InputError(
                "The model's prior must give probabilities, which sum to 1. For logits, take their softmax."
            )
        return np.asarray(space.low + np.nan_to_num(chances).argmax(axis=1), space.low.dtype)
    assert nodes.priors is not None
    if nodes.priors[0].size != space.low.size:
        raise InputError(
            f"The model's prior must give an action of shape {space.low.shape} for each state, and its rows "
            f"have shape {nodes.priors.shape[1:]}."
        )
    return space.nearest(np.nan_to_num(nodes.priors.reshape(-1, *space.low.shape)))


def continued(cursor: Cursor, space: PlanSpace, plans: Array, lengths: Array) -> Array:
    """Keeps so many of each plan's steps, and fills in the rest from the prior."""
    plans, nodes = plans.copy(), cursor.root
    for t in range(space.horizon if nodes.priors is not None and lengths.min() < space.horizon else 0):
        nodes = cursor.after(nodes.state, plans[:, t - 1]) if t else nodes
        plans[lengths <= t, t] = preferred(nodes, space)[lengths <= t]
    return plans
