"""Everything that a case needs, put together and tried once before the long work."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wmaudit.agents.base import RealEpisodes
from wmaudit.agents.replanning import Replanning
from wmaudit.core import seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.observations import Features
from wmaudit.experiment import randomness
from wmaudit.experiment.binding import scorer_of
from wmaudit.experiment.settings import Settings
from wmaudit.models.averages import Averaged
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.models.scorers import Scorer
from wmaudit.models.stepwise import StepModel
from wmaudit.planners.base import Planner
from wmaudit.planners.objective import try_own_planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.shooting import Shooting
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.cache import Earned, ReturnCache
from wmaudit.simulators.reference import Reference

_TRIAL_PLANS = 8
_TRIAL_STEPS = 40
_TRIAL_BUDGET = 512
_MOST_TOGETHER = 64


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
    stack: ExitStack  # closes any model that is an environment
    cache: ReturnCache | None
    reference_fingerprint: str | None
    planner: Planner = field(default_factory=Shooting)
    planner_scores: bool = True  # it uses the score function that it is given, and not a model of its own
    shared_returns: dict[bytes, Earned] | None = None  # of one case's plans, among several planners
    only_starts: tuple[int, ...] = ()  # the cases whose starts to take in turn, if not each case's own

    def with_planner(self, planner: Planner) -> Experiment:
        planner.check(self.space, self.model.differentiable)
        budgets = self.settings.budgets
        budget = max((budget for budget in budgets if budget <= _TRIAL_BUDGET), default=budgets[0])
        scores = not isinstance(planner, OwnPlanner) or try_own_planner(
            planner, self.space, self.start(0), budget, self.baseline
        )
        return replace(self, planner=planner, planner_scores=scores)

    def with_model(self, model: object) -> Experiment:
        settings, allowed = self.settings, self.space.within(self.declared)
        scorer = scorer_of(
            model, settings.discount, self.reference, trial_plans(allowed, settings.seed), self.stack
        )
        self.planner.check(self.space, scorer.differentiable)
        draws = randomness.model_draws(scorer, self.start(0), allowed, settings.seed)
        return replace(self, model=scorer, model_draws=draws)

    @cached_property
    def step_model(self) -> StepModel | None:
        if isinstance(self.model, EnsembleModel):
            return self.model.one_step(self.model_draws)
        return self.model if isinstance(self.model, StepModel) else None

    @property
    def draws(self) -> int:
        """How many of the model's draws a score is the mean of."""
        return self.settings.repeats if self.model_draws else 1

    @cached_property
    def averaged(self) -> Averaged:
        return Averaged(self.model, self.draws)

    @property
    def is_noisy(self) -> bool:
        return self.reference_varies or self.model_draws

    def rng(self, case: int, purpose: str) -> np.random.Generator:
        return seeds.generator(self.settings.seed, case, purpose)

    def seed(self, case: int, purpose: str) -> int:
        return seeds.integer_seed(self.settings.seed, case, purpose)

    def case(self, number: int) -> Case:
        number = self.only_starts[number % len(self.only_starts)] if self.only_starts else number
        return randomness.at_reset(self.reference, self.settings.seed, number)

    def start(self, case: int) -> Start:
        return self.reference.start(self.case(case))

    def noise_seeds(self, case: int, purpose: str) -> list[int]:
        """One for each repeat. All plans of a case share them, so that luck cancels in a comparison."""
        return [self.seed(case, each) for each in self.noise_purposes(purpose)]

    def noise_purposes(self, purpose: str) -> list[str]:
        return [
            f"{purpose} {repeat}" for repeat in range(self.settings.repeats if self.reference_varies else 1)
        ]

    def cases_in_a_batch(self, budget: int) -> int:
        """How many searches share the model's batches: a power of 2."""
        width = self.planner.width(self.space, budget)
        if width is None or not self.model.batches_starts:
            return 1
        return min(1 << (max(self.model.batch_plans // width, 1).bit_length() - 1), _MOST_TOGETHER)

    def replanning(self, steps: int) -> Replanning:
        """The planner at the largest budget, as an agent."""
        settings = self.settings
        search = self.averaged, self.planner, self.space, self.baseline
        return Replanning(
            *search, settings.seed, settings.budgets[-1], settings.replan_every or settings.horizon, steps
        )

    def episodes(self, cases: Sequence[int], steps: int, noise: str = "episode noise") -> RealEpisodes:
        """Every agent meets the same start and the same noise in a case, so that luck cancels."""
        noises = [self.seed(case, noise) for case in cases]
        return RealEpisodes([self.reference], [self.case(case) for case in cases], noises, steps)


def trial_plans(space: PlanSpace, root: int) -> Array:
    return trial_space(space).sample(seeds.generator(root, 0, "trial plans"), _TRIAL_PLANS)


def trial_space(space: PlanSpace) -> PlanSpace:
    return replace(space, horizon=min(space.horizon, _TRIAL_STEPS))
