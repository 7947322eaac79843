"""What an audit's error rate rests on, and the declared range of outcomes that makes it exact."""

import math
from collections.abc import Iterable

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.core.text import number, percent
from wmaudit.experiment.settings import Settings
from wmaudit.stats.intervals import ALPHA

_ENOUGH = 300  # cases to meet, 19 times in 20, an outcome that occurs once in 100


def error_rate(settings: Settings, cases: int) -> Json:
    promise = f"The chance that the verdict rests on a false claim is at most {percent(ALPHA)}"
    unseen = percent(1 - ALPHA ** (1 / max(cases, 1)))
    conditions = (
        f"{promise}, approximately, if the cases are independent and hold no rare surprise. An outcome that "
        f"occurs on under {unseen} of starts may have gone unseen, and could be large enough to overturn any "
        "mean. Declare the range of outcomes (--range) to allow for that."
    )
    if settings.outcome_range:
        low, high = map(number, settings.outcome_range)
        conditions = (
            f"{promise}, if the cases are independent and every outcome lies from {low} to {high}. That is "
            "exact for differences between real outcomes, and for predictions that stay in the range too."
        )
    return {"level": ALPHA, "is_exact": settings.outcome_range is not None, "conditions": conditions}


def check_range(settings: Settings, case: int, outcomes: Iterable[float]) -> None:
    low, high = settings.outcome_range or (-math.inf, math.inf)
    slack = 1e-9 * (high - low)
    for outcome in filter(math.isfinite, outcomes):
        if not low - slack <= outcome <= high + slack:
            raise InputError(
                f"Case {case} has the real outcome {number(outcome, 6)}, outside the declared range of "
                f"{number(low, 6)} to {number(high, 6)}. The range is of whole returns, and not of single "
                "rewards or of costs. Any stored cases are kept, and serve under another range."
            )


def further_cases(cases: int) -> int:
    """To run before a model is blamed for fearing a catastrophe that none of the cases met."""
    return max(min(4 * cases, _ENOUGH - cases), 0)
