"""What the model costs: the loss against a yardstick, and its share of the achievable gain."""

import math

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.text import percent, with_limits
from wmaudit.experiment.claims import difference, first_best
from wmaudit.results.figures import undefined
from wmaudit.results.reports import Harm
from wmaudit.stats.intervals import Estimate, estimate
from wmaudit.stats.ratios import ratio

CLEAN_SHARE = 0.05  # of the achievable gain
LEAST_CASES = 29  # to clear a model by that share: they show, 19 times in 20, what a tenth of starts do

NO_GAIN = "The yardstick is not established to earn more than the baseline, so there is no gain to share."


def best_elsewhere(table: Floats) -> Floats:
    """From [case, rival]: in each case, the one that is best on the others, which hindsight cannot help."""
    known = np.isfinite(table)
    kept = np.where(known, table, 0.0)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        elsewhere = (kept.sum(axis=0) - kept) / (known.sum(axis=0) - known)
    return table[np.arange(len(table)), [first_best(means) for means in elsewhere]]


def share_lost(
    yardstick: Floats, earned: Floats, baseline: Floats, spread: float, reach: float = math.inf
) -> Estimate | None:
    return ratio(difference(yardstick, earned), difference(yardstick, baseline), spread=spread, reach=reach)


def harm_record(
    yardstick: Floats,
    earned: Floats,
    spread: float,
    share: Estimate | str,
    *,
    against: str,
    is_whole: bool,
    reference_skipped: str | None = None,
    reach: float = math.inf,
) -> Harm:
    """`share` may be the reason why there is none. `is_whole`: no case is left out."""
    return {
        "loss": estimate(difference(yardstick, earned), spread=spread, reach=reach),
        "share": undefined(share) if isinstance(share, str) else share,
        "against": against,
        "yardstick": estimate(yardstick),
        "is_lower_bound": against == "best-rival" or not is_whole,
        "reference_skipped": reference_skipped,
    }


def led_by_share(sentence: str, harm: Harm, who: str) -> str:
    share = harm["share"]
    if not isinstance(share, Estimate):
        return sentence
    is_least = harm["is_lower_bound"] and share.lower > 0
    whose = " to the best rival that was run" * (harm["against"] == "best-rival" and not is_least)
    lost = with_limits(
        vars(share), f"{{}} of the achievable gain{whose} (95% interval {{}} to {{}})", percent
    )
    return f"{who} loses {'at least ' * is_least}{lost}. {sentence}"


def more_cases(share: Estimate | None, cases: int, least: int = 0) -> str:
    """Half-widths shrink as the root of the cases."""
    if share is None or not abs(share.mean - CLEAN_SHARE) > (share.upper - share.lower) / 20:
        return "Run more cases: four times as many halve the intervals."
    factor = ((share.upper - share.lower) / 2 / (share.mean - CLEAN_SHARE)) ** 2
    return (
        f"Run about {max(round(2 * factor * cases, -1), 2 * cases, least):,.0f} cases, to settle it if the "
        "means hold."
    )
