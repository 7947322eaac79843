"""An arm is one way of acting, and playing it in a case gives an episode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from wmaudit.agents.base import Agent, FixedPlan
from wmaudit.agents.black_box import BlackBoxAgent, Isolation
from wmaudit.agents.policies import PolicyAgent
from wmaudit.agents.replanning import Replanning
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import naming
from wmaudit.experiment import lookahead, promises, violations
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import ACTIONS, steps_as_trace
from wmaudit.experiment.rounds import Cost, Round
from wmaudit.experiment.scoring import predicts_outcome
from wmaudit.experiment.signatures import Signer, for_new_episodes
from wmaudit.judge.outcomes import EASE, Episode
from wmaudit.models.scorers import Unseen
from wmaudit.planners.tree import PUCT
from wmaudit.simulators.episodes import Trajectory

Role = Literal["audited", "rival", "baseline", "oracle"]  # an oracle plans on the reference

_ISOLATED_CASES = 3  # a leak needs an earlier episode to come from, and shows at once


@dataclass(frozen=True)
class Controller:
    """An agent, with the experiment whose model predicts for it. The agent's own may rank plans otherwise."""

    experiment: Experiment
    agent: Agent
    steps: int
    label: str | None = None  # the name that errors give its model, if it is one of several
    control: Callable[[], Replanning] | None = None  # whose first plan's score says how easy a start is
    is_oracle: bool = False  # it plans on the reference
    keeps_steps: bool = False  # to learn a correction from

    @property
    def is_one_plan(self) -> bool:
        every = self.agent.every if isinstance(self.agent, Replanning) else self.experiment.search.horizon
        return self.steps <= every

    def play(
        self, cases: Sequence[int], role: Role, noise: str = "episode noise", *, signs: bool = False
    ) -> list[tuple[Episode, Trajectory]]:
        """Play an episode in each case. One that is to be stored `signs` itself, for the recheck."""
        experiment, agent = self.experiment, for_new_episodes(self.agent)
        is_isolated = role == "audited" and cases[0] < _ISOLATED_CASES
        isolation = Isolation(agent) if isinstance(agent, BlackBoxAgent) and is_isolated else None
        episodes, ledger = experiment.episodes(cases, self.steps, noise), self._ledger(len(cases), role)
        decided: list[list[tuple[int, Array]]] = [[] for _ in cases]

        def watch(t: int, starts: dict[int, Start], plans: Array) -> None:
            for row, plan in zip(starts, plans, strict=True):
                decided[row].append((t, plan))
            if ledger:
                ledger.watch(t, starts, plans)

        if isinstance(agent, Replanning) and (ledger or not self.is_oracle):
            agent = agent.watched(watch)
        elif ledger and isinstance(agent, FixedPlan):
            ledger.watch(
                0, dict(enumerate(episodes.histories)), np.repeat(agent.plan[None], len(cases), axis=0)
            )
        with naming(self.label):
            runs = episodes.under(agent)
        check = isolation.checked(episodes.histories) if isolation else None
        played = []
        for row, (run, history) in enumerate(zip(runs, episodes.histories, strict=True)):
            if isinstance(agent, PolicyAgent) and not agent.is_finite:
                run = replace(run, rewards=np.full_like(run.rewards, np.nan))
            episode = replace(self._episode(agent, ledger, row, run, history), check=check)
            episode = self._traced(episode, role, run, history)
            real = violations.note_real(episode, experiment, run, history.actions[-run.steps :])
            if real and isinstance(agent, Replanning) and not self.is_oracle:
                violations.note_plans(
                    episode, experiment, real, agent.model, history, decided[row], agent.constraints
                )
            played.append((episode, run))
        signer = replace(self.signer, agent=agent)
        for (episode, _), run, history in zip(played, runs, episodes.histories, strict=True) if signs else ():
            episode.trace.update(signer.of_played(run, history, was_alone=len(cases) == 1))
        return played

    @property
    def signer(self) -> Signer:
        return Signer(self.experiment, self.agent, self.steps, is_oracle=self.is_oracle)

    def _ledger(self, size: int, role: Role) -> promises.Ledger | None:
        experiment, agent = self.experiment, self.agent
        is_comparable = experiment.model.has_unit and not _predicts_another_outcome(experiment)
        if isinstance(agent, FixedPlan) and not isinstance(experiment.model, Unseen):
            if role == "baseline" and not (self.is_one_plan or experiment.model.has_value):
                return None  # the audited arm's branches give the model's error on it
            horizon = experiment.search.horizon
            return promises.Ledger(experiment, size, horizon, horizon, branches=False)
        if not isinstance(agent, Replanning) or not (
            self.is_one_plan or (is_comparable and role != "oracle")
        ):
            return None
        branches = role == "audited" and not self.is_one_plan
        return promises.Ledger(
            experiment, size, agent.space.horizon, agent.every, branches=branches, traces=role == "audited"
        )

    def _episode(
        self, agent: Agent, ledger: promises.Ledger | None, row: int, run: Trajectory, history: Start
    ) -> Episode:
        experiment, outcome = self.experiment, self.experiment.outcome
        real, predicted = outcome(run), math.nan
        signals: promises.Signals = {}
        trace: promises.Trace = {}
        if isinstance(agent, BlackBoxAgent):
            signals, trace = promises.of_decisions(experiment, agent.chosen[row], run, history.origin.number)
        elif ledger and experiment.model.has_unit and not _predicts_another_outcome(experiment):
            signals, trace = ledger.settled(row, run, history)
            if outcome.is_return and outcome.discount == experiment.search.discount:
                predicted = real + signals["error"]
        if ledger and self.is_one_plan:
            predicted = ledger.opening(row)
        total = run.total(outcome.discount)
        if _predicts_another_outcome(experiment):
            signals["error"], total = promises.error_of(predicted, real), real
        if isinstance(agent, PolicyAgent):
            signals["clipped"] = agent.clipped
        signals |= {"return": total, "terminated": bool(run.terminated.any()), "drew": run.drew}
        known = {name: float(value) for name, value in signals.items() if not math.isnan(value)}
        return Episode(real, predicted, run.steps, known, trace)

    def _traced(self, episode: Episode, role: Role, run: Trajectory, history: Start) -> Episode:
        experiment, actions = self.experiment, np.array(history.actions[-run.steps :])
        trace, signals = {ACTIONS: actions}, episode.signals
        if role == "audited":
            trace |= episode.trace | {"rewards": run.rewards[: run.steps]}
            trace["prefix"] = np.array(history.actions[: -run.steps], actions.dtype)
        if role == "audited" and 0 < len(experiment.features.names) <= promises.MOST_FEATURES:
            trace |= promises.states_of(experiment, run, trace)
        trace |= steps_as_trace(run) if self.keeps_steps or experiment.reference.is_learned else {}
        if experiment.criteria.sequential and experiment.model.has_unit:
            signals = signals | self._foreseen(role, run, actions, history.origin)
        return replace(episode, signals=signals, trace=trace)

    def _foreseen(self, role: Role, run: Trajectory, actions: Array, case: Case) -> promises.Signals:
        experiment, agent, signals = self.experiment, self.agent, {}
        start, rng = Start(run.observations[:1], [], case), experiment.rng(case.number, EASE)
        if self.control and not experiment.replays.starts:
            # Every arm of a case has the same one, so it takes out the luck of a start and adds no bias.
            control = self.control()
            best = control.plans(0, [start], experiment.baseline[None, :0], rng)
            signals[EASE] = float(control.model.score(start, best, rng)[0]) * experiment.search.plans_in(
                self.steps
            )
        if role == "rival" and isinstance(agent, Replanning) and self.is_one_plan and not len(case.prefix):
            plan = np.concatenate([actions, experiment.baseline[len(actions) :]])
            score = agent.model.score(start, plan[None], rng)[0]
            signals["own_error"] = float(score) - run.total(experiment.search.discount)
        return signals


def _predicts_another_outcome(experiment: Experiment) -> bool:
    return (
        predicts_outcome(experiment.model) and experiment.model.has_unit and not experiment.outcome.is_return
    )


@dataclass(frozen=True)
class Arm:
    """`make(bench)` gives its controller, in whichever process the arm is played."""

    name: str
    role: Role
    make: Callable[[Bench[Any]], Controller] = field(compare=False)

    def __call__(self, bench: Bench[Any], cases: range) -> list[Episode]:
        return [episode for episode, _ in self.make(bench).play(cases, self.role, signs=bench.signs)]

    def signer(self, bench: Bench[Any]) -> Signer:
        return self.make(bench).signer

    def together(self, bench: Bench[Any], among: range) -> int:
        """Return how many cases share a batch. A dear arm is halved, so that workers can share it."""
        controller = self.make(bench)
        experiment, agent, steps = controller.experiment, controller.agent, controller.steps
        cases, is_first = len(among), among.start % experiment.reference.width == 0
        if isinstance(agent, BlackBoxAgent) and agent.box.is_batched:
            # Rows of a batch are shown their histories in step.
            is_even = not (experiment.task.warm_up or experiment.reference.logs)
            return min(experiment.side_by_side(steps, from_first=is_first), cases) if is_even else 1
        if isinstance(agent, FixedPlan) and experiment.reference.slot:
            return min(experiment.side_by_side(steps, from_first=is_first), cases)
        if not isinstance(agent, Replanning) or (
            self.role == "oracle" and not lookahead.is_batched(agent.model)
        ):
            return 1
        # A small network, a tree or a batch of vector slots takes hardly longer for more episodes.
        is_dear = agent.budget > sum(experiment.search.budgets) / 3
        rows = cases // 2 * (agent.planner.width(agent.space, agent.budget) or 1)
        is_small = self.role != "oracle" and rows < experiment.model.few_plans
        is_halved = is_dear and not (is_small or isinstance(agent.planner, PUCT) or experiment.reference.slot)
        size = experiment.episodes_in_a_batch(agent.budget, steps, from_first=is_first)
        return max(min(size, -(-cases // 2) if is_halved else cases), 1)

    def cost(self, bench: Bench[Any]) -> Cost:
        controller = self.make(bench)
        experiment, agent, steps = controller.experiment, controller.agent, controller.steps
        real = float(lookahead.steps_of_runs(experiment, steps, steps, length=steps, restores=False))
        if isinstance(agent, BlackBoxAgent):
            return Cost(real, real * (1 + (agent.budget or 0) / 10))
        if not isinstance(agent, Replanning):
            return Cost(real, real)
        ahead = lookahead.steps_of_runs(experiment, steps, agent.every, length=agent.space.horizon)
        if self.role == "oracle":
            searched = ahead * (agent.budget + 1) * lookahead.reference_draws(experiment)
            # An episode that the search interrupts is played again from its start.
            real += sum(range(0, steps, agent.every)) * experiment.reference.width
            return Cost(
                real + searched,
                real + searched / (lookahead.IN_BATCHES if lookahead.is_batched(agent.model) else 1),
            )
        decisions, horizon = -(-steps // agent.every), agent.space.horizon
        scored = decisions * agent.budget * horizon * experiment.draws * getattr(experiment.model, "size", 1)
        effort = real + scored / lookahead.IN_BATCHES
        if self.role == "audited" and experiment.replays.runs and decisions > 1:
            real += 2 * promises.BRANCHES * (steps + horizon) * experiment.reference.width
        return Cost(real, effort)


def round_of(doing: str, bench: Bench[Any], arms: Sequence[Arm], cases: Sequence[int] = ()) -> Round:
    cost = Cost.total([arm.cost(bench) for arm in arms])
    signers = {arm.name: arm.signer for arm in arms}
    return Round(doing, arms, cases, cost=cost, arms=list(signers), signers=signers)
