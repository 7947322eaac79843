"""Everything that a case needs, put together and tried once before the long work."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.core import seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Features, Observation
from wmaudit.models.scorers import Scorer
from wmaudit.models.stepwise import StepModel
from wmaudit.planners.base import Planner
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.shooting import Shooting
from wmaudit.planners.space import PlanSpace
from wmaudit.planning import caching, randomness
from wmaudit.planning.binding import ModelSpec, scorer_of
from wmaudit.planning.objective import Guarded, try_own_planner
from wmaudit.planning.settings import Settings
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.cache import Earned, ReturnCache
from wmaudit.simulators.fingerprint import fingerprint_or_none
from wmaudit.simulators.forms import ReferenceSpec, open_reference
from wmaudit.simulators.reference import Reference

_TRIAL_PLANS = 8
_TRIAL_STEPS = 40
_TRIAL_BUDGET = 512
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
    planner: Planner = field(default_factory=Shooting)
    planner_scores: bool = True  # it uses the score function that it is given, and not a model of its own
    cache: ReturnCache | None = None
    shared_returns: dict[bytes, Earned] | None = None  # of one case's plans, among several planners
    only_starts: tuple[int, ...] = ()  # the cases whose starts to take in turn, if not each case's own
    reference_fingerprint: str | None = None

    def with_planner(self, planner: Planner) -> Experiment:
        planner.check(self.space, self.model.differentiable)
        budgets = self.settings.budgets
        budget = max((budget for budget in budgets if budget <= _TRIAL_BUDGET), default=budgets[0])
        scores = not isinstance(planner, OwnPlanner) or try_own_planner(
            planner, self.space, self.start(0), budget, self.baseline
        )
        return replace(self, planner=planner, planner_scores=scores)

    @cached_property
    def step_model(self) -> StepModel | None:
        return self.model.one_step(self.model_draws)

    @property
    def is_noisy(self) -> bool:
        return self.reference_varies or self.model_draws

    def rng(self, case: int, purpose: str) -> np.random.Generator:
        return seeds.generator(self.settings.seed, case, purpose)

    def seed(self, case: int, purpose: str) -> int:
        if purpose != "start":
            return seeds.integer_seed(self.settings.seed, case, purpose)
        case = self.only_starts[case % len(self.only_starts)] if self.only_starts else case
        return randomness.start_seed(self.reference, self.settings.seed, case)

    def start(self, case: int) -> Observation:
        return self.reference.start(self.seed(case, "start"))

    def noise_seeds(self, case: int, purpose: str) -> list[int]:
        """One for each repeat. All plans of a case share them, so that luck cancels in a comparison."""
        repeats = self.settings.repeats if self.reference_varies else 1
        return [self.seed(case, f"{purpose} {repeat}") for repeat in range(repeats)]

    def score(self, start: Observation, plans: Array, rng: np.random.Generator) -> Floats:
        """The model's scores; for a random model, the mean of `repeats` draws."""
        return self._mean(lambda: self.model.score(start, plans, rng))

    def score_each(self, starts: Sequence[Observation], plans: Array, rng: np.random.Generator) -> Floats:
        """The same for plans [case, plan, step, ...]."""
        parts = np.array_split(plans, -(-plans.shape[1] // self.model.batch_plans), axis=1)
        return np.concatenate(
            [self._mean(partial(self.model.score_each, starts, part, rng)) for part in parts], axis=1
        )

    def gradient_each(
        self, starts: Sequence[Observation], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        draws = [self.model.gradient_each(starts, plans, rng) for _ in range(self._repeats)]
        with np.errstate(over="ignore", invalid="ignore"):
            scores, gradients = (np.mean(side, axis=0) for side in zip(*draws, strict=True))
        return scores, gradients

    def terminal_value(self, start: Observation, plans: Array, rng: np.random.Generator) -> Floats:
        return self._mean(lambda: self.model.terminal_value(start, plans, rng))

    def plan(
        self,
        start: Observation,
        budget: int,
        rng: np.random.Generator,
        first: Array,
        noise: np.random.Generator,
    ) -> Array:
        """One search on the model from any observation. `rng` is the planner's, and `noise` the model's."""
        objective = Guarded(
            self.planner,
            self.space,
            [start],
            lambda plans: self.score_each([start], plans, noise),
            lambda plans: self.gradient_each([start], plans, noise),
        )
        return np.asarray(objective.search(budget, [rng], first[None])[0])

    @property
    def _repeats(self) -> int:
        return self.settings.repeats if self.model_draws else 1

    def _mean(self, draw: Callable[[], Floats]) -> Floats:
        draws = np.array([draw() for _ in range(self._repeats)])
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(draws.mean(axis=0))


@contextmanager
def prepared(
    model: ModelSpec | Scorer,
    reference: ReferenceSpec,
    settings: Settings,
    baseline: ArrayLike | None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None,
    *,
    starts: Sequence[Any] | None = None,
    cache: caching.Folder | None = None,
    identify: bool = False,
) -> Iterator[Experiment]:
    """The experiment under shooting; `with_planner` gives any other. `starts` come from `checked_starts`."""
    with ExitStack() as stack:
        simulator = stack.enter_context(closing(open_reference(reference, starts)))
        declared = PlanSpace.declared_by(simulator.action_space, settings.horizon)
        space = declared.searched(action_bounds)
        _refuse_oversize(space, settings.budgets[-1])
        allowed = space.within(declared)
        plan = allowed.default_plan() if baseline is None else declared.as_plan(baseline)
        fingerprint = fingerprint_or_none(simulator.definition) if identify else None
        identity = b"" if cache is None else caching.identity_of(simulator, trial_space(allowed))
        trial_plans = trial_plans_in(allowed, settings.seed)
        scorer = scorer_of(model, settings.discount, simulator, trial_plans, stack)
        if settings.replan_every and isinstance(scorer, FromSeeds):
            raise scorer.cannot_replan()
        start = simulator.start(randomness.start_seed(simulator, settings.seed, 0))
        features = Features(start)
        model_draws = randomness.model_draws(scorer, start, allowed, settings.seed)
        replays = randomness.check_replay(simulator, allowed, features, settings.seed)
        varies = not replays.runs or randomness.reference_varies(simulator, allowed, features, settings.seed)
        if replays.runs:
            simulator.restore_if_exact([0, 1], trial_plans[:3])
        kept = None
        if cache is not None:
            kept = stack.enter_context(closing(caching.cache_in(cache, identity, simulator, replays.runs)))
        yield Experiment(
            settings,
            scorer,
            simulator,
            declared,
            space,
            plan,
            features,
            replays,
            varies,
            model_draws,
            cache=kept,
            # A start that does not repeat is part of the state that was read.
            reference_fingerprint=fingerprint if replays.starts else None,
        )


def trial_plans_in(space: PlanSpace, root: int) -> Array:
    return trial_space(space).sample(seeds.generator(root, 0, "trial plans"), _TRIAL_PLANS)


def trial_space(space: PlanSpace) -> PlanSpace:
    return replace(space, horizon=min(space.horizon, _TRIAL_STEPS))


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
