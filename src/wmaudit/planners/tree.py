"""Monte Carlo tree search with the pUCT rule. The episodes' trees share the model's batches."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.models.stepping import Cursor
from wmaudit.planners import priors
from wmaudit.planners.base import Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

if TYPE_CHECKING:
    from wmaudit.planners.trees import Trees

MOST_NODES = 2**24  # times the choices, in all the trees that grow together
_STEPWISE = (
    "The puct planner needs one model that steps: a step function or a LatentModel, with the return as "
    "what its scores stand for. An ensemble or a scorer of whole plans will not do."
)


@dataclass(frozen=True, kw_only=True)
class PUCT(Planner):
    """MuZero's tree search, over a model's rewards, `value` and `prior`. The budget counts simulations.

    It follows Schrittwieser et al., "Mastering Atari, Go, Chess and Shogi by Planning with a Learned Model",
    with no noise at the root. The horizon is the greatest depth. Its plan is the most visited path, with ties
    going to the higher return, and then the prior's choices. A budget of 1 compares nothing, so it follows
    the prior.

    Args:
        exploration: The weight of the prior, c1.
        base: The number of visits at which that weight starts to grow, c2.
        scale: Whose tree to grow. "tree" is muzero-general's: values are scaled to [0, 1] among all those of
            the tree, and the root begins unvisited, so the first simulation takes a random action among those
            that the prior allows. "siblings" is mctx's: values are scaled among a node's own and its
            children's, and the root's value counts as its first visit.
    """

    kind = "puct"

    exploration: float = 1.25
    base: float = 19652.0
    scale: str = "tree"

    def __post_init__(self) -> None:
        self._check_size("exploration", zero=True)
        self._check_size("base")
        if self.scale not in ("tree", "siblings"):
            raise InputError(f"puct: scale must be 'tree' or 'siblings', not {self.scale!r}.")

    def width(self, space: PlanSpace, budget: int) -> int:
        """A tree asks for one step at a time. This keeps the trees' memory in bounds."""
        return max(budget * (priors.choices_in(space) or 1) // 256, 1)

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        if not priors.choices_in(space):
            raise InputError("The puct planner needs a Discrete action space. Use cem or mppi.")

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        if score.stepping is None:
            raise InputError(_STEPWISE)
        with score.begun() as cursor:
            trees = self.grown(cursor, space, budget, score.stepping.discount, rngs)
            paths, lengths = trees.most_visited(space.horizon)
            is_searched = np.arange(space.horizon) < lengths[:, None]
            plans = np.where(is_searched, paths + space.low, first).astype(first.dtype)
            return priors.continued(cursor, space, plans, lengths)

    def grown(
        self, cursor: Cursor, space: PlanSpace, budget: int, discount: float, rngs: Generators
    ) -> "Trees":
        from wmaudit.planners.trees import Rule, Trees  # Numba is slow to import

        choices, root = priors.choices_in(space) or 0, cursor.root
        if len(root.values) * budget * choices > MOST_NODES:
            raise InputError(
                f"{budget:,} simulations of {choices:,} actions are past the limit of {MOST_NODES:,} for "
                "their product."
            )
        priors.preferred(root, space)  # which refuses logits
        rule = Rule(discount, float(self.exploration), float(self.base), self.scale == "tree", space.horizon)
        chances = first_scores = priors.probabilities(root, choices)
        if budget > 1:
            # An unvisited action counts as the worst, so this is all that leads away from a confident prior.
            first_scores = np.array([rng.random(choices) for rng in rngs]) + (chances > 0)
        trees = Trees(root.values, chances, first_scores, budget, rule)
        shelf = cursor.shelf(budget + 1)
        for number in range(1, budget + 1):
            parents, actions = trees.selected()
            nodes = cursor.after(shelf.taken(parents), (actions + space.low).astype(space.low.dtype))
            shelf.put(number, nodes.state)
            trees.add(number, nodes.rewards, nodes.ended, nodes.values, priors.probabilities(nodes, choices))
        return trees
