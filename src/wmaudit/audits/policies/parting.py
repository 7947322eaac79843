"""The checkpoint after which real return stops following predicted return."""

from itertools import combinations

import numpy as np

from wmaudit.judge.claims import Claim
from wmaudit.judge.outcomes import difference
from wmaudit.judge.rankings import Ranking
from wmaudit.stats import summaries

_FOLLOWS = 0.5  # real return follows if it gains at least this share of what is predicted


def claims(ranking: Ranking) -> list[Claim]:
    """For every earlier and later checkpoint: the model promises a gain, and half of it is missing."""
    outcomes, scale, found = ranking.outcomes, ranking.scale, []
    for place, later in enumerate(ranking.arms):
        for earlier in ranking.arms[:place]:
            promised, gained = outcomes.lead(later, earlier, "predicted"), outcomes.lead(later, earlier)
            shortfall = difference(_FOLLOWS * promised if ranking.has_unit else scale.threshold, gained)
            promises = ((promised, scale.threshold if ranking.has_unit else 0.0),)
            found.append(
                Claim(
                    "overestimate", "parting", later, earlier, shortfall, 0.0, scale.floor, promises, spans=2
                )
            )
    return found


def last_to_follow(ranking: Ranking) -> str:
    """The first checkpoint from which no later one follows the model."""
    outcomes, arms, scale = ranking.outcomes, ranking.arms, ranking.scale
    keeps_up, clear = np.zeros((2, len(arms), len(arms)), bool)  # [later, earlier]
    for earlier, later in combinations(range(len(arms)), 2):
        gain = outcomes.criteria.mean(outcomes.lead(arms[later], arms[earlier]), scale.floor)
        needed = (
            _FOLLOWS * summaries.mean(outcomes.lead(arms[later], arms[earlier], "predicted"))
            if ranking.has_unit
            else -np.inf
        )
        # On a noisy plateau some far checkpoint always looks better, so a gain must be more than noise.
        clear[later, earlier] = gain.mean > scale.threshold and not gain.lower <= 0
        keeps_up[later, earlier] = gain.mean > scale.threshold and gain.mean >= needed
    # It may have kept up from any checkpoint on the way, whatever went wrong before that.
    follows = clear & np.logical_or.accumulate((keeps_up & clear)[:, ::-1], axis=1)[:, ::-1]
    after = int(
        np.argmax(~follows.any(axis=0) & np.array([np.isfinite(outcomes.real(arm)).any() for arm in arms]))
    )
    while after + 1 < len(arms) and keeps_up[after + 1, after]:  # with the benefit of the doubt
        after += 1
    return arms[after]
