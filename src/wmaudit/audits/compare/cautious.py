"""Scorers that distrust an ensemble where its members disagree.

Each member's draws are averaged before members are compared: noise is no disagreement.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.checks.forcing import change_scale
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Features
from wmaudit.core.returns import reached, total_return
from wmaudit.models.adapters import Wrapper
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


class Cautious(Wrapper):
    """An ensemble under the remedy "penalty", "worst-member" or "halt", with that one's numbers."""

    def __init__(self, model: Any, remedy: str, settings: dict[str, Array], draws: int) -> None:
        self._model, self._remedy, self.settings, self._draws = model, remedy, settings, draws

    def _scorer(self, model: Scorer, discount: float) -> Scorer:
        if not isinstance(model, EnsembleModel):
            raise InputError("It needs a model that is a wmaudit.models.Ensemble.")
        if self._remedy == "halt":
            return Halting(model, self._draws, **self.settings)
        return ByMembers(model, self._draws, self._penalised if self._remedy == "penalty" else _worst)

    def _penalised(self, returns: Floats) -> Floats:
        return np.asarray(returns.mean(axis=0) - self.settings["weight"] * returns.std(axis=0, ddof=1))


def _worst(returns: Floats) -> Floats:
    return np.asarray(returns.min(axis=0))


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
        scale: Any = 1.0,
        threshold: Any = 0.0,
        pay: Any = 0.0,
        value: Any = 0.0,
    ) -> None:
        """A halted plan gets `pay` at each step, and then `value`. `scale` is a typical move."""
        self.name, self.has_unit = ensemble.name, ensemble.has_unit
        self._ensemble, self._draws = ensemble, draws
        self._scale, self.threshold, self.pay, self._value = scale, threshold, pay, value
        self._features: Any = None  # known from the first start

    def settings(
        self, share: float, trials: Sequence[tuple[Start, Array]], rng: np.random.Generator
    ) -> dict[str, Array]:
        """Return those under which `share` of the `trials`, each a start and its plans, are halted."""
        seen, ensemble = [self._imagine(start, plans, rng) for start, plans in trials], self._ensemble
        scale = change_scale(np.concatenate([imagined.moves[0, 0][imagined.shared] for imagined in seen]))
        self._scale = np.where(self._features.is_label, 1.0, scale) if self._on_states else scale
        peaks = np.concatenate([self._disagreement(imagined).max(axis=1) for imagined in seen])
        paid = [imagined.rewards[reached(imagined.terminated)] for imagined in seen]
        values = [ensemble.terminal_value(start, plans, rng) for start, plans in trials if ensemble.has_value]
        return {
            "scale": self._scale,
            "threshold": np.array(np.quantile(peaks, 1 - share, method="higher")),
            "pay": np.array(min(_low(np.concatenate(paid)), 0.0)),
            "value": np.array(min(_low(np.concatenate([[], *values])), 0.0)),
        }

    @property
    def _on_states(self) -> bool:
        return self._ensemble.shows_states and bool(self._features.names)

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
        self._features = self._features or Features(start.observation)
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
        return np.asarray(np.moveaxis(moves, 0, 2))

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
