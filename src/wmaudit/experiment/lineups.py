"""The arms of one comparison: a planner at each budget, the same on the reference, and their rivals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from wmaudit.agents.base import Agent, FixedPlan
from wmaudit.agents.replanning import Replanning
from wmaudit.core.text import budget_text, count
from wmaudit.experiment import lookahead
from wmaudit.experiment.arms import Arm, Controller, Role
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.learning import Identification, roaming
from wmaudit.planners.shooting import AlsoHeld, constant_plans

HELD_ACTIONS = 4  # each is an arm of a probe, and so takes a share of the error rate

Kind = Literal[
    "model",
    "reference",
    "best",
    "valued",
    "longer",
    "stronger",
    "corrected",
    "baseline",
    "given",
    "hold",
    "roaming",
]
_ORACLES = ("reference", "best", "valued", "longer")
_LABELS = {
    "reference": "the same planner on the reference",
    "best": "a plan that the model scores lower",
    "valued": "the same planner and value on the reference",
    "longer": "a longer look ahead on the reference",
    "stronger": "a search that also tries held actions",
    "corrected": "the same planner on the corrected model",
    "baseline": "the baseline",
    "given": "the yardstick",
    "roaming": "random plans, which the corrected model learns from",
    "hold": "an action that is simply held",
}
_LONGER = 3  # times the horizon. It only looks for a loss, so a larger one would cost more and clear no more


@dataclass(frozen=True)
class Players:
    """What a process prepares for an audit of a search."""

    experiments: list[Experiment]  # one for each planner
    given: dict[str, Agent]  # by arm: those that the user gave, and not wmaudit's own planners


@dataclass(frozen=True)
class Lineup:
    """It names the arms, and makes them. An open-loop plan is a search that never replans."""

    budgets: Sequence[int]
    steps: int
    every: int
    on_reference: bool = False  # the same planner is run there
    has_given: bool = False  # the user's policy is the yardstick
    level: float | None = None  # or this number
    prefix: str = ""
    planner: int = 0
    own_budgets: tuple[int | float | None, ...] | None = None  # of the user's agent. `budgets` number them
    counted: str = "plan"  # by a budget

    def name(self, kind: Kind, size: int | None = None) -> str:
        """Return an arm's name. `size` is a budget, by default the largest, or a held action's number."""
        is_single = kind in ("baseline", "given", "corrected", "roaming")
        return self.prefix + (kind if is_single else f"{kind} {self.budgets[-1] if size is None else size}")

    @property
    def audited(self) -> str:
        return self.name("model")

    @property
    def baseline(self) -> str:
        return self.name("baseline")

    @property
    def smaller(self) -> list[str]:
        return [self.name("model", budget) for budget in self.budgets[:-1]]

    @property
    def holds(self) -> list[str]:
        return [self.name("hold", place) for place in range(HELD_ACTIONS)]

    @property
    def is_one_plan(self) -> bool:
        return self.steps <= self.every and not self.own_budgets

    def given(self, budget: int) -> float | None:
        """Return a budget as the user knows it."""
        return self.own_budgets[budget - 1] if self.own_budgets else budget

    def in_words(self, budget: int) -> str:
        return (
            f"a budget of {budget_text(self.given(budget))}"
            if self.own_budgets
            else count(budget, self.counted)
        )

    def labels(self) -> dict[str, str]:
        kinds: Any = _LABELS.items()
        labels = {
            self.name(kind, size): label
            for kind, label in kinds
            for size in (*self.budgets, *range(HELD_ACTIONS))
        }
        who = "the chosen plan" if self.is_one_plan else "the agent"
        given = "the plan chosen among" if self.is_one_plan else "the agent with"
        labels |= {self.name("model", budget): f"{given} {self.in_words(budget)}" for budget in self.budgets}
        return labels | ({self.audited: who} if self.given(self.budgets[-1]) is None else {})

    def arm(self, kind: Kind, size: int | None = None, identified: Identification | None = None) -> Arm:
        """Return an arm. `identified` is what the corrected model has learned so far."""
        name = self.name(kind, size)
        role: Role = "oracle" if kind in _ORACLES else "baseline" if kind == "baseline" else "rival"
        make: Callable[[Bench[Players]], Controller] = partial(self._controller, kind, size, identified)
        return Arm(name, "audited" if name == self.audited else role, make)

    def arms(self, experiment: Experiment) -> list[Arm]:
        """Return the arms of a case, the dearest first, so that workers finish together."""

        def in_order() -> Iterator[Arm]:
            if self.on_reference and lookahead.value_of(experiment):
                yield self.arm("valued")
            for budget in reversed(self.budgets):
                if self.on_reference:
                    yield self.arm("reference", budget)
                yield self.arm("model", budget)
            if self.has_given:
                yield self.arm("given")
            yield self.arm("baseline")

        return list(in_order())

    def _controller(
        self, kind: Kind, size: int | None, identified: Identification | None, bench: Bench[Players]
    ) -> Controller:
        experiment, name = bench.parts.experiments[self.planner], self.name(kind, size)
        agent = bench.parts.given.get(name.removeprefix(self.prefix))
        if kind == "baseline":
            agent = agent or FixedPlan(experiment.baseline)
        if kind == "hold":
            plans = constant_plans(
                experiment.space.within(experiment.declared), experiment.rng(0, "held actions"), HELD_ACTIONS
            )
            agent = FixedPlan(plans[(size or 0) % len(plans)])
        agent = agent or self._searching(experiment, kind, size)
        controller = Controller(experiment, agent, self.steps, is_oracle=kind in _ORACLES)
        if self.own_budgets:
            return controller

        def corrected() -> Replanning:
            plain = self._searching(experiment, "model", None)
            return identified.applied_to(bench, experiment, plain) if identified else plain

        agent = corrected() if kind == "corrected" else agent
        return replace(
            controller, agent=agent, control=corrected, keeps_steps=bool(identified and identified.goes_on)
        )

    def _searching(self, experiment: Experiment, kind: Kind, budget: int | None) -> Replanning:
        agent = replace(
            experiment.replanning(self.steps), budget=budget or self.budgets[-1], every=self.every
        )
        if kind == "stronger":
            return replace(agent, planner=AlsoHeld(agent.planner), guide=experiment.model.stepping)
        if kind not in _ORACLES:
            return roaming(agent) if kind == "roaming" else agent
        agent = lookahead.on_reference(experiment, agent)
        if kind == "valued":
            return replace(agent, model=lookahead.OnReference(experiment, lookahead.value_of(experiment)))
        if kind == "longer" and agent.end:
            space = replace(agent.space, horizon=_LONGER * agent.space.horizon)
            return replace(
                agent, space=space, baseline=agent.baseline[[*range(len(agent.baseline))] * _LONGER]
            )
        return agent
