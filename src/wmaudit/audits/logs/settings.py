"""The choices and declarations of a log audit, checked."""

import math
from dataclasses import dataclass
from typing import Any

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError
from wmaudit.mdp.tables import LARGEST_REWARD

Range = tuple[float, float]

MOST_PAIRS = 2_000_000
_MOST_STATES = 10**18

# How the error rate is shared. The shares sum to 1, and none may depend on the log.
SHARES = {
    "successors": 0.25,
    "unseen successors": 0.10,
    "total variation": 0.05,
    "rewards": 0.15,
    "start": 0.05,
    "logging policy": 0.05,
    "episodes": 0.10,
    "replay": 0.25,
}


@dataclass(frozen=True)
class Settings:
    discount: float
    reward_range: Range | None = None
    states: int | None = None
    return_range: Range | None = None
    independent: bool = False
    tolerance: float = 0.0
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        checked = {
            "discount": real("The discount", self.discount, 0, 1),
            "tolerance": real("The tolerance", self.tolerance),
            "reward_range": _range(self.reward_range, "The reward range"),
            "return_range": _range(self.return_range, "The return range"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        real("The confidence, such as 0.95,", self.confidence, 0.5, 1, ends="[)")
        whole("The seed", self.seed, 0)
        if self.states is not None:
            whole("The number of states", self.states, 1, _MOST_STATES)
        if self.discount == 1 and self.return_range is None:
            raise InputError(
                "With discount 1, a step that the log never saw could be worth anything. Declare the range "
                "of returns (--return-range LOW,HIGH), or use a discount below 1."
            )

    def alpha(self, purpose: str) -> float:
        return (1 - self.confidence) * SHARES[purpose]

    def value_range(self, rewards: Range) -> Range:
        """Holds every return from any step on. It includes 0, the return once an episode has ended."""
        floor, ceiling = self.return_range or (-math.inf, math.inf)
        if self.discount < 1:
            floor = max(floor, min(rewards[0], 0.0) / (1 - self.discount))
            ceiling = min(ceiling, max(rewards[1], 0.0) / (1 - self.discount))
        return min(floor, 0.0), max(ceiling, 0.0)


def _range(given: Any, what: str) -> Range | None:
    if given is None:
        return None
    try:
        low, high = map(float, () if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -LARGEST_REWARD <= low <= high <= LARGEST_REWARD:
        raise InputError(f"{what} must be two finite numbers, the lower first, not {given!r}.")
    return low, high
