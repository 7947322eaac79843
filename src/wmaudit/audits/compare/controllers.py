"""A way of planning that a remedy can change."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core.arrays import Array
from wmaudit.experiment.arms import Controller
from wmaudit.experiment.records import ACTIONS
from wmaudit.models.scorers import Averaged, Scorer
from wmaudit.simulators.episodes import Trajectory

Run = tuple[Trajectory, Array]  # with its actions; past its end, the baseline's


@dataclass(frozen=True)
class Planning(Controller):
    agent: Replanning

    def changed(self, **fields: Any) -> Planning:
        """Plans stop at the episode's end only if the model takes shorter ones, or none need be."""
        new = replace(self, agent=replace(self.agent, **fields))
        is_one_whole_plan = new.steps == new.agent.every == new.agent.space.horizon
        if is_one_whole_plan or self.experiment.takes_shorter_plans:
            return new
        return replace(new, agent=replace(new.agent, end=None))

    @property
    def predicts_return(self) -> bool:
        experiment, outcome = self.experiment, self.experiment.outcome
        return (
            experiment.model.has_unit and outcome.is_return and outcome.discount == experiment.search.discount
        )

    def on(self, model: object) -> Planning:
        experiment = self.experiment.with_model(model)
        return replace(self, experiment=experiment, agent=experiment.replanning(self.steps))

    def ranking_by(self, scorer: Scorer) -> Planning:
        """The scorer averages its own draws, so that it can keep members and noise apart."""
        self.agent.planner.check(self.agent.space, scorer.differentiable)
        return self.changed(model=Averaged(scorer, 1))

    def try_once(self) -> None:
        """For long enough to replan and to reach an end."""
        steps = min(self.steps, 2 * self.experiment.search.horizon)
        replace(self, steps=steps).changed(end=self.agent.end and steps).play([0], "rival")

    def run(self, case: int) -> Run:
        ((episode, run),) = self.play([case], "rival")
        return run, self.padded(episode.trace[ACTIONS])

    def padded(self, taken: Array) -> Array:
        actions = self.experiment.baseline[np.arange(self.steps) % len(self.experiment.baseline)]
        actions[: len(taken)] = taken
        return np.asarray(actions)
