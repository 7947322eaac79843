"""A policy audit as a study: every policy on every case, on both sides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from wmaudit.agents.base import Agent, RealEpisodes
from wmaudit.agents.imagination import Imagined, World
from wmaudit.agents.policies import Actor, PolicyAgent
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError, naming, renaming
from wmaudit.core.returns import earnings, reached
from wmaudit.experiment import violations
from wmaudit.experiment.arms import Controller, Role
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench, Job
from wmaudit.experiment.records import ACTIONS, steps_as_trace
from wmaudit.experiment.rounds import Cost, Pieces, Round
from wmaudit.experiment.scoring import outcomes_of
from wmaudit.experiment.signatures import Signer
from wmaudit.judge.outcomes import EASE, Episode
from wmaudit.judge.rankings import AT_OWN_START
from wmaudit.models.scorers import Scorer
from wmaudit.planners.space import trial_plans
from wmaudit.simulators.as_model import environment_model, is_environment
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.opening import Environment
from wmaudit.stats import summaries

_MOST_ROWS = 256
_MOST_NUMBERS = 2**22  # of a batch's observations, or of its rewards
_MARKS = 50


@dataclass(frozen=True)
class Player:
    """A policy with its model. Errors name the model by `label`, unless all policies share it."""

    actor: Actor
    model: Scorer
    world: World
    label: str | None
    is_batched: bool
    predicts_outcome: bool  # if not, its predicted return only ranks


class Prediction(NamedTuple):
    so_far: Floats  # the return, at `marks_of` the steps
    terminal_value: float
    outcome: float
    constraints: dict[str, Floats]  # by step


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
            players.append(
                Player(actor, own.model, world, label, actor.shares_batches and not is_alone, bool(predicts))
            )
        predicts = all(player.predicts_outcome for player in players)
        return [replace(player, predicts_outcome=predicts) for player in players]

    def own_control(self, parts: list[Player], root: int) -> Agent:
        return PolicyAgent(parts[-1].actor, root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        return {"model": tuple(self.models), "policy": tuple(self.policies.values())}


def _with_infos(experiment: Experiment) -> Scorer:
    """Return the model, as whole episodes if it is an environment and the outcome reads its infos."""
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
    """Return the round of the named policies, or else of all."""
    experiment, players = bench.experiment, [player.actor.name for player in bench.parts]
    kind, measure = (_Trying, _tried) if experiment.criteria.sequential else (Imagining, _measured)
    works, steps = [kind(players.index(name)) for name in names or players], experiment.length()
    real = len(works) * (steps + (experiment.task.warm_up or 0)) * experiment.reference.width
    return Round(
        "Running policies",
        works,
        measure=measure,
        cost=Cost(real, 2 * real),
        arms=names or players,
        survives_failures=False,
        signers={name: partial(_signer, place) for place, name in enumerate(players)},
    )


def _signer(place: int, bench: Bench[list[Player]]) -> Signer:
    return _trial(bench.experiment, bench.parts[place]).signer


@dataclass(frozen=True)
class Imagining:
    player: int

    def __call__(self, bench: Bench[list[Player]], cases: range) -> list[Any]:
        return imagined(bench.experiment, bench.parts[self.player], cases)

    def together(self, bench: Bench[list[Player]], among: range) -> int:
        numbers = max(bench.experiment.length(), observations.size(bench.experiment.start(0).observation))
        return max(1, min(_MOST_ROWS, _MOST_NUMBERS // numbers)) if bench.parts[self.player].is_batched else 1


class _Trying(Imagining):
    """Its start is known only once the trial has begun, so nothing is imagined beforehand."""

    def __call__(self, bench: Bench[list[Player]], cases: range) -> list[Any]:
        return [()]

    def together(self, bench: Bench[list[Player]], among: range) -> int:
        return 1


def imagined(
    experiment: Experiment, player: Player, cases: Sequence[int], starts: list[Start] | None = None
) -> list[Prediction]:
    steps, task, outcome = experiment.length(), experiment.task, experiment.outcome
    with naming(player.label), np.errstate(over="ignore", invalid="ignore"):
        if simulator := player.world.simulator:
            noise = int(experiment.rng(cases[0], "model noise").integers(2**31))
            simulator.keeps_details = outcome.needs_details
            with renaming("he reference", "he model"):
                episodes = RealEpisodes([simulator], [experiment.case(cases[0])], [noise], steps)
                (run,) = episodes.under(agent := PolicyAgent(player.actor, task.seed))
            run = run if agent.is_finite else replace(run, rewards=np.full_like(run.rewards, np.nan))
            return [
                Prediction(
                    _course(experiment, run),
                    0.0,
                    outcome(run),
                    experiment.limits.of(run, episodes.histories[0].actions[-run.steps :]),
                )
            ]
        starts = starts or [experiment.start(case) for case in cases]
        keep = (
            outcome.needs_details and player.predicts_outcome
        ) or experiment.limits.constraints.needs_states
        dreams = player.world.imagine(player.actor, starts, steps, task.seed, keep=keep)
        rewards, terminated, values = map(np.concatenate, zip(*(dream[:3] for dream in dreams), strict=True))
        values = np.where(terminated.any(axis=-1), 0.0, values) * task.discount**steps
        so_far = _so_far(earnings(rewards, terminated, task.discount).mean(axis=0))
        outcomes = so_far[:, -1]
        if player.predicts_outcome and not outcome.is_return:
            by_member = []
            for dream in dreams:
                actions = np.stack(dream.actions, 2) if keep else rewards
                by_member.append(outcomes_of(outcome, starts, *dream[:2], dream.seen, actions, 2))
            outcomes = np.concatenate(by_member).mean(axis=0)
        return list(
            map(
                Prediction,
                so_far,
                values.mean(axis=0).tolist(),
                outcomes.tolist(),
                _constraints(experiment, dreams),
            )
        )


def _constraints(experiment: Experiment, dreams: list[Imagined]) -> list[dict[str, Floats]]:
    """Return, for each start, the values that the model can predict. The worst member counts."""
    limits, found = experiment.limits, [dict[str, Floats]() for _ in dreams[0].rewards[0]]
    for dream, (name, function) in product(dreams, limits.with_cost.functions.items()):
        values = None if function else dream.costs
        if function and dream.seen:
            flat = partial(observations.map_arrays, lambda part: part.reshape(-1, *part.shape[2:]))
            steps = map(
                limits.with_cost.only([name]).values, map(flat, dream.seen[1:]), map(flat, dream.actions)
            )
            values = np.hstack([*steps]).reshape(*dream.rewards.shape[:2], -1)
        if values is not None:
            whole = np.full(dream.rewards.shape, -np.inf)
            whole[..., : values.shape[-1]] = values
            for own, course in zip(
                found, np.where(reached(dream.terminated), whole, -np.inf).max(axis=0), strict=True
            ):
                own[name] = np.maximum(own.get(name, -np.inf), limits.in_all(name, course))
    return found


@dataclass(frozen=True)
class _Trial(Controller):
    """It keeps the starts that it met, since to see one again would cost a real episode."""

    model: Scorer | None = None
    starts: list[Start] = field(default_factory=list)

    @property
    def signer(self) -> Signer:
        return replace(super().signer, model=self.model)

    def _traced(self, episode: Episode, role: Role, run: Trajectory, history: Start) -> Episode:
        origin = self.experiment.case(history.origin.number)
        self.starts.append(Start(history.observations[: len(origin.prefix) + 1], list(origin.prefix), origin))
        steps = steps_as_trace(run) if self.experiment.reference.is_learned else {}
        return replace(episode, trace={ACTIONS: np.array(history.actions[len(origin.prefix) :])} | steps)


def _trial(experiment: Experiment, player: Player) -> _Trial:
    agent = PolicyAgent(player.actor, experiment.task.seed)
    return _Trial(experiment, agent, experiment.length(), player.label, model=player.model)


def _played(bench: Bench[list[Player]], player: Player, case: int) -> tuple[Episode, Trajectory, Start]:
    trial = _trial(bench.experiment, player)
    ((episode, run),) = trial.play([case], "rival", signs=bench.signs)
    return episode, run, trial.starts[0]


def _measured(bench: Bench[list[Player]], case: int, predictions: Pieces) -> dict[str, Any]:
    experiment, episodes = bench.experiment, {}
    for work, prediction in predictions.items():
        player = bench.parts[work.player]
        episode, run, _ = _played(bench, player, case)
        episodes[player.actor.name] = _joined(experiment, player, episode, run, prediction)
    return {"episodes": episodes}


def _tried(bench: Bench[list[Player]], case: int, trials: Pieces) -> dict[str, Any]:
    """Try the policies, and imagine all from every start that was met, so that luck of starts ranks none."""
    experiment, players = bench.experiment, bench.parts
    played = {work.player: _played(bench, players[work.player], case) for work in trials}
    starts = [start for *_, start in played.values()][: 1 if experiment.replays.starts else None]
    foreseen = [[imagined(experiment, player, [case], [start])[0] for player in players] for start in starts]
    outcomes = np.array([[prediction.outcome for prediction in row] for row in foreseen])
    episodes = [Episode(math.nan, mean) for mean in summaries.mean_of(outcomes).tolist()]
    for turn, (place, (episode, run, _)) in enumerate(played.items()):
        player, start = players[place], min(turn, len(starts) - 1)
        episode = _joined(experiment, player, episode, run, foreseen[start][place])
        signals = episode.signals | {AT_OWN_START: episode.predicted}
        if len(starts) > 1 and "error" in signals:
            signals[EASE] = summaries.mean(outcomes[start])
        episodes[place] = replace(episode, predicted=episodes[place].predicted, signals=signals)
    return {
        "episodes": {player.actor.name: episode for player, episode in zip(players, episodes, strict=True)}
    }


def _joined(
    experiment: Experiment, player: Player, episode: Episode, run: Trajectory, prediction: Prediction
) -> Episode:
    real, predicted = episode.real, prediction.outcome
    signals = episode.signals | {"terminal_value": prediction.terminal_value}
    if player.predicts_outcome and experiment.model.has_unit:
        signals["error"] = predicted - real
    # Both sides keep the same episodes, or their differences would be over different starts.
    if not math.isfinite(real + predicted):
        real = predicted = math.nan
    trace = episode.trace | {"so_far": np.array([prediction.so_far, _course(experiment, run)])}
    joined = Episode(real, predicted, episode.steps, signals, trace)
    for name, values in prediction.constraints.items():
        violations.note_predicted(joined, name, values, float(values.max()))
    return joined


def _course(experiment: Experiment, run: Trajectory) -> Floats:
    return _so_far(earnings(run.rewards, run.terminated, experiment.task.discount))


def marks_of(steps: int) -> Array:
    return np.unique(np.linspace(1, steps, _MARKS).round().astype(int))


@np.errstate(over="ignore", invalid="ignore")
def _so_far(earned: Floats) -> Floats:
    return np.asarray(earned.cumsum(axis=-1)[..., marks_of(earned.shape[-1]) - 1])
