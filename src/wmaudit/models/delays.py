"""Actions that act some steps late. Until an episode's first one arrives, action 0 acts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start


def waiting(start: Start, example: Array, steps: int) -> Array:
    """The last actions before a start, the oldest first. `example` is any action."""
    return np.array([*[np.zeros_like(example)] * steps, *start.actions[-steps:]], example.dtype)[-steps:]


def delayed(starts: Sequence[Start], plans: Array, steps: int) -> tuple[Sequence[Start], Array]:
    """With each action at the step where it acts. Plans are [case, plan, step, ...]."""
    if not steps:
        return starts, plans
    example = np.asarray(plans[0, 0, 0])
    ahead = np.array([[waiting(start, example, steps)] * plans.shape[1] for start in starts])
    idle = [np.zeros_like(example)] * steps
    return (
        [replace(start, actions=[*idle, *start.actions][:-steps]) for start in starts],
        np.concatenate([ahead, plans], axis=2)[:, :, : plans.shape[2]],
    )
