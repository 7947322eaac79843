"""Where the model's next state agrees with the real one. Only there can a reward be told from dynamics."""

from dataclasses import dataclass

import numpy as np

from wmaudit.checks.forcing import Forced, change_scale
from wmaudit.core.arrays import Flags

_LEAST_ROWS = 30


@dataclass(frozen=True)
class Agreement:
    rows: Flags
    share: float  # of all real steps
    error: float  # in the worst feature, relative to that feature's change on these rows


def agreement(forced: Forced, alive: Flags, within: float = np.inf) -> Agreement | None:
    """The steps whose error is `within` a share of the typical change; None if they are too few."""
    error, change = (values.reshape(*alive.shape, -1) for values in (forced.error, forced.change))
    if not error.shape[-1]:
        return None
    scale = change_scale(change[alive])
    rows = alive & (np.square(error / scale).mean(axis=-1) <= within**2)
    if rows.sum() < min(_LEAST_ROWS, alive.sum()):
        return None
    # Measured afresh on the rows kept: a wrong gain has small errors too, wherever little happens.
    own_scale = np.where(np.isfinite(scale), change_scale(change[rows]), np.inf)
    relative = np.sqrt(np.square(error[rows] / own_scale).mean(axis=0))
    return Agreement(rows, float(rows.sum() / alive.sum()), float(relative.max()))
