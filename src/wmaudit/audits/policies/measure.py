"""A policy audit as a study: every policy on every case, on both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.actors import Actor
from wmaudit.agents.base import Agent, RealEpisodes
from wmaudit.agents.following import Following
from wmaudit.agents.imagination import World
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.returns import earnings
from wmaudit.experiment.arms import Controller
from wmaudit.experiment.experiment import Experiment, trial_plans
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.predictions import outcomes_of
from wmaudit.experiment.rounds import Cost, Pieces, Round
from wmaudit.judge.outcomes import Episode
from wmaudit.models.scorers import Scorer
from wmaudit.simulators.as_model import environment_model, is_environment
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.forms import Environment
from wmaudit.simulators.roles import naming, renaming

_MOST_ROWS = 256
_MOST_NUMBERS = 2**22  # of a batch's observations, or of its rewards
_MARKS = 50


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
        experiment.length()
        players, outcome = [], experiment.outcome
        for (name, policy), model in zip(self.policies.items(), self.models, strict=True):
            label = None if model is self.model else name
            with naming(label):
                own = experiment if label is None else experiment.with_model(model)
                world = World(_with_infos(own))
                actor = experiment.actor(name, policy, world)
            if own.model.has_unit != experiment.model.has_unit:
                raise InputError("Either all the models must predict returns, or all must have unit=False.")
            is_alone = world.simulator or own.model_draws or self.task.warm_up or experiment.reference.logs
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


def _with_infos(experiment: Experiment) -> Scorer:
    """An environment as the model plays episodes of its own, if the outcome reads what only those give."""
    source, outcome, model = experiment.source, experiment.outcome, experiment.model
    if not is_environment(model) or outcome.is_return or outcome.is_predicted(experiment.trial_run, True):
        return model
    if experiment.task.warm_up or not isinstance(source, str | Environment):
        return model
    form = Environment(source) if isinstance(source, str) else source
    plans = trial_plans(experiment.space, experiment.task.seed)
    return environment_model(
        form, experiment.reference, plans, outcome.discount, experiment.stack, from_seeds=True
    )


def round_of_policies(bench: Bench[list[Player]], names: Sequence[str] = ()) -> Round:
    """Of those named, or else of all. In a sequential audit each is imagined from the start it met."""
    experiment, players = bench.experiment, [player.actor.name for player in bench.parts]
    kind = _Trying if experiment.criteria.sequential else Imagining
    works, steps = [kind(players.index(name)) for name in names or players], experiment.length()
    real = len(works) * (steps + (experiment.task.warm_up or 0)) * experiment.reference.width
    return Round(
        "Running policies",
        works,
        measure=_measure,
        cost=Cost(real, 2 * real),
        arms=names or players,
        survives_failures=False,
    )


@dataclass(frozen=True)
class Imagining:
    player: int

    def __call__(self, bench: Bench[list[Player]], cases: range) -> list[Any]:
        return imagined(bench.experiment, bench.parts[self.player], cases)

    def together(self, bench: Bench[list[Player]], among: range) -> int:
        numbers = max(bench.experiment.length(), observations.size(bench.experiment.start(0).observation))
        return max(1, min(_MOST_ROWS, _MOST_NUMBERS // numbers)) if bench.parts[self.player].is_batched else 1


class _Trying(Imagining):
    def __call__(self, bench: Bench[list[Player]], cases: range) -> list[Any]:
        return [()]


def imagined(
    experiment: Experiment, player: Player, cases: Sequence[int], starts: list[Start] | None = None
) -> list[tuple[Floats, float, float]]:
    """The return so far, the terminal value and the outcome."""
    steps, task, outcome = experiment.length(), experiment.task, experiment.outcome
    with naming(player.label), np.errstate(over="ignore", invalid="ignore"):
        if simulator := player.world.simulator:
            noise = int(experiment.rng(cases[0], "model noise").integers(2**31))
            simulator.keeps_details = outcome.needs_details
            with renaming("he reference", "he model"):
                episodes = RealEpisodes([simulator], [experiment.case(cases[0])], [noise], steps)
                (run,) = episodes.under(agent := Following(player.actor, task.seed))
            run = run if agent.is_finite else replace(run, rewards=np.full_like(run.rewards, np.nan))
            return [(_course(experiment, run), 0.0, outcome(run))]
        starts = starts or [experiment.start(case) for case in cases]
        keep = outcome.needs_details and player.predicts_outcome
        dreams = player.world.imagine(player.actor, starts, steps, task.seed, keep=keep)
        rewards, terminated, values = map(np.concatenate, zip(*(dream[:3] for dream in dreams), strict=True))
        values = np.where(terminated.any(axis=-1), 0.0, values) * task.discount**steps
        so_far = _so_far(earnings(rewards, terminated, task.discount).mean(axis=0))
        outcomes = so_far[:, -1]
        if player.predicts_outcome and not outcome.is_return:
            each = []
            for dream in dreams:
                actions = np.stack(dream.actions, 2) if keep else rewards
                each.append(outcomes_of(outcome, starts, *dream[:2], dream.seen, actions, 2))
            outcomes = np.concatenate(each).mean(axis=0)
        return list(zip(so_far, values.mean(axis=0).tolist(), outcomes.tolist(), strict=True))


def _measure(bench: Bench[list[Player]], case: int, dreams: Pieces) -> dict[str, Any]:
    experiment, episodes = bench.experiment, {}
    for work, dream in dreams.items():
        player = bench.parts[work.player]
        controller = Controller(
            experiment, Following(player.actor, experiment.task.seed), experiment.length(), player.label
        )
        ((episode, run),) = controller.play([case], "rival")
        start = (
            experiment.start(case)
            if len(experiment.case(case).prefix)
            else Start(run.observations[:1], [], experiment.case(case))
        )
        so_far, value, predicted = dream or imagined(experiment, player, [case], [start])[0]
        signals = episode.signals | {"terminal_value": value}
        if player.predicts_outcome and experiment.model.has_unit:
            signals["error"] = predicted - episode.real
        # Both sides keep the same episodes, or their differences would be over different starts.
        real, predicted = (
            (episode.real, predicted) if np.isfinite(episode.real + predicted) else (np.nan, np.nan)
        )
        trace = episode.trace | {"so_far": np.array([so_far, _course(experiment, run)])}
        episodes[player.actor.name] = Episode(real, predicted, episode.steps, signals, trace)
    return {"episodes": episodes}


def _course(experiment: Experiment, run: Trajectory) -> Floats:
    return _so_far(earnings(run.rewards, run.terminated, experiment.task.discount))


def marks_of(steps: int) -> Array:
    return np.unique(np.linspace(1, steps, _MARKS).round().astype(int))


@np.errstate(over="ignore", invalid="ignore")
def _so_far(earned: Floats) -> Floats:
    return np.asarray(earned.cumsum(axis=-1)[..., marks_of(earned.shape[-1]) - 1])
