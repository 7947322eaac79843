"""The actions that a search chose, with what each side makes of them. They are cheap to run again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wmaudit.core import observations
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import Route

_WINDOWS = 4  # stretches of a long route that the model scores


def traced(beliefs: Sequence[Experiment], case: int, routes: Sequence[Route]) -> tuple[Route, ...]:
    """A route on which a side raises has no figures: storing a case must not fail it."""
    found = list(routes)
    for place, route in enumerate(routes):
        try:
            found[place] = _traced(beliefs[route.by], case, route)
        except InputError:
            found[place] = Route(route.actions, route.by)
    return tuple(found)


@np.errstate(over="ignore", invalid="ignore")
def _traced(experiment: Experiment, case: int, route: Route) -> Route:
    start, actions, horizon = experiment.start(case), route.actions, experiment.settings.horizon
    noise = experiment.own_noise(case, "episode noise")
    run = experiment.reference.run(start.origin, actions, {} if noise is None else {0: noise})
    last = experiment.features.of(observations.tile(run.observations[-1], 1))
    padded, scores = np.concatenate([actions, experiment.baseline]), []
    for t in np.unique(np.linspace(0, max(run.steps - horizon, 0), _WINDOWS).astype(int)):
        seen = [*start.observations, *run.observations[1 : t + 1]]
        there = Start(seen, [*start.actions, *actions[:t]], start.origin)
        scores += list(
            experiment.model.score(there, padded[None, t : t + horizon], experiment.rng(case, "route"))
        )
    executed = experiment.outcome(run), float(np.abs(last).sum())
    return replace(route, predicted=tuple(map(float, scores)), executed=executed)
