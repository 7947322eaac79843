"""A comparison as studies: one to choose settings on, and one of fresh cases to confirm them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.base import Agent
from wmaudit.audits.compare.controllers import Controller, Run
from wmaudit.audits.compare.remedies import REMEDIES
from wmaudit.audits.compare.retraining import scores_of
from wmaudit.checks.forcing import force
from wmaudit.core import observations
from wmaudit.core.arrays import Floats
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.experiment.claims import deviations_of, first_best
from wmaudit.experiment.executions import PROBES, Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.records import Record, Records, Route
from wmaudit.experiment.resuming import digest
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces, Study
from wmaudit.planners.base import Planner
from wmaudit.simulators.roles import naming
from wmaudit.stats import summaries

# Past every case of a planner audit, whose worst ones the user may have trained or tuned on.
FIRST_CASE = 1_000_000
_FORCED = range(FIRST_CASE, FIRST_CASE + 60)
_FORCED_TOGETHER = 10

Controllers = list[tuple[str | None, Controller]]  # each with the name that errors give its model


@dataclass(frozen=True)
class Entrant:
    """One row of the comparison."""

    name: str
    controller: Controller
    setting: Any = None
    in_words: str = ""
    model: Any = None  # as the user gave it, if it is not the job's own
    label: str | None = None  # its name, if it is one of several models


@dataclass(frozen=True, kw_only=True)
class CompareJob(Job[Controllers]):
    planner: Planner
    code: dict[str, tuple[object, ...]]
    # From which a worker builds the entrants again: (name, setting, model, label, whether plans stop).
    recipes: Sequence[tuple[str, Any, Any, str | None, bool]] = ()

    def parts(self, experiment: Experiment) -> Controllers:
        experiment = experiment.with_planner(self.planner)
        steps = self.settings.episode_steps or self.settings.horizon
        base = Controller(experiment, experiment.replanning(steps))
        built: Controllers = []
        for name, setting, model, label, stops in self.recipes:
            controller = base if model is None or model is self.model else base.on(model)
            controller = controller.changed(stops_at_end=stops)
            applied = REMEDIES[name].applied if name in REMEDIES and label is None else None
            built.append((label, applied(controller, setting) if applied else controller))
        return built or [(None, base)]

    def own_control(self, parts: Controllers, root: int) -> Agent:
        return replace(parts[0][1].agent, root=root, stops_at_end=False)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return self.code


@dataclass(frozen=True)
class Played:
    """One entrant in one case."""

    figures: list[float]  # as `Controller.episodes` gives them
    errors: StoredArray  # mean squared, one step ahead: [along a random plan or its own, feature]; or empty


@dataclass(frozen=True)
class Probes:
    """The random plans that all entrants share in a case."""

    deviations: tuple[float, float]
    stake: float  # what the best of them earns over a typical one
    regrets: tuple[float, ...]  # by entrant
    changes: StoredArray  # [step, feature], along the first of them


@dataclass(frozen=True)
class CaseResult(Record):
    entrants: tuple[Played, ...] = ()
    probes: Probes | None = None


def measured(session: Session[Controllers], entrants: Sequence[Entrant], cases: range) -> list[CaseResult]:
    """Cases from `FIRST_CASE` on confirm, and earlier ones choose settings."""
    assert isinstance(session.job, CompareJob)
    recipes = [
        (each.name, each.setting, each.model, each.label, each.controller.agent.stops_at_end)
        for each in entrants
    ]
    # Stored cases count only for the same entrants: choosing and training need not repeat.
    store = session.store and session.store.within(
        digest([(each.name, each.setting, scores_of(each.controller.belief)) for each in entrants])
    )
    confirms = cases[0] == FIRST_CASE
    records = Records(CaseResult, cases, store, folder="cases" if confirms else "choosing")
    bench = replace(session.bench, parts=[(each.label, each.controller) for each in entrants])
    shared = {_Playing(place): _FORCED_TOGETHER for place in range(len(entrants))}
    session = replace(session, job=replace(session.job, recipes=recipes), bench=bench)
    doing = "Comparing" if confirms else "Choosing settings"
    session.run(
        Study(doing, records, _measure, shared, outcomes=_executed, badness=_spread, beliefs=_beliefs)
    )
    return records.finished


def _executed(result: CaseResult) -> list[float]:
    return [each.figures[1] for each in result.entrants]


def _spread(result: CaseResult) -> float:
    return max(_executed(result)) - min(_executed(result))


def _beliefs(bench: Bench[Controllers]) -> list[Experiment]:
    return [controller.belief for _, controller in bench.parts]


@dataclass(frozen=True)
class _Playing:
    entrant: int

    def __call__(self, bench: Bench[Controllers], cases: range) -> list[tuple[Played, Route]]:
        label, controller = bench.parts[self.entrant]
        experiment, errors = controller.belief, np.zeros((len(cases), 0))
        with naming(label):
            size = controller.together()
            played = [
                each
                for at in range(0, len(cases), size)
                for each in controller.episodes(cases[at : at + size])
            ]
            figures, chosen = zip(*played, strict=True)
            if cases[0] in _FORCED and experiment.step_model and experiment.features.names:
                runs = [_first_probe(experiment, case) for case in cases], chosen
                errors = np.stack([_squared_errors(experiment, own, cases[0]) for own in runs], axis=1)
        routes = [Route(actions, self.entrant) for _, actions in chosen]
        return list(zip(map(Played, figures, errors), routes, strict=True))


def _measure(bench: Bench[Controllers], case: int, played: Pieces, _: None) -> dict[str, Any]:
    entrants, routes = zip(*played.values(), strict=True)
    return {
        "entrants": entrants,
        "routes": routes,
        "probes": _probed(bench, case) if case >= FIRST_CASE else None,
    }


def _probed(bench: Bench[Controllers], case: int) -> Probes:
    experiment = bench.experiment
    start, executions = experiment.start(case), Executions(experiment, experiment.case(case))
    plans = experiment.space.sample(experiment.rng(case, "pool"), PROBES)
    returns = executions.returns(plans, [probe == 0 for probe in range(PROBES)])
    seen = executions.runs(plans[0])[0].observations if case in _FORCED else [start.observation]
    states = experiment.features.of(observations.stack(seen))
    # With noise the best plan is partly the luckiest, so both plans are measured again.
    best, by_scorer = executions.fresh_return(plans[first_best(returns)]), {}
    for label, controller in bench.parts:
        if (ranking := controller.agent.model) not in by_scorer:
            with naming(label):
                scores = ranking.score(start, plans, experiment.rng(case, "model noise"))
            by_scorer[ranking] = best - executions.fresh_return(plans[first_best(scores)])
    regrets = tuple(by_scorer[controller.agent.model] for _, controller in bench.parts)
    changes = experiment.features.difference(states[1:], states[:-1])
    return Probes(deviations_of(returns), best - summaries.mean(returns), regrets, changes)


def _first_probe(experiment: Experiment, case: int) -> Run:
    plans = experiment.space.sample(experiment.rng(case, "pool"), 1)
    noise = experiment.noise_seeds(case, "fresh noise")
    return next(experiment.reference.run_each(experiment.case(case), plans, noise[:1]))[0], plans[0]


def _squared_errors(experiment: Experiment, runs: Sequence[Run], first: int) -> Floats:
    """[run, feature]: the mean over its real steps."""
    assert experiment.step_model
    own, plans = zip(*runs, strict=True)
    rng = experiment.rng(first - FIRST_CASE, "forcing")
    forced = force(experiment, experiment.step_model, own, np.array(plans), rng)
    return np.asarray(np.square(forced.error, dtype=float).sum(axis=1) / [[run.steps] for run in own])
