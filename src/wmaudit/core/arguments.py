"""Checks of users' arguments that several audits share."""

from numbers import Integral
from typing import Any

from wmaudit.core.errors import InputError


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(value)
