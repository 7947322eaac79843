"""Every entrant on the same fresh cases, into plain records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from rich.progress import Progress

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.planning.closed_loop import plans_in_episode
from wmaudit.planning.compare.choosing import Entrant
from wmaudit.planning.compare.models import naming
from wmaudit.planning.compare.paired import first_best
from wmaudit.planning.executions import Executions
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.forcing import change_scale, force
from wmaudit.planning.inference import spread_of
from wmaudit.planning.records import PROBES
from wmaudit.simulators.reference import Trajectory
from wmaudit.stats import summaries

# Past every case of a planner audit, whose worst ones the user may have trained or tuned on.
FIRST_CASE = 1_000_000
_FORCED_CASES = 60
_FORCED_TOGETHER = 10


@dataclass(frozen=True)
class Record:
    """Arrays have an entry for each case; the errors, for each of the first cases, or none."""

    predicted: Floats
    executed: Floats
    regret: Floats
    error_on_random: Floats
    error_on_chosen: Floats
    scored_plans: float  # in an episode


@dataclass(frozen=True)
class _Probes:
    """The random plans that all entrants share."""

    spread: float  # of a good plan's return
    stake: float  # what the best of them earns over a typical one
    regrets: Floats  # [case, entrant]
    runs: list[tuple[Trajectory, Array]]  # one from each of the first cases
    scale: Floats  # each feature's typical change in a step


def measure(
    entrants: Sequence[Entrant], cases: range, bar: Progress, *, by_name: bool
) -> tuple[list[Record], float, float]:
    """The records, and an episode's spread and stake. `by_name`: errors name the entrant's model."""
    labels = [entrant.name if by_name else None for entrant in entrants]
    probes = _probe(entrants, labels, cases, bar)
    advance = partial(bar.advance, bar.add_task("Comparing", total=len(entrants) * len(cases)))
    records = []
    for entrant, label, regrets in zip(entrants, labels, probes.regrets.T, strict=True):
        controller, runs = entrant.controller, []
        figures = np.zeros((3, len(cases)))
        with naming(label):
            for row, case in enumerate(cases):
                episode = controller.episode(case)
                figures[:, row] = episode.predicted, episode.executed, episode.searches
                if row < _FORCED_CASES:
                    runs.append((episode.run, episode.actions))
                advance()
            errors = [_one_step_errors(controller.belief, own, probes.scale) for own in (probes.runs, runs)]
        scored = float(figures[2].mean()) * controller.budget
        records.append(Record(figures[0], figures[1], regrets, errors[0], errors[1], scored))

    # An episode holds several plans' worth of steps, and is allowed as many tolerances.
    first = entrants[0].controller
    plans = plans_in_episode(first.belief.settings, first.steps)
    among_entrants = map(summaries.deviation, np.column_stack([record.executed for record in records]))
    return records, plans * probes.spread or spread_of(list(among_entrants)), plans * probes.stake


def _probe(entrants: Sequence[Entrant], labels: Sequence[str | None], cases: range, bar: Progress) -> _Probes:
    experiment = entrants[0].controller.belief
    regrets = np.full((len(cases), len(entrants)), math.nan)
    elite, overall, stakes, runs = [], [], [], []
    for row, case in enumerate(bar.track(cases, description="Running shared plans")):
        start, executions = experiment.start(case), Executions(experiment, case)
        plans = experiment.space.sample(experiment.rng(case, "pool"), PROBES)
        returns = executions.returns(plans, [probe == 0 for probe in range(PROBES)])
        ordered = np.sort(summaries.finite(returns))
        elite.append(summaries.deviation(ordered[len(ordered) * 3 // 4 :]))
        overall.append(summaries.deviation(ordered))
        if row < _FORCED_CASES:
            runs.append((executions.runs(plans[0])[0], plans[0]))
        # With noise the best plan is partly the luckiest, so both plans are measured again.
        best = executions.fresh_return(plans[first_best(returns)])
        stakes.append(best - summaries.mean(ordered))
        by_scorer: dict[int, float] = {}
        for column, (entrant, label) in enumerate(zip(entrants, labels, strict=True)):
            ranking = entrant.controller.ranking
            if id(ranking) not in by_scorer:
                with naming(label):
                    scores = ranking.score(start, plans, experiment.rng(case, "model noise"))
                by_scorer[id(ranking)] = best - executions.fresh_return(plans[first_best(scores)])
            regrets[row, column] = by_scorer[id(ranking)]
    states = [experiment.features.of(observations.stack(run.observations)) for run, _ in runs]
    changes = [experiment.features.difference(each[1:], each[:-1]) for each in states]
    stake = float(np.fmax(summaries.mean(stakes), 0.0))
    return _Probes(spread_of(elite, overall), stake, regrets, runs, change_scale(np.concatenate(changes)))


def _one_step_errors(
    experiment: Experiment, runs: Sequence[tuple[Trajectory, Array]], scale: Floats
) -> Floats:
    """For each run, the root mean square over its real steps, in units of a typical step's change."""
    errors: list[float] = []
    if experiment.step_model is None or not experiment.features.names:
        return np.zeros(0)
    for first in range(0, len(runs), _FORCED_TOGETHER):
        own, plans = zip(*runs[first : first + _FORCED_TOGETHER], strict=True)
        forced = force(
            experiment, experiment.step_model, own, np.array(plans), experiment.rng(first, "forcing")
        )
        squares = np.square(forced.error / scale).sum(axis=(1, 2)) / max(np.isfinite(scale).sum(), 1)
        errors += np.sqrt(squares / [run.steps for run in own]).tolist()
    return np.array(errors)
