"""Reading an MDP report's `optimal` record, in which a figure that was not finished has only bounds."""

import math

from wmaudit.core.stored import Json
from wmaudit.core.text import number, span

FIGURES = ("reference", "model", "executed", "regret")


def shown(optimal: Json, name: str) -> str:
    if (value := optimal[name]) is None or math.isnan(value):
        return span(optimal["bounds"][name]) if optimal["bounds"][name] else "an unknown amount"
    return number(0.0 if name == "regret" and value <= optimal["error"] else value, 4)


def tie_range(optimal: Json) -> str | None:
    """What the model's optimal policies really earn, if they differ in that."""
    low, high = (math.nan if end is None else end for end in optimal["executed_range"])
    differ = high - low > 2 * optimal["error"] and number(low, 4) != number(high, 4)
    return f"{number(low, 4)} to {number(high, 4)}" if differ else None
