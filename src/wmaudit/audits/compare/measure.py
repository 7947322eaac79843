"""A comparison's arms, with each one's one-step error and its regret on shared plans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from wmaudit.agents.base import Agent, FixedPlan
from wmaudit.audits.compare.remedies import REMEDIES, Planning
from wmaudit.audits.compare.retraining import scores_of
from wmaudit.checks.forcing import change_scale, force
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import naming
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.executions import Executions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.resuming import digest
from wmaudit.experiment.rounds import Cost, Round
from wmaudit.experiment.session import Session
from wmaudit.judge.outcomes import Episode, Outcomes, first_best
from wmaudit.judge.safety import EXCESS, violates
from wmaudit.judge.selection import BASELINE
from wmaudit.planners.base import Planner
from wmaudit.runs.store import Store
from wmaudit.stats import summaries

# Past every case of a planner audit, whose worst ones the user may have trained or tuned on.
FIRST_CASE = 1_000_000
_PROBED_CASES = 60

Played = TypeVar("Played", bound=Controller)


@dataclass(frozen=True, eq=False)
class Entrant(Generic[Played]):
    """One row of the comparison."""

    name: str
    controller: Played
    setting: Any = None
    in_words: str = ""
    model: Any = None  # as the user gave it, if it is not the job's own


@dataclass(frozen=True, kw_only=True)
class CompareJob(Job[list[Planning]]):
    planner: Planner
    code: dict[str, tuple[object, ...]]
    # From which a worker builds the entrants again: (name, setting, model, label, where its plans stop).
    recipes: Sequence[tuple[str, Any, Any, str | None, int | None]] = ()

    def parts(self, experiment: Experiment) -> list[Planning]:
        experiment, steps = experiment.with_planner(self.planner), experiment.length(self.search.horizon)
        base, built = Planning(experiment, experiment.replanning(steps), steps, self.label), []
        for name, setting, model, label, end in self.recipes:
            controller = base if model is None or model is self.model else base.on(model)
            controller = replace(controller, label=label).changed(end=end)
            applied = REMEDIES[name].applied if name in REMEDIES and label is None else None
            built.append(applied(controller, setting) if applied else controller)
        return built or [base]

    def own_control(self, parts: list[Planning], root: int) -> Agent:
        return replace(parts[0].agent, root=root, end=None)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return self.code


class _Repeated(Arm):
    """Under a noisy reference, its episode is the mean over several draws."""

    def __call__(self, bench: Bench[Any], cases: range) -> list[Episode]:
        controller = self.make(bench)
        noises = ["episode noise", *controller.experiment.noise_purposes("episode noise")[1:]]
        played = (
            controller.play(cases, self.role, noise, signs=bench.signs and noise == noises[0])
            for noise in noises
        )
        draws = [[episode for episode, _ in draw] for draw in played]
        means = summaries.mean_of([[(episode.real, episode.predicted) for episode in draw] for draw in draws])
        if not (isinstance(controller, Planning) and controller.predicts_return):
            means[:, 1] = np.nan
        # A share is of one episode a case. If none is allowed, a violation in any draw must show.
        shown = [
            first
            if controller.experiment.criteria.max_violations
            else next(filter(violates, [first, *others]), first)
            for first, *others in zip(*draws, strict=True)
        ]
        return [
            replace(
                own,
                real=real,
                predicted=predicted,
                trace=first.trace | {name: own.trace[name] for name in own.trace if EXCESS in name},
            )
            for own, first, (real, predicted) in zip(shown, draws[0], means.tolist(), strict=True)
        ]

    def cost(self, bench: Bench[Any]) -> Cost:
        once, draws = super().cost(bench), len(bench.experiment.noise_purposes(""))
        searches = 1 if self.make(bench).is_one_plan else draws
        return Cost(
            draws * once.real_steps, draws * once.real_steps + searches * (once.effort - once.real_steps)
        )


def entered(
    session: Session[list[Planning]], entrants: Sequence[Entrant[Planning]], names: Sequence[str]
) -> tuple[Round, Store | None]:
    """Have the session play these entrants. Return their round, and the store of their own cases."""
    assert isinstance(session.job, CompareJob)
    recipes = [
        (entrant.name, entrant.setting, entrant.model, entrant.controller.label, entrant.controller.agent.end)
        for entrant in entrants
    ]
    session.job = replace(session.job, recipes=recipes)
    session.bench = replace(session.bench, parts=[entrant.controller for entrant in entrants])
    arms = [_Repeated(name, "rival", partial(entrant_at, place)) for place, name in enumerate(names)]
    work = round_of("Comparing", session.bench, [*arms, _Repeated(BASELINE, "baseline", _baseline)])
    key = digest(
        [(entrant.name, entrant.setting, scores_of(entrant.controller.experiment)) for entrant in entrants]
    )
    store = session.store and session.store.within(key)
    return replace(work, survives_failures=False), store


def probed(
    session: Session[list[Planning]], outcomes: Outcomes, names: Sequence[str]
) -> tuple[Floats, Floats]:
    """Return regrets [entrant, case], and one-step errors [entrant, random plan or its own, case]."""
    found = []
    with session.optional("each entrant's regret and one-step error"):
        search = session.job.search
        size = max(int(min(_PROBED_CASES, session.fitting(2 * search.probes * search.horizon))), 1)
        items = [(case, [row[name].trace[ACTIONS] for name in names]) for case, row in outcomes.rows.items()]
        done = session.map("Scoring shared plans", _probed, items[:size])
        if done.failed:
            raise session.error("A case failed.", done.failed[0].failure)
        found = list(done.results.values())
    if not found:
        return np.zeros((len(names), 0)), np.zeros((len(names), 2, 0))
    regrets, squares, changes = zip(*found, strict=True)
    scale = change_scale(np.concatenate(changes))  # errors are in units of a typical step's change
    errors = np.sqrt(np.sum(np.array(squares) / scale**2, axis=-1) / max(np.isfinite(scale).sum(), 1))
    return np.transpose(regrets), np.moveaxis(errors if len(scale) else errors * np.nan, 0, -1)


def entrant_at(place: int, bench: Bench[list[Planning]]) -> Controller:
    return bench.parts[place]


def _baseline(bench: Bench[list[Planning]]) -> Controller:
    first = bench.parts[0]
    return Controller(first.experiment, FixedPlan(first.experiment.baseline), first.steps, first.label)


def _probed(
    bench: Bench[list[Planning]], item: tuple[int, list[Array]]
) -> tuple[list[float], Floats, Floats]:
    experiment, (case, taken) = bench.experiment, item
    start, executions = experiment.start(case), Executions(experiment, experiment.case(case))
    plans = experiment.space.sample(experiment.rng(case, "pool"), experiment.search.probes)
    returns = executions.returns(plans, [place == 0 for place in range(len(plans))])
    # With noise the best plan is partly the luckiest, so both plans are measured again.
    best, random = executions.fresh_return(plans[first_best(returns)]), executions.runs(plans[0])[0]
    regrets, squares = [], np.full((len(taken), 2, len(experiment.features.names)), np.nan)
    for place, (controller, actions) in enumerate(zip(bench.parts, taken, strict=True)):
        with naming(controller.label):
            scores = controller.agent.model.score(start, plans, experiment.rng(case, "model noise"))
            regrets.append(best - executions.fresh_return(plans[first_best(scores)]))
            if (model := controller.experiment.step_model) and experiment.features.names:
                actions, noise = controller.padded(actions), experiment.own_noise(case, "episode noise")
                own = experiment.reference.run(start.origin, actions, {} if noise is None else {0: noise})
                for side, (run, plan) in enumerate(((random, plans[0]), (own, actions))):
                    error = force(
                        controller.experiment, model, [run], plan[None], experiment.rng(case, "forcing")
                    ).error
                    squares[place, side] = np.square(error[0], dtype=float).sum(axis=0) / run.steps
    states = experiment.features.of(observations.stack(random.observations))
    return regrets, squares, experiment.features.difference(states[1:], states[:-1])
