"""Everything that a case needs, put together and tried once before the long work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from wmaudit.agents import policies
from wmaudit.agents.base import FixedPlan, RealEpisodes
from wmaudit.agents.binding import scorer_of
from wmaudit.agents.forms import Policy
from wmaudit.agents.imagination import World
from wmaudit.agents.policies import Actor
from wmaudit.agents.replanning import Replanning
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Features
from wmaudit.core.transitions import Transitions
from wmaudit.experiment import randomness
from wmaudit.experiment.logged_starts import prefix_in
from wmaudit.experiment.scoring import predicting
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.models import torch_state
from wmaudit.models.constraints import Constraints
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.rollouts import StepModel
from wmaudit.models.scorers import Averaged, Scorer
from wmaudit.models.stepping import Stepping
from wmaudit.planners.adapters import OwnPlanner, try_own_planner
from wmaudit.planners.base import Planner
from wmaudit.planners.search import MOST_STEPS, Search
from wmaudit.planners.shooting import Shooting
from wmaudit.planners.space import PlanSpace, trial_plans
from wmaudit.planners.tree import PUCT
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.cache import Earned, ReturnCache
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.limits import Limits
from wmaudit.simulators.outcomes import Outcome
from wmaudit.simulators.reference import Reference

WARM_UP_NOISE = "warm-up noise"
TRIAL_EPISODE = 1001  # steps: enough to see the usual time limits

_TRIAL_BUDGET = 512
_MOST_TOGETHER = 64
_MOST_NUMBERS = 2**25  # of the observations of episodes that advance together


@dataclass(frozen=True)
class Experiment:
    task: Task
    search: Search
    criteria: Criteria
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
    outcome: Outcome
    pool: EnvironmentPool
    source: Any  # the model as the user gave it
    limits: Limits = field(default_factory=lambda: Limits(Constraints()))  # that real episodes are held to
    planned: Constraints = field(default_factory=Constraints)  # that the agent plans under
    prefixes: dict[int, Array] = field(default_factory=dict)  # of the cases that have warmed up
    planner: Planner = field(default_factory=Shooting)
    planner_scores: bool = True  # it uses the score function that it is given, and not a model of its own
    shared_returns: dict[bytes, Earned] | None = None  # of one case's plans, among several planners
    only_starts: tuple[int, ...] = ()  # the cases whose starts to take in turn, if not each case's own
    guide: Stepping | None = None  # whose prior searches start from, if not the model's own
    logged: Transitions | None = None  # the user's earlier data
    tried: dict[object, Any] = field(default_factory=dict)  # what copies share, since it costs real steps

    def with_planner(self, planner: Planner) -> Experiment:
        planner.check(self.space, self.model.differentiable)
        budgets = self.search.budgets
        budget = max((budget for budget in budgets if budget <= _TRIAL_BUDGET), default=budgets[0])
        scores = not isinstance(planner, OwnPlanner) or try_own_planner(
            planner, self.space, self.cold.start(0), budget, self.baseline
        )
        tried = replace(self, planner=planner, planner_scores=scores)
        stepping = self.model.stepping
        if self.planned:
            tried.replanning(None).try_constraints(self.cold.start(0))
        if isinstance(planner, PUCT) or (stepping and stepping.has_prior):  # a wrong form is no case's fault
            rest = self.baseline[None, :0]
            replace(tried.replanning(None), budget=2).plans(
                0, [self.cold.start(0)], rest, self.rng(0, "trial")
            )
        return tried

    def with_model(self, model: object) -> Experiment:
        loan = torch_state.current()
        return loan.tried(lambda: self._with_model(model)) if loan else self._with_model(model)

    def _with_model(self, model: object) -> Experiment:
        allowed, root = self.space.within(self.declared), self.task.seed
        scorer = scorer_of(
            model, self.search.discount, self.reference, trial_plans(allowed, root), self.stack
        )
        self.planner.check(self.space, scorer.differentiable)
        refuse_later_starts(scorer, self.reference, self.task, self.search)
        draws = randomness.model_draws(scorer, self.cold.start(0), allowed, root)
        return replace(self, model=scorer, model_draws=draws, source=model)

    @cached_property
    def step_model(self) -> StepModel | None:
        if self.reference.is_one_step:  # it has no states to show
            return None
        if isinstance(self.model, EnsembleModel):
            return self.model.one_step(self.model_draws)
        return self.model if isinstance(self.model, StepModel) else None

    @property
    def draws(self) -> int:
        """How many of the model's draws a score is the mean of."""
        return self.search.repeats if self.model_draws else 1

    @cached_property
    def averaged(self) -> Averaged:
        return Averaged(self.model, self.draws)

    @property
    def is_noisy(self) -> bool:
        return self.reference_varies or self.model_draws

    @property
    def model_repeats(self) -> bool:
        allowed = self.space.within(self.declared)
        return not self.model_draws or randomness.model_repeats(self.model, self.cold.start(0), allowed)

    def rng(self, case: int, purpose: str) -> np.random.Generator:
        return seeds.generator(self.task.seed, case, purpose)

    def seed(self, case: int, purpose: str) -> int:
        return seeds.integer_seed(self.task.seed, case, purpose)

    def case(self, number: int) -> Case:
        number = self.only_starts[number % len(self.only_starts)] if self.only_starts else number
        case = randomness.at_reset(self.reference, self.task.seed, number)
        if logs := self.reference.logs:
            return replace(case, prefix=prefix_in(logs[number % len(logs)], self.declared, self.task, number))
        if len(prefix := self.prefixes.get(number, ())):
            noise = self.own_noise(number, WARM_UP_NOISE)
            return replace(case, prefix=np.asarray(prefix), noise={} if noise is None else {0: noise})
        return case

    @property
    def cold(self) -> Experiment:
        """This experiment with no warm-up, which is the same before and after one."""
        return replace(self, prefixes={})

    @property
    def trial_run(self) -> Trajectory:
        """A run of the baseline, for as long as an episode or else a plan."""
        return self._trial(0, self.task.length(self.reference.time_limit) or self.search.horizon)

    def _trial(self, case: int, steps: int) -> Trajectory:
        key = case, min(steps, TRIAL_EPISODE), self.reference.keeps_details
        if key not in self.tried:
            self.tried[key] = self.cold.episodes([case], key[1]).under(FixedPlan(self.baseline))[0]
        return cast(Trajectory, self.tried[key])

    def length(self, default: int | None = None) -> int:
        """Return an episode's length. A reference that declares no time limit may still stop by itself."""
        limit = self.reference.time_limit
        asked = self.task.length(None, default)
        if limit is None and not (asked and self.criteria.sequential):
            most = (self.task.warm_up or 0) + asked if asked else TRIAL_EPISODE
            limit = self._trial(0, most).truncated_after
            # An episode that is cut short for what happened in it sets no limit for the others.
            limit = limit if limit and (not asked or self._trial(1, most).truncated_after == limit) else None
        if not (steps := self.task.length(limit, default)):
            raise InputError(
                f"The reference has no time limit of at most {MOST_STEPS:,} steps, so an episode might never "
                "end. Give episode_steps, or --episode-steps; in the policy audit, give a horizon."
            )
        return steps

    def shortened(self, horizon: int) -> Experiment:
        return replace(
            self,
            search=self.search.but(
                horizon=horizon,
                replan_every=self.search.replan_every and min(self.search.replan_every, horizon),
            ),
            declared=replace(self.declared, horizon=horizon),
            space=replace(self.space, horizon=horizon),
            baseline=self.baseline[:horizon],
        )

    def by_outcome(self) -> Experiment:
        """Return it with a model whose scores stand for the outcome."""
        if self.outcome.is_return:
            return self
        return replace(self, model=predicting(self.model, self.outcome, self.trial_run))

    def actor(self, name: str, policy: Any, world: World | None = None) -> Actor:
        """Admit a policy and try it once. It acts in the `world` too, if there is one."""
        if world is None and isinstance(policy, Policy) and policy._latent:
            actor = World(self.model).admit(name, policy, self.space)
        else:
            actor = world.admit(name, policy, self.space) if world else Actor(name, policy, self.space, None)
        if world and self.reference.masks_actions:
            world.require_masks(actor)
        for side in self.reference, world.simulator if world else None:
            if side and actor.takes_goal:
                side.show_goal()
                self.tried.clear()
        is_batched = not self.criteria.sequential
        starts = [self.cold.start(case * is_batched).observation for case in range(policies.TRIAL_STARTS)]
        actor.shares_batches = policies.shares_batches(actor, starts, self.task.seed) and is_batched
        return actor

    def start(self, case: int) -> Start:
        origin = self.case(case)
        if not self.criteria.sequential or case:
            return self.reference.start(origin)
        if origin.key not in self.tried:  # a reset of a robot takes time too
            self.tried[origin.key] = self.reference.start(origin)
        return cast(Start, self.tried[origin.key])

    def noise_seeds(self, case: int, purpose: str) -> list[int]:
        """Return a seed for each repeat. A case's plans share them, so that luck cancels between them."""
        return [self.seed(case, repeat) for repeat in self.noise_purposes(purpose)]

    def noise_purposes(self, purpose: str) -> list[str]:
        return [
            f"{purpose} {repeat}" for repeat in range(self.search.repeats if self.reference_varies else 1)
        ]

    def cases_in_a_batch(self, budget: int) -> int:
        """Return how many searches share the model's batches: a power of 2."""
        width = self.planner.width(self.space, budget)
        if width is None or not self.model.batches_starts:
            return 1
        return min(1 << (max(self.model.batch_plans // width, 1).bit_length() - 1), _MOST_TOGETHER)

    def episodes_in_a_batch(self, budget: int, steps: int, *, from_first: bool = False) -> int:
        """Return how many episodes advance together."""
        is_tied = self.model_draws and randomness.shares_draws(self.model, self.cold.start(0), self.baseline)
        return (
            1 if is_tied else self.side_by_side(steps, self.cases_in_a_batch(budget), from_first=from_first)
        )

    def side_by_side(self, steps: int, most: int = _MOST_TOGETHER, *, from_first: bool = False) -> int:
        """Return how many episodes can run at once. A vector environment needs cases that begin at 0."""
        size = min(most, _MOST_NUMBERS // (observations.size(self.cold.start(0).observation) * steps))
        if (width := self.reference.width) > 1:
            is_plain = from_first and not (self.task.warm_up or self.reference.logs)
            size = max(rows for rows in range(1, max(size * is_plain, 1) + 1) if width % rows == 0)
        return size if size > 1 and self.replays.runs and self.pool.works else 1

    def replanning(self, steps: int | None) -> Replanning:
        """Return the planner at the largest budget. Its plans stop after `steps`, if the model lets them."""
        search, every = self.search, self.search.replan_every or self.search.horizon
        parts = self.averaged, self.planner, self.space, self.baseline, self.task.seed
        agent = Replanning(*parts, search.budgets[-1], every, steps, constraints=self.planned)
        is_never_cut = steps is None or (every == search.horizon and steps % every == 0)
        return agent if is_never_cut or self.takes_shorter_plans else replace(agent, end=None)

    @cached_property
    def takes_shorter_plans(self) -> bool:
        return self.replanning(None).takes_shorter_plans(self.cold.start(0))

    def episodes(
        self,
        cases: Sequence[int],
        steps: int,
        noise: str = "episode noise",
        later_noise: Mapping[int, int] | None = None,
    ) -> RealEpisodes:
        """Begin episodes as a user's own loop would. Every arm meets the same start and noise."""
        starts, noises = [self.case(case) for case in cases], [self.own_noise(case, noise) for case in cases]
        return RealEpisodes(self.pool.of(len(cases)), starts, noises, steps, later_noise=later_noise)

    def own_noise(self, case: int, purpose: str) -> int | None:
        """Return a seed for the noise, or None if the reset settles it and this is no numbered repeat."""
        return None if self.replays.by_reset and not purpose[-1].isdecimal() else self.seed(case, purpose)


def refuse_later_starts(model: Scorer, reference: Reference, task: Task, search: Search) -> None:
    if isinstance(model, FromSeeds) and (search.replan_every or task.warm_up or reference.logs):
        raise model.cannot_replan()


class EnvironmentPool:
    def __init__(self, reference: Reference, plan: Array, stack: ExitStack) -> None:
        """Keep a random `plan` to try the copies on, and the `stack` that closes them."""
        self._reference, self._plan, self._stack = reference, plan, stack
        self._copies: list[Reference] = []

    def of(self, size: int) -> list[Reference]:
        """Return so many copies. Ask for more than one only if it `works`."""
        if size == 1:
            return [self._reference]
        while len(self._copies) < size:
            if (replica := self._reference.replica()) is None:
                raise InputError("The reference cannot be made twice.")
            self._copies.append(self._stack.enter_context(closing(replica)))
        return self._copies[:size]

    @cached_property
    def works(self) -> bool:
        """Whether episodes side by side are those that run alone. Copies may share a state, or a port."""

        def digests(seeds: list[int]) -> list[bytes]:
            episodes = RealEpisodes(self.of(len(seeds)), list(map(Case, seeds)), seeds, len(self._plan))
            return [run.digest() for run in episodes.under(FixedPlan(self._plan))]

        if self._reference.slot:  # they are made for that, though a batch may round otherwise
            return True
        with suppress(InputError):
            return [*digests([0]), *digests([1])] == digests([0, 1])
        return False
