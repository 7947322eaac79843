"""The user's own objects, from which any process can prepare an experiment."""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from wmaudit.agents.base import Agent
from wmaudit.agents.binding import scorer_of
from wmaudit.agents.policies import PolicyAgent
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError, naming
from wmaudit.core.files_read import FilesRead
from wmaudit.core.observations import Features
from wmaudit.core.transitions import Transitions
from wmaudit.data.log import Log
from wmaudit.experiment import changes, randomness, signatures
from wmaudit.experiment.executions import Folder, cache_in, identity_of
from wmaudit.experiment.experiment import (
    EnvironmentPool,
    Experiment,
    refuse_later_starts,
)
from wmaudit.experiment.logged_starts import check_logs
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.models.constraints import COST, Constraints
from wmaudit.models.scorers import Unseen
from wmaudit.models.torch_state import guarding
from wmaudit.planners.search import Search
from wmaudit.planners.space import PlanSpace, trial_plans, trial_space
from wmaudit.simulators import FunctionSimulator, open_reference
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.limits import Limits
from wmaudit.simulators.outcomes import Outcome
from wmaudit.simulators.reference import Reference

_RESETS = 8  # to see that a seed settles the start
_MOST_PLAN_NUMBERS = 1_000_000
_MOST_POOL_NUMBERS = 10**10

Parts = TypeVar("Parts")


@dataclass(frozen=True)
class Bench(Generic[Parts]):
    experiment: Experiment
    parts: Parts  # what the audit runs on it: planners, policies or controllers
    warming: Callable[[], Agent]  # gives what leads a case to its start
    read: FilesRead
    kept: dict[object, Any] = field(default_factory=dict)  # what one piece of work builds for the next
    signs: bool = False  # the episodes in hand will be stored


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Parts]):
    model: Any
    task: Task
    search: Search
    criteria: Criteria
    data: Log | None = None
    planned: Constraints = field(default_factory=Constraints)  # that the agent plans under
    baseline: Any = None  # a plan, or an action to hold
    cache: Folder | None = None
    prefixes: dict[int, Array] = field(default_factory=dict)
    label: str | None = None  # the model's name, if it is one of several
    expected: Floats | None = None  # checksums on fixed plans, from the process that leads the run

    def __post_init__(self) -> None:
        if isinstance(self.task.reference, FunctionSimulator) and self.task.reference._is_one_step:
            search = self.search.but(horizon=1, replan_every=self.search.replan_every and 1)
            object.__setattr__(self, "search", search)

    def parts(self, experiment: Experiment) -> Parts:
        raise NotImplementedError

    def own_control(self, parts: Parts, root: int) -> Agent:
        """Return what warms a case up, unless a policy is given."""
        raise NotImplementedError

    def searched(self, declared: PlanSpace) -> PlanSpace:
        return declared.searched(self.task.action_bounds)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        """Return, by part, what decides a case, besides the settings and the reference."""
        return {"model": (self.model,)}

    def fingerprints(self, read: FilesRead, parts: Container[str] | None = None) -> dict[str, str | None]:
        """Return those of the named parts, or of all. That of the reference waits until it is open."""
        further = {
            "outcome": self.task.outcome if callable(self.task.outcome) else None,
            "warm-up policy": self.task.warm_up_policy,
            "constraints": [own.functions for own in (self.task.constraints, self.planned) if own] or None,
        }
        code = self.users_code() | {part: (value,) for part, value in further.items() if value is not None}
        return {
            part: changes.fingerprint_of(part, objects, read)
            for part, objects in code.items()
            if parts is None or part in parts
        }

    @property
    def is_reusable(self) -> bool:
        """Whether its report holds episodes that a later audit may use again."""
        return False

    @contextmanager
    def __call__(self, read: FilesRead | None = None, *, identify: bool = False) -> Iterator[Bench[Parts]]:
        read = read or FilesRead()
        with guarding() as loan:
            with read.watching():
                bench, stack = loan.tried(lambda: self._bench(read, identify))
            with stack:
                yield bench

    def _bench(self, read: FilesRead, identify: bool) -> tuple[Bench[Parts], ExitStack]:
        stack = ExitStack()
        with ExitStack() as on_error:
            on_error.push(stack)
            with naming(self.label):
                experiment = self._prepared(stack, read, identify)
            parts, policy = self.parts(experiment), self.task.warm_up_policy
            actor = None if policy is None else experiment.actor("warm_up_policy", policy)
            if self.expected is not None:
                _refuse_another(self.expected, signatures.of_fixed_plans(experiment))
            on_error.pop_all()
        experiment.prefixes.update(
            {case: prefix.astype(experiment.baseline.dtype) for case, prefix in self.prefixes.items()}
        )
        root = experiment.seed(0, "warm-up")
        return Bench(
            experiment,
            parts,
            lambda: PolicyAgent(actor, root) if actor else self.own_control(parts, root),
            read,
        ), stack

    def _prepared(self, stack: ExitStack, read: FilesRead, identify: bool) -> Experiment:
        """Open and try both sides, under shooting. `with_planner` gives any other planner."""
        task, search, sequential, root = self.task, self.search, self.criteria.sequential, self.task.seed
        simulator = stack.enter_context(closing(open_reference(task.reference, task.starts)))
        declared = PlanSpace.declared_by(simulator.action_space, search.horizon)
        space = self.searched(declared)
        _refuse_oversize(space, search.budgets[-1])
        allowed = space.within(declared)
        plan = allowed.default_plan() if self.baseline is None else declared.as_plan(self.baseline)
        # By whether starts repeat. They are taken before a trial can fill a cache or count itself.
        fingerprints = [
            changes.of_reference(simulator, read, repeats) for repeats in (False, True) if identify
        ]
        identity = b"" if self.cache is None else identity_of(simulator, trial_space(allowed), task.outcome)
        simulator.find_time_limit(plan[0], whole_steps=not isinstance(self.model, Unseen))
        plans, outcome = trial_plans(allowed, root), Outcome.of(task.outcome, task.discount)
        simulator.keeps_details = outcome.needs_details or sequential
        limits = Limits.chosen(task.constraints, self.planned, task.max_cost, self.criteria.max_violations)
        takes_goal = limits.constraints.takes_goal or self.planned.takes_goal
        if takes_goal or (outcome.function and outcome.function.takes_goal):
            simulator.show_goal()
        scorer = scorer_of(self.model, search.discount, simulator, plans, stack)
        start = simulator.start(randomness.at_reset(simulator, root, 0))
        features = Features(start.observation, task.feature_names)
        limits.constraints.at(start.observation, plan[0])
        draws = randomness.model_draws(scorer, start, allowed, root)
        if sequential:  # no episode is spent to find out, and each trial says whether it drew
            relies_on_it = isinstance(scorer, FromSeeds) or task.warm_up or simulator.logs
            replays = randomness.check_resets(simulator, features, start, _RESETS if relies_on_it else 1)
            if isinstance(scorer, FromSeeds) and not replays.starts:
                raise InputError(
                    "The model starts from the reset's seed, but the reference does not start in the same "
                    "place for the same seed. Give the model a set_state, to start it from what is seen."
                )
            varies = not (replays.starts and simulator.shows_state)
        else:
            replays = randomness.check_replay(simulator, allowed, features, root)
            varies = not replays.runs or randomness.reference_varies(simulator, allowed, features, root)
        refuse_later_starts(scorer, simulator, task, search)
        returns_to_starts = replays.starts if sequential else replays.runs
        _refuse_warm_up(task, simulator, returns_to_starts)
        # A worker is sent logs that have been checked. A sequential audit spends no episode on them.
        if self.expected is None and not sequential:
            check_logs(simulator, declared)
        if replays.runs:
            simulator.restore_if_exact([0, 1], plans[:3])
        cache = None if self.cache is None else cache_in(self.cache, identity, simulator, replays.runs, read)
        if cache:
            stack.callback(cache.close)
        sides = (
            task,
            search,
            self.criteria,
            scorer,
            simulator,
            declared,
            space,
            plan,
            features,
            replays,
            varies,
            draws,
        )
        fingerprint = fingerprints[replays.starts] if identify else None
        pool = EnvironmentPool(simulator, plans[0], stack)
        experiment = Experiment(
            *sides, stack, cache, fingerprint, outcome, pool, self.model, limits, self.planned
        )
        experiment.tried[start.origin.key] = start
        if self.data and self.expected is None:  # workers learn nothing
            experiment = replace(experiment, logged=_fitted(self.data, experiment))
        if not outcome.is_return:
            outcome.try_on(experiment.trial_run)
        if COST in limits.constraints.names and not sequential:
            limits.of(run := experiment.trial_run, plan[np.arange(run.steps) % len(plan)])
        return experiment


def _fitted(log: Log, experiment: Experiment) -> Transitions:
    """Return the log in the reference's own form, or refuse it. That takes resets, and no step."""
    model, reference, rng = experiment.step_model, experiment.reference, experiment.rng(0, "log")
    return log._fitted_to(
        [experiment.start(case).observation for case in range(_RESETS)],
        reference.action_space,
        getattr(reference.environment, "observation_space", None),
        experiment.task.feature_names,
        (lambda seen, actions: model.step(seen, actions, rng).observations) if model else None,
    )


def _refuse_another(expected: Floats, found: Floats) -> None:
    """Refuse a worker whose sides differ by 100 times rounding, which grows along a rollout."""
    for side in np.flatnonzero(signatures.gaps(expected, found, 100 * signatures.ROUNDING)):
        raise InputError(
            f"the {signatures.SIDES[side]} behaves otherwise than in the main process. It may read a "
            "file that differs there, or rely on a setting that your script makes as it starts."
        )


def _refuse_warm_up(task: Task, reference: Reference, replays: bool) -> None:
    if task.warm_up_policy is not None and (reference.logs or not task.warm_up):
        raise InputError("warm_up_policy needs warm_up, its number of steps, and starts that are not logged.")
    if (task.warm_up or reference.logs) and not replays:
        raise InputError(
            "The reference does not replay: the same seed and actions give another trajectory. So a case "
            "cannot return to the middle of an episode. Draw all its noise from self.np_random."
        )
    task.length(reference.time_limit)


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
