"""Shares the time between the two trees by counted work, so that a run that ends by itself repeats."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wmaudit.mdp.branching.ratios import RatioTree
from wmaudit.mdp.branching.simplices import SimplexTree
from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.interval import Interval
from wmaudit.mdp.tables import Floats

Tree = SimplexTree | RatioTree

_TRIAL = 1e9  # work, in units of about a nanosecond, before a tree is first judged


@dataclass
class _Run:
    tree: Tree
    judged_at: float = _TRIAL / 2
    judged_upper: float = np.inf
    polished_at: float = 0.0

    def turn(self, interval: Interval) -> float:
        """The lowest goes next. Only the simplices can close the interval, so they are favoured."""
        if isinstance(self.tree, RatioTree):
            return self.tree.work
        return (self.tree.work - _TRIAL) / (8 if self.tree.upper <= interval.upper else 1)

    def stalled(self, interval: Interval) -> bool:
        """Whether twice the work gained next to nothing, or too little to overtake the bound in force."""
        if self.tree.work < self.judged_at:
            return False
        gain = self.judged_upper - self.tree.upper
        self.judged_at, self.judged_upper = 2 * self.tree.work, self.tree.upper
        return gain <= max(0.002 * (interval.upper - interval.lower), (self.tree.upper - interval.upper) / 20)


def refine(
    trees: list[Tree],
    interval: Interval,
    polish: Callable[[list[Floats]], object],
    deadline: Deadline,
    most_work: float = np.inf,
) -> str:
    """Returns why it stopped. `polish` is given pairs of policies from which to look for a better witness."""
    runs = [_Run(tree) for tree in trees]
    while runs and not interval.closed:
        if deadline.passed():
            return "time-limit"
        run = min(runs, key=lambda run: run.turn(interval))
        tree = run.tree
        more = tree.step(interval.target, deadline)
        interval.bound(tree.name, tree.upper)
        if isinstance(tree, SimplexTree) and (tree.work > 1.3 * run.polished_at or not more):
            run.polished_at = tree.work
            margin, policies = tree.best_centres()
            if margin > interval.lower:
                polish(policies)
        if not more or tree.work > most_work or run.stalled(interval):
            runs.remove(run)
    return "stalled"
