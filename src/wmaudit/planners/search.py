"""The settings of a search, which are checked before any work."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import pydantic

from wmaudit.core.arguments import Options, Switch, checked_by, real, whole
from wmaudit.core.errors import InputError

MOST_STEPS = 100_000
MOST_BUDGET = 10_000_000
MOST_BUDGETS = 64
MOST_REPEATS = 1_000
REPEATS = 8  # the mean of so many draws has a third of the noise of one
PROBES = 64  # random plans. The best of them is in the top 5% of all, 24 times in 25


def _budgets(name: str, given: Any) -> tuple[int, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of numbers, such as [8, 32, 128], not {given!r}.")
    budgets = sorted({whole("Each of the budgets", budget, 1, MOST_BUDGET) for budget in given})
    if not 1 <= len(budgets) <= MOST_BUDGETS:
        raise InputError(f"Give from 1 to {MOST_BUDGETS} budgets, not {len(budgets)}.")
    return tuple(budgets)


class Search(Options):
    """The model's side: how plans are searched for and scored."""

    horizon: Annotated[int, checked_by(whole, 1, MOST_STEPS)] = 30
    budgets: Annotated[Sequence[int], checked_by(_budgets)] = (1,)
    replan_every: Annotated[int | None, checked_by(whole, 1, MOST_STEPS, optional=True)] = None
    discount: Annotated[float, checked_by(real, 0.0, 1.0)] = 1.0  # of the rewards within a plan
    repeats: Annotated[int, checked_by(whole, 1, MOST_REPEATS)] = REPEATS
    oracle: Switch = False
    probes: int = PROBES  # random plans that a planner's case executes, whatever their scores

    @pydantic.model_validator(mode="after")
    def _replans_within_the_horizon(self) -> "Search":
        whole("replan_every", self.replan_every or 1, 1, self.horizon)
        return self

    def plans_in(self, steps: float) -> float:
        """Return how many plans' worth of discounted steps an episode holds."""
        if self.discount == 1:
            return max(steps / self.horizon, 1.0)
        return max(float((1 - self.discount**steps) / (1 - self.discount**self.horizon)), 1.0)
