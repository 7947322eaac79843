"""What an agent promised at each decision, against what then happened.

Both kinds of agent give the same signals, as means over an episode's decisions:

- `promised` and `realised`, within the horizon; `promised_to_end` and `realised_to_end`, with the value.
- `error`: the model's own, on the steps that were taken. Replanning has no part in it.
- `plan_error` and `baseline_error`: on a few chosen plans and on the baseline, each run on a branch.
- `opening_error`: of the first decision's value, whose weight cannot depend on how long the episode lasts.
- `agreement`: the rank correlation of the value with the return that followed, in an episode that ended.
- `value` and `rest`: the first plan's terminal value, and what the episode earned after that plan.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from wmaudit.agents.black_box import Chosen
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.observations import Features
from wmaudit.core.returns import earnings
from wmaudit.experiment import onsets
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import TRACED_CASES
from wmaudit.judge.claims import SINGLE_PRECISION
from wmaudit.judge.outcomes import difference
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Scorer
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

BRANCHES = 4  # decisions of an episode whose plans are run to their end, in the first cases
MOST_FEATURES = 400  # more are a picture, whose single numbers tell nothing
_SEEN_STEPS, _SEEN_FEATURES, _NEAR = 120, 8, 10
_MOST_WAITING = 256
_NEGLIGIBLE = 0.01  # the weight, in a value, of what lies past the time limit
_FORKED_STEPS = 400  # an episode has as many forks as it fits into these
_MOST_FORKS = 8

Signals = dict[str, float]
Trace = dict[str, Array]


def error_of(said: float, got: float) -> float:
    """Return the model's error, or 0 if single precision accounts for it."""
    return 0.0 if abs(said - got) <= SINGLE_PRECISION * min(abs(said), abs(got)) else said - got


@dataclass(frozen=True, slots=True)
class _Planned:
    step: int
    plan: Array
    promised: float  # within the horizon, on fresh draws: the score that won holds luck
    taken: float  # the same, for the steps that are taken before the next plan
    value: float  # of what follows, discounted
    of_baseline: float  # what the baseline plan was promised from there
    rewards: Floats | None  # discounted, for each step
    ends: float
    steps: Floats | None  # [step, column] of those that are taken: whether it has ended, and the features


class Ledger:
    """The plans of episodes that advance together, of which `every` steps are taken."""

    def __init__(
        self,
        experiment: Experiment,
        size: int,
        horizon: int,
        every: int,
        *,
        branches: bool,
        traces: bool = False,
    ) -> None:
        """With `branches`, some plans are run to their end. With `traces`, the predicted states are kept."""
        self._experiment, self._horizon, self._every = experiment, horizon, every
        self._traces = traces
        self._observes = traces and 0 < len(experiment.features.names) <= MOST_FEATURES
        self._branches = branches and experiment.replays.runs and experiment.model.has_unit
        self._decisions: list[list[_Planned]] = [[] for _ in range(size)]
        self._waiting: list[tuple[int, int, Start, Array]] = []  # (episode, step, start, plan)

    def watch(self, t: int, starts: dict[int, Start], plans: Array) -> None:
        """Plans wait until there are enough of them to fill a batch of the model's."""
        model = self._experiment.model
        if self._waiting and self._waiting[0][-1].shape != plans.shape[1:]:
            self._foresee()
        self._waiting += [
            (row, t, start.frozen(), plan) for (row, start), plan in zip(starts.items(), plans, strict=True)
        ]
        if not model.batches_starts or len(self._waiting) >= min(model.batch_plans // 2, _MOST_WAITING):
            self._foresee()

    def opening(self, row: int) -> float:
        """Return what the first plan was promised."""
        if self._waiting:
            self._foresee()
        return self._decisions[row][0].promised

    @np.errstate(over="ignore", invalid="ignore")
    def settled(self, row: int, run: Trajectory, history: Start) -> tuple[Signals, Trace]:
        self.opening(row)
        experiment, decisions = self._experiment, self._decisions[row]
        horizon, discount = self._horizon, experiment.search.discount
        limit, ended = run.truncated_after or len(run.rewards), bool(run.terminated.any())
        weights = discount ** np.arange(len(run.rewards))
        paid = [
            run.rewards[plan.step :][:horizon] * weights[: len(run.rewards) - plan.step][:horizon]
            for plan in decisions
        ]
        at, promised, values = np.array([(plan.step, plan.promised, plan.value) for plan in decisions]).T
        at, realised = at.astype(int), np.array([rewards.sum() for rewards in paid])
        to_end = _to_go(run.rewards, discount)[at]
        # The time limit alone says which decisions count. Going by what happened would bias the rest.
        whole = at + horizon <= limit
        lasting = whole & (ended | (discount ** (limit - at) <= _NEGLIGIBLE)) & experiment.model.has_value
        said = np.array([self._taken(plan, limit) for plan in decisions])
        got = np.array([rewards[: self._every].sum() for rewards in paid])
        gaps = np.where(whole, difference(promised, realised), np.nan)
        signals = {
            "promised": _mean(promised[whole]),
            "realised": _mean(realised[whole]),
            "error": error_of(float(said @ weights[at]), float(got @ weights[at])),
            **self._on_branches(decisions[: whole.sum()], gaps[whole], history),
            "foresaw_end": decisions[-1].ends,
        }
        if experiment.model.has_value:
            signals |= _of_value(promised + values, to_end, lasting, ended)
            signals |= {"value": values[0], "rest": to_end[0] - realised[0]}
        trace = {"decided_at": at[whole], "promised": promised[whole], "realised": realised[whole]}
        trace |= self._course(decisions, paid, run) if self._traces else {}
        if (place := _first_large(gaps)) is None:
            return signals, trace
        # With no onset, it is the first step of that plan to fall short by half as much as its worst.
        plan, within = decisions[place], 0
        if plan.rewards is not None:
            within = max((_first_large(difference(plan.rewards, paid[place])) or 0) - 1, 0)
        step = int(trace["onset"][0]) if "onset" in trace else plan.step + within
        parting, state = _parting(experiment, run, plan.step, step, gaps[place])
        return signals | parting, trace | state

    def _course(self, decisions: Sequence[_Planned], paid: Sequence[Floats], run: Trajectory) -> Trace:
        """Trace the states that the plans predicted for the steps taken, and where that goes wrong."""
        experiment, said, got = self._experiment, [], []
        at = np.array([plan.step for plan in decisions])
        for plan, rewards, taken in zip(decisions, paid, np.diff(at, append=run.steps), strict=True):
            if plan.steps is None or plan.rewards is None:
                return {}
            said.append(np.column_stack([plan.rewards[:taken], plan.steps[:taken]]))
            got.append(rewards[:taken])
        columns = np.concatenate(said)
        seen: Floats = np.zeros((run.steps + 1, 0))
        if shows_states := columns.shape[1] > 2:
            seen = experiment.features.of(observations.stack(run.observations[: run.steps + 1]))
        real = onsets.Steps(seen[1:], np.concatenate(got), run.terminated[: run.steps])
        predicted = onsets.Steps(columns[:, 2:], columns[:, 0], columns[:, 1] > 0)
        is_noisy = experiment.model_draws or experiment.reference_varies or bool(run.drew)
        trace = onsets.find(real, predicted, seen[0], at, experiment.features, is_noisy=is_noisy)
        return trace | (
            {"foreseen": np.vstack([seen[0], predicted.states]), "replanned_at": at} if shows_states else {}
        )

    def _taken(self, plan: _Planned, limit: int) -> float:
        return (
            plan.taken
            if plan.rewards is None
            else float(plan.rewards[: min(self._every, limit - plan.step)].sum())
        )

    def _foresee(self) -> None:
        experiment, (rows, steps, starts, plans) = self._experiment, zip(*self._waiting, strict=True)
        baseline = experiment.baseline[: len(plans[0])]
        asked = np.array([[plan, baseline] if self._branches else [plan] for plan in plans])
        rng = experiment.rng(starts[0].origin.number, f"fresh model noise {steps[0]}")
        features = experiment.features if self._observes else None
        draws, courses = zip(
            *(
                foreseen(experiment.model, starts, asked, rng, features, self._every)
                for _ in range(experiment.draws)
            ),
            strict=True,
        )
        # The median, as one of the values: a feature may be a label.
        members = np.sort(np.concatenate(courses), axis=0)
        typical = members[len(members) // 2] if len(members) else [None] * len(plans)
        *shown, values, ends = np.moveaxis(summaries.mean_of(draws), -1, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            totals, has_steps = np.sum(shown, axis=0), np.isfinite(ends).all()
        taken = totals if len(baseline) <= self._every else np.full_like(totals, math.nan)
        if not has_steps and len(baseline) > self._every and experiment.takes_shorter_plans:
            taken = experiment.model.without_value().score_each(starts, asked[:, :1, : self._every], rng)
        for place, (row, t, plan) in enumerate(zip(rows, steps, plans, strict=True)):
            rewards = np.array(shown)[:, place, 0] if has_steps else None
            promised, of_baseline = totals[place, [0, -1]].tolist()
            ending = float(np.round(ends[place, 0] + 1e-9))  # as half of the members do
            planned = _Planned(
                t,
                plan,
                promised,
                taken[place, 0],
                values[place, 0],
                of_baseline,
                rewards,
                ending,
                typical[place],
            )
            self._decisions[row].append(planned)
        self._waiting = []

    def _on_branches(self, decisions: Sequence[_Planned], gaps: Floats, history: Start) -> Signals:
        """Measure the model's mean error on the chosen plans and on the baseline plan, at a few decisions."""
        experiment, case, errors = self._experiment, history.case, []
        if not (self._branches and decisions and case.number < TRACED_CASES):
            return {}
        rng, before = experiment.rng(case.number, "branches"), len(history.origin.prefix)
        places, weights = _sampled(gaps, rng)
        for place in places:
            decision, noise = decisions[place], int(rng.integers(2**31))
            branch = replace(case, prefix=case.prefix[: before + decision.step])
            for plan, said in (decision.plan, decision.promised), (experiment.baseline, decision.of_baseline):
                got = experiment.reference.run(branch, plan, {0: noise}).total(experiment.search.discount)
                errors.append(error_of(said, got))
        of_plans, of_baseline = weights @ np.reshape(errors, (-1, 2))
        return {"plan_error": of_plans, "baseline_error": of_baseline, "branches": len(errors)}


def states_of(experiment: Experiment, run: Trajectory, trace: Trace) -> Trace:
    """Trace the real and predicted states that a page draws: a few features, at a sample of the steps.

    The onset's feature is among them, and so are the steps around it.
    """
    steps = np.linspace(0, run.steps, _SEEN_STEPS).astype(int)
    if "onset" in trace:
        first, until = int(trace["onset"][0]), int(trace["onset"][2])
        steps = np.append(steps, np.clip([*range(first - _NEAR, first + _NEAR), until], 0, run.steps))
    steps = np.unique(steps)
    places = list(dict.fromkeys([*onsets.feature_in(trace), *range(len(experiment.features.names))]))
    places = sorted(places[:_SEEN_FEATURES])
    seen = experiment.features.of(observations.stack([run.observations[step] for step in steps]))
    shown = {"seen": np.column_stack([steps, seen[:, places]]), "seen_features": np.array(places)}
    return shown | ({"foreseen": trace["foreseen"][steps][:, places]} if "foreseen" in trace else {})


def _sampled(gaps: Floats, rng: np.random.Generator) -> tuple[Array, Floats]:
    """Draw places, with weights that give the mean of all without bias. Half the chance is for odd gaps."""
    if (size := len(gaps)) <= BRANCHES:
        return np.arange(size), np.full(size, 1 / size)
    unusual = np.nan_to_num(np.abs(gaps - np.median(gaps)), posinf=0.0)
    unusual = unusual if 0 < unusual.sum() < math.inf else np.ones(size)
    chances = (1 / size + unusual / unusual.sum()) / 2
    marks = (np.arange(BRANCHES) + rng.random()) / BRANCHES
    places, times = np.unique(np.searchsorted(chances.cumsum()[:-1], marks), return_counts=True)
    return places, times / (BRANCHES * size * chances[places])


def of_decisions(
    experiment: Experiment, chosen: Sequence[Chosen], run: Trajectory, case: int
) -> tuple[Signals, Trace]:
    """Measure an agent of the user's, which shows only its values and the actions that it passed over."""
    values, discount = np.array([decision.value for decision in chosen]), experiment.outcome.discount
    signals, trace = _forks(experiment, chosen, case)
    if not (given := np.isfinite(values)).any():
        return signals, trace
    realised, counts = followed(run, values, discount)
    ended = bool(run.terminated.any())
    signals |= {"promised": _mean(values[counts]), "realised": _mean(realised[counts])}
    signals |= _of_value(values[given], realised[given], np.full(given.sum(), ended), ended)
    if counts[first := int(given.argmax())]:
        signals["opening_error"] = float(values[first] - realised[first])
    trace |= {"decided_at": np.flatnonzero(given), "promised": values[given], "realised": realised[given]}
    # Between one value and the next, which shows where an expectation collapses.
    with np.errstate(over="ignore", invalid="ignore"):
        drops = values - run.rewards[: run.steps] - discount * np.append(values[1:], 0.0 if ended else np.nan)
    if (step := _first_large(drops)) is None:
        return signals, trace
    parting, state = _parting(experiment, run, step, step, drops[step])
    return signals | parting, trace | state


@np.errstate(over="ignore", invalid="ignore")
def followed(run: Trajectory, values: Floats, discount: float) -> tuple[Floats, Flags]:
    """Give the return from each step on, and the steps on which the time limit has least effect.

    What the limit cuts off is filled in with the last value, which leaves an exact value unbiased.
    """
    rewards, limit = run.rewards[: run.steps].copy(), run.truncated_after or len(run.rewards)
    beyond = discount ** (limit - np.arange(run.steps))
    is_open = not run.terminated.any()
    is_filled = is_open and math.isfinite(values[-1])
    if is_filled:
        rewards[-1] = values[-1]
    counts = beyond <= _NEGLIGIBLE + (beyond[0] if is_filled or not is_open else 0.0)
    counts[-1] &= not is_filled
    return _to_go(rewards, discount), counts & np.isfinite(values)


def _of_value(promised: Floats, realised: Floats, counts: Flags, ended: bool) -> Signals:
    """In an episode that does not end, what follows is nearly the same from every step, and has no rank."""
    return {
        "promised_to_end": _mean(promised[counts]),
        "realised_to_end": _mean(realised[counts]),
        "opening_error": float(promised[0] - realised[0]) if counts[0] else math.nan,
        "agreement": summaries.rank_correlation(promised[counts], realised[counts]) if ended else math.nan,
    }


def _parting(
    experiment: Experiment, run: Trajectory, decided_at: int, step: int, gap: float
) -> tuple[Signals, Trace]:
    step = min(step, run.steps - 1)
    state = experiment.features.of(observations.tile(run.observations[step], 1))[0]
    return {"parted_at": decided_at, "parting_step": step, "parting_gap": float(gap)}, {
        "parting_state": state
    }


def _forks(experiment: Experiment, chosen: Sequence[Chosen], case: int) -> tuple[Signals, Trace]:
    """Sample the decisions that passed actions over. Each alternative has a step, the closest first."""
    if not (steps := [t for t, decision in enumerate(chosen) if decision.alternatives]):
        return {}, {}
    size = min(max(_FORKED_STEPS // len(chosen), 1), _MOST_FORKS)
    sample = sorted(experiment.rng(case, "forks").permutation(steps)[:size].tolist())
    at, actions = zip(*((t, action) for t in sample for action in chosen[t].alternatives), strict=True)
    return {"forks": len(steps)}, {"forked_at": np.array(at), "alternatives": np.array(actions)}


def foreseen(
    model: Scorer,
    starts: Sequence[Start],
    plans: Array,
    rng: np.random.Generator,
    features: Features | None,
    taken: int,
) -> tuple[Floats, Floats]:
    """Predict the rewards of the plans [case, plan], and the course of each case's first plan.

    The first array is [case, plan, column]: each step's discounted reward, the value, and whether the plan
    ends. A model that shows no steps has its whole score for one reward, and NaN for the ending.

    The second is [member, case, step, column], for the steps that are `taken`: whether the plan has ended,
    and then any `features` that the model shows. It has no members if the model shows no steps.
    """
    parts = model._parts if isinstance(model, EnsembleModel) else [model]
    rolled = [part for part in parts if isinstance(part, RolledModel)]
    if len(rolled) < len(parts):
        totals = model.without_value().score_each(starts, plans, rng)
        scores = model.score_each(starts, plans, rng) if model.has_value else totals
        return np.stack(
            [totals, difference(scores, totals), np.full_like(totals, math.nan)], axis=-1
        ), np.zeros(0)
    members, courses, observe = [], [], features is not None and model.shows_states
    for part in rolled:
        (rewards, terminated, seen), values = part.roll_out_each(starts, plans, rng, observe=observe)
        ends = terminated.any(axis=-1, keepdims=True)
        last = np.zeros(ends.shape) if values is None else values[..., None]
        columns = np.concatenate([earnings(rewards, terminated, part.discount), last, ends], axis=-1)
        members += list(columns.reshape(-1, *plans.shape[:2], columns.shape[-1]))
        course = np.logical_or.accumulate(terminated, axis=-1).reshape(-1, plans.shape[2], 1)[:, :taken]
        if features and seen:
            rows = partial(_as_rows, terminated.ndim - 1)
            # A rollout stops once all its plans have ended.
            batches = (seen[min(step + 1, len(seen) - 1)] for step in range(course.shape[1]))
            states = np.stack(
                [features.of(observations.map_arrays(rows, batch)) for batch in batches], axis=1
            )
            course = np.concatenate([course, states], axis=-1)
        courses += list(course.reshape(-1, *plans.shape[:2], *course.shape[1:])[:, :, 0])
    return summaries.mean_of(members), np.array(courses, float)


def _as_rows(axes: int, array: Array) -> Array:
    """Join the first axes, which an ensemble has two of."""
    return array.reshape(-1, *array.shape[axes:])


def _to_go(rewards: Floats, discount: float) -> Floats:
    return np.array([*accumulate(rewards[::-1].tolist(), lambda rest, paid: paid + discount * rest)][::-1])


def _first_large(shortfalls: Floats) -> int | None:
    """Find the first that is at least half as large as the largest."""
    usable = np.where(np.isfinite(shortfalls), shortfalls, 0.0)
    return int(np.argmax(usable >= usable.max() / 2)) if usable.max() > 0 else None


def _mean(values: Sequence[float] | Floats) -> float:
    return float(summaries.mean_of(values)) if len(values) else math.nan
