"""Which arm takes the next real episode. That changes how soon the best is known, and never an error rate."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from wmaudit.judge.selection import Selection

_FEW = 4  # arms. So few take each start in turn, which costs little and lets a drift favour none
_SURE = 0.1  # of the tolerance: an expected loss at which to stop looking for a better arm
_HEAD_START = 6  # episodes an arm, after which every other turn goes to the limits
_CHECKS_OF_PRIOR = (3, 7, 15, 31)  # turns. Its favourites alone could never show that it is backwards


def most_telling(selection: Selection) -> Iterator[str | None]:
    """Yield the arms to try. At turn t that is the highest mean + √(2 log t) standard deviations.

    None stands for a turn of the round in which all that are still in the running narrow their limits.
    """
    arms, belief, prior, is_sound = selection.arms, selection.posterior, selection.prior, selection.is_sound
    tried = np.array([selection.episodes[arm] for arm in arms])
    is_sure = selection.expected_loss < _SURE * selection.scale.tolerance
    variance = belief.variance.copy() if belief else np.ones(len(arms))
    for turn in count(tried.sum()):
        if is_sound.sum() <= _FEW or is_sure or (turn > _HEAD_START * len(arms) and turn % 2):
            yield None
            continue
        hope = belief.mean + np.sqrt(2 * math.log(turn) * variance) if belief else prior - 10 * tried
        if turn in _CHECKS_OF_PRIOR:
            unlike = np.abs(np.subtract.outer(prior, prior[tried > 0])).min(axis=1)
            hope = unlike if unlike.any() else hope
        # An episode says little until another arm has met the same start.
        may_go = is_sound & (tried <= np.sort(tried[is_sound])[-2])
        place = int(np.where(may_go, hope, -np.inf).argmax())
        yield arms[place]
        tried[place] += 1
        variance[place] = 1 / (1 / variance[place] + 1 / (belief.noise if belief else 1.0))
