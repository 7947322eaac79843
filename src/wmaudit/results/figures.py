"""A figure, as every report stores it."""

import math
from dataclasses import replace
from typing import Any

from wmaudit.core.stored import Json
from wmaudit.judge.harm import NO_GAIN, Harm
from wmaudit.judge.verdicts import Verdict, conventions_aside
from wmaudit.stats.intervals import Estimate


def undefined(reason: str) -> Json:
    return dict.fromkeys(("mean", "se", "lower", "upper")) | {"reason": reason}


def harm_of(
    verdict: Verdict,
    harm: Harm,
    share: Estimate | None,
    yardstick: Estimate,
    against: str = "reference",
    why_not: str | None = None,
) -> Json:
    """`why_not` says why the yardstick is not the same planner on the reference."""
    is_whole = all(obstacle.effect == "mismatch" for obstacle in verdict.obstacles)
    is_elsewhere = bool(verdict.harms) and verdict.harms[0].claim.is_secondary
    why_no_share = "Nothing is established from these cases." if verdict.is_void else NO_GAIN
    loss = harm.loss()
    if verdict.harms and conventions_aside(verdict).is_undecided:
        # All of it may be hindsight, or the price of a rightful fear.
        loss = replace(loss, lower=min(loss.lower, 0.0))
        share = share and replace(share, lower=min(share.lower, 0.0))
    return {
        "loss": loss,
        "share": share if share and not verdict.is_void else undefined(why_no_share),
        "against": against,
        "yardstick": yardstick,
        "is_lower_bound": against == "best-rival" or is_elsewhere or not is_whole,
        "reference_skipped": why_not,
    }


def with_reasons(value: Any, why: str = "") -> Any:
    """An estimate with undefined parts, which are stored as null, says why."""
    if isinstance(value, dict):
        return {key: with_reasons(item, why) for key, item in value.items()}
    if isinstance(value, list):
        return [with_reasons(item, why) for item in value]
    if not isinstance(value, Estimate):
        return value
    stored: Json = {"mean": value.mean, "se": value.se, "lower": value.lower, "upper": value.upper}
    if all(map(math.isfinite, stored.values())):
        return stored
    reasons = (
        "It is undefined in every case.",
        "One case gives no interval.",
        "It is too large to represent.",
    )
    return stored | {"reason": why or reasons[min(value.cases, 2)]}
