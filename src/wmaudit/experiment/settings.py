"""The settings of an experiment, checked before any work."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

from wmaudit.core.arguments import interval, real, whole
from wmaudit.core.errors import InputError
from wmaudit.simulators.outcomes import RETURN, name_for

MOST_STEPS = 100_000
MOST_CASES = 100_000
MOST_SEQUENTIAL_CASES = 10_000
MOST_BUDGET = 10_000_000
MOST_BUDGETS = 64
MOST_REPEATS = 1_000
MOST_TRIES = 5_000


@dataclass(frozen=True)
class Settings:
    """A run or a report that lacks a field was made at its default, so a default never changes."""

    horizon: int = 30
    budgets: tuple[int, ...] = (1,)
    cases: int = 60
    seed: int = 0
    discount: float = 1.0
    tolerance: float | None = None
    oracle: bool = False
    repeats: int = 8
    replan_every: int | None = None
    episode_steps: int | None = None
    check_only: bool = False
    costs: bool = False
    outcome: str = RETURN  # or its function's name
    warm_up: int | None = None
    outcome_range: tuple[float, float] | None = None
    hunt: int = 0
    feature_names: tuple[str, ...] | None = None
    sequential: bool = False

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """From an audit's arguments or a report's settings, which hold further keys."""
        settings = cls(
            **{
                field.name: checked(field.name, given[field.name])
                for field in fields(cls)
                if given.get(field.name, field.default) is not field.default
            }
        )
        if settings.replan_every:
            whole("replan_every", settings.replan_every, 1, settings.horizon)
        if settings.sequential:
            whole("With sequential, cases", settings.cases, 1, MOST_SEQUENTIAL_CASES)
        return settings

    @property
    def reach(self) -> float:
        """The largest difference that two outcomes can have, with room for rounding."""
        low, high = self.outcome_range or (-math.inf, math.inf)
        return (high - low) * (1 + 1e-8)

    def plans_in(self, steps: float) -> float:
        """How many plans' worth of discounted steps an episode holds."""
        if self.outcome != RETURN:
            return 1.0
        if self.discount == 1:
            return steps / self.horizon
        return float((1 - self.discount**steps) / (1 - self.discount**self.horizon))


def checked(name: str, value: Any) -> Any:
    return _CHECKS[name](name, value)


def _budgets(name: str, given: Any) -> tuple[int, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of numbers, such as [8, 32, 128], not {given!r}.")
    budgets = sorted({whole("Each of the budgets", budget, 1, MOST_BUDGET) for budget in given})
    if not 1 <= len(budgets) <= MOST_BUDGETS:
        raise InputError(f"Give from 1 to {MOST_BUDGETS} budgets, not {len(budgets)}.")
    return tuple(budgets)


def _names(name: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else ()
    if not names or not all(isinstance(each, str) and each.strip() for each in names):
        raise InputError(f"{name} must be a list of names, such as ['angle', 'speed'], not {given!r:.200}.")
    if len(set(names := tuple(each.strip() for each in names))) < len(names):
        raise InputError(f"{name} holds the same name twice.")
    return names


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("horizon", "replan_every", "episode_steps"), partial(whole, least=1, most=MOST_STEPS)),
    **dict.fromkeys(("cases", "choosing_cases"), partial(whole, least=1, most=MOST_CASES)),
    **dict.fromkeys(("oracle", "check_only", "costs", "sequential"), lambda _, value: bool(value)),
    "budget": partial(whole, least=1, most=MOST_BUDGET),
    "outcome": lambda _, given: name_for(given),
    "warm_up": partial(whole, least=0, most=MOST_STEPS),
    "budgets": _budgets,
    "outcome_range": interval,
    "hunt": partial(whole, least=0, most=MOST_TRIES),
    "feature_names": _names,
    "seed": partial(whole, least=0, most=2**64 - 1),
    "discount": partial(real, most=1.0),
    "tolerance": real,
    "repeats": partial(whole, least=1, most=MOST_REPEATS),
}
