"""Checks of users' arguments that several audits share."""

import math
from numbers import Integral, Real
from typing import Any

from wmaudit.core.errors import InputError


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(value)


def real(name: str, value: Any, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not 0 <= float(value) <= most:
        allowed = "at least 0" if math.isinf(most) else f"from 0 to {most:g}"
        raise InputError(f"{name} must be {allowed}, not {value!r}.")
    return float(value)
