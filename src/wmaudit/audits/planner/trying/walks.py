"""Episodes under the planner's own control, a plan at a time, with a fraction of its budget for each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.returns import total_return
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.twins import fresh_case
from wmaudit.models.averages import Averaged
from wmaudit.planners.own import OwnPlanner
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.simulators.episodes import Trajectory

_LEGS = 8  # with no time limit
_MOST_LEGS = 16
_MOST_REPLAYED = 6  # legs, if every later plan must first replay the episode so far
_LEAST_BUDGET = 16
_FADED = 0.05  # the discount beyond which the rest of an episode hardly counts


@dataclass(frozen=True)
class Walk:
    end: Case  # leads to its last state
    steps: int
    plans: dict[int, Array]  # by the step at which each was chosen
    optimism: dict[int, float]  # of each; NaN if it is unknown
    states: Floats  # [step, feature], wherever a plan could begin
    cost_of_value: float
    is_whole: bool

    def at(self, step: int) -> Case:
        return replace(self.end, prefix=self.end.prefix[: len(self.end.prefix) - self.steps + step])


def steps_left(experiment: Experiment) -> float:
    """In an episode, as far as is known beforehand."""
    settings, limit = experiment.settings, experiment.reference.time_limit
    if isinstance(experiment.model, FromSeeds) or not experiment.replays.runs:
        return settings.horizon  # neither can begin in the middle of one
    return settings.episode_steps or (limit - (settings.warm_up or 0) if limit else math.inf)


def walker(experiment: Experiment) -> Replanning:
    """All its searches together score half as many plans as one of the audit's largest."""
    settings, left = experiment.settings, steps_left(experiment)
    horizon, largest = settings.horizon, settings.budgets[-1]
    legs = _LEGS if math.isinf(left) else min(max(int(left) // horizon, 1 + (left > horizon)), _MOST_LEGS)
    legs = legs if experiment.reference.restores else min(legs, _MOST_REPLAYED)
    searches = 2 * legs * (1 + experiment.model.has_value)
    budget = max(largest // searches, min(largest, _LEAST_BUDGET))
    if isinstance(experiment.planner, OwnPlanner):  # it may take no other budgets
        budget = max((each for each in settings.budgets if each <= budget), default=settings.budgets[0])
    every = int(min(horizon, left - horizon)) if left > horizon else horizon
    return replace(experiment.replanning(legs * every), budget=budget, every=every, stops_at_end=False)


@dataclass(frozen=True)
class Walking:
    planner: int
    series: int | None  # of fresh starts; None for the cases' own

    def together(self, experiment: Experiment) -> int:
        agent = walker(experiment)
        return experiment.episodes_in_a_batch(agent.budget, agent.steps)

    def __call__(self, bench: Bench[list[Experiment]], places: range) -> list[Walk]:
        experiment, series = bench.parts[self.planner], self.series
        numbers = [
            place if series is None else fresh_case(experiment, series, place).number for place in places
        ]
        agent, chosen = walker(experiment), _Chosen(experiment, len(places))
        episodes = experiment.whole_episodes(numbers, agent.steps)
        runs = blind = episodes.under(replace(agent, watch=chosen.watch))
        if experiment.model.has_value:
            without = replace(agent, model=Averaged(experiment.model.without_value(), experiment.draws))
            blind = experiment.whole_episodes(numbers, agent.steps).under(without)
        return [
            _walk(experiment, agent, *each)
            for each in zip(episodes.histories, runs, blind, chosen.plans, chosen.promises, strict=True)
        ]


class _Chosen:
    def __init__(self, experiment: Experiment, rows: int) -> None:
        self._experiment = experiment
        self.plans: list[dict[int, Array]] = [{} for _ in range(rows)]
        self.promises: list[dict[int, float]] = [{} for _ in range(rows)]

    def watch(self, t: int, starts: dict[int, Start], plans: Array) -> None:
        experiment, promises = self._experiment, np.full(len(plans), math.nan)
        if experiment.model.has_unit and experiment.outcome.is_return:
            model = Averaged(experiment.model.without_value(), experiment.draws)
            rng = experiment.rng(next(iter(starts.values())).origin.number, f"promise {t}")
            promises = model.score_each(list(starts.values()), plans[:, None], rng)[:, 0]
        for row, plan, promise in zip(starts, plans, promises.tolist(), strict=True):
            self.plans[row][t], self.promises[row][t] = plan.copy(), promise


@np.errstate(over="ignore", invalid="ignore")
def _walk(
    experiment: Experiment,
    agent: Replanning,
    history: Start,
    run: Trajectory,
    blind: Trajectory,
    plans: dict[int, Array],
    promises: dict[int, float],
) -> Walk:
    horizon, discount = experiment.settings.horizon, experiment.settings.discount
    # No plan begins where it would pass the time limit.
    last = max((run.truncated_after or agent.steps - agent.every + horizon) - horizon, 0)
    plans = {t: plan for t, plan in plans.items() if t <= last}

    def optimism(t: int) -> float:
        span = slice(t, t + horizon)
        earned = float(total_return(run.rewards[span], run.terminated[span], discount))
        return promises[t] - earned if agent.every == horizon else math.nan

    have_ended = all(each.terminated.any() or each.truncated_after for each in (run, blind))
    is_whole = have_ended or agent.steps + horizon > steps_left(experiment) or discount**agent.steps < _FADED
    return Walk(
        history.case,
        run.steps,
        plans,
        {t: optimism(t) for t in plans},
        experiment.features.of(observations.stack(run.observations[: min(last + 1, run.steps)])),
        experiment.outcome(blind) - experiment.outcome(run),
        is_whole,
    )
