"""The small experiment behind the convention checks. It is the same whatever the audit's size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from zlib import crc32

import numpy as np

from wmaudit.checks.forcing import Forced, force
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.checks import Gap
from wmaudit.core.observations import Observation
from wmaudit.core.returns import reached, total_return
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.randomness import differ
from wmaudit.experiment.rounds import CHECKED_CASES
from wmaudit.models.dynamics import waiting
from wmaudit.planners.base import Objective
from wmaudit.planners.shooting import Shooting
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

LAGS = 5  # a row's own action, and those before it
_ROWS = 1000  # transitions kept for the wiring search, each of whose calls steps them all
_MOST_NUMBERS = 2**23  # of those transitions' observations, which bounds memory
_ROWS_OF_A_GRID = 8 * _ROWS  # a cell of a slippery grid tells little, and costs little
_LEAST_ROWS = 40  # however large an observation is: twice what the wiring search needs
_OF_THE_SPREAD = 0.1  # a gap this small beside the good plans' spread reorders few of them

CASES = CHECKED_CASES
# The plans of a case. Actions held for a few steps show a lag whatever actions cost; a constant action
# drives even a weak model to its end; and a searched plan goes where the model is most wrong.
_KINDS = np.repeat(["random", "held", "constant", "searched"], [14, 3, 2, 1])
_HOLD = 3  # steps, so that a held action outlasts a lag of one on either side
_SEARCH_BUDGET = 256  # plans, of which the best is well past the random ones
_REPEATS_OF_STEPS = 8  # few, since each step of each is compared
_REPEATS_OF_RETURNS = 32  # a plan scorer shows only noisy totals, and needs more

Track = Callable[[range], Iterable[int]]  # shows progress


def most_rows(example: Observation, is_random: bool) -> int:
    if is_random and observations.size(example) == 1:
        return _ROWS_OF_A_GRID
    return max(min(_ROWS, _MOST_NUMBERS // max(observations.size(example), 1)), _LEAST_ROWS)


def sample_of(
    start: Start,
    runs: Sequence[Trajectory],
    plans: Array,
    numbers: Array,
    most: int,
    *,
    rng: np.random.Generator,
) -> Transitions:
    """Samples transitions from runs that share a start. `numbers` tells them from other runs.

    Their actions are [row, steps ago, ...].
    """
    run, step = np.nonzero(np.arange(plans.shape[1]) < [[path.steps] for path in runs])
    kept = rng.permutation(len(run))
    # Endings are rare, and a model may do something special there.
    is_ending = np.array([path.terminated.any() for path in runs])[run] & np.append(np.diff(run) > 0, True)
    kept = np.roll(kept, -int(is_ending[kept].argmax()) * (not is_ending[kept[:most]].any()))[:most]
    run, step = run[kept], step[kept]
    earlier = waiting(start, np.asarray(plans[0, 0]), LAGS - 1)
    actions = np.concatenate([np.array([earlier] * len(plans)), plans], axis=1)
    before, after = (
        observations.stack(
            [runs[row].observations[t + ahead] for row, t in zip(run.tolist(), step.tolist(), strict=True)]
        )
        for ahead in (0, 1)
    )
    rewards = np.array([path.rewards[: plans.shape[1]] for path in runs])[run, step]
    ended = np.array([path.terminated[: plans.shape[1]] for path in runs])[run, step]
    recent = actions[run[:, None], step[:, None] + np.arange(LAGS)[::-1]]
    return Transitions(before, recent, after, rewards, ended, numbers[run])


def joined(samples: Sequence[Transitions]) -> Transitions:
    """Joins the samples, without the rows where the reference blew up."""
    whole = Transitions.joined(samples)
    return whole.taken(observations.finite_rows(whole))


@dataclass(frozen=True)
class Trials:
    """Arrays are [case, plan, repeat, step], as far as they go."""

    experiment: Experiment
    plans: Array  # [case, plan, step, ...]
    rewards: Floats  # the reference's
    terminated: Flags
    scores: Floats  # the model's, rolled out by itself
    forced: Forced | None  # its runs are in the order case, plan, repeat
    drew: bool  # the reference drew random numbers, even if too rarely for any outcome to differ
    states_vary: bool  # in the reference, between repeats
    states_respond: bool  # to the plan
    # For a step model: a sample of the real steps; and, if they are random, first steps that recur.
    transitions: Transitions | None
    openings: Transitions | None

    @property
    def alive(self) -> Flags:
        return reached(self.terminated)

    @property
    def executed(self) -> Floats:
        return self.total(self.rewards)

    @property
    def tolerance(self) -> float:
        """Returns the gap that a check lets pass: by default a tenth of the good plans' spread."""
        returns = np.sort(self.executed.mean(axis=-1), axis=1)
        groups = (returns[:, returns.shape[1] * 3 // 4 :], returns)
        spreads = (summaries.rms([summaries.deviation(row) for row in group]) for group in groups)
        given = self.experiment.criteria.tolerance
        return (
            _OF_THE_SPREAD * next((spread for spread in spreads if spread > 0), 0.0)
            if given is None
            else given
        )

    def total(self, rewards: Floats) -> Floats:
        """Returns the returns if the real trajectories had paid these rewards."""
        return total_return(rewards, self.terminated, self.experiment.search.discount)

    def run(self, case: int, plan: Array, repeat: int, until: int, branch: dict[int, int]) -> Trajectory:
        """Runs a trial again up to a step, with the noise that `branch` gives from its steps on."""
        noise = _noise_seed(self.experiment, case, plan, repeat)
        return self.experiment.reference.run(self.experiment.case(case), plan[:until], {0: noise} | branch)

    def gap(self, allowed: Floats) -> Gap:
        """Measures the gap before and after `allowed`, the real returns under the model's convention."""
        searched = of_kind("searched")
        return Gap(
            before=typical((self.scores - self.executed)[:, ~searched]),
            after=typical((self.scores - allowed)[:, ~searched]),
            after_search=typical((self.scores - allowed)[:, searched]),
        )


def of_kind(*kinds: str) -> Flags:
    return np.isin(_KINDS, kinds)


def typical(gaps: Floats) -> float:
    """Returns the root mean square over plans of the mean over repeats, less the repeats' own noise."""
    means, repeats = gaps.mean(axis=-1), gaps.shape[-1]
    if repeats == 1:
        return summaries.rms(means)
    noise = summaries.mean(gaps.var(axis=-1, ddof=1)) / repeats
    return max(math.sqrt(max(summaries.mean(means**2) - noise, 0.0)), abs(summaries.mean(means)))


def run_trials(experiment: Experiment, track: Track, briefly: bool) -> Trials:
    model = experiment.step_model
    repeats = _REPEATS_OF_STEPS if model or briefly else _REPEATS_OF_RETURNS
    repeats = repeats if experiment.is_noisy else 1
    shape = (CASES, len(_KINDS), repeats, experiment.search.horizon)
    rewards, terminated, scores = np.zeros(shape), np.zeros(shape, dtype=bool), np.zeros(shape[:-1])
    plans, forced, samples, openings = [], [], [], []
    drew = states_vary = states_respond = False
    for case in track(range(CASES)):
        rng = experiment.rng(case, "convention model noise")
        start = experiment.start(case)
        plans.append(_plans(experiment, case, start, rng))
        runs = []
        for plan in plans[-1]:
            first = run_plan(experiment, case, plan, 0)
            again = first.drew or not experiment.replays.runs
            drew |= again
            runs += [
                run_plan(experiment, case, plan, repeat) if again and repeat else first
                for repeat in range(repeats)
            ]
        rewards[case].flat = np.array([run.rewards for run in runs])
        terminated[case].flat = np.array([run.terminated for run in runs])
        each_run = np.repeat(plans[-1], repeats, axis=0)
        scores[case].flat = experiment.model.score(start, each_run, rng)
        if model:
            forced.append(force(experiment, model, runs, each_run, rng))
            sample = partial(sample_of, start, runs, rng=experiment.rng(case, "transitions"))
            numbers = np.arange(len(runs)) + case * len(runs)
            most = most_rows(start.observation, experiment.reference_varies)
            samples.append(sample(each_run, numbers, most // CASES))
            if experiment.reference_varies:
                openings.append(sample(each_run[:, :1], numbers, most // CASES))
            states = [experiment.features.of(observations.stack(run.observations)) for run in runs]
            first_repeats = [states[index - index % repeats] for index in range(len(runs))]
            states_vary = states_vary or any(map(_paths_differ, states, first_repeats))
            states_respond = states_respond or any(_paths_differ(states[0], path) for path in first_repeats)
    stepped = Forced.joined(forced) if forced else None
    sampled = [joined(sample) if sample else None for sample in (samples, openings)]
    facts = drew, states_vary, states_respond
    return Trials(experiment, np.array(plans), rewards, terminated, scores, stepped, *facts, *sampled)


def _paths_differ(a: Floats, b: Floats) -> bool:
    """Compares two paths while both last: one that merely ends sooner has the same states."""
    return differ(a[: len(b)], b[: len(a)], axis=0)


def _plans(experiment: Experiment, case: int, start: Start, rng: np.random.Generator) -> Array:
    # Inside the declared box, so that leaving it is blamed on the bounds alone.
    space = experiment.space.within(experiment.declared)
    plan_rng = experiment.rng(case, "convention plans")
    plans = space.sample(plan_rng, len(_KINDS))
    steps = np.arange(space.horizon)
    plans[of_kind("held")] = plans[of_kind("held")][:, steps - steps % _HOLD]
    plans[of_kind("constant")] = plans[of_kind("constant")][:, :1]
    if space.horizon > 2:
        # What the last action costs is then the same for all, and cannot hide a lag in the totals.
        plans[:, -1] = plans[0, -1]
    objective = Objective(Shooting(), space, [start], partial(experiment.model.score_each, [start], rng=rng))
    plans[-1:] = objective.search(_SEARCH_BUDGET, [plan_rng], plans[-1:])
    return plans


def run_plan(experiment: Experiment, case: int, plan: Array, repeat: int) -> Trajectory:
    noise = _noise_seed(experiment, case, plan, repeat)
    return experiment.reference.run(experiment.case(case), plan, {0: noise})


def _noise_seed(experiment: Experiment, case: int, plan: Array, repeat: int) -> int:
    # Each plan has its own noise, so that no stroke of luck is counted many times.
    return experiment.seed(case, f"convention noise {repeat} {crc32(plan.tobytes())}")


@dataclass(frozen=True)
class Draws:
    """Arrays are [point, draw, ...]."""

    states: Floats
    rewards: Floats
    terminated: Floats


def branch(trials: Trials, points: Array, draws: int) -> tuple[Draws, Draws]:
    """Returns the reference's draws and the model's at each point, a row of (case, plan, repeat, step)."""
    experiment = trials.experiment
    model, features = experiment.step_model, experiment.features
    assert model is not None
    origins, actions, ends, rewards, terminated = [], [], [], [], []
    for number, (case, plan, repeat, t) in enumerate(points.tolist()):
        whole = trials.plans[case, plan]
        for draw in range(draws):
            fresh = experiment.seed(case, f"branch {number} {draw}")
            run = trials.run(case, whole, repeat, until=t + 1, branch={t: fresh})
            # A reference that does not replay reaches its own state each time; the model follows it there.
            last = run.steps - 1
            origins.append(run.observations[last])
            actions.append(whole[last])
            ends.append(run.observations[-1])
            rewards.append(run.rewards[last])
            terminated.append(run.terminated[last])
    step = model.step(observations.stack(origins), np.array(actions), experiment.rng(0, "branch model noise"))

    def grouped(states: Floats, rewards: Array, terminated: Array) -> Draws:
        shape = (len(points), draws)
        return Draws(
            states.reshape(*shape, -1), rewards.reshape(shape), terminated.reshape(shape).astype(float)
        )

    return (
        grouped(features.of(observations.stack(ends)), np.array(rewards), np.array(terminated)),
        grouped(features.of(step.observations), step.rewards, step.terminated),
    )
