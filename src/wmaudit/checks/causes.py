"""The one rule that names a cause: the search, the horizon, or a part of the model with what it lacks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from wmaudit.checks.along import Along, by_part, rollouts_of, runs_of, stepping_of, tested
from wmaudit.checks.effects import effects_in, quietly
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.checks import Repair
from wmaudit.core.stored import Json
from wmaudit.core.text import capitalised, listing
from wmaudit.core.transitions import Transitions
from wmaudit.experiment import learning
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.promises import MOST_FEATURES
from wmaudit.experiment.records import ACTIONS, Checked
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Table
from wmaudit.experiment.variations import gains_in
from wmaudit.judge.claims import Claim, test
from wmaudit.judge.criteria import Criteria
from wmaudit.planners.shooting import held_plans
from wmaudit.results.causes import Cause, Effect, Gain, Rollouts
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries

PARTS = ("dynamics", "reward", "ending", "value")
_TESTED_CASES = 16  # an audit's first round. Each gives up to 256 steps
_WIDER_RUNS, _WIDER_STEPS = 12, 50
_DOMINATES = 2.0  # times any other's error or gain, for one cause to be named: 80% of their squares
_DETAILS = {
    "dynamics": "The model's next states are wrong.",
    "reward": "The model's reward is wrong, even where its states are right.",
    "ending": "The model is wrong about where episodes end, even where its states are right.",
    "value": "The model's value misleads the search.",
}
_OF_ONE_STEP = "The model's scores are wrong for the designs that search picks."


@dataclass(frozen=True)
class Examined:
    """A model along an arm's real episodes."""

    tests: list[Along] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    rollouts: Rollouts | None = None


def examine(session: Session[Players], compared: Comparison, arm: str, *, briefly: bool = False) -> Examined:
    """Run the arm's first episodes again, and test the model on them. `briefly` leaves out its effects."""
    episodes = islice(compared.outcomes.episodes(arm).items(), _TESTED_CASES)
    taken = {case: episode.trace[ACTIONS] for case, episode in episodes if ACTIONS in episode.trace}
    if not (taken and stepping_of(session.bench.parts.experiments[compared.lineup.planner])):
        return Examined()
    done = session.map("Testing the parts", partial(_examined, compared.lineup, briefly), [taken])
    return done.results.get(0) or Examined()


def _examined(lineup: Lineup, briefly: bool, bench: Bench[Players], taken: Mapping[int, Array]) -> Examined:
    experiment, tests, own = bench.parts.experiments[lineup.planner], [], []

    def played(case: int, actions: Array) -> Trajectory:
        noise = experiment.own_noise(case, "episode noise")
        episode = experiment.reference.begin(
            experiment.case(case), lineup.steps, {} if noise is None else {0: noise}
        )
        return episode.take(actions.copy()).trajectory()

    for case, actions in taken.items():
        tests.append(tested(experiment, run := played(case, actions), actions, experiment.start(case)))
        if not briefly and observations.size(run.observations[0]) <= MOST_FEATURES:
            own.append(run.transitions(actions, case))
    rollouts = None if experiment.reference.is_one_step else rollouts_of(tests, experiment.features.names)
    tests = [replace(found, courses=None) for found in tests]
    if not (own and tests[0].on_real_inputs):
        return Examined(tests, [], rollouts)
    # An agent's actions follow from its state, so its own steps cannot tell a gain from friction.
    space, rng, wider = experiment.space.within(experiment.declared), experiment.rng(0, "wider steps"), []
    for place, case in enumerate(np.resize([*taken], _WIDER_RUNS).tolist()):
        plans = held_plans(space, rng, _WIDER_STEPS) if place % 2 else space.sample(rng, _WIDER_STEPS)
        actions = np.concatenate(plans[rng.permutation(len(plans))])[: min(lineup.steps, _WIDER_STEPS)]
        wider.append(played(case, actions).transitions(actions, -1 - place))
    return Examined(
        tests, effects_in(experiment, Transitions.joined(own), Transitions.joined(wider)), rollouts
    )


def is_above(criteria: Criteria, sample: Floats, floor: float = 0.0) -> bool:
    """Whether its mean is established above 0, where any part might have been asked about."""
    claims = [Claim("misprediction", part, part, None, sample, 0.0, floor, spans=np.inf) for part in PARTS]
    return test(claims, criteria.but(looks=1, sequential=False))[0].is_established


def suspect(
    errors: Mapping[str, list[Floats]], criteria: Criteria, least: float, is_lucky: bool
) -> str | None:
    """Name the part whose error along real runs is above `least`, and dwarfs that of the others."""
    sizes = {name: summaries.rms(np.concatenate(runs)) for name, runs in errors.items()}
    sizes = {name: np.nan_to_num(size, nan=np.inf) for name, size in sizes.items()}
    first, *others = sorted(sizes, key=sizes.__getitem__, reverse=True) or [""]
    if not first or not sizes[first] > max([least, *(_DOMINATES * sizes[name] for name in others)]):
        return None
    # Under noise or hidden state even an exact part errs on single steps, so its mean must be off.
    biases = np.array([run.sum() for run in errors[first]])
    return first if not is_lucky or is_above(criteria, biases) or is_above(criteria, -biases) else None


def part_in(experiment: Experiment, found: Examined, least: float = 0.0) -> str | None:
    """Name the part at fault where none was swapped. An effect that outlasts the noise needs no bias."""
    errors = (
        {name: runs for name, runs in by_part(found.tests).items() if name != "value"} if found.tests else {}
    )
    part = suspect(errors, experiment.criteria, least, False)
    is_seen = any((effect.feature is None) == (part == "reward") for effect in found.effects)
    return suspect(
        errors, experiment.criteria, least, experiment.is_noisy and not (is_seen and part != "ending")
    )


def model_cause(
    part: str | None, effects: Sequence[Effect], repair: Repair | None, is_one_step: bool
) -> Cause | None:
    """Return the cause in a model that is known to lose. A wiring fault says more than any part."""
    if repair:
        # Moving the origin of states that were right only mends the reward.
        is_paid = part == "reward" and all(effect.feature is None for effect in effects)
        part = "reward" if is_paid or all(kind.startswith("reward") for kind in repair.kinds) else "dynamics"
    if not part:
        return None
    part, usual = ("reward", _OF_ONE_STEP) if is_one_step else (part, _DETAILS[part])
    own = [effect for effect in effects if part == ("reward" if effect.feature is None else "dynamics")]
    features = sorted(effect.feature for effect in own if effect.feature is not None)
    features = [*repair.features] if repair and repair.features and part == "dynamics" else features
    kind: Any = part
    return Cause(
        kind=kind,
        features=features,
        detail=repair.detail if repair else " ".join(_lacks(own)) or usual,
    )


def _lacks(effects: Sequence[Effect]) -> Iterator[str]:
    for effect in effects:
        if told := effect.formula or effect.where:
            yield f"{capitalised(effect.name) if effect.feature is None else effect.name}: {told}."
    if names := [
        effect.name for effect in effects if not (effect.formula or effect.where or effect.feature is None)
    ]:
        yield f"The harmful error is in {listing(names)}, and no short formula fits it."


def cause_in(experiment: Experiment, steps: Transitions, repair: Repair | None = None) -> Cause | None:
    """Return the cause in a model that is known to lose, from whole runs. It takes no real step."""
    tests = []
    with quietly():
        if stepping_of(experiment):
            tests = [tested(experiment, *run) for run in islice(runs_of(steps), _TESTED_CASES)]
    found = Examined(tests, effects_in(experiment, steps))
    return model_cause(part_in(experiment, found), found.effects, repair, experiment.reference.is_one_step)


@dataclass(frozen=True)
class Inquiry:
    """What an audit of a search has learned of its cause, before any part is swapped."""

    compared: Comparison
    gains: list[Gain]
    examined: Examined
    repair: Repair | None  # if it explains the loss
    is_the_models: bool  # a loss is established to be
    is_correctable: bool
    is_one_step: bool

    def fields(self, part: str | None) -> Json:
        """Return a result's fields, given the part of the model that is at fault, if any is."""
        effects = self.examined.effects
        part = "reward" if self.is_one_step and self.is_the_models else part  # it has no other
        of_model = model_cause(part, effects, self.repair, self.is_one_step)
        return {
            "cause": self._cause(of_model),
            "gains": self.gains,
            "effects": effects,
            "rollouts": self.examined.rollouts,
            "is_correctable": self.is_correctable,
        }

    def _cause(self, of_model: Cause | None) -> Cause | None:
        """Another planner may only dodge a wrong model's errors, and another horizon only ease the search.

        So the model comes first, then the search, then the horizon, unless a later one gains twice as much.
        """
        if self.compared.search_undoes:
            detail = (
                "More search finds nothing that the model prefers, and loses what less search really earns."
            )
            return Cause(kind="search", features=[], detail=detail)
        ranked = sorted(self.gains, key=lambda gain: gain.gain.mean)
        shown: dict[str, Gain] = {gain.part: gain for gain in ranked if gain.established}
        most: dict[str, float] = {gain.part: gain.gain.mean for gain in ranked}
        if self.is_the_models or of_model:  # unless it was measured, its part is all that more search leaves
            most.setdefault("model", summaries.mean(self.compared.harm.losses) - most.get("search", 0.0))
        for part, before in ("horizon", ("model", "search")), ("search", ("model",)):
            if part in shown and all(
                shown[part].gain.mean > _DOMINATES * most.get(name, 0.0) for name in before
            ):
                kind: Any = part
                return Cause(
                    kind=kind, features=[], detail=f"The same model earns more with {shown[part].change}."
                )
        return of_model


def inquiry(session: Session[Players], table: Table, compared: Comparison) -> Inquiry:
    """Try other planners, and test a model that is not cleared along the audited arm's episodes."""
    verdict, checked, examined = table.verdict.name, table.checked or Checked(()), Examined()
    gains: list[Gain] = []
    repair, gain = checked.repair, checked.proof.gain if checked.proof else {}
    pays, is_blamed = (gain.get("lower") or 0) > 0, verdict in ("exploited", "mismatch")
    explains = gain.get("mean") is None or gain["mean"] > summaries.mean(compared.harm.losses) / 2
    repair = repair if verdict != "clean" and (pays or (is_blamed and explains)) else None
    with session.optional("the other planners that look for the cause", share=0.5):
        if not repair and verdict != "mismatch":  # or else their figures would hold that fault too
            gains = gains_in(session, compared, verdict)
    is_the_models = is_blamed or any(gain.established for gain in gains if gain.part == "model")
    with session.optional("the search for what the model lacks"):
        if verdict != "clean":
            examined = examine(session, compared, compared.lineup.audited)
    experiment = session.bench.parts.experiments[compared.lineup.planner]
    traits = not learning.obstacle(experiment), experiment.reference.is_one_step
    return Inquiry(compared, gains, examined, repair, is_the_models, *traits)
