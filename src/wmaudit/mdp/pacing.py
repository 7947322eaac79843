"""What the steps of an audit cost, so that none begins which cannot end within the time limit."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from wmaudit.core.errors import InputError
from wmaudit.core.text import number
from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import Process, greedy_policy
from wmaudit.mdp.solving import Evaluation, extremes

# In solves of one policy's values.
OPTIMAL = 4  # valuing the model's optimal policy
OVERLAP = 14  # the exact tests and the first cut of the overlap bound
SEARCH = 24  # trying the first seeds
CLOSING = 30  # to finish the search's step, then check and explain its witness
EQUIVALENCE = 5  # comparing the two sides' updates on one policy

_PILOT_ENTRIES = 100_000


@dataclass(frozen=True)
class Pace:
    seconds: float  # of one solve

    @classmethod
    def of(cls, process: Process, deadline: Deadline) -> "Pace":
        """For a deterministic policy, which is close to what searches end with."""
        if process.large and not deadline.affords(1e-3):
            return cls(math.inf)
        return cls(
            _timed(lambda: Evaluation(process, greedy_policy(process.rewards, process.available)).value)
        )

    def affords(self, solves: int, deadline: Deadline) -> bool:
        return deadline.affords(solves * self.seconds)


def refuse_too_long(pair: Pair, horizon: int, deadline: Deadline) -> None:
    """Laying out the steps and solving them once cannot be cut short. A few steps show what it would take."""
    steps = max(_PILOT_ENTRIES // pair.entries, 1)
    if horizon < 4 * steps:
        return
    pair.require_expandable(horizon)

    def least(steps: int) -> object:
        sides = pair.expanded(steps, repeats=False).sides
        reference, _ = map(extremes, sides)
        return reference.best.evaluation.value

    least(1)  # loads the kernels
    needed = _timed(lambda: least(steps)) * horizon / steps
    if not deadline.affords(needed):
        raise InputError(
            f"Solving {horizon:,} steps once takes about {number(needed, 2)} s here, and the time limit "
            f"leaves {number(deadline.remaining, 2)} s. Give a longer --time-limit, or fewer steps."
        )


def _timed(work: Callable[[], object]) -> float:
    """A moment in which the machine ran something else says nothing of the work."""
    wall, processor = time.monotonic(), time.process_time()
    work()
    return min(time.monotonic() - wall, 2 * (time.process_time() - processor))
