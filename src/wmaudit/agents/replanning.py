"""The one replanning loop: search, take some steps of the plan, and search again from what is left of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from wmaudit.agents.base import Act
from wmaudit.core import seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.models.constraints import Constraints
from wmaudit.models.scorers import Scorer
from wmaudit.models.stepping import Stepping
from wmaudit.planners.base import Objective, Planner
from wmaudit.planners.constrained import search_within
from wmaudit.planners.space import PlanSpace

Watch = Callable[[int, dict[int, Start], Array], None]  # sees the step, the starts and the plans chosen


@dataclass(frozen=True)
class Replanning:
    """Its draws depend on the case and the step alone, so that luck cancels between any two of these."""

    model: Scorer
    planner: Planner
    space: PlanSpace
    baseline: Array
    root: int
    budget: int
    every: int
    # The step at which plans stop: looking past an episode's end would trade steps that count for steps that
    # do not. None if they keep their whole length, as in a warm-up, or for a model that takes no other.
    end: int | None
    watch: Watch | None = None
    guide: Stepping | None = None  # whose prior a search starts from, if not the model's own
    constraints: Constraints = field(default_factory=Constraints)
    # The last first plans. They are the same under any noise in the reference, so repeats share them.
    _opening: dict[object, Array] = field(default_factory=dict, init=False)

    @contextmanager
    def acting(self, cases: Sequence[Case]) -> Iterator[Act]:
        yield self.deciding(cases)

    def deciding(self, cases: Sequence[Case]) -> Act:
        plans = np.repeat(self.baseline[None], len(cases), axis=0)
        noise_for = partial(seeds.generator, self.root, cases[0].number)

        def act(t: int, starts: dict[int, Start]) -> Array:
            nonlocal plans
            rows = list(starts)
            if t % self.every == 0:
                rest = plans[rows, self.every :] if t else plans[:, :0]
                noise = noise_for(f"episode model noise {t}")
                search = self if self.end is None else self.shortened(self.end - t)
                opening = None if t else tuple((case.number, case.key) for case in cases)
                if (chosen := self._opening.get(opening)) is None:
                    chosen = search.plans(t, list(starts.values()), rest, noise)
                if opening:
                    self._opening.clear()
                    self._opening[opening] = chosen
                plans = plans[:, : chosen.shape[1]]
                plans[rows] = chosen
                if self.watch:
                    self.watch(t, starts, chosen)
            return np.asarray(plans[rows, t % self.every])

        return act

    def plans(self, t: int, starts: list[Start], rest: Array, noise: np.random.Generator) -> Array:
        first = np.repeat(self.baseline[None], len(starts), axis=0)
        first[:, : rest.shape[1]] = rest
        score = partial(self.model.score_each, starts, rng=noise)
        gradient = partial(self.model.gradient_each, starts, rng=noise)
        rngs = [seeds.generator(self.root, start.origin.number, f"episode pool {t}") for start in starts]
        stepping = self.guide or self.model.stepping
        objective = Objective(self.planner, self.space, starts, score, gradient, None, stepping, noise)
        if not self.constraints:
            return objective.search(self.budget, rngs, first)

        def predict(plans: Array) -> tuple[Floats, Floats]:
            scores, values = self.model.under(self.constraints, starts, plans, noise)
            return scores, values + self.constraints.offsets

        return search_within(objective, predict, self.budget, rngs, first)

    def try_constraints(self, start: Start) -> None:
        """Refuses constraints that cannot be computed, or that the model cannot predict."""
        if self.constraints:
            self.constraints.at(start.observation, self.baseline[0])
            self.model.under(self.constraints, [start], self.baseline[None, None], np.random.default_rng(0))

    def watched(self, watch: Watch) -> Replanning:
        """Returns an agent that reports its plans to `watch`, and shares its first plans with this one."""
        agent = replace(self, watch=watch)
        vars(agent)["_opening"] = self._opening
        return agent

    def shortened(self, most: int) -> Replanning:
        if most >= self.space.horizon:
            return self
        return replace(self, space=replace(self.space, horizon=most), baseline=self.baseline[:most])

    def takes_shorter_plans(self, start: Start) -> bool:
        """Tries a shorter plan. A scorer of whole plans, or the user's planner, may take only one horizon."""
        shorter = self.shortened(max(self.space.horizon - 1, 1))
        try:
            shorter.plans(0, [start], self.baseline[None, :0], seeds.generator(self.root, 0, "shorter plans"))
        except InputError:
            return False
        return True
