"""Where, along a training run, real outcomes stop following the model's."""

import numpy as np

from wmaudit.core.arrays import Flags, Floats

FOLLOWS = 0.5  # real return follows if it gains this share of what is predicted: nearer to all than to none


def last_to_follow(
    gains: Floats, least: Floats, promised: Floats | float, threshold: float, is_measured: Flags | bool = True
) -> int:
    """Return the place of the first checkpoint from which no later one follows the model.

    The tables are [later, earlier]: the real gain, its lower limit, and the gain that the model predicts.
    """
    matters = np.tril(gains > threshold, -1)
    # On a noisy plateau some far checkpoint always looks better, so a gain must be more than noise.
    clear, keeps_up = matters & ~(least <= 0), matters & (gains >= FOLLOWS * promised)
    # It may have kept up from any checkpoint on the way, whatever went wrong before that.
    follows = clear & np.logical_or.accumulate((keeps_up & clear)[:, ::-1], axis=1)[:, ::-1]
    after = int(np.argmax(~follows.any(axis=0) & is_measured))
    while after + 1 < len(gains) and keeps_up[after + 1, after]:  # with the benefit of the doubt
        after += 1
    return after
