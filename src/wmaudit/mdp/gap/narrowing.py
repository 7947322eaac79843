"""Narrows the interval on a policy set too large to list: searches from below, and bounds from above."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wmaudit.mdp.gap import ratios, simplices
from wmaudit.mdp.gap.bounds import History
from wmaudit.mdp.gap.enumeration import Condensed, condense
from wmaudit.mdp.gap.ratios import RatioTree
from wmaudit.mdp.gap.search import PATIENCE, find_witness
from wmaudit.mdp.gap.search.ascent import Region
from wmaudit.mdp.gap.simplices import SimplexTree
from wmaudit.mdp.gap.witness import Outcome, Point, Witness
from wmaudit.mdp.model import Floats, Mask
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Extremes
from wmaudit.results import finite

# Where narrowing stops, unless the tolerance lies between the ends. Both ends hold wherever that is.
CLOSED = 1e-3  # of the lower end
CLOSED_RANGE = 1e-6  # of the smaller of the two sides' ranges of value

Tree = SimplexTree | RatioTree

_TRIAL = 1e9  # work, in units of about a nanosecond, before a tree is first judged
# A tree stops if twice the work gains less of the interval, or would take more doublings to give the bound.
_OF_THE_WIDTH, _DOUBLINGS = 0.002, 20

Seeds = list[list[Floats]]

MET = 1e-6  # the witness search stops once it is this close to the upper end
# These only order the methods.
_FEW_DIMENSIONS, _QUICK_WORK = 6, 1e8
_LONG_HORIZON_STATES = 3000
_PREFIXES = (2, 4, 12, 48)
_MOST_PREFIX_ENTRIES = 1_000_000


@dataclass
class Bracket:
    """It holds what is known about the gap so far. Each end only ever moves inward."""

    tolerance: float
    value_range: float
    show: Callable[[float, float], None]
    witness: Witness | None = None
    lower: float = 0.0
    bounds: dict[str, float] = field(default_factory=dict)

    def offer(self, witness: Witness | None) -> None:
        if witness is not None and witness.lower > self.lower:
            self.witness, self.lower = witness, witness.lower
            self.show(self.lower, self.upper)

    def bound(self, name: str, upper: float) -> None:
        self.bounds[name] = upper
        self.show(self.lower, self.upper)

    @property
    def in_force(self) -> str:
        return min(self.bounds, key=self.bounds.__getitem__)

    @property
    def upper(self) -> float:
        return min(self.bounds.values(), default=np.inf)

    @property
    def target(self) -> float:
        """Gives an upper end that would do: close to the lower one, and on its side of the tolerance."""
        close = self.lower + 0.99 * max(CLOSED * self.lower, CLOSED_RANGE * self.value_range)
        return self.tolerance if self.lower < self.tolerance < close else close

    @property
    def closed(self) -> bool:
        return self.upper <= self.target


@dataclass
class _Run:
    tree: Tree
    judged_at: float = _TRIAL / 2
    judged_upper: float = np.inf
    polished_at: float = 0.0

    def turn(self, bracket: Bracket) -> float:
        """Ranks the trees, lowest first. Only the simplices can close the interval, so they are favoured."""
        if isinstance(self.tree, RatioTree):
            return self.tree.work
        return (self.tree.work - _TRIAL) / (8 if self.tree.upper <= bracket.upper else 1)

    def stalled(self, bracket: Bracket) -> bool:
        """Says whether twice the work gained next to nothing, or too little to overtake the best bound."""
        if self.tree.work < self.judged_at:
            return False
        gain = self.judged_upper - self.tree.upper
        self.judged_at, self.judged_upper = 2 * self.tree.work, self.tree.upper
        return gain <= max(
            _OF_THE_WIDTH * (bracket.upper - bracket.lower), (self.tree.upper - bracket.upper) / _DOUBLINGS
        )


def refine(
    trees: list[Tree],
    bracket: Bracket,
    polish: Callable[[list[Floats]], object],
    deadline: Deadline,
    most_work: float = np.inf,
) -> str:
    """Shares the time between the two trees by counted work, so that a run that ends by itself repeats.

    Returns why it stopped. `polish` is given pairs of policies from which to look for a better witness.
    """
    runs = [_Run(tree) for tree in trees]
    while runs and not bracket.closed:
        if deadline.passed():
            return "time-limit"
        run = min(runs, key=lambda run: run.turn(bracket))
        tree = run.tree
        more = tree.step(bracket.target, deadline)
        bracket.bound(tree.name, tree.upper)
        if isinstance(tree, SimplexTree) and (tree.work > 1.3 * run.polished_at or not more):
            run.polished_at = tree.work
            margin, policies = tree.best_centres()
            if margin > bracket.lower:
                polish(policies)
        if not more or tree.work > most_work or run.stalled(bracket):
            runs.remove(run)
    return "stalled"


class Narrowing:
    def __init__(
        self,
        region: Region,
        known: tuple[Extremes, Extremes],
        bracket: Bracket,
        rounding: float,
        rng: np.random.Generator,
    ) -> None:
        self._region, self._pair, self._known = region, region.pair, known
        self._bracket, self._rounding, self._rng = bracket, rounding, rng
        self.solved_history: History | None = None
        self.trees: list[Tree] = []

    def history(self, deadline: Deadline) -> History | None:
        """Solves the history bound at the first call, unless it can add nothing or there is no time."""
        if self.solved_history is None and not self._pair.shares_dynamics and not deadline.passed():
            self.solved_history = History(self._pair, self._known, deadline.share(0.3))
            self._bracket.bound("history", self.solved_history.bound)
        return self.solved_history

    @cached_property
    def condensed(self) -> Condensed | None:
        """Condenses the pair, if few enough states have a choice to enumerate or subdivide."""
        few = self._pair.decisive.sum() <= simplices.MOST_DIMENSIONS
        return condense(self._pair, self._known) if few else None

    def time_varying(self, seeds: Seeds, deadline: Deadline) -> Outcome:
        self.history(deadline)
        if not seeds:
            return Outcome()
        return self._with_prefixes(self._search(self._region, seeds, deadline.share(0.4)), seeds, deadline)

    def stationary(self, seeds: Seeds, deadline: Deadline) -> Outcome:
        """Narrows the gap on stationary policies, which with a finite horizon are all there are."""
        pair, region, bracket = self._pair, self._region, self._bracket

        def polish(seed: list[Floats]) -> None:
            self._search(region, [seed], deadline, patience=0)

        trees = self.trees
        solved = pair.shares_dynamics and not region.commitment and region.anchor is None
        if not solved and not deadline.passed() and (tree := self._simplex_tree()):
            trees.append(tree)
            # With few choices, the tree finds the witness and closes before a search would stall.
            if pair.dimensions <= _FEW_DIMENSIONS:
                refine(trees, bracket, polish, deadline.share(0.25), most_work=_QUICK_WORK)
                if bracket.closed and bracket.witness:
                    return Outcome()

        history = self.history(deadline)
        if pair.reference.steps > 1 and len(pair.available) > _LONG_HORIZON_STATES:
            seeds = [self._folded_seed(seeds, deadline.share(0.3)), *seeds]
        by_ratios = history is not None and ratios.suits(pair, history)
        found = self._search(region, seeds, deadline.share(0.5) if trees or by_ratios else deadline)
        if bracket.closed or found.stopped == "interrupted":
            return found
        if history is not None and by_ratios and not deadline.passed():
            trees.append(RatioTree(pair, self._known, history))
        if not trees:
            return found
        stopped = refine(trees, bracket, polish, deadline)
        if stopped == "stalled" and found.stopped == "time-limit" and not bracket.closed:
            so_far = [[point.policy for point in bracket.witness.points]] if bracket.witness else seeds
            stopped = self._search(region, so_far, deadline).stopped
        return Outcome(stopped=stopped)

    def again(self, claim: finite.Gap, seeds: Seeds, deadline: Deadline) -> Outcome:
        """Searches until the claimed lower end is reached, and grows the claim's tree until its upper holds.

        Nothing of the claim is trusted: it only says what to aim for, and when to give up.
        """
        bracket, pair = self._bracket, self._pair
        if seeds:
            enough = claim.lower * (1 - MET)
            self._admit(self._region, *find_witness(self._region, seeds, self._rng, deadline, enough=enough))
        history = self.history(deadline) if bracket.upper > claim.upper else None
        tree: Tree | None = None
        if claim.bound == SimplexTree.name and bracket.upper > claim.upper:
            tree = self._simplex_tree()
        elif claim.bound == RatioTree.name and history and ratios.suits(pair, history):
            tree = RatioTree(pair, self._known, history, claim.weight)
        while tree and tree.upper > claim.upper and tree.work < (claim.work or 0) and not deadline.passed():
            if not tree.step(claim.upper, deadline):
                break
        return Outcome(upper=tree.upper, bound=tree.name) if tree else Outcome()

    def _simplex_tree(self) -> SimplexTree | None:
        if not (0 < self._pair.dimensions <= simplices.MOST_DIMENSIONS and self.condensed):
            return None
        # The region's floor errs on the side of too few policies, and a bound must cover them all.
        floor = self._region.floor - 2 * self._known[1].best.error
        return SimplexTree(self.condensed, self._known, commitment=self._region.commitment, floor=floor)

    def _folded_seed(self, seeds: Seeds, deadline: Deadline) -> list[Floats]:
        """Finds a witness of the discounted problem to start from, as a long horizon is slow."""
        pair = self._pair
        folded = replace(pair, reference=pair.reference.folded(), model=pair.model.folded())
        starts = [[policy[: len(pair.states)] for policy in seed] for seed in seeds]
        region = Region(folded, self._region.commitment)
        witness, _ = find_witness(region, starts, self._rng, deadline, enough=self._bracket.upper, patience=5)
        return [pair.stationary(point.policy[None]) for point in witness.points]

    def _search(self, region: Region, seeds: Seeds, deadline: Deadline, patience: int = PATIENCE) -> Outcome:
        enough = self._bracket.upper * (1 - MET) - self._rounding
        found = find_witness(region, seeds, self._rng, deadline, enough=enough, patience=patience)
        return self._admit(region, *found)

    def _admit(self, region: Region, witness: Witness, stopped: str) -> Outcome:
        witness = _simplified(witness)
        inside = all(point.values[1] - point.errors[1] >= region.floor for point in witness.points)
        found = Outcome(witness if inside else None, stopped=stopped)
        if region.pair is self._pair:
            self._bracket.offer(found.witness)
        return found

    def _with_prefixes(self, best: Outcome, seeds: Seeds, deadline: Deadline) -> Outcome:
        """Lets the first few steps differ from the rest, which is a stationary search on a larger MDP."""
        prefixes = [steps for steps in _PREFIXES if steps * self._pair.entries <= _MOST_PREFIX_ENTRIES]
        for index, steps in enumerate(prefixes):
            if best.stopped in ("closed", "interrupted") or deadline.passed():
                break
            longer = self._pair.expanded(steps, repeats=True)
            so_far = [[point.policy for point in best.witness.points]] if best.witness else []
            starts = [
                [longer.stationary(policy.reshape(-1, *self._pair.available.shape)) for policy in seed]
                for seed in so_far + seeds[:3]
            ]
            found = self._search(
                Region(longer), starts, deadline.share(1 / (len(prefixes) - index)), PATIENCE // 4
            )
            # A stationary witness is easier to read, so it stays unless it is really beaten.
            beaten = found.lower > best.lower * (1 + 1e-4)
            best = found if beaten else replace(best, stopped=found.stopped)
        return best


def _simplified(witness: Witness) -> Witness:
    """Makes each policy act as the other where it never goes, so that they differ only where it matters."""
    pair, (first, second) = witness.pair, (point.policy for point in witness.points)

    def visited(policy: Floats) -> Mask:
        return np.asarray(pair.reference.reached_by(policy) | pair.model.reached_by(policy))[:, None]

    first = np.where(visited(first), first, second)
    second = np.where(visited(second), second, first)
    return Witness(pair, Point(pair, first), Point(pair, second))
