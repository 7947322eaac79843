"""A figure, as every report stores it."""

import math
from typing import Any

from wmaudit.core.stored import Json
from wmaudit.stats.intervals import Estimate


def undefined(reason: str) -> Json:
    return dict.fromkeys(("mean", "se", "lower", "upper")) | {"reason": reason}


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
