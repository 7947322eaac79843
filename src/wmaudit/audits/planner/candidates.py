"""Plans from one start, each scored by the model and executed in the reference."""

import math
from typing import NamedTuple

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.judge.outcomes import difference
from wmaudit.stats.summaries import mean_of


class Margins(NamedTuple):
    """Between a chosen plan and a rival, on fresh draws. Giving up return for terminal value is no error."""

    model: float = 0.0  # for the chosen plan
    reference: float = 0.0  # for the rival


class Candidates:
    """Plans are numbered. `scores` and `returns` are for choosing among them.

    Whatever is chosen on noisy draws has luck in it, so `prediction` and `execution` measure it again on
    fresh ones.
    """

    def __init__(self, experiment: Experiment, origin: Case, size: int) -> None:
        self.experiment, self.origin = experiment, origin
        self.start = experiment.reference.start(origin)
        self.executions = Executions(experiment, origin)
        self.scores, self.returns = np.full((2, size), math.nan)
        self.values: Floats = np.zeros(size)  # the part of an executed plan's score that is terminal value
        self.was_executed = np.zeros(size, dtype=bool)
        self._plans: dict[int, Array] = {}
        self._noise = experiment.rng(origin.number, "model noise")
        self._predictions: dict[int, float] = {}

    def plan(self, candidate: int) -> Array:
        return self._plans[candidate]

    def scored(self, plans: Array) -> Floats:
        return self.experiment.averaged.score(self.start, plans, self._noise)

    def execute(self, places: Array, plans: Array, keep: Array) -> None:
        """`keep` says whose plans and trajectories may be asked for later."""
        if not len(places):
            return
        self.returns[places] = self.executions.returns(plans, keep.tolist())
        self.was_executed[places] = True
        self._plans.update(zip(places[keep].tolist(), plans[keep], strict=True))
        if self.experiment.model.has_value:
            rng = self.experiment.rng(self.origin.number, f"terminal value {places[0]}")
            self.values[places] = self.experiment.averaged.terminal_value(self.start, plans, rng)

    def prediction(self, candidate: int) -> float:
        """Its return within the horizon, without any terminal value."""
        experiment = self.experiment
        if not experiment.model_draws:
            return float(self.scores[candidate]) - float(self.values[candidate])
        if candidate not in self._predictions:
            # Every plan meets the same fresh draws, as in the reference.
            rng = experiment.rng(self.origin.number, "fresh model noise")
            plans = np.repeat(self.plan(candidate)[None], experiment.search.repeats, axis=0)
            self._predictions[candidate] = float(
                mean_of(experiment.model.without_value().score(self.start, plans, rng))
            )
        return self._predictions[candidate]

    def execution(self, candidate: int) -> float:
        return self.executions.fresh_return(self.plan(candidate))

    def credit(self, chosen: int) -> Floats:
        """What the chosen plan has in terminal value over each candidate."""
        return np.asarray(np.maximum(difference(self.values[chosen], self.values), 0.0))

    def margins(self, chosen: int, rival: int | None) -> Margins:
        if rival is None:
            return Margins()
        ahead = float(self.values[chosen] - self.values[rival])
        return Margins(
            self.prediction(chosen) - self.prediction(rival) + ahead,
            self.execution(rival) - self.execution(chosen) - max(ahead, 0.0),
        )

    def best_of(self, candidates: Array, chosen: int, less: Floats | None = None) -> int | None:
        """By its return `less` its entry there, or less the credit, if that beats the chosen plan's."""
        net = difference(self.returns, self.credit(chosen) if less is None else less)[candidates]
        return int(candidates[np.nanargmax(net)]) if np.any(net > self.returns[chosen]) else None

    def best_refused(self, candidates: Array, chosen: int) -> int | None:
        """Among those that the model scores no higher."""
        scores = self.scores[candidates]
        return self.best_of(candidates[np.isfinite(scores) & (scores <= self.scores[chosen])], chosen)
