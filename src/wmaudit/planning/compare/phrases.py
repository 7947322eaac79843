"""Figures as they appear in sentences."""

import math

from wmaudit.core.text import number
from wmaudit.stats.intervals import Estimate


def with_interval(figure: Estimate) -> str:
    if math.isnan(figure.lower):
        return number(figure.mean)
    return f"{number(figure.mean)} (95% interval {number(figure.lower)} to {number(figure.upper)})"
