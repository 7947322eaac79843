"""What the model costs: the loss against a yardstick, and its share of the achievable gain."""

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.text import percent, with_limits
from wmaudit.experiment.claims import difference, first_best
from wmaudit.results.figures import undefined
from wmaudit.results.reports import Harm
from wmaudit.stats.intervals import Estimate, estimate
from wmaudit.stats.ratios import ratio

NO_GAIN = "The yardstick is not established to earn more than the baseline, so there is no gain to share."


def best_elsewhere(table: Floats) -> Floats:
    """From [case, rival]: in each case, the one that is best on the others, which hindsight cannot help."""
    known = np.isfinite(table)
    kept = np.where(known, table, 0.0)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        elsewhere = (kept.sum(axis=0) - kept) / (known.sum(axis=0) - known)
    return table[np.arange(len(table)), [first_best(means) for means in elsewhere]]


def share_lost(yardstick: Floats, earned: Floats, baseline: Floats, spread: float) -> Estimate | None:
    return ratio(difference(yardstick, earned), difference(yardstick, baseline), spread=spread)


def harm_record(
    yardstick: Floats,
    earned: Floats,
    spread: float,
    share: Estimate | str,
    *,
    against: str,
    is_whole: bool,
    reference_skipped: str | None = None,
) -> Harm:
    """`share` may be the reason why there is none. `is_whole`: no case is left out."""
    return {
        "loss": estimate(difference(yardstick, earned), spread=spread),
        "share": undefined(share) if isinstance(share, str) else share,
        "against": against,
        "yardstick": estimate(yardstick),
        "is_lower_bound": against == "best-rival" or not is_whole,
        "reference_skipped": reference_skipped,
    }


def led_by_share(sentence: str, harm: Harm, who: str) -> str:
    """A lower bound that is not above 0 says nothing, and is left out."""
    share = harm["share"]
    if not isinstance(share, Estimate) or (harm["is_lower_bound"] and not share.lower > 0):
        return sentence
    lost = with_limits(vars(share), "{} of the achievable gain (95% interval {} to {})", percent)
    return f"{who} loses {'at least ' * harm['is_lower_bound']}{lost}. {sentence}"
