"""The user's own objects, from which any process can prepare an experiment."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, fields
from typing import Any, Generic, Self, TypeVar

from wmaudit.core.errors import InputError
from wmaudit.core.observations import Features
from wmaudit.experiment import randomness
from wmaudit.experiment.behaviour import Behaviour, behaviour_of
from wmaudit.experiment.binding import scorer_of
from wmaudit.experiment.caching import Folder, cache_in, identity_of
from wmaudit.experiment.experiment import Experiment, trial_plans, trial_space
from wmaudit.experiment.settings import Settings
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.fingerprint import fingerprint_or_none
from wmaudit.simulators.forms import open_reference
from wmaudit.simulators.roles import naming
from wmaudit.simulators.starts import checked_starts

_MOST_PLAN_NUMBERS = 1_000_000
_MOST_POOL_NUMBERS = 10**10

Parts = TypeVar("Parts")


@dataclass(frozen=True)
class Bench(Generic[Parts]):
    experiment: Experiment
    parts: Parts  # what the audit runs on it: planners, policies or controllers


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Parts]):
    model: Any
    reference: Any
    settings: Settings
    baseline: Any = None
    action_bounds: Any = None
    starts: Sequence[Any] | None = None
    cache: Folder | None = None
    label: str | None = None  # the model's name, if it is one of several
    expected: Behaviour | None = None  # in the process that leads the run

    @classmethod
    def checked(cls, given: dict[str, Any], **others: Any) -> Self:
        """From an audit's arguments, with `others` in place of some."""
        given = given | others
        starts = given["starts"] = None if given["starts"] is None else checked_starts(given["starts"])
        if given["cases"] is None:  # every given start counts equally
            given["cases"] = Settings.cases + (-Settings.cases % len(starts) if starts else 0)
        given["settings"] = Settings.checked(**given)
        return cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})

    def parts(self, experiment: Experiment) -> Parts:
        raise NotImplementedError

    def users_code(self) -> dict[str, tuple[object, ...]]:
        """What decides a case, besides the settings and the reference."""
        return {"model": (self.model,)}

    @contextmanager
    def __call__(self, *, identify: bool = False) -> Iterator[Bench[Parts]]:
        with ExitStack() as stack:
            with naming(self.label):
                experiment = self._prepared(stack, identify)
            parts = self.parts(experiment)
            if self.expected and (side := self.expected.other_side(behaviour_of(experiment), loosely=True)):
                raise InputError(
                    f"the {side} behaves otherwise than in the main process. It may read a file that differs "
                    "there, or rely on a setting that your script makes as it starts."
                )
            yield Bench(experiment, parts)

    def _prepared(self, stack: ExitStack, identify: bool) -> Experiment:
        """Under shooting; `with_planner` gives any other planner."""
        settings, root = self.settings, self.settings.seed
        simulator = stack.enter_context(closing(open_reference(self.reference, self.starts)))
        declared = PlanSpace.declared_by(simulator.action_space, settings.horizon)
        space = declared.searched(self.action_bounds)
        _refuse_oversize(space, settings.budgets[-1])
        allowed = space.within(declared)
        plan = allowed.default_plan() if self.baseline is None else declared.as_plan(self.baseline)
        fingerprint = fingerprint_or_none(simulator.definition) if identify else None
        identity = b"" if self.cache is None else identity_of(simulator, trial_space(allowed))
        plans = trial_plans(allowed, root)
        scorer = scorer_of(self.model, settings.discount, simulator, plans, stack)
        start = simulator.start(randomness.at_reset(simulator, root, 0))
        features = Features(start.observation)
        draws = randomness.model_draws(scorer, start, allowed, root)
        replays = randomness.check_replay(simulator, allowed, features, root)
        varies = not replays.runs or randomness.reference_varies(simulator, allowed, features, root)
        if settings.replan_every and isinstance(scorer, FromSeeds):
            raise scorer.cannot_replan()
        if replays.runs:
            simulator.restore_if_exact([0, 1], plans[:3])
        cache = None if self.cache is None else cache_in(self.cache, identity, simulator, replays.runs)
        if cache:
            stack.callback(cache.close)
        sides = settings, scorer, simulator, declared, space, plan, features, replays, varies, draws
        # A start that does not repeat is part of the state that was read.
        return Experiment(*sides, stack, cache, fingerprint if replays.starts else None)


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
