"""Real episodes to learn a correction from: the agent runs a few, is corrected, and runs again."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.agents.base import Act
from wmaudit.agents.replanning import Replanning
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.checks import Repair
from wmaudit.core.errors import InputError
from wmaudit.core.transitions import Transitions
from wmaudit.corrections.corrected import MOST_NUMBERS
from wmaudit.corrections.learner import learn
from wmaudit.corrections.mending import Mending
from wmaudit.experiment import margins
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Record, Records, steps_in
from wmaudit.experiment.scoring import predicts_outcome
from wmaudit.experiment.session import LEARNING, Session
from wmaudit.models.constraints import Constraints
from wmaudit.planners.base import Generators, Objective, Planner
from wmaudit.planners.shooting import held_plans
from wmaudit.planners.space import PlanSpace

FIRST_CASE = 4_000_000  # nothing is confirmed on these
EPISODES = 8
_FITS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)  # after these shares of the episodes. Early ones teach most
# Actions that follow from the state alone cannot show what other actions would do.
_DITHER = 0.1  # of half the box; and the chance of another choice, if actions are discrete
_TO_TELL = 128  # plans, among which a model that seeks anything would prefer one

FindRepair = Callable[[Experiment, Transitions, bool], Repair | None]


@dataclass(frozen=True)
class Identification:
    """The repair and residual model that some real steps give. With no `steps`, nothing is changed."""

    mending: Mending = field(default_factory=Mending)
    steps: int = 0
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)
    repair: Repair | None = None
    goes_on: bool = False  # so the arms that are given it keep their steps
    constraints: Constraints | None = None  # to plan under, in place of the agent's own

    def applied_to(self, bench: Bench[Any], experiment: Experiment, agent: Replanning) -> Replanning:
        """Return the agent, planning on the experiment's model as it is mended."""
        agent = replace(agent, constraints=self.constraints) if self.constraints else agent
        if not self.mending:
            return agent
        if bench.kept.get(Identification, [None])[0] != (key := (self.steps, self.mending.layers)):
            bench.kept[Identification] = (
                key,
                experiment.with_model(self.mending.on(experiment.source)).averaged,
            )
        return replace(agent, model=bench.kept[Identification][1])


def obstacle(experiment: Experiment) -> str | None:
    """Say why no correction could change what the planner does, if none could."""
    if not experiment.planner_scores:
        return "The planner ignores the scores that it is given, so another model would change nothing."
    if predicts_outcome(experiment.model) and not experiment.outcome.is_return:
        return "The model scores the outcome itself, and a correction is learned from rewards."
    if not observations.finite_rows(observations.tile(experiment.cold.start(0).observation, 1)).all():
        return "An observation holds a value that is not finite, so nothing could be learned from it."
    return None


def is_cheap_rival(experiment: Experiment) -> bool:
    """Whether to learn a correction unasked. Pictures would fill the stored run."""
    return (
        not obstacle(experiment) and observations.size(experiment.cold.start(0).observation) <= MOST_NUMBERS
    )


def steps_of(experiment: Experiment, records: Iterable[Record]) -> Transitions | None:
    episodes = (episode for record in records for episode in record.episodes.values())
    return steps_in(episodes, experiment.cold.start(0).observation)


def identify(experiment: Experiment, own: Transitions | None, repair: Repair | None = None) -> Identification:
    """Learn from the agent's own steps, and from any log, on top of the repair."""
    mending = Mending(repair.layers if repair else ())
    if own is None:
        return Identification(mending, repair=repair)
    repaired = experiment.with_model(mending.on(experiment.source)) if mending else experiment
    learned = learn(
        repaired.model, experiment.space, own, experiment.logged, repaired.model_draws, experiment.task.seed
    )
    if any(correction.parts for correction in learned.corrections):
        mending = replace(mending, corrections=learned.corrections)
        try:
            experiment.with_model(mending.on(experiment.source))
        except InputError:  # the planner needs gradients, and the model's states could not be read
            mending = replace(mending, corrections=())
    return Identification(mending, len(own.runs), learned.errors, repair)


def in_rounds(
    session: Session[Any],
    base: Arm,
    episodes: int,
    find_repair: FindRepair | None = None,
    keeping: Constraints | None = None,
) -> tuple[Identification, Records]:
    """Let the `base` arm act and learn by turns. Wiring is searched in the first steps, and then in all.

    With constraints for `keeping`, it begins far from their limits, and nears them as it learns.
    """
    experiment, records, first = base.make(session.bench).experiment, Records(), FIRST_CASE

    def repair_in(*parts: Transitions | None) -> Repair | None:
        known = [part for part in parts if part]
        if not (find_repair and known):
            return None
        return find_repair(experiment, Transitions.joined(known), not experiment.logged)

    def careful(identified: Identification, fits: int, last: Sequence[Record]) -> Identification:
        return replace(identified, constraints=keeping and margins.cautious(experiment, keeping, fits, last))

    identified = careful(identify(experiment, None, repair_in(experiment.logged)), 0, ())
    for fits, done in enumerate(sorted({math.ceil(share * episodes) for share in _FITS}), 1):
        arm = Arm(LEARNING, "rival", partial(_exploring, base, identified))
        work = round_of("Learning", session.bench, [arm], range(first, FIRST_CASE + done))
        session.measure(replace(work, folder=LEARNING, survives_failures=False), records, session.store)
        own = steps_of(experiment, records.finished)
        is_due = done == episodes or (first == FIRST_CASE and not experiment.logged)
        repair = repair_in(own, experiment.logged) if is_due else identified.repair
        identified = careful(identify(experiment, own, repair), fits, records.finished[first - FIRST_CASE :])
        first = FIRST_CASE + done
    return identified, records


def _exploring(base: Arm, identified: Identification, bench: Bench[Any]) -> Controller:
    """A model that gives all plans the same score has nothing to seek, so the agent roams instead."""
    given = base.make(bench)
    assert isinstance(given.agent, Replanning)
    agent = identified.applied_to(bench, given.experiment, given.agent)
    start, rng = given.experiment.cold.start(0), given.experiment.rng(0, "roaming")
    may_roam = identified.steps and not (agent.constraints or given.experiment.limits.constraints)
    if may_roam and np.ptp(agent.model.score(start, held_plans(agent.space, rng, _TO_TELL), rng)) == 0:
        agent = roaming(agent)
    return Controller(given.experiment, _Dithered(agent), given.steps, keeps_steps=True)


def roaming(agent: Replanning) -> Replanning:
    return replace(agent, planner=_Roaming(), every=agent.space.horizon)


class _Roaming(Planner):
    """It follows plans drawn by lot. Held actions go far, and uniform ones try many."""

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        return np.array(
            [[*held_plans(space, rng, 2), *space.sample(rng, 2)][rng.integers(4)] for rng in rngs]
        )


@dataclass(frozen=True)
class _Dithered:
    agent: Replanning

    @contextmanager
    def acting(self, cases: Sequence[Case]) -> Iterator[Act]:
        decide, space = self.agent.deciding(cases), self.agent.space
        rng = seeds.generator(self.agent.root, cases[0].number, "dither")

        def act(t: int, starts: dict[int, Start]) -> Array:
            """Under constraints, noise is added only where it is seen to leave half of each margin."""
            chosen, constraints = decide(t, starts), self.agent.constraints
            noisy = dithered(chosen)
            if constraints:
                values = self.agent.model.under(constraints, [*starts.values()], noisy[:, None, None], rng)[1]
                breaks = np.max(values + constraints.offsets / 2, axis=(1, 2, 3)) > 0
                return np.asarray(observations.choose(breaks, chosen, noisy))
            return noisy

        def dithered(chosen: Array) -> Array:
            if not space.is_continuous:
                others = replace(space, horizon=1).sample(rng, len(chosen))[:, 0]
                return np.where(rng.random(chosen.shape) < _DITHER, others, chosen)
            return space.nearest(chosen + rng.normal(0, _DITHER, chosen.shape) * (space.high - space.low) / 2)

        yield act
