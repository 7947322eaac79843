"""The agent that an audit hands back, and its file: plain arrays, from which it is built around the model."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.agents.binding import scorer_of
from wmaudit.agents.forms import MPC
from wmaudit.agents.replanning import Replanning
from wmaudit.core import observations
from wmaudit.core.arrays import Array, StoredArray
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import read_arrays
from wmaudit.core.stored import AGENT_FILE, FORMAT, TRANSITIONS_FILE, reading
from wmaudit.core.transitions import Transitions
from wmaudit.corrections.mending import Mending
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.constraints import Constraints
from wmaudit.planners import PlannerSpec, planner_from
from wmaudit.planners.space import trial_plans
from wmaudit.report.report import Handover
from wmaudit.runs.store import parsed_as
from wmaudit.simulators.as_model import is_environment

_SAME = 0.01  # of the scores' spread and size. Another device, or half precision, moves them by less


@dataclass(frozen=True)
class Likeness:
    """What a model says of a few plans. A correction on any other model would be wrong in silence."""

    observation: Any
    plans: StoredArray
    scores: StoredArray

    @classmethod
    def of(cls, experiment: Experiment) -> "Likeness | None":
        start, plans = experiment.cold.start(0), trial_plans(experiment.space, 0)
        if experiment.model_draws or is_environment(experiment.model) or not _is_plain(start.observation):
            return None
        scores = experiment.model.score(Start([start.observation]), plans, np.random.default_rng(0))
        return cls(observations.map_arrays(np.asarray, start.observation), plans, scores)

    def fits(self, model: Any, discount: float) -> bool:
        start = Start([_with_tuples(self.observation)])
        with ExitStack() as stack:
            scorer = scorer_of(model, discount, start, self.plans, stack)
            scores = scorer.score(start, self.plans, np.random.default_rng(0))
        spread = float(np.nan_to_num(np.std(self.scores)))
        return np.allclose(scores, self.scores, rtol=_SAME, atol=_SAME * spread, equal_nan=True)


@dataclass(frozen=True)
class Recipe:
    model: str  # in words, for an error
    likeness: Likeness | None
    planner: str
    is_own_planner: bool
    horizon: int
    replan_every: int
    discount: float
    repeats: int
    budget: int
    bounds: tuple[StoredArray, StoredArray] | None
    mending: Mending = field(default_factory=Mending)
    remedy: str = ""  # of `compare`, if it puts something else around the model
    settings: dict[str, StoredArray] = field(default_factory=dict)  # of that
    margins: dict[str, float] = field(
        default_factory=dict
    )  # of all its constraints, whose code is not stored
    format: int = FORMAT

    @classmethod
    def of(cls, experiment: Experiment, agent: Replanning, **changes: Any) -> "Recipe":
        """Describe an agent that searches around the model of this experiment."""
        space, declared = agent.space, experiment.declared
        is_whole_box = np.array_equal([space.low, space.high], [declared.low, declared.high])
        recipe = cls(
            f"the model {experiment.model.name}",
            Likeness.of(experiment),
            agent.planner.name,
            agent.planner.is_own,
            space.horizon,
            agent.every,
            experiment.search.discount,
            experiment.draws,
            agent.budget,
            None if is_whole_box else (space.low, space.high),
            margins=agent.constraints.by_name,
        )
        return dataclasses.replace(recipe, **changes)

    def around(self, model: Any, planner: PlannerSpec | None, constraints: Any = None) -> MPC:
        if planner is None and self.is_own_planner:
            raise InputError(f"This agent has a planner of your own, {self.planner}. Give it as planner.")
        agent = MPC(
            self.mending.on(model),
            planner or planner_from(self.planner),
            **{name: getattr(self, name) for name in ("horizon", "replan_every", "discount", "repeats")},
            constraints=Constraints.again(constraints, self.margins),
        )
        agent._budget, agent._bounds = self.budget, self.bounds
        return agent

    def handed_over(self, agent: MPC, steps: Transitions | None) -> Handover:
        arrays: dict[str, Array] = {}

        def written(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return vars(value)
            arrays[name := f"array {len(arrays)}"] = value
            return {"in": name}

        files = {AGENT_FILE: {"recipe": np.array(json.dumps(self, default=written)), **arrays}}
        return Handover(agent, files | ({TRANSITIONS_FILE: steps.named()} if steps else {}))

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        file = path / AGENT_FILE if path.is_dir() else path
        if not file.is_file():
            raise InputError(f"There is no file {file}. `fix` and `compare` write it, when they finish.")
        arrays = read_arrays(str(file), lambda name: True)[1]
        with reading(str(file)):
            tree = json.loads(
                str(arrays["recipe"]),
                object_hook=lambda held: arrays[held["in"]] if [*held] == ["in"] else held,
            )
            if tree["format"] > FORMAT:
                raise InputError(
                    f"{file} has format {tree['format']}, and this wmaudit reads {FORMAT}. Upgrade it."
                )
            recipe: Recipe = parsed_as(cls, tree)
        return recipe


def _is_plain(seen: Any) -> bool:
    """Whether JSON and arrays can hold an observation."""
    if isinstance(seen, Mapping):
        return all(isinstance(key, str) and _is_plain(part) for key, part in seen.items())
    return all(map(_is_plain, seen)) if type(seen) is tuple else np.asarray(seen).dtype.kind in "biufU"


def _with_tuples(seen: Any) -> Any:
    if isinstance(seen, dict):
        return {key: _with_tuples(part) for key, part in seen.items()}
    return tuple(map(_with_tuples, seen)) if isinstance(seen, list) else seen
