"""Everything that a case needs, put together and tried once before the long work."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.core import seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Features, Observation
from wmaudit.models.scorers import PlanScorer, Scorer, WholePlans
from wmaudit.models.stepwise import StepModel, from_function
from wmaudit.planners.space import PlanSpace
from wmaudit.planning import randomness
from wmaudit.planning.settings import Settings
from wmaudit.simulators.reference import Reference, ReferenceSpec

_MOST_PLAN_NUMBERS = 1_000_000
_MOST_POOL_NUMBERS = 10**10


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    model: Scorer
    reference: Reference
    declared: PlanSpace  # the reference's own action space
    space: PlanSpace  # the one searched
    baseline: Array
    features: Features
    replays: randomness.Replays
    reference_varies: bool
    model_draws: bool

    @property
    def step_model(self) -> StepModel | None:
        return self.model if isinstance(self.model, StepModel) else None

    @property
    def is_noisy(self) -> bool:
        return self.reference_varies or self.model_draws

    def rng(self, case: int, purpose: str) -> np.random.Generator:
        return seeds.generator(self.settings.seed, case, purpose)

    def seed(self, case: int, purpose: str) -> int:
        return seeds.integer_seed(self.settings.seed, case, purpose)

    def start(self, case: int) -> Observation:
        return self.reference.start(self.seed(case, "start"))

    def noise_seeds(self, case: int, purpose: str) -> list[int]:
        """One for each repeat. All plans of a case share them, so that luck cancels in a comparison."""
        repeats = self.settings.repeats if self.reference_varies else 1
        return [self.seed(case, f"{purpose} {repeat}") for repeat in range(repeats)]

    def score(self, start: Observation, plans: Array, rng: np.random.Generator) -> Floats:
        """The model's scores; for a random model, the mean of `repeats` draws."""
        repeats = self.settings.repeats if self.model_draws else 1
        draws = np.array([self.model.score(start, plans, rng) for _ in range(repeats)])
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(draws.mean(axis=0))


@contextmanager
def prepared(
    model: Any,
    reference: ReferenceSpec,
    settings: Settings,
    baseline: ArrayLike | None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None,
) -> Iterator[Experiment]:
    scorer = WholePlans(model) if isinstance(model, PlanScorer) else from_function(model, settings.discount)
    with closing(Reference(reference)) as simulator:
        declared = PlanSpace.declared_by(simulator.action_space, settings.horizon)
        space = declared.searched(action_bounds)
        _refuse_oversize(space, settings.budgets[-1])
        allowed = space.within(declared)
        plan = allowed.default_plan() if baseline is None else declared.as_plan(baseline)
        start = simulator.start(seeds.integer_seed(settings.seed, 0, "start"))
        features = Features(start)
        model_draws = randomness.model_draws(scorer, start, allowed, settings.seed)
        replays = randomness.check_replay(simulator, allowed, features, settings.seed)
        varies = not replays.runs or randomness.reference_varies(simulator, allowed, features, settings.seed)
        yield Experiment(
            settings, scorer, simulator, declared, space, plan, features, replays, varies, model_draws
        )


def _refuse_oversize(space: PlanSpace, budget: int) -> None:
    size = math.prod(space.shape)
    if size > _MOST_PLAN_NUMBERS:
        raise InputError(
            f"A plan of shape {space.shape} is past the limit of {_MOST_PLAN_NUMBERS:,} numbers."
        )
    if size * budget > _MOST_POOL_NUMBERS:
        raise InputError(
            f"A pool of {budget:,} plans of shape {space.shape} is past the limit of "
            f"{_MOST_POOL_NUMBERS:,} numbers. Lower the largest budget or the horizon."
        )
