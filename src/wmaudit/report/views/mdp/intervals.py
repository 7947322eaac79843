"""Certified intervals as text."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from wmaudit.core.stored import Json
from wmaudit.core.text import number

_DIGITS = 4


def ends(interval: Json) -> tuple[str, str]:
    """Rounded outward, so that the printed bounds hold too. Ends that have met are printed as one number."""
    lower, upper = interval["lower"], interval["upper"]
    if upper - lower <= 2e-6 * upper:
        return number(lower, _DIGITS), number(lower, _DIGITS)
    return _rounded(lower, ROUND_FLOOR), _rounded(upper, ROUND_CEILING)


def interval(record: Json) -> str:
    lower, upper = ends(record)
    return lower if lower == upper else f"{lower} to {upper}"


def _rounded(value: float, direction: str) -> str:
    return number(float(Context(_DIGITS, direction).plus(Decimal(repr(float(value))))), _DIGITS)
