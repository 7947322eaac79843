"""A policy audit as a study: every policy on every case, on both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.actors import Actor
from wmaudit.agents.base import Agent, RealEpisodes
from wmaudit.agents.following import Following
from wmaudit.agents.imagination import World
from wmaudit.checks.premises import examined
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.returns import earnings
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.predictions import outcomes_of
from wmaudit.experiment.records import Checked, Record, Records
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
    outcomes: tuple[float, float]  # predicted and executed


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
    predicts_outcome: bool  # if not, its predicted return only ranks


@dataclass(frozen=True, kw_only=True)
class PoliciesJob(Job[list[Player]]):
    """`model` is the last of the `models`."""

    policies: Mapping[str, Any]
    models: Sequence[Any]

    def parts(self, experiment: Experiment) -> list[Player]:
        steps_of(experiment)
        players, outcome = [], experiment.outcome
        for (name, policy), model in zip(self.policies.items(), self.models, strict=True):
            label = None if model is self.model else name
            with naming(label):
                own = experiment if label is None else experiment.with_model(model)
                world = World(own.model)
                actor = experiment.actor(name, policy, world)
            if own.model.has_unit != experiment.model.has_unit:
                raise InputError("Either all the models must predict returns, or all must have unit=False.")
            is_alone = (
                world.simulator or own.model_draws or self.settings.warm_up or experiment.reference.logs
            )
            predicts = (
                outcome.is_return
                or world.simulator
                or outcome.is_predicted(experiment.trial_run, not actor.latent)
            )
            players.append(Player(actor, world, label, actor.shares_batches and not is_alone, bool(predicts)))
        predicts = all(player.predicts_outcome for player in players)
        return [replace(player, predicts_outcome=predicts) for player in players]

    def own_control(self, parts: list[Player], root: int) -> Agent:
        return Following(parts[-1].actor, root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {"model": tuple(self.models), "policy": tuple(self.policies.values())}


def steps_of(experiment: Experiment) -> int:
    limit = experiment.reference.time_limit
    steps = experiment.settings.episode_steps or (limit and limit - (experiment.settings.warm_up or 0))
    if steps is None or steps > MOST_STEPS:
        raise InputError(
            f"The reference has no time limit of at most {MOST_STEPS:,} steps, so give a horizon."
        )
    return steps


def study_of(records: Records[CaseResult], bench: Bench[list[Player]], only: Sequence[int] = ()) -> Study:
    """`only` holds the places of the policies to run, if not all; the conventions are then known."""
    shared = imaginings(bench, only or range(len(bench.parts)))
    check = None if only else _check
    return Study("Running policies", records, _measure, shared, check, outcomes=_executed, badness=_optimism)


def imaginings(bench: Bench[list[Player]], places: Sequence[int]) -> dict["_Imagining", int]:
    """Each policy's work in the model, with the cases that share a batch."""
    numbers = max(steps_of(bench.experiment), observations.size(bench.experiment.start(0).observation))
    rows = max(1, min(_MOST_ROWS, _MOST_NUMBERS // numbers))
    return {_Imagining(place): rows if bench.parts[place].is_batched else 1 for place in places}


def _executed(result: CaseResult) -> list[float]:
    return [trial.outcomes[1] for trial in result.policies]


def _optimism(result: CaseResult) -> float:
    return max(trial.outcomes[0] - trial.outcomes[1] for trial in result.policies)


def _check(experiment: Experiment) -> Checked:
    """The user's tolerance is for whole episodes, and the checks' plans are shorter."""
    return examined(replace(experiment, settings=replace(experiment.settings, tolerance=None)))


@dataclass(frozen=True)
class _Imagining:
    player: int

    def __call__(self, bench: Bench[list[Player]], cases: range) -> list[tuple[Floats, float, float]]:
        return imagined(bench.experiment, bench.parts[self.player], cases)


def imagined(
    experiment: Experiment, player: Player, cases: Sequence[int], starts: list[Start] | None = None
) -> list[tuple[Floats, float, float]]:
    """The return so far, the terminal value and the outcome."""
    steps, settings, outcome = steps_of(experiment), experiment.settings, experiment.outcome
    with naming(player.label), np.errstate(over="ignore", invalid="ignore"):
        if simulator := player.world.simulator:
            noise, simulator.keeps_details = (
                int(experiment.rng(cases[0], "model noise").integers(2**31)),
                outcome.needs_details,
            )
            with renaming("he reference", "he model"):
                episodes = RealEpisodes([simulator], [experiment.case(cases[0])], [noise], steps)
                so_far, earned, *_ = followed(experiment, player, episodes)
            return [(so_far, 0.0, earned)]
        starts, keep = (
            starts or [experiment.start(case) for case in cases],
            outcome.needs_details and player.predicts_outcome,
        )
        dreams = player.world.imagine(player.actor, starts, steps, settings.seed, keep=keep)
        rewards, terminated, values = map(np.concatenate, zip(*(dream[:3] for dream in dreams), strict=True))
        values = np.where(terminated.any(axis=-1), 0.0, values) * settings.discount**steps
        so_far = _so_far(earnings(rewards, terminated, settings.discount).mean(axis=0))
        outcomes = so_far[:, -1]
        if player.predicts_outcome and not outcome.is_return:
            each = [
                outcomes_of(
                    outcome,
                    starts,
                    *dream[:2],
                    dream.seen,
                    np.stack(dream.actions, 2) if keep else rewards,
                    2,
                )
                for dream in dreams
            ]
            outcomes = np.concatenate(each).mean(axis=0)
        return list(zip(so_far, values.mean(axis=0).tolist(), outcomes.tolist(), strict=True))


def _measure(bench: Bench[list[Player]], case: int, dreams: Pieces, _: None) -> dict[str, Any]:
    experiment, trials = bench.experiment, []
    for work, (predicted, value, expected) in dreams.items():
        player = bench.parts[work.player]
        with naming(player.label):
            executed, earned, steps, clipped, passed = followed(
                experiment, player, experiment.episodes([case], steps_of(experiment))
            )
        trials.append(Trial(predicted, value, executed, steps, clipped, passed, (expected, earned)))
    return {"policies": tuple(trials)}


def followed(
    experiment: Experiment, player: Player, episodes: RealEpisodes
) -> tuple[Floats, float, int, int, bool]:
    (run,) = episodes.under(agent := Following(player.actor, experiment.settings.seed))
    run = run if agent.is_finite else replace(run, rewards=np.full_like(run.rewards, np.nan))
    so_far = _so_far(earnings(run.rewards, run.terminated, experiment.settings.discount))
    earned = float(so_far[-1]) if experiment.outcome.is_return else experiment.outcome(run)
    return so_far, earned, run.steps, agent.clipped, run.truncated_after is not None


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
        self.predicted, self.executed = np.transpose([trial.outcomes for trial in trials])
        self.terminal_value = np.array([trial.terminal_value for trial in trials])
        self.steps = np.array([trial.steps for trial in trials])
        self.clipped_share = sum(trial.clipped for trial in trials) / self.steps.sum()
        self.passed_time_limit = any(trial.passed_time_limit for trial in trials)
