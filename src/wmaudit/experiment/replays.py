"""Cases of a stored report, run again from their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, reading
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.planners import PlannerSpec, planner_from
from wmaudit.planners.base import Planner


@dataclass(frozen=True)
class Replay:
    """`reproduced` says whether every case gave the report's figures again.

    `transitions` holds the real steps of the plans that those cases selected, a row each: `observations`,
    `actions`, `rewards`, `next_observations`, `terminated` and `case`. A Dict or Tuple observation has an
    array for each part, such as `observations.goal`.
    """

    reproduced: bool
    transitions: dict[str, Array] = field(repr=False)
    _shown: list[RenderableType] = field(repr=False)

    @classmethod
    def of(cls, reproduced: bool, steps: list[dict[str, Array]], shown: list[RenderableType]) -> Self:
        if not steps:
            raise InputError("These cases selected no plan, so there is nothing to replay.")
        return cls(
            reproduced, {name: np.concatenate([part[name] for part in steps]) for name in steps[0]}, shown
        )

    def __rich__(self) -> RenderableType:
        return Group(*self._shown)


def settings_in(stored: Json, reference: Any, outcome: Any) -> tuple[Task, Criteria, dict[int, Array]]:
    """For running its cases again, with their warm-ups."""
    settings = stored["settings"]
    if (name := settings["outcome"]).endswith("()") and not callable(outcome):
        raise InputError(f"This report's outcome is your own function, {name}. Give it again, as outcome.")
    names = "discount", "episode_steps", "warm_up", "action_bounds", "seed", "feature_names"
    task = Task(
        reference=reference,
        outcome=outcome if name.endswith("()") else name,
        starts=settings.get("starts") or stored.get("starts"),
        **{name: settings[name] for name in names if name in settings},
    )
    prefixes = {case["case"]: np.array(case["prefix"]) for case in stored["cases"] if "prefix" in case}
    return task, Criteria(cases=settings["cases"]), prefixes


def cases_in(stored: Json, wanted: Sequence[int] | None) -> list[int]:
    with reading("The report"):
        wanted = [entry["case"] for entry in stored["worst"]] if wanted is None else wanted
        last = stored["settings"]["cases"] - 1
    return list(dict.fromkeys(whole("case", case, 0, last) for case in wanted))


def batch_of(recorded: Json | None) -> range:
    """The cases that it ran among, which shared the model's batches and draws. One that failed runs alone."""
    return range(recorded.get("searched_from", 0), recorded["searched_among"]) if recorded else range(0)


def planner_in(stored: Json, given: PlannerSpec | None) -> Planner:
    name = stored["settings"]["planner"]
    if given is None and not stored["settings"].get("planner_is_built_in", True):
        raise InputError(
            f"This report is of your own planner, {name}. Give it again, as planner or --planner."
        )
    return planner_from(name if given is None else given)


def matches(now: object, then: object) -> bool:
    with reading("The report"):
        return bool(
            np.allclose(np.array(now, float), np.array(then, float), rtol=1e-4, atol=1e-9, equal_nan=True)
        )


def heading(case: int, seed: int, same: bool) -> Text:
    changed = "NOT as in the report: the model or the reference has changed"
    outcome = ("as in the report", "green") if same else (changed, "red")
    return Text.assemble((f"Case {case}, seed {seed}: ", "bold"), outcome)
