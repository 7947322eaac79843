"""The settings of a planner audit, checked before any work."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass, fields
from typing import Any

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError

MOST_STEPS = 100_000
MOST_CASES = 100_000
MOST_BUDGET = 10_000_000
MOST_BUDGETS = 64
MOST_REPEATS = 1_000
_CASES = 60


@dataclass(frozen=True)
class Settings:
    horizon: int
    budgets: tuple[int, ...]
    cases: int
    seed: int
    discount: float
    tolerance: float | None
    oracle: bool
    repeats: int
    replan_every: int | None
    episode_steps: int | None
    check_only: bool
    costs: bool

    @classmethod
    def checked(cls, **given: Any) -> Settings:
        """From arguments, or from a stored report's settings, which hold further keys."""
        given = {field.name: given[field.name] for field in fields(cls)}
        horizon = whole("horizon", given["horizon"], 1, MOST_STEPS)
        replan_every, episode_steps = given["replan_every"], given["episode_steps"]
        if replan_every is None and episode_steps is not None:
            raise InputError("episode_steps is for closed-loop episodes, so it needs replan_every.")
        return cls(
            horizon=horizon,
            budgets=_budgets(given["budgets"]),
            cases=whole("cases", given["cases"], 1, MOST_CASES),
            seed=whole("seed", given["seed"], 0, 2**64 - 1),
            discount=real("discount", given["discount"], 1.0),
            tolerance=None if given["tolerance"] is None else real("tolerance", given["tolerance"], math.inf),
            oracle=bool(given["oracle"]),
            repeats=whole("repeats", given["repeats"], 1, MOST_REPEATS),
            replan_every=None if replan_every is None else whole("replan_every", replan_every, 1, horizon),
            episode_steps=None
            if episode_steps is None
            else whole("episode_steps", episode_steps, 1, MOST_STEPS),
            check_only=bool(given["check_only"]),
            costs=bool(given["costs"]),
        )


def default_cases(starts: Sized | None) -> int:
    """Every given start counts equally."""
    return _CASES if starts is None else -(-_CASES // len(starts)) * len(starts)


def _budgets(given: Any) -> tuple[int, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"budgets must be a list of numbers, such as [8, 32, 128], not {given!r}.")
    budgets = sorted({whole("Each of the budgets", budget, 1, MOST_BUDGET) for budget in given})
    if not 1 <= len(budgets) <= MOST_BUDGETS:
        raise InputError(f"Give from 1 to {MOST_BUDGETS} budgets, not {len(budgets)}.")
    return tuple(budgets)
