"""A policy audit as a study: every policy on every case, on both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents import trial
from wmaudit.agents.actors import Actor
from wmaudit.agents.base import RealEpisodes
from wmaudit.agents.following import Following
from wmaudit.agents.imagination import World
from wmaudit.checks import conventions
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.checks import Check
from wmaudit.core.errors import InputError
from wmaudit.core.returns import earnings
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.records import Record, Records
from wmaudit.experiment.settings import MOST_STEPS
from wmaudit.experiment.study import Pieces, Study
from wmaudit.simulators.roles import naming, renaming

_MOST_ROWS = 256
_MOST_NUMBERS = 2**22  # of a batch's observations, or of its rewards
_MARKS = 50


@dataclass(frozen=True)
class Trial:
    """One policy in one case. The arrays hold the return so far, at each mark."""

    predicted: StoredArray
    terminal_value: float
    executed: StoredArray
    steps: int
    clipped: int
    passed_time_limit: bool


@dataclass(frozen=True)
class CaseResult(Record):
    policies: tuple[Trial, ...] = ()


@dataclass(frozen=True)
class Player:
    """A policy with its model. Errors name the model by `label`, unless all policies share it."""

    actor: Actor
    world: World
    label: str | None
    is_batched: bool


@dataclass(frozen=True, kw_only=True)
class PoliciesJob(Job[list[Player]]):
    """`model` is the last of the `models`."""

    policies: Mapping[str, Any]
    models: Sequence[Any]

    def parts(self, experiment: Experiment) -> list[Player]:
        steps_of(experiment)
        starts, players = [experiment.start(case).observation for case in range(trial.STARTS)], []
        for (name, policy), model in zip(self.policies.items(), self.models, strict=True):
            label = None if model is self.model else name
            with naming(label):
                own = experiment if label is None else experiment.with_model(model)
                world = World(own.model)
                actor = world.admit(name, policy, experiment.space)
                batches = trial.shares_batches(actor, starts, self.settings.seed)
            if own.model.has_unit != experiment.model.has_unit:
                raise InputError("Either all the models must predict returns, or all must have unit=False.")
            players.append(Player(actor, world, label, batches and not (world.simulator or own.model_draws)))
        return players

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {"model": tuple(self.models), "policy": tuple(self.policies.values())}


def steps_of(experiment: Experiment) -> int:
    steps = experiment.settings.episode_steps or experiment.reference.time_limit
    if steps is None or steps > MOST_STEPS:
        raise InputError(
            f"The reference has no time limit of at most {MOST_STEPS:,} steps, so give a horizon."
        )
    return steps


def study_of(records: Records[CaseResult], bench: Bench[list[Player]]) -> Study:
    numbers = max(steps_of(bench.experiment), observations.size(bench.experiment.start(0).observation))
    rows = max(1, min(_MOST_ROWS, _MOST_NUMBERS // numbers))
    shared = {_Imagining(place): rows if player.is_batched else 1 for place, player in enumerate(bench.parts)}
    return Study("Running policies", records, _measure, shared, _check)


def _check(experiment: Experiment) -> list[Check]:
    """The user's tolerance is for whole episodes, and the checks' plans are shorter."""
    return conventions.checks_of(replace(experiment, settings=replace(experiment.settings, tolerance=None)))


@dataclass(frozen=True)
class _Imagining:
    player: int

    def __call__(self, bench: Bench[list[Player]], cases: range) -> list[tuple[Floats, float]]:
        experiment, player = bench.experiment, bench.parts[self.player]
        steps, settings = steps_of(experiment), experiment.settings
        with naming(player.label), np.errstate(over="ignore", invalid="ignore"):
            if simulator := player.world.simulator:
                noise = int(experiment.rng(cases[0], "model noise").integers(2**31))
                with renaming("he reference", "he model"):
                    episodes = RealEpisodes([simulator], [experiment.case(cases[0])], [noise], steps)
                    return [(_followed(experiment, player, episodes)[0], 0.0)]
            starts = [experiment.start(case) for case in cases]
            rewards, terminated, values = player.world.imagine(player.actor, starts, steps, settings.seed)
            values = np.where(terminated.any(axis=-1), 0.0, values) * settings.discount**steps
            earned = earnings(rewards, terminated, settings.discount).mean(axis=0)
            return list(zip(_so_far(earned), values.mean(axis=0).tolist(), strict=True))


def _measure(bench: Bench[list[Player]], case: int, imagined: Pieces, _: None) -> dict[str, Any]:
    experiment, trials = bench.experiment, []
    for player, (predicted, value) in zip(bench.parts, imagined.values(), strict=True):
        with naming(player.label):
            executed = _followed(experiment, player, experiment.episodes([case], steps_of(experiment)))
        trials.append(Trial(predicted, value, *executed))
    return {"policies": tuple(trials)}


def _followed(
    experiment: Experiment, player: Player, episodes: RealEpisodes
) -> tuple[Floats, int, int, bool]:
    (run,) = episodes.under(agent := Following(player.actor, experiment.settings.seed))
    rewards = run.rewards if agent.is_finite else np.full_like(run.rewards, np.nan)
    earned = earnings(rewards, run.terminated, experiment.settings.discount)
    return _so_far(earned), run.steps, agent.clipped, run.truncated_after is not None


def marks_of(steps: int) -> Array:
    return np.unique(np.linspace(1, steps, _MARKS).round().astype(int))


@np.errstate(over="ignore", invalid="ignore")
def _so_far(earned: Floats) -> Floats:
    return np.asarray(earned.cumsum(axis=-1)[..., marks_of(earned.shape[-1]) - 1])


class PolicyRecord:
    """One policy's trials. `so_far` is [predicted or executed, case, mark]."""

    def __init__(self, name: str, trials: Sequence[Trial]) -> None:
        self.name = name
        self.so_far = np.array([(trial.predicted, trial.executed) for trial in trials]).swapaxes(0, 1)
        self.predicted, self.executed = self.so_far[..., -1]
        self.terminal_value = np.array([trial.terminal_value for trial in trials])
        self.steps = np.array([trial.steps for trial in trials])
        self.clipped_share = sum(trial.clipped for trial in trials) / self.steps.sum()
        self.passed_time_limit = any(trial.passed_time_limit for trial in trials)
