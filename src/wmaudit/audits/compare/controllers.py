"""A way of planning, and what it really earns over an episode."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.averages import Averaged
from wmaudit.models.scorers import Scorer
from wmaudit.simulators.episodes import Trajectory

Run = tuple[Trajectory, Array]  # with its actions; past its end, the baseline's


@dataclass(frozen=True)
class Controller:
    """`belief` holds the model as it predicts returns. The agent's may rank plans with a penalty."""

    belief: Experiment
    agent: Replanning

    def changed(self, **fields: Any) -> Controller:
        return replace(self, agent=replace(self.agent, **fields))

    def on(self, model: object) -> Controller:
        belief = self.belief.with_model(model)
        return Controller(belief, replace(self.agent, model=belief.averaged))

    def ranking_by(self, scorer: Scorer) -> Controller:
        """The scorer averages its own draws, so that it can keep members and noise apart."""
        self.agent.planner.check(self.agent.space, scorer.differentiable)
        return self.changed(model=Averaged(scorer, 1))

    def episode(self, case: int) -> tuple[list[float], Run]:
        """Predicted return, executed return and searches, as means over any repeats; and the first run."""
        experiment, steps = self.belief, self.agent.steps
        expected: list[float] = []

        def watch(t: int, starts: dict[int, Start], plans: Array) -> None:
            # Repeats share their first plan.
            expected.append(expected[0] if expected and not t else self._expected(t, starts[0], plans))

        agent, played = replace(self.agent, watch=watch), []
        for noise in experiment.noise_purposes("episode noise"):
            episodes = experiment.episodes([case], steps, noise)
            played.append((episodes.under(agent)[0], episodes.histories[0].actions))
        (run, taken), actions = played[0], experiment.baseline[np.arange(steps) % len(experiment.baseline)]
        actions[: run.steps] = taken[-run.steps :]
        executed = sum(each.total(experiment.settings.discount) for each, _ in played)
        return [total / len(played) for total in (sum(expected), executed, len(expected))], (run, actions)

    def _expected(self, t: int, start: Start, plans: Array) -> float:
        """What the model expects of those of a plan's steps that will be taken."""
        experiment, taken = self.belief, plans[:, : min(self.agent.every, self.agent.steps - t)]
        if not experiment.model.has_unit:
            return math.nan
        rng = experiment.rng(start.origin.number, f"fresh model noise {t}")
        try:
            score = Averaged(experiment.model.without_value(), experiment.draws).score(start, taken, rng)
        except InputError:
            if self.agent.stops_at_end or taken.shape[1] == self.agent.space.horizon:
                raise
            return math.nan
        return float(score[0]) * experiment.settings.discount**t
