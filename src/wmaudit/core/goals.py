"""A goal travels folded into the observation, so that it is batched, copied and branched along with it.

Only if some function of the user's asks for it: otherwise observations stay as they are.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.observations import PLAIN, Observation

_KEYS = ("goal", "desired_goal")


def folded(observation: Observation, goal: Any) -> Observation:
    return observation if goal is None else {PLAIN: plain(observation), "goal": goal}


def plain(observation: Observation) -> Observation:
    return observation[PLAIN] if type(observation) is dict and PLAIN in observation else observation


def of(observation: Observation) -> Any:
    return observation["goal"] if type(observation) is dict and PLAIN in observation else None


def kept(before: Observation, after: Observation) -> Observation:
    """Returns `after`, which a function made of `before`, with the same goal."""
    return folded(after, of(before)) if type(before) is dict else after


def given(observation: Observation, info: Any, otherwise: Any = None) -> Any:
    """Returns the goal in a step's `info` or observation."""
    for holder in (info, plain(observation)):
        for key in _KEYS:
            if isinstance(holder, Mapping) and holder.get(key) is not None:
                return observations.map_arrays(np.array, holder[key])
    return otherwise
