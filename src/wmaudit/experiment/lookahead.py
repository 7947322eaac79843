"""Planning on the reference itself: what a planner would earn with a perfect model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.scoring import predicts_outcome
from wmaudit.models.constraints import Constraints
from wmaudit.models.scorers import Averaged, Scorer
from wmaudit.models.stepping import Stepping
from wmaudit.planners.iterative import GradientAscent
from wmaudit.planners.search import REPEATS
from wmaudit.planners.tree import PUCT
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.functions import BatchedReference
from wmaudit.simulators.limits import costs_of
from wmaudit.simulators.outcomes import RETURN, Outcome
from wmaudit.stats import summaries

MOST_REFERENCE_STEPS = 3_000_000  # that an audit's first round runs unasked
IN_BATCHES = 100  # times as many, for a reference that scores whole batches
_NOISE_PLANS, _NOISE_DRAWS = 8, 16
_AS_NOISY = 0.7  # of the reference's deviation. An exact model's estimate falls below it 1 time in 1,000


class OnReference(Scorer):
    """It knows the dynamics, not the future, so it looks ahead with other noise than it will meet."""

    def __init__(self, experiment: Experiment, value: Stepping | None = None) -> None:
        """Take the model's `value`, if it is to be asked about the real state in which each plan ends."""
        self._experiment, self._objective, self._value = experiment, objective_of(experiment), value

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return self._scores(self._runs(start, plans, rng), plans.shape[1], rng)

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        scores, values = [], np.full((*plans.shape[:3], len(constraints.names)), -np.inf)
        for case, start in enumerate(starts):
            runs = self._runs(start, plans[case], rng)
            scores.append(self._scores(runs, plans.shape[2], rng))
            for row, run in ((row, run) for row, own in enumerate(runs) for run in own):
                seen, costs = observations.stack(run.observations[1:]), costs_of(run)
                costs = None if costs is None else costs[: run.steps]
                worst = values[case, row, : run.steps]
                np.maximum(worst, constraints.values(seen, plans[case, row, : run.steps], costs), out=worst)
        return np.array(scores), values

    def _runs(self, start: Start, plans: Array, rng: np.random.Generator) -> list[list[Trajectory]]:
        experiment, case, draws = self._experiment, start.case, reference_draws(self._experiment)
        if samples_alike(experiment):
            noises = rng.integers(2**31, size=(len(plans), draws)).tolist()
            runs = [
                [experiment.reference.run(case, plan, {0: seed}) for seed in seeds]
                for plan, seeds in zip(plans, noises, strict=True)
            ]
        else:
            seeds = [
                experiment.seed(case.number, f"lookahead {len(case.prefix)} {draw}") for draw in range(draws)
            ]
            runs = list(experiment.reference.run_each(case, plans, seeds))
        return runs

    def _scores(self, runs: list[list[Trajectory]], horizon: int, rng: np.random.Generator) -> Floats:
        rows, flat = np.repeat(np.arange(len(runs)), [*map(len, runs)]), [run for own in runs for run in own]
        scores = np.array([*map(self._objective, flat)]) + self._values(flat, horizon, rng)
        return np.asarray(np.bincount(rows, scores) / np.bincount(rows))

    def _values(self, runs: Sequence[Trajectory], horizon: int, rng: np.random.Generator) -> Floats | float:
        if not self._value:
            return 0.0
        with self._value.at(
            observations.stack([run.observations[-1] for run in runs]), len(runs), rng
        ) as cursor:
            values = self._value.discount**horizon * cursor.root.values
        return np.where([run.terminated.any() for run in runs], 0.0, values)


def objective_of(experiment: Experiment) -> Outcome:
    """Return what the planner maximises on the model, and so on the reference too."""
    is_own = predicts_outcome(experiment.model) and not experiment.outcome.is_return
    return experiment.outcome if is_own else Outcome(RETURN, experiment.search.discount)


def samples_alike(experiment: Experiment) -> bool:
    """Whether the model draws as much noise as the reference, so that an exact one would pick by luck too.

    The planner on the reference then draws as the model does. Otherwise the plans of one decision share their
    draws, since it would pick the luckiest, and be too weak to show a loss.
    """
    if not (experiment.model_draws and experiment.reference_varies and experiment.model.has_unit):
        return False
    if (key := ("samples alike", id(experiment.model))) not in experiment.tried:
        cold, rng = experiment.cold, experiment.rng(0, "noise levels")
        model, objective = experiment.model.without_value(), objective_of(experiment)
        said, got = [], []
        for case, plan in enumerate(cold.space.within(cold.declared).sample(rng, _NOISE_PLANS)):
            start = cold.start(case)
            said.append(
                summaries.deviation([model.score(start, plan[None], rng)[0] for _ in range(_NOISE_DRAWS)])
            )
            runs = (
                cold.reference.run(start.origin, plan, {0: case * _NOISE_DRAWS + draw})
                for draw in range(_NOISE_DRAWS)
            )
            got.append(summaries.deviation([*map(objective, runs)]))
        experiment.tried[key] = summaries.rms(said) >= _AS_NOISY * summaries.rms(got)
    return bool(experiment.tried[key])


def reference_draws(experiment: Experiment) -> int:
    """Return as many draws as the model takes, or several if the model predicts means."""
    if not experiment.reference_varies:
        return 1
    return experiment.draws if samples_alike(experiment) else max(experiment.draws, REPEATS)


def on_reference(experiment: Experiment, agent: Replanning) -> Replanning:
    """Return the agent with the reference in its model's place. Its searches keep the model's prior."""
    return replace(agent, model=as_model(experiment), guide=experiment.model.stepping)


def as_model(experiment: Experiment) -> Scorer:
    """Return the reference in the model's place, with its draws."""
    reference, shares = experiment.reference, experiment.reference_varies and not samples_alike(experiment)
    is_return = objective_of(experiment).is_return
    if not (is_return and isinstance(reference, BatchedReference)) or (
        shares and not reference.shares_in_batches
    ):
        return OnReference(experiment)
    return Averaged(
        reference.scorer(experiment.search.discount, shares_draws=shares), reference_draws(experiment)
    )


def is_batched(scorer: Scorer) -> bool:
    """Whether this stand-in for the reference scores whole batches of plans at once."""
    return not isinstance(scorer, OnReference)


def value_of(experiment: Experiment) -> Stepping | None:
    """Return the model's value, if it can be asked about a real observation."""
    stepping = experiment.model.stepping
    return stepping if experiment.model.has_value and stepping and not stepping.dynamics.filter else None


def obstacle(experiment: Experiment) -> str | None:
    if not experiment.replays.runs:
        return "The reference does not replay, so it cannot be branched."
    if isinstance(experiment.planner, GradientAscent):
        return "The reference has no gradients, so this planner cannot run on it."
    if isinstance(experiment.planner, PUCT):
        return "A tree search leans on the model's value and prior, which the reference does not have."
    if not experiment.planner_scores:
        return "The planner never calls the score function, so it cannot be run on the reference."
    return None


def steps_of_runs(
    experiment: Experiment, steps: int, every: int, *, length: int, restores: bool = True
) -> int:
    """Count the steps of a run from each decision. Without a restore, each replays all before it."""
    replays = not (restores and experiment.reference.restores)
    logged = [len(log["actions"]) // 2 for log in experiment.reference.logs or ()]
    before = experiment.task.warm_up or sum(logged) // max(len(logged), 1)
    return experiment.reference.width * sum(length + replays * (before + t) for t in range(0, steps, every))
