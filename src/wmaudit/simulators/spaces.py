"""Other libraries' action spaces, by the attributes that they have."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from wmaudit.core.errors import InputError


def as_gymnasium(space: Any) -> gymnasium.Space[Any]:
    """Of Gym or gymnax, or a spec of dm_env."""
    if isinstance(space, gymnasium.Space):
        return space
    if type(space).__name__ == "MultiBinary":
        return spaces.MultiBinary(space.n)
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(np.asarray(space.nvec))
    for name in ("n", "num_values"):
        if hasattr(space, name):
            return spaces.Discrete(int(getattr(space, name)), start=int(getattr(space, "start", 0)))
    for names in (("low", "high"), ("minimum", "maximum")):
        if all(hasattr(space, name) for name in names):
            dtype = np.dtype(getattr(space, "dtype", np.float32))
            shape = tuple(getattr(space, "shape", np.shape(getattr(space, names[0]))))
            low, high = (np.broadcast_to(getattr(space, name), shape).astype(dtype) for name in names)
            return spaces.Box(low, high, shape, dtype.type)
    raise InputError(
        f"The reference has no action_space that can be read: it is {space!r:.100}. Give one of Gymnasium's "
        "spaces, as wmaudit.simulators.Environment(make, action_space=...)."
    )
