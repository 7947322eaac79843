"""One case: its pool is scored once, and each distinct plan that matters is executed once."""

from __future__ import annotations

import math
from hashlib import blake2b
from itertools import chain, islice

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.planners.shooting import candidate_batches, takes_the_lead
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.records import PROBES
from wmaudit.simulators.reference import Trajectory

BASELINE = -1


class CaseSearch:
    """Candidates are numbered by their place in the pool; `BASELINE` indexes the last place of each array.

    `scores` and `returns` are for choosing winners and rivals. Whatever is chosen on noisy draws has luck
    in it, so `prediction` and `execution` measure it again on fresh ones.
    """

    def __init__(self, experiment: Experiment, case: int) -> None:
        self.experiment = experiment
        self.case = case
        self.seed = experiment.seed(case, "start")
        self.start = experiment.start(case)
        self.size = max(experiment.settings.budgets[-1], PROBES)
        self.scores = np.full(self.size + 1, math.nan)
        self.returns = np.full(self.size + 1, math.nan)
        self.was_executed = np.zeros(self.size + 1, dtype=bool)
        self.leaders: list[int] = []  # each candidate that beat all before it
        self.varied = False
        self.truncated_after: int | None = None
        self._choosing_noise = experiment.noise_seeds(case, "choosing noise")
        self._fresh_noise = experiment.noise_seeds(case, "fresh noise")
        self._plans: dict[int, Array] = {}
        self._return_of: dict[bytes, float] = {}
        self._drew: set[bytes] = set()
        self._first_runs: dict[bytes, Trajectory] = {}
        self._fresh_runs: dict[bytes, list[Trajectory]] = {}
        self._search()

    @property
    def distinct_executed(self) -> int:
        return len(self._return_of)

    def winner(self, budget: int) -> int | None:
        return max((leader for leader in self.leaders if leader < budget), default=None)

    def plan(self, candidate: int) -> Array:
        if candidate not in self._plans:  # drawing the pool again is cheaper than holding it
            pool = candidate_batches(
                self.experiment.space, candidate + 1, self.experiment.rng(self.case, "pool")
            )
            self._plans[candidate] = next(islice(chain.from_iterable(pool), candidate, None)).copy()
        return self._plans[candidate]

    def prediction(self, candidate: int) -> float:
        if not self.experiment.model_draws:
            return float(self.scores[candidate])
        # Every plan meets the same fresh draws, as in the reference.
        rng = self.experiment.rng(self.case, "fresh model noise")
        plans = np.repeat(self.plan(candidate)[None], self.experiment.settings.repeats, axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            return float(self.experiment.model.score(self.start, plans, rng).mean())

    def execution(self, candidate: int) -> float:
        if _key(self.plan(candidate)) not in self._drew:
            return float(self.returns[candidate])
        totals = self._totals(self.runs(candidate))
        self.varied |= bool(np.any(totals != self.returns[candidate]) and np.isfinite(totals).all())
        return _mean(totals)

    def runs(self, candidate: int) -> list[Trajectory]:
        """The trajectories behind `execution`."""
        plan = self.plan(candidate)
        key = _key(plan)
        if key in self._first_runs and key not in self._drew:
            return [self._first_runs[key]]
        if key not in self._fresh_runs:
            self._fresh_runs[key] = self._run(plan, self._fresh_noise)
        return self._fresh_runs[key]

    def _search(self) -> None:
        experiment = self.experiment
        model_rng = experiment.rng(self.case, "model noise")
        self.scores[BASELINE] = experiment.score(self.start, experiment.baseline[None], model_rng)[0]
        self._execute(BASELINE, experiment.baseline, keep=True)
        done = 0
        for plans in candidate_batches(experiment.space, self.size, experiment.rng(self.case, "pool")):
            places = np.arange(done, done + len(plans))
            self.scores[places] = experiment.score(self.start, plans, model_rng)
            leads = takes_the_lead(
                self.scores[places], self.scores[self.leaders[-1]] if self.leaders else -math.inf
            )
            self.leaders += places[leads].tolist()
            kept = leads | (places < PROBES)
            for row in np.flatnonzero(kept | experiment.settings.oracle):
                self._execute(done + int(row), plans[row], keep=bool(kept[row]))
            done += len(plans)

    def _execute(self, candidate: int, plan: Array, *, keep: bool) -> None:
        key = _key(plan)
        if key not in self._return_of:
            runs = self._run(plan, self._choosing_noise)
            self._return_of[key] = _mean(self._totals(runs))
            if runs[0].drew or not self.experiment.replays.runs:
                self._drew.add(key)
            if keep:
                self._first_runs[key] = runs[0]
        if keep:
            self._plans[candidate] = plan.copy()
        self.returns[candidate] = self._return_of[key]
        self.was_executed[candidate] = True

    def _run(self, plan: Array, noise_seeds: list[int]) -> list[Trajectory]:
        runs = []
        for noise in noise_seeds:
            runs.append(self.experiment.reference.run(self.seed, plan, {0: noise}))
            self.truncated_after = self.truncated_after or runs[-1].truncated_after
            if not runs[-1].drew and self.experiment.replays.runs:
                break
        return runs

    def _totals(self, runs: list[Trajectory]) -> Floats:
        return np.array([run.total(self.experiment.settings.discount) for run in runs])


def _key(plan: Array) -> bytes:
    return blake2b(plan.tobytes(), digest_size=16).digest()


def _mean(totals: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return float(totals.mean()) if len(totals) > 1 else float(totals[0])
