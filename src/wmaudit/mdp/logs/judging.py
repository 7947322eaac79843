"""The policies of a log audit: how each is planned, its bounds, and the one that is recommended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from wmaudit.core.seeds import generator
from wmaudit.mdp.logs.log import Counts
from wmaudit.mdp.logs.problem import Problem
from wmaudit.mdp.logs.replay import SPLITS, Replay, drifts, logged_returns
from wmaudit.mdp.logs.robust import Bounds, Robust, confidence_sets, exactly
from wmaudit.mdp.model import Floats, Mask, Range, ending_at
from wmaudit.mdp.process import Process, distances
from wmaudit.mdp.solving import Evaluation, Optimum, maximise

# These decide which policies are proposed. The bounds hold for any policy, so no guarantee rests on them.
FOLDS = 3
THRESHOLDS = (1.0, 0.5, 0.25, 0.125, 0.0625)
PENALTIES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
HELD_OUT_PENALTIES = (0.5, 2.0, 8.0, 32.0)
_SAME_SCORE = 1e-9  # of a value: equal policies differ by the rounding of their solves

_SAME_CHOICE = 1e-6  # in a probability, which a file may give to six digits
_SAME_BOUND = 1e-6  # of the range of values, so that where the sweeps stopped does not choose the policy


@dataclass(frozen=True, eq=False)
class Planner:
    """It plans in a model, and knows how much data stands behind each of its rows."""

    model: Process
    allowed: Mask
    visits: Floats
    misfit: Floats | float  # the distance from the model's rows to the log's frequencies
    floor: float

    @staticmethod
    def fitted_to(counts: Counts, problem: Problem) -> "Planner":
        model = counts.fitted(problem.start, problem.settings.discount)
        return Planner(model, counts.allowed, counts.visits, 0.0, problem.value_range[0])

    @cached_property
    def naive(self) -> Optimum:
        return maximise(self.model, self.model.rewards, allowed=self.allowed)

    @cached_property
    def uncertainty(self) -> Floats:
        return np.where(self.visits > 0, np.minimum(self.misfit + np.maximum(self.visits, 1) ** -0.5, 1), 1.0)

    @cached_property
    def noise(self) -> float:
        """Gives the typical standard deviation of the next state's value, or else of the mean rewards."""
        model, values = self.model, self.naive.values
        variance = model.transitions @ values**2 - (model.transitions @ values) ** 2
        weights = self.visits.ravel() / max(self.visits.sum(), 1)
        rewards = model.rewards.ravel() - weights @ model.rewards.ravel()
        return float(np.sqrt(max(weights @ variance, weights @ rewards**2)))

    def morel(self, threshold: float) -> Floats:
        """Plans as if a pair whose uncertainty reaches the threshold halted, at the lowest return."""
        known = self.uncertainty < threshold
        return self._plan(ending_at(self.model, ~known), np.where(known, self.model.rewards, self.floor))

    def mopo(self, penalty: float) -> Floats:
        return self._plan(self.model, self.model.rewards - penalty * self.noise * self.uncertainty)

    def shortened(self, discount: float) -> Floats:
        if discount >= self.model.discount:
            return self.naive.policy
        return self._plan(
            replace(self.model, discount=discount, duration=1 / (1 - discount)), self.model.rewards
        )

    def count_penalised(self, penalty: float) -> Floats:
        """Plans with MOPO's penalty less the state's smallest, so that it never pays to end early."""
        excess = self.uncertainty - self.uncertainty.min(axis=1, keepdims=True)
        return self._plan(self.model, self.model.rewards - penalty * self.noise * excess)

    def _plan(self, model: Process, rewards: Floats) -> Floats:
        return maximise(model, rewards, allowed=self.allowed, first=self.naive.policy).policy


def main_planner(problem: Problem) -> Planner:
    if problem.model is None:
        return Planner.fitted_to(problem.counts, problem)
    model, known = problem.model.process, problem.model.known & problem.available
    allowed = np.where(known.any(axis=1, keepdims=True), known, problem.counts.allowed)
    return Planner(
        model, allowed, problem.counts.visits, distances(model, problem.fitted), problem.value_range[0]
    )


def planning_discounts(discount: float) -> list[float]:
    """Lists discounts from the task's own down to 0, about halving the horizon each time."""
    shorter = (0.999, 0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.0)
    return [discount, *(value for value in shorter if value < discount)]


class Validation:
    """It judges a setting by its policy's value in a model fitted to rows that it was not planned on."""

    def __init__(self, problem: Problem, planner: Planner) -> None:
        start, discount, floor = problem.start, problem.settings.discount, problem.value_range[0]
        if problem.model is not None:  # the user's model cannot be refitted, so the whole log judges it
            self._folds = [(planner, problem.counts.fitted(start, discount, floor))]
            return
        rng = generator(problem.settings.seed, 0, "folds")
        fold = rng.integers(FOLDS, size=problem.log.rows, dtype=np.int8)
        parts = [Counts.of(problem.log, problem.available, fold == number) for number in range(FOLDS)]
        self._folds = [
            (Planner.fitted_to(problem.counts.without(part), problem), part.fitted(start, discount, floor))
            for part in parts
        ]

    def scores(self, plan: Callable[[Planner, float], Floats], settings: Sequence[float]) -> list[float]:
        values = [
            [Evaluation(judge, plan(planner, setting)).value for planner, judge in self._folds]
            for setting in settings
        ]
        return list(map(float, np.mean(values, axis=1)))


def best_setting(settings: Sequence[float], scores: Sequence[float]) -> float:
    """Picks the setting with the best score. Ties go to the first, which is the mildest."""
    enough = max(scores) - _SAME_SCORE * max(map(abs, scores))
    return next(setting for setting, score in zip(settings, scores, strict=True) if score >= enough)


Role = Literal["planned", "given", "incumbent", "logging"]


@dataclass(eq=False)
class Candidate:
    name: str
    role: Role
    policy: Floats  # for the logging policy, the log's frequencies
    robust: Bounds
    lower: float
    upper: float
    setting: dict[str, float] = field(default_factory=dict)
    method: str = "robust"  # or "replay" or "episodes", where one of those narrowed the bounds

    def narrow(self, interval: Range, method: str) -> bool:
        """Intersects the bounds with an interval. If they are disjoint, it only returns false."""
        lower, upper = max(self.lower, interval[0]), min(self.upper, interval[1])
        if lower > upper:
            return False
        if upper - lower < self.upper - self.lower:
            self.lower, self.upper, self.method = lower, upper, method
        return True


class Judgement:
    """It bounds every candidate. All bounds hold together, so any choice among them keeps its guarantee."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.robust = problem, Robust(problem, confidence_sets(problem))
        self.planner = main_planner(problem)
        # "order": outcomes drift along the log. "logger": no one policy logged it. "conflict": bounds cross.
        self.doubts: set[str] = set()
        self._statewise: dict[tuple[Bounds, Bounds], float] = {}
        self._bounds: dict[bytes, Bounds] = {}

        self.logger = self._logging_policy()
        given = problem.policies or {}
        self.given = [self._candidate(name, "given", policy) for name, policy in given.items()]
        self.incumbent = self.logger
        if problem.incumbent is not None:
            self.incumbent = self._candidate("incumbent", "incumbent", problem.incumbent)
        self.planned, self.discount_scores = self._planned()
        if problem.log.first is not None:
            self._replay()
        if problem.incumbent is not None:
            self.planned += self._cautious()
        self.recommended = max([*self.planned, *self.given], key=self._merit)

    @property
    def candidates(self) -> list[Candidate]:
        return list(dict.fromkeys([*self.planned, *self.given, self.incumbent, self.logger]))

    def gain(self, policy: Candidate, other: Candidate) -> Range:
        """Bounds J(policy) - J(other)."""
        return self._least_gain(policy, other), -self._least_gain(other, policy)

    def is_incumbent(self, policy: Floats) -> bool:
        """Says whether a policy acts like the incumbent in every logged state that it is seen to reach."""
        seen = self.problem.fitted.reached_by(policy) & self.problem.counts.visits.any(axis=1)
        return bool(np.abs(policy - self.incumbent.policy)[seen].max(initial=0) < _SAME_CHOICE)

    def _merit(self, candidate: Candidate) -> tuple[bool, float]:
        """Ranks by the least gain. Bounds within millionths of the range tie, and go to the earlier one."""
        (floor, ceiling), gain = self.problem.value_range, self._least_gain(candidate, self.incumbent)
        handicap = _SAME_BOUND * (ceiling - floor) * self.candidates.index(candidate)
        return gain >= -self.problem.settings.tolerance, gain - handicap

    def _least_gain(self, policy: Candidate, other: Candidate) -> float:
        apart = policy.lower - other.upper
        if "logger" in self.doubts and self.logger in (policy, other):
            return apart
        if policy.robust is other.robust:
            return 0.0
        if (key := (policy.robust, other.robust)) not in self._statewise:
            self._statewise[key] = self.robust.least_gain(*key)
        return max(apart, self._statewise[key])

    def _candidate(self, name: str, role: Role, policy: Floats, **setting: float) -> Candidate:
        choices = exactly(policy)
        if (key := choices.targets.tobytes() + choices.mass.tobytes()) not in self._bounds:
            self._bounds[key] = self.robust.bounds(choices)
        return Candidate(name, role, policy, self._bounds[key], *self._bounds[key].interval, setting)

    def _logging_policy(self) -> Candidate:
        problem, bounds = self.problem, self.robust.bounds(self.robust.sets.logging_policy)
        logger = Candidate("logging", "logging", problem.counts.logging_policy, bounds, *bounds.interval)
        if problem.log.first is None or problem.given_start is not None:
            return logger
        lower, upper = logged_returns(problem, bounds)
        cloned = np.clip(Evaluation(problem.fitted, logger.policy).value, *bounds.interval)
        if not (lower <= cloned <= upper and logger.narrow((lower, upper), "episodes")):
            # The episodes' mean return and the value of their action frequencies are then two things.
            logger.lower, logger.upper = min(lower, logger.lower), max(upper, logger.upper)
            self.doubts.add("logger")
        return logger

    def _planned(self) -> tuple[list[Candidate], dict[float, float]]:
        planner, validation = self.planner, Validation(self.problem, self.planner)
        discounts = planning_discounts(self.problem.settings.discount)
        scores = validation.scores(Planner.shortened, discounts)
        discount = best_setting(discounts, scores)
        penalty, threshold = (
            best_setting(settings, validation.scores(plan, settings))
            for plan, settings in ((Planner.mopo, PENALTIES), (Planner.morel, THRESHOLDS))
        )
        penalised = planner.mopo(penalty)
        return [
            self._candidate("robust", "planned", self.robust.best_policy(penalised)),
            self._candidate("mopo", "planned", penalised, penalty=penalty * planner.noise),
            self._candidate("morel", "planned", planner.morel(threshold), threshold=threshold),
            self._candidate("short-horizon", "planned", planner.shortened(discount), discount=discount),
            self._candidate("naive", "planned", planner.naive.policy),
        ], dict(zip(discounts, scores, strict=True))

    def _replay(self) -> None:
        """Plans on the start of the log and replays the rest. Policies close to that one share its bounds."""
        problem = self.problem
        if drifts(problem):
            self.doubts.add("order")
            return
        outside = [candidate for candidate in self.candidates if candidate.role in ("given", "incumbent")]
        outside = outside if problem.settings.independent else []
        replay, alpha = Replay(problem), problem.settings.alpha("replay") / (2 if outside else 1)
        for given in outside:
            self._narrow(given, replay.interval(given.policy, given.robust, 0, alpha / len(outside)))
        if not (splits := [rows for rows in SPLITS if 2 * rows <= problem.log.rows]):
            return
        early = Planner.fitted_to(Counts.of(problem.log, problem.available, slice(splits[-1])), problem)
        alpha /= len(SPLITS) * len(HELD_OUT_PENALTIES)
        tried: dict[Bounds, Candidate] = {}
        for penalty in HELD_OUT_PENALTIES:
            plan = self._candidate("held-out", "planned", early.count_penalised(penalty), rows=splits[-1])
            if tried.setdefault(plan.robust, plan) is plan:
                self._narrow(plan, replay.interval(plan.policy, plan.robust, splits[-1], alpha))
        held_out = max(tried.values(), key=lambda candidate: candidate.lower)
        for candidate in self.candidates if held_out.method == "replay" else ():
            if candidate is not self.logger:
                least, most = self.gain(candidate, held_out)
                self._narrow(candidate, (held_out.lower + least, held_out.upper + most))
        self.planned.append(held_out)

    def _narrow(self, candidate: Candidate, interval: Range) -> None:
        if not candidate.narrow(interval, "replay"):
            self.doubts.add("conflict")

    def _cautious(self) -> list[Candidate]:
        """Changes the incumbent only in the states where another action is certainly better."""
        held, shape = self.incumbent.policy, self.problem.log.shape
        low = self.incumbent.robust.below.pairs.reshape(shape)
        high = -self.incumbent.robust.above.pairs.reshape(shape)
        gains = (1 - held) * low - ((held * high).sum(axis=1, keepdims=True) - held * high)
        gains = np.where(self.problem.counts.visits > 0, gains, 0.0)
        changed = np.equal.outer(gains.argmax(axis=1), np.arange(shape[1])).astype(float)
        policy = np.where(gains.max(axis=1, keepdims=True) > 0, changed, held)
        return [] if self.is_incumbent(policy) else [self._candidate("cautious", "planned", policy)]
