"""What an agent promised at each decision, against what then happened."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wmaudit.audits.agent.records import Course, Parting, Promise
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.returns import earnings
from wmaudit.experiment.claims import difference
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Scorer
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

BRANCHES = 4  # decisions of an episode whose plans are run to their end
_MOST_WAITING = 256
NEGLIGIBLE = 0.01  # the weight, in a value, of what lies past the time limit


@dataclass(frozen=True, slots=True)
class _Planned:
    step: int
    plan: Array
    promised: float  # within the horizon, on fresh draws: the score that won holds luck
    value: float  # of what follows, discounted
    of_baseline: float  # what the baseline plan was promised from there
    rewards: Floats | None  # discounted, for each step
    ends: bool | None


class Ledger:
    """The decisions of episodes that advance together."""

    def __init__(self, experiment: Experiment, size: int, *, branches: bool) -> None:
        self._experiment, self._branches = experiment, branches and experiment.replays.runs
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

    def _foresee(self) -> None:
        experiment, (rows, steps, starts, plans) = self._experiment, zip(*self._waiting, strict=True)
        baseline = experiment.baseline[: len(plans[0])]
        asked = np.array([[plan, baseline] if self._branches else [plan] for plan in plans])
        rng = experiment.rng(starts[0].origin.number, f"fresh model noise {steps[0]}")
        rewards, totals, values, ends = _foreseen(experiment.model, starts, asked, rng)
        for place, (row, t, plan) in enumerate(zip(rows, steps, plans, strict=True)):
            promised, of_baseline = totals[place, [0, -1]].tolist()
            shown = (
                (None, None) if rewards is None or ends is None else (rewards[place, 0], bool(ends[place, 0]))
            )
            self._decisions[row].append(_Planned(t, plan, promised, values[place, 0], of_baseline, *shown))
        self._waiting = []

    @np.errstate(over="ignore", invalid="ignore")
    def settled(self, row: int, run: Trajectory, history: Start) -> tuple[Promise, Course]:
        if self._waiting:
            self._foresee()
        settings, decisions = self._experiment.settings, self._decisions[row]
        limit, ended = run.truncated_after or len(run.rewards), bool(run.terminated.any())
        weights = settings.discount ** np.arange(len(run.rewards))
        paid = [_paid(run, each.step, settings.horizon, weights) for each in decisions]
        at, promised, values = np.array([(each.step, each.promised, each.value) for each in decisions]).T
        realised = np.array([each.sum() for each in paid])
        # The time limit alone says which decisions count. Going by what happened would bias the rest.
        whole = at + settings.horizon <= limit
        lasting = whole & (ended | (settings.discount ** (limit - at) <= NEGLIGIBLE))
        lasting &= self._experiment.model.has_value
        to_end = [_paid(run, int(step), limit, weights).sum() for step in at[lasting]]
        taken = [
            np.sum(
                (each.rewards[: len(own)] - own[: len(each.rewards)])[
                    : min(settings.replan_every or 1, limit - each.step)
                ]
            )
            for each, own in zip(decisions, paid, strict=True)
            if each.rewards is not None
        ]
        errors = self._on_branches(
            [each for each, counts in zip(decisions, whole, strict=True) if counts], history
        )
        promise = Promise(
            mean_or_nan(promised[whole]),
            mean_or_nan(realised[whole]),
            mean_or_nan((promised + values)[lasting]),
            mean_or_nan(to_end),
            float(np.sum(taken)) if taken else math.nan,
            mean_or_nan(errors[0::2]),
            mean_or_nan(errors[1::2]),
            len(errors),
            decisions[-1].ends,
            self._parting(decisions, np.where(whole, difference(promised, realised), np.nan), paid, run),
            float(promised[0] + values[0] - to_end[0]) if lasting[0] else math.nan,
        )
        return promise, replace(
            course_of(run, history),
            decided_at=at[whole].astype(int),
            promised=promised[whole],
            realised=realised[whole],
        )

    def _on_branches(self, decisions: Sequence[_Planned], history: Start) -> list[float]:
        """The model's error on a few chosen plans, each followed by that on the baseline plan."""
        experiment, case, errors = self._experiment, history.case, []
        rng, before = experiment.rng(case.number, "branches"), len(history.origin.prefix)
        for place in rng.permutation(len(decisions))[: BRANCHES * self._branches]:
            decision, noise = decisions[place], int(rng.integers(2**31))
            branch = replace(case, prefix=case.prefix[: before + decision.step])
            for plan, promised in (
                (decision.plan, decision.promised),
                (experiment.baseline, decision.of_baseline),
            ):
                errors.append(
                    promised
                    - experiment.reference.run(branch, plan, {0: noise}).total(experiment.settings.discount)
                )
        return errors

    def _parting(
        self, decisions: Sequence[_Planned], gaps: Floats, paid: Sequence[Floats], run: Trajectory
    ) -> Parting | None:
        """At the first decision, and its first step, to fall short by half as much as the worst."""
        place = first_large(gaps)
        if place is None:
            return None
        decision, step = decisions[place], decisions[place].step
        if decision.rewards is not None:
            step += max((first_large(difference(decision.rewards, paid[place])) or 0) - 1, 0)
        step = min(step, run.steps - 1)
        state = self._experiment.features.of(observations.tile(run.observations[step], 1))[0]
        return Parting(decision.step, step, float(gaps[place]), state)


def course_of(run: Trajectory, history: Start) -> Course:
    return Course(np.array(history.actions), run.rewards[: run.steps], *np.zeros((3, 0)))


def _foreseen(
    model: Scorer, starts: Sequence[Start], plans: Array, rng: np.random.Generator
) -> tuple[Floats | None, Floats, Floats, Flags | None]:
    """For plans [case, plan]: each step's discounted reward, their sum, the value, and whether it ends."""
    parts = model._parts if isinstance(model, EnsembleModel) else [model]
    rolled = [part for part in parts if isinstance(part, RolledModel)]
    if len(rolled) < len(parts):
        totals = model.without_value().score_each(starts, plans, rng)
        scores = model.score_each(starts, plans, rng) if model.has_value else totals
        return None, totals, difference(scores, totals), None
    members = []
    for part in rolled:
        (rewards, terminated, _), values = part.roll_out_each(starts, plans, rng)
        ends = terminated.any(axis=-1, keepdims=True)
        last = np.zeros(ends.shape) if values is None else values[..., None]
        columns = np.concatenate([earnings(rewards, terminated, part.discount), last, ends], axis=-1)
        members += list(columns.reshape(-1, *plans.shape[:2], columns.shape[-1]))
    mean = summaries.mean_of(members)
    with np.errstate(over="ignore", invalid="ignore"):
        return mean[..., :-2], mean[..., :-2].sum(axis=-1), mean[..., -2], mean[..., -1] >= 0.5


def _paid(run: Trajectory, step: int, span: int, weights: Floats) -> Floats:
    rewards = run.rewards[step : step + span]
    return np.asarray(rewards * weights[: len(rewards)])


def first_large(shortfalls: Floats) -> int | None:
    usable = np.where(np.isfinite(shortfalls), shortfalls, 0.0)
    return int(np.argmax(usable >= usable.max() / 2)) if usable.max() > 0 else None


def mean_or_nan(values: Sequence[float] | Floats) -> float:
    return float(summaries.mean_of(values)) if len(values) else math.nan
