"""A policy valued on both sides, and a pair of policies that the two sides rank in opposite order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from wmaudit.mdp.model import Floats
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.scheduling import run_jobs
from wmaudit.mdp.solving import Evaluation
from wmaudit.results.finite import Values


class Point:
    """It values a policy on both sides. Of two figures, the reference's comes first."""

    def __init__(self, pair: Pair, policy: Floats) -> None:
        self.policy = policy
        self.sides = Evaluation(pair.reference, policy), Evaluation(pair.model, policy)
        self.values = np.array(self.on_both_sides(lambda side: side.value))

    def on_both_sides(self, figure: Callable[[Evaluation], Any]) -> list[Any]:
        return run_jobs([partial(figure, side) for side in self.sides], worth_it=self.sides[0].process.large)

    @property
    def record(self) -> Values:
        return Values(reference=self.values[0], model=self.values[1])

    @cached_property
    def errors(self) -> Floats:
        return np.array(self.on_both_sides(lambda side: side.error))


@dataclass(frozen=True)
class Witness:
    pair: Pair
    model_prefers: Point
    reference_prefers: Point
    membership: dict[str, Any] = field(default_factory=dict)  # names or parameters within the policy set

    @property
    def points(self) -> list[Point]:
        return [self.model_prefers, self.reference_prefers]

    @property
    def margins(self) -> Floats:
        return np.asarray((self.reference_prefers.values - self.model_prefers.values) * [1, -1])

    @property
    def lower(self) -> float:
        """Gives the smaller margin, less all that the solver could have got wrong."""
        return float((self.margins - self.model_prefers.errors - self.reference_prefers.errors).min())


@dataclass(frozen=True)
class Outcome:
    """It holds what one method learned about the gap on one policy set."""

    witness: Witness | None = None
    upper: float = np.inf
    bound: str = ""  # the name of the argument that gives `upper`
    trivial: tuple[str, ...] = ()  # the sides shown to be constant on the set
    equivalent: bool = False
    stopped: str = "closed"  # or "stalled", "time-limit", "interrupted"

    @property
    def lower(self) -> float:
        return max(self.witness.lower, 0.0) if self.witness else 0.0
