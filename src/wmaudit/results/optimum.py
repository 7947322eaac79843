"""Reading an MDP report's `optimal` record, in which a figure that was not finished has only bounds."""

import math

from wmaudit.core.stored import Json
from wmaudit.core.text import number, span

_FIGURES = ("reference", "model", "executed", "regret")


def completed(optimal: Json) -> Json:
    """With NaN for null. Format 1 at first held unfinished solves as figures, and only `error` showed it."""
    if "bounds" not in optimal:
        error = optimal["error"]
        bounds: Json = {
            name: {"lower": optimal[name] - error, "upper": optimal[name] + error} for name in _FIGURES
        }
        optimal = optimal | {"bounds": bounds, "reason": None}
        if error > 1e-4 * max(abs(optimal["reference"]), abs(optimal["model"]), 1):
            bounds |= dict.fromkeys(("executed", "regret"))
            unknown = dict.fromkeys(_FIGURES) | {"executed_range": [None, None]}
            optimal |= unknown | {"reason": "Solving is unfinished: the time limit stopped it."}
    figures = {name: math.nan if optimal[name] is None else optimal[name] for name in _FIGURES}
    ends = [math.nan if end is None else end for end in optimal["executed_range"]]
    return optimal | figures | {"executed_range": ends}


def shown(optimal: Json, name: str) -> str:
    optimal = completed(optimal)
    if math.isnan(value := optimal[name]):
        return span(optimal["bounds"][name]) if optimal["bounds"][name] else "an unknown amount"
    return number(0.0 if name == "regret" and value <= optimal["error"] else value, 4)


def tie_range(optimal: Json) -> str | None:
    """What the model's optimal policies really earn, if they differ in that."""
    low, high = completed(optimal)["executed_range"]
    differ = high - low > 2 * optimal["error"] and number(low, 4) != number(high, 4)
    return f"{number(low, 4)} to {number(high, 4)}" if differ else None
