"""Scorers that distrust an ensemble where its members disagree.

Each member's draws are averaged before members are compared: noise is no disagreement.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.checks.forcing import change_scale
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.observations import Features
from wmaudit.core.returns import reached, total_return
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.scorers import Rollout, Scorer
from wmaudit.stats import summaries

_LOW_SHARE = 0.01  # a halted plan is paid this quantile of what is predicted; the least could be wild
_MOST_NUMBERS = 2**23  # of the states held at once


class ByMembers(Scorer):
    """Some function of the members' returns [member, plan]."""

    def __init__(self, ensemble: EnsembleModel, draws: int, combine: Callable[[Floats], Floats]) -> None:
        self.name, self.has_unit = ensemble.name, ensemble.has_unit
        self._ensemble, self._draws, self._combine = ensemble, draws, combine

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        draws = [self._ensemble.member_scores([start], plans[None], rng)[:, 0] for _ in range(self._draws)]
        with np.errstate(over="ignore", invalid="ignore"):
            return self._combine(np.mean(draws, axis=0))


def penalised(ensemble: EnsembleModel, draws: int, weight: float) -> Scorer:
    return ByMembers(
        ensemble, draws, lambda returns: returns.mean(axis=0) - weight * returns.std(axis=0, ddof=1)
    )


def worst_member(ensemble: EnsembleModel, draws: int) -> Scorer:
    return ByMembers(ensemble, draws, lambda returns: returns.min(axis=0))


@dataclass(frozen=True)
class _Imagined:
    """Arrays are [draw, member, plan, step, ...]. `moves` are changes of state or, failing those, rewards."""

    rewards: Floats
    terminated: Flags
    moves: Floats

    @property
    def shared(self) -> Flags:
        """The steps that every member reaches, as [plan, step]."""
        return np.asarray(reached(self.terminated).all(axis=(0, 1)))


class Halting(Scorer):
    """From the first step at which members disagree too much, a plan earns a low reward to the horizon.

    The idea is MOReL's (Kidambi et al., arXiv 2005.05951). Paying nothing would not do: where rewards are
    negative, the planner would seek disagreement out.
    """

    def __init__(
        self,
        ensemble: EnsembleModel,
        draws: int,
        features: Features,
        share: float,
        trials: Sequence[tuple[Start, Array]],
        rng: np.random.Generator,
    ) -> None:
        """Set the threshold so that `share` of the `trials`, each a start and its plans, are halted."""
        self.name, self.has_unit = ensemble.name, ensemble.has_unit
        self._ensemble, self._draws, self._features = ensemble, draws, features
        self._on_states = ensemble.shows_states and bool(features.names)
        seen = [self._imagine(start, plans, rng) for start, plans in trials]
        self._scale = change_scale(
            np.concatenate([imagined.moves[0, 0][imagined.shared] for imagined in seen])
        )
        if self._on_states:
            self._scale = np.where(features.is_label, 1.0, self._scale)
        peaks = np.concatenate([self._disagreement(imagined).max(axis=1) for imagined in seen])
        self.threshold = float(np.quantile(peaks, 1 - share, method="higher"))
        self.pay = min(
            _low(np.concatenate([imagined.rewards[reached(imagined.terminated)] for imagined in seen])), 0.0
        )
        self._value = 0.0
        if ensemble.has_value:
            values = [ensemble.terminal_value(start, plans, rng) for start, plans in trials]
            self._value = min(_low(np.concatenate(values)), 0.0)

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        numbers = observations.size(start.observation)
        size = max(2, _MOST_NUMBERS // (numbers * plans.shape[1] * self._ensemble.size * self._draws))
        return np.concatenate(
            [self._score(start, plans[at : at + size], rng) for at in range(0, len(plans), size)]
        )

    def _score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        imagined = self._imagine(start, plans, rng)
        halted = np.logical_or.accumulate(self._disagreement(imagined) > self.threshold, axis=1)
        rewards, terminated = np.where(halted, self.pay, imagined.rewards), imagined.terminated & ~halted
        with np.errstate(over="ignore", invalid="ignore"):
            scores = total_return(rewards, terminated, self._ensemble.discount).mean(axis=(0, 1))
            if self._ensemble.has_value:
                scores += np.where(
                    halted[:, -1], self._value, self._ensemble.terminal_value(start, plans, rng)
                )
        return np.asarray(scores)

    def _imagine(self, start: Start, plans: Array, rng: np.random.Generator) -> _Imagined:
        rollouts = [
            self._ensemble.member_rollouts(start, plans, rng, observe=True) for _ in range(self._draws)
        ]
        rewards = np.array([rollout.rewards for rollout in rollouts])
        moves = np.array([*map(self._moves, rollouts)]) if self._on_states else rewards[..., None]
        return _Imagined(rewards, np.array([rollout.terminated for rollout in rollouts]), moves)

    def _moves(self, rollout: Rollout) -> Floats:
        members, plans, horizon = rollout.rewards.shape
        seen = rollout.observations + rollout.observations[-1:] * (horizon + 1 - len(rollout.observations))
        rows = observations.map_arrays(
            lambda part: part.reshape(-1, *part.shape[3:]), observations.stack(seen)
        )
        states = self._features.of(rows).reshape(horizon + 1, members, plans, -1)
        with np.errstate(over="ignore", invalid="ignore"):
            moves = np.where(self._features.is_label, states[1:], np.diff(states, axis=0))
        return np.moveaxis(moves, 0, 2)

    def _disagreement(self, imagined: _Imagined) -> Floats:
        """Return the members' standard deviation [plan, step], in units of a typical move."""
        moves = imagined.moves
        with np.errstate(over="ignore", invalid="ignore"):
            if self._on_states and self._features.is_label.any():
                moves = self._features.difference(moves, moves[:, :1])
            deviation = np.sqrt(np.mean(moves.mean(axis=0).var(axis=0) / self._scale**2, axis=-1))
        return np.where(imagined.shared, np.where(np.isnan(deviation), np.inf, deviation), 0.0)


def _low(values: Floats) -> float:
    kept = summaries.finite(values)
    return float(np.quantile(kept, _LOW_SHARE)) if kept.size else 0.0
