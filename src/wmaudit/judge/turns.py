"""Which arm takes the next real episode. That changes how soon the best is known, and never an error rate."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from wmaudit.judge.selection import Selection
from wmaudit.stats.posteriors import normal_scores, posterior

_FEW = 4  # arms. So few take each start in turn, which costs little and lets a drift favour none
# Standard deviations: at first, more for each episode an arm, and at the most.
_OPTIMISM, _GROWTH, _MOST_OPTIMISM = 1.5, 0.8, 3.2
_SURE = 0.1  # of the tolerance: an expected loss at which to stop looking for a better arm
_HEAD_START = 6  # episodes an arm, after which every other turn goes to the limits
_CHECKS_OF_PRIOR = (3, 15, 31)  # turns. Its favourites alone could never show that it is backwards


def most_telling(selection: Selection) -> Iterator[str | None]:
    """Yield the arms to try. Each has the highest upper confidence bound, which widens as turns go by.

    None stands for a turn of the round in which all that are still in the running narrow their limits.
    """
    arms, prior, is_sound, real = selection.arms, selection.prior, selection.is_sound, selection.real
    # Ranks, or else the noise of the worst arms would blur the differences among the best.
    ranks = np.where(np.isfinite(real), normal_scores(real.ravel()).reshape(real.shape), np.nan)
    belief = posterior(ranks, prior) if is_sound.sum() > _FEW else None
    tried = np.array([selection.episodes[arm] for arm in arms])
    is_sure = selection.expected_loss < _SURE * selection.scale.tolerance
    variance = belief.variance.copy() if belief else np.ones(len(arms))
    for turn in count(tried.sum()):
        if is_sound.sum() <= _FEW or is_sure or (turn > _HEAD_START * len(arms) and turn % 2):
            yield None
            continue
        optimism = min(_OPTIMISM + _GROWTH * turn / len(arms), _MOST_OPTIMISM)
        hope = belief.mean + optimism * np.sqrt(variance) if belief else prior - 10 * tried
        if turn in _CHECKS_OF_PRIOR:
            unlike = np.abs(np.subtract.outer(prior, prior[tried > 0])).min(axis=1)
            hope = unlike if unlike.any() else hope
        # An episode says little until another arm has met the same start.
        may_go = is_sound & (tried <= np.sort(tried[is_sound])[-2])
        place = int(np.where(may_go, hope, -np.inf).argmax())
        yield arms[place]
        tried[place] += 1
        variance[place] = 1 / (1 / variance[place] + 1 / (belief.noise if belief else 1.0))
