"""Bounds as text, rounded outward so that the printed ones hold too."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from wmaudit.core.stored import Json
from wmaudit.core.text import number

_DIGITS = 4


def at_least(value: float) -> str:
    return _rounded(value, ROUND_FLOOR)


def at_most(value: float) -> str:
    return _rounded(value, ROUND_CEILING)


def span(interval: Json) -> str:
    return f"{at_least(interval['lower'])} to {at_most(interval['upper'])}"


def _rounded(value: float, direction: str) -> str:
    return number(float(Context(_DIGITS, direction).plus(Decimal(repr(float(value))))), _DIGITS)
