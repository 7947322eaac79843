"""What the statistics and the report need to know of an experiment, as plain data that a run can store."""

from dataclasses import dataclass, replace
from typing import Any

from wmaudit.audits.planner.closed_loop import LoopSetup, loop_of
from wmaudit.audits.planner.finals import why_no_ideal
from wmaudit.core.stored import plain
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.randomness import Replays
from wmaudit.experiment.settings import Settings
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.as_model import is_environment


@dataclass(frozen=True)
class ModelFacts:
    name: str
    has_unit: bool
    has_value: bool
    draws: bool
    members: int | None
    is_simulator: bool = False


@dataclass(frozen=True)
class ReferenceFacts:
    name: str
    starts: Any
    restores: bool
    varies: bool
    is_cached: bool
    shows_state: bool = True


@dataclass(frozen=True)
class PlannerFacts:
    name: str
    nested: bool
    is_built_in: bool
    loop: LoopSetup | None
    why_no_ideal: str | None = "The planner was not run on the reference."


@dataclass(frozen=True)
class Setup:
    settings: Settings
    model: ModelFacts
    reference: ReferenceFacts
    planners: tuple[PlannerFacts, ...]
    space: PlanSpace
    bounds_given: bool
    baseline: StoredArray
    features: tuple[str, ...]
    replays: Replays
    doubts: tuple[str, ...] = ()  # what could not be shown to be unchanged when the run was resumed

    @property
    def is_noisy(self) -> bool:
        return self.reference.varies or self.model.draws

    def with_loops(self, **changes: Any) -> "Setup":
        planners = [replace(each, loop=each.loop and replace(each.loop, **changes)) for each in self.planners]
        return replace(self, planners=tuple(planners))


def setup_of(experiments: list[Experiment], bounds_given: bool) -> Setup:
    """There is an experiment for each planner, and they differ in nothing else."""
    first = experiments[0]
    model, reference = first.model, first.reference
    members = int(model.size) if isinstance(model, EnsembleModel) else None
    return Setup(
        first.settings,
        ModelFacts(
            model.name, model.has_unit, model.has_value, first.model_draws, members, is_environment(model)
        ),
        ReferenceFacts(
            reference.name,
            plain(reference.starts),
            reference.restores,
            first.reference_varies,
            bool(first.cache),
            reference.shows_state,
        ),
        tuple(
            PlannerFacts(
                each.planner.name,
                each.planner.nested,
                not isinstance(each.planner, OwnPlanner),
                loop_of(each),
                why_no_ideal(each),
            )
            for each in experiments
        ),
        first.space,
        bounds_given,
        first.baseline,
        tuple(first.features.names),
        first.replays,
    )
