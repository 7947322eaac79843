"""Retraining through the user's own function: on what the planner did, and on as much random data."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from wmaudit.audits.compare.remedies import Planning, Run
from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError, renaming
from wmaudit.core.seeds import global_generators_from
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.models import torch_state
from wmaudit.models.calls import UserFunction
from wmaudit.simulators.episodes import Trajectory

FIRST_CASE = 2_000_000  # data come from cases on which nothing is chosen or confirmed
_WATCHED_PLANS = 8
_MOST_FAILURES = 100


def training_function(train: Callable[..., Any]) -> UserFunction:
    return UserFunction(train, "train(transitions)", arity=1, role="train")


class Retraining:
    def __init__(self, base: Planning, train: UserFunction) -> None:
        self._base, self._train = base, train
        self._runs: list[Run] = []
        self._watched: list[tuple[Experiment, Floats]] = []
        self._watch(base.experiment)

    def on_chosen_plans(self, episodes: int, advance: Callable[[], None]) -> tuple[Planning, Any]:
        for case in range(FIRST_CASE + len(self._runs), FIRST_CASE + episodes):
            self._runs.append(self._base.run(case))
            advance()
        return self._trained(self.chosen_steps(episodes))

    def chosen_steps(self, episodes: int) -> Transitions:
        return _transitions(self._runs[:episodes], self.size(episodes))

    def on_random_plans(self, episodes: int) -> tuple[Planning, Any]:
        """Train the control, on the same starts and number of steps under uniform random actions."""
        return self._trained(_transitions(random_runs(self._base), self.size(episodes)))

    def size(self, episodes: int) -> int:
        steps = sum(run.steps for run, _ in self._runs[:episodes] if _usable(run))
        if not steps:
            raise InputError("The reference blew up in every episode, so there is nothing to retrain on.")
        return steps

    def _trained(self, transitions: Transitions) -> tuple[Planning, Any]:
        """Train a model from the same seeds each time, so that only the data differ."""
        base = self._base
        if loan := torch_state.current():  # `train` may start from a copy of the model
            loan.give_back()
        with global_generators_from(base.experiment.seed(0, "training")):
            model = self._train(transitions.named(), base.experiment.rng(0, "training"))
        if model is None:
            raise InputError("train must return the new model, and it returned None.")
        if not all(
            np.allclose(scores_of(old), then, rtol=1e-5, equal_nan=True) for old, then in self._watched
        ):
            raise InputError(
                "train changed an earlier model in place, so that model can no longer be compared. Have it "
                "train a new model, or a copy.deepcopy of the old one."
            )
        with renaming("The model", "The model that train returned"):
            controller = base.on(model)
        self._watch(controller.experiment)
        return controller, model

    def _watch(self, experiment: Experiment) -> None:
        scores = scores_of(experiment)
        # A model with a generator of its own never repeats, and so a change to it cannot be seen.
        if np.allclose(scores, scores_of(experiment), rtol=1e-5, equal_nan=True):
            self._watched.append((experiment, scores))


def random_runs(base: Planning) -> Iterator[Run]:
    experiment, steps, failures = base.experiment, base.steps, 0
    for case in count(FIRST_CASE):
        plans = experiment.space.sample(
            experiment.rng(case, "random data"), -(-steps // experiment.space.horizon)
        )
        actions = np.concatenate(plans)[:steps]
        noise = experiment.noise_seeds(case, "episode noise")[0]
        run = experiment.reference.run(experiment.case(case), actions, {0: noise})
        failures = 0 if _usable(run) else failures + 1
        if failures == _MOST_FAILURES:
            raise InputError("The reference blows up under random actions, so retraining has no control.")
        yield run, actions


def scores_of(experiment: Experiment) -> Floats:
    rng = experiment.rng(0, "watching")
    with global_generators_from(0):
        return experiment.model.score(
            experiment.cold.start(0), experiment.space.sample(rng, _WATCHED_PLANS), rng
        )


def _usable(run: Trajectory) -> bool:
    return bool(np.isfinite(run.rewards).all())


def _transitions(runs: Iterable[Run], size: int) -> Transitions:
    """Return the first `size` steps."""
    parts, rows = [], 0
    for case, (run, actions) in enumerate(runs):
        if not _usable(run):
            continue
        parts.append(run.transitions(actions, case))
        if (rows := rows + run.steps) >= size:
            break
    return Transitions.joined(parts).taken(np.arange(size))
