"""A way of planning, and what it really earns over an episode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core.arrays import Array, Floats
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

    def together(self) -> int:
        """Only models that filter share batches among episodes, which would change the others' rounding."""
        return (
            self.belief.episodes_in_a_batch(self.agent.budget, self.agent.steps)
            if self.belief.model.filters
            else 1
        )

    def try_once(self) -> None:
        """For long enough to replan and to reach an end."""
        self.changed(steps=min(self.agent.steps, 2 * self.belief.settings.horizon)).episodes([0])

    def episodes(self, cases: Sequence[int]) -> list[tuple[list[float], Run]]:
        """Predicted return, executed return and searches, as means over any repeats; and the first run."""
        experiment, steps = self.belief, self.agent.steps
        totals = np.zeros((len(cases), 3))
        opening: list[Floats] = []
        first: list[Run] = []

        def watch(t: int, starts: dict[int, Start], plans: Array) -> None:
            if not (t or opening):  # repeats share their first plan
                opening.append(self._expected(t, list(starts.values()), plans))
            expected = self._expected(t, list(starts.values()), plans) if t else opening[0]
            with np.errstate(over="ignore", invalid="ignore"):
                totals[list(starts), 0] += expected
            totals[list(starts), 2] += 1

        agent, noises = replace(self.agent, watch=watch), experiment.noise_purposes("episode noise")
        for noise in noises:
            episodes = experiment.episodes(cases, steps, noise)
            runs = episodes.under(agent)
            totals[:, 1] = [
                so_far + experiment.outcome(run)
                for so_far, run in zip(totals[:, 1].tolist(), runs, strict=True)
            ]
            first = first or list(map(self._with_actions, runs, episodes.histories))
        return list(zip((totals / len(noises)).tolist(), first, strict=True))

    def _with_actions(self, run: Trajectory, history: Start) -> Run:
        actions = self.belief.baseline[np.arange(self.agent.steps) % len(self.belief.baseline)]
        actions[: run.steps] = history.actions[-run.steps :]
        return run, actions

    def _expected(self, t: int, starts: list[Start], plans: Array) -> Floats:
        """What the model expects of those of the plans' steps that will be taken."""
        experiment, taken = self.belief, plans[:, None, : min(self.agent.every, self.agent.steps - t)]
        is_comparable = (
            experiment.outcome.is_return and experiment.outcome.discount == experiment.settings.discount
        )
        if not (experiment.model.has_unit and is_comparable):
            return np.full(len(plans), np.nan)
        rng = experiment.rng(starts[0].origin.number, f"fresh model noise {t}")
        try:
            scores = Averaged(experiment.model.without_value(), experiment.draws).score_each(
                starts, taken, rng
            )
        except InputError:
            if self.agent.stops_at_end or taken.shape[2] == self.agent.space.horizon:
                raise
            return np.full(len(plans), np.nan)
        return np.asarray(scores[:, 0] * experiment.settings.discount**t)
