"""The agent with one part of its model swapped for the real thing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.checks.effects.residuals import shows_features
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Features
from wmaudit.core.returns import total_return
from wmaudit.experiment.arms import Controller
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.lookahead import (
    IN_BATCHES,
    MOST_REFERENCE_STEPS,
    OnReference,
    as_model,
    is_batched,
    reference_draws,
    steps_of_runs,
)
from wmaudit.models.calls import Framework, Native
from wmaudit.models.constraints import Constraints
from wmaudit.models.dynamics import Dynamics
from wmaudit.models.rollouts import RolledModel, StepModel
from wmaudit.models.scorers import Averaged, Scorer
from wmaudit.models.stepping import Stepping
from wmaudit.planners.iterative import GradientAscent
from wmaudit.planners.space import trial_plans
from wmaudit.planners.tree import PUCT
from wmaudit.simulators.as_model import environment_model
from wmaudit.simulators.functions import BatchedReference
from wmaudit.simulators.opening import Environment

_TO_PLACE = 5  # steps of the simulator that it costs to put it into a state and step it once
_LATENT = "The model's state is not the observation, so the simulator cannot be put into it."


def swapped(controller: Controller, part: str, cases: int) -> Replanning | str:
    """Return the agent with this part swapped, or why that cannot be had."""
    experiment, agent = controller.experiment, controller.agent
    assert isinstance(agent, Replanning)
    if not experiment.planner_scores:
        return "The planner never calls the score function."
    if part == "value":  # the real thing is unknown, and the planner on the reference has none
        return replace(agent, model=Averaged(experiment.model.without_value(), experiment.draws))
    if not (stepping := experiment.model.stepping):
        return "Only a single model that steps has parts to swap."
    if isinstance(experiment.planner, GradientAscent):
        return "The simulator has no gradients."
    if not experiment.replays.runs:
        return "The reference does not replay."
    is_tree, search = isinstance(experiment.planner, PUCT), experiment.search
    in_batches = is_batched(as_model(experiment))
    branches = part == "dynamics" and not (is_tree or stepping.dynamics.filter)
    real = None if branches and not in_batches else _real_steps(experiment, stepping)
    every = search.replan_every or 1
    cost = steps_of_runs(experiment, controller.steps, every, length=search.horizon) * reference_draws(
        experiment
    )
    if isinstance(real, StepModel):
        model: Scorer = Averaged(
            _mixed(stepping, real, part, experiment.features),
            max(experiment.draws, reference_draws(experiment)),
        )
        cost = (
            -(-controller.steps // every)
            * (1 if is_tree else search.horizon)
            * _TO_PLACE
            // (IN_BATCHES if in_batches else 1)
        )
    elif branches:
        model = _Grounded(experiment, stepping)
    else:
        return str(real)
    if (cost := cost * agent.budget * cases) > MOST_REFERENCE_STEPS:
        return (
            f"It would take as long as {cost:,} steps of the simulator, past the limit of "
            f"{MOST_REFERENCE_STEPS:,}."
        )
    return replace(agent, model=model, guide=None if is_tree else stepping)


def _real_steps(experiment: Experiment, stepping: Stepping) -> StepModel | str:
    """Return the simulator as a step function if it can take the model's own states, or else why not."""
    reference, discount = experiment.reference, experiment.search.discount
    if not _keeps_observations(experiment, stepping):
        return _LATENT
    if isinstance(reference, BatchedReference):
        return reference.scorer(discount)
    make, _, set_state = reference.recipe
    if reference.set_state and not reference.is_lent:
        plans = trial_plans(experiment.space.within(experiment.declared), experiment.task.seed)
        try:
            real = environment_model(
                Environment(make, set_state=set_state),
                reference,
                plans,
                discount,
                experiment.stack,
                is_real=True,
            )
        except InputError as error:
            return str(error)
        if isinstance(real, StepModel):
            return real
    return "The simulator cannot be put into the state of an observation. Give its Environment a set_state."


def _keeps_observations(experiment: Experiment, stepping: Stepping) -> bool:
    if stepping.dynamics.filter:
        return False
    starts, plain = [experiment.start(case) for case in range(4)], replace(stepping.dynamics, decode=None)
    with stepping.begun(starts, experiment.rng(0, "trial")) as cursor:
        seen = observations.stack([start.observation for start in starts])
        return shows_features(experiment, Stepping(plain, stepping.discount), cursor, seen)


def _mixed(own: Stepping, real: StepModel, part: str, features: Features) -> RolledModel:
    """Make a model that takes one part from the simulator. It runs in NumPy, with observations for states."""
    arrays = own.dynamics.framework

    def step(
        state: Native, actions: Array, _: object, rng: np.random.Generator
    ) -> tuple[Native, Native, Native]:
        is_finite = np.isfinite(features.of(state)).all(axis=1)
        true = real.step(observations.map_arrays(np.nan_to_num, state), actions.copy(), rng)
        with own.at(state, len(actions), rng) as cursor:
            said = cursor.after(cursor.root.state, actions)
            following = observations.map_arrays(lambda array: arrays.get(array)[: len(actions)], said.state)
        return (
            true.observations if part == "dynamics" else following,
            np.where(is_finite, true.rewards, np.nan) if part == "reward" else said.rewards,
            true.terminated if part == "ending" else said.ended,
        )

    def head(name: str, state: Native, rng: np.random.Generator) -> Any:
        with own.at(state, len(next(observations.named_arrays(state))[1]), rng) as cursor:
            return getattr(cursor.root, name)

    dynamics = Dynamics(
        Framework(),
        step,
        value=(lambda state, _, rng: head("values", state, rng)) if own.dynamics.value else None,
        prior=(lambda state, rng: head("priors", state, rng)) if own.has_prior else None,
    )
    return RolledModel(dynamics, own.discount, "swapped")


class _Grounded(Scorer):
    """Plans run in the simulator, and the model says what each real state pays, and whether it ends."""

    def __init__(self, experiment: Experiment, own: Stepping) -> None:
        self._experiment, self._own = experiment, own

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        experiment, case, horizon = self._experiment, start.case, plans.shape[1]
        noises = experiment.noise_seeds(case.number, f"lookahead {len(case.prefix)}")
        runs = list(experiment.reference.run_each(case, plans, noises))
        paths = [(row, run.observations) for row, own in enumerate(runs) for run in own]
        # Past a real ending, the model is asked about the last state again.
        seen = observations.stack(
            [path[min(t, len(path) - 1)] for _, path in paths for t in range(horizon + 1)]
        )
        rows = np.array([row for row, _ in paths])
        scores = self._scores(seen, np.concatenate([plans, plans[:, -1:]], axis=1)[rows], rng)
        return np.asarray(np.bincount(rows, scores) / np.bincount(rows))

    def under(
        self, constraints: Constraints, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        values = OnReference(self._experiment).under(constraints, starts, plans, rng)[1]
        return self.score_each(starts, plans, rng), values

    @np.errstate(over="ignore", invalid="ignore")
    def _scores(self, seen: Native, actions: Array, rng: np.random.Generator) -> Floats:
        shape, discount = actions.shape[:2], self._own.discount
        with self._own.at(seen, shape[0] * shape[1], rng) as cursor:
            said = cursor.after(cursor.root.state, actions.reshape(-1, *actions.shape[2:]))
        rewards, ends = said.rewards.reshape(shape)[:, :-1], said.ended.reshape(shape)[:, :-1]
        last = discount ** (shape[1] - 1) * cursor.root.values.reshape(shape)[:, -1]
        return np.asarray(total_return(rewards, ends, discount) + np.where(ends.any(axis=1), 0.0, last))
