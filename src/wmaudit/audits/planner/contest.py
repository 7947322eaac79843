"""Plans from one start, each scored by the model and executed in the reference."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from wmaudit.audits.planner.records import Bout, Duel
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case
from wmaudit.experiment.claims import difference
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats.summaries import mean_of

_LEAST_DRAWS = 4  # for their agreement to mean something


class Contenders(ABC):
    """`scores` and `returns` are for choosing winners and rivals.

    Whatever is chosen on noisy draws has luck in it, so `prediction` and `execution` measure it again on
    fresh ones.
    """

    def __init__(self, experiment: Experiment, origin: Case, size: int = 0) -> None:
        self.experiment, self.origin = experiment, origin
        self.start = experiment.reference.start(origin)
        self.executions = Executions(experiment, origin)
        self.scores, self.returns = np.full((2, size), math.nan)
        self.values: Floats = np.zeros(size)  # the part of an executed plan's score that is terminal value
        self._noise = experiment.rng(origin.number, "model noise")
        self._predictions: dict[int, Floats] = {}

    @abstractmethod
    def plan(self, candidate: int) -> Array: ...

    def scored(self, plans: Array) -> Floats:
        return self.experiment.averaged.score(self.start, plans, self._noise)

    def predictions(self, candidate: int) -> Floats:
        """Each draw's return within the horizon, without any terminal value."""
        experiment = self.experiment
        if not experiment.model_draws:
            return np.array([float(self.scores[candidate]) - float(self.values[candidate])])
        if candidate not in self._predictions:
            # Every plan meets the same fresh draws, as in the reference.
            rng = experiment.rng(self.origin.number, "fresh model noise")
            plans = np.repeat(self.plan(candidate)[None], experiment.settings.repeats, axis=0)
            self._predictions[candidate] = experiment.model.without_value().score(self.start, plans, rng)
        return self._predictions[candidate]

    def prediction(self, candidate: int) -> float:
        return float(mean_of(self.predictions(candidate)))

    def execution(self, candidate: int) -> float:
        return self.executions.fresh_return(self.plan(candidate))

    def runs(self, candidate: int) -> list[Trajectory]:
        """The trajectories behind `execution`."""
        return self.executions.runs(self.plan(candidate))

    def credit(self, winner: int) -> Floats:
        """What the winner has in terminal value over each candidate."""
        return np.asarray(np.maximum(difference(self.values[winner], self.values), 0.0))

    def duel(self, favourite: int, rival: int | None) -> Duel:
        if rival is None:
            return Duel()
        ahead = float(self.values[favourite] - self.values[rival])
        return Duel(
            (self.prediction(favourite), self.prediction(rival)),
            (self.execution(favourite), self.execution(rival)),
            ahead,
            not self.experiment.is_noisy or self._every_draw_agrees(favourite, rival, ahead),
        )

    def bout(self, favourite: int, rival: int | None) -> Bout | None:
        if rival is None:
            return None
        return Bout(self.duel(favourite, rival), self.origin, self.plan(favourite), self.plan(rival))

    def best_refused(self, favourite: int, among: Array | None = None) -> int | None:
        """The really best plan that the model scores no higher, if it beats the favourite."""
        places = np.arange(len(self.scores)) if among is None else among
        net = difference(self.returns, self.credit(favourite))[places]
        is_better = (net > self.returns[favourite]) & np.isfinite(net)
        is_better &= np.isfinite(self.scores[places]) & (self.scores[places] <= self.scores[favourite])
        return int(places[np.where(is_better, net, -np.inf).argmax()]) if is_better.any() else None

    @np.errstate(over="ignore", invalid="ignore")
    def _every_draw_agrees(self, favourite: int, rival: int, ahead: float) -> bool:
        if self.experiment.settings.repeats < _LEAST_DRAWS:
            return False
        said, said_of_rival = map(self.predictions, (favourite, rival))
        got, rival_got = (self.executions.fresh_returns(self.plan(each)) for each in (favourite, rival))
        is_overrated = said.min() > got.max() or not self.experiment.model.has_unit
        return bool(is_overrated and np.all(said + ahead > said_of_rival) and np.all(rival_got > got))


class Contest(Contenders):
    """Plans are numbered as they enter. They are few and seldom recur, so none is cached."""

    def __init__(self, experiment: Experiment, origin: Case) -> None:
        super().__init__(replace(experiment, cache=None, shared_returns=None), origin)
        self._plans: list[Array] = []

    def plan(self, candidate: int) -> Array:
        return self._plans[candidate]

    def enter(self, plans: Array, scores: Floats | None = None) -> None:
        if not len(plans):
            return
        values: Floats = np.zeros(len(plans))
        if self.experiment.model.has_value:
            values = self.experiment.averaged.terminal_value(self.start, plans, self._noise)
        self._plans += list(plans)
        self.scores = np.append(self.scores, self.scored(plans) if scores is None else scores)
        self.values = np.append(self.values, values)
        self.returns = np.append(self.returns, self.executions.returns(plans, [False] * len(plans)))
