"""Certified intervals as text."""

from wmaudit.core.stored import Json
from wmaudit.core.text import at_least, at_most, number, showing


def ends(interval: Json) -> tuple[str, str]:
    """Rounded outward, so that the printed bounds hold too. Ends that have met are printed as one number."""
    lower, upper = interval["lower"], interval["upper"]
    if upper - lower <= 2e-6 * upper:
        return number(lower, 4), number(lower, 4)
    return at_least(lower), at_most(upper)


def interval(record: Json) -> str:
    lower, upper = ends(record)
    limits = {end: record[end] for end in ("lower", "upper")}
    return showing(lower if lower == upper else f"{lower} to {upper}", limits)
