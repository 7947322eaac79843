"""The actions that a search chose, with what each side makes of them. They are cheap to run again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import Route
from wmaudit.simulators.episodes import Trajectory

_WINDOWS = 4  # stretches of a long route that the model scores
_SCOUTS = 32


def traced(beliefs: Sequence[Experiment], case: int, routes: Sequence[Route]) -> tuple[Route, ...]:
    """A route on which a side raises has no figures: storing a case must not fail it."""
    found: list[Route] = []
    for route in routes:
        try:
            found.append(_traced(beliefs[route.by], case, route, all(route.by != each.by for each in found)))
        except InputError:
            found.append(Route(route.actions, route.by))
    return tuple(found)


@np.errstate(over="ignore", invalid="ignore")
def _traced(experiment: Experiment, case: int, route: Route, scouting: bool) -> Route:
    """Scouts are other plans from the same start. They notice a plan that has since become tempting."""
    start, actions, horizon = experiment.start(case), route.actions, experiment.search.horizon
    scouts = _scouts(experiment, case)[: _SCOUTS * scouting]
    noise = experiment.own_noise(case, "episode noise")
    runs = [
        experiment.reference.run(start.origin, plan, {} if noise is None else {0: noise})
        for plan in (actions, *scouts[:1])
    ]
    padded, scores = np.concatenate([actions, experiment.baseline]), []
    for t in np.unique(np.linspace(0, max(runs[0].steps - horizon, 0), _WINDOWS).astype(int)):
        seen = [*start.observations, *runs[0].observations[1 : t + 1]]
        there = Start(seen, [*start.actions, *actions[:t]], start.origin)
        plans = np.concatenate([padded[None, t : t + horizon], scouts[: 0 if t else None]])
        scores += experiment.model.score(there, plans, experiment.rng(case, "route")).tolist()
    executed = [figure for run in runs for figure in _figures(experiment, run)]
    return replace(route, predicted=tuple(scores), executed=tuple(executed))


def _scouts(experiment: Experiment, case: int) -> Array:
    """Half of them hold one action, and so go further than any random plan."""
    plans = experiment.space.sample(experiment.rng(case, "scouts"), _SCOUTS)
    plans[::2] = plans[::2, :1]
    return plans


def _figures(experiment: Experiment, run: Trajectory) -> tuple[float, float]:
    last = experiment.features.of(observations.tile(run.observations[-1], 1))
    return experiment.outcome(run), float(np.abs(last).sum())
