"""Ensembles. Each plan is rolled out in every member, so that members and noise stay on separate axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.returns import reached
from wmaudit.models.forms import step_form
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import Rollout, Scorer
from wmaudit.models.stepwise import Step, StepModel
from wmaudit.stats.summaries import mean_of

MOST_MEMBERS = 1000


class Ensemble:
    """Several models of one system. A plan's score is the mean of its returns in the members.

    `Ensemble([a, b, c])` takes models of any form. `Ensemble(step, size=5)` takes one step function,
    module, `TorchModel` or `JaxModel` that computes all members at once: every array that it is given
    or returns has a first axis for them, as in `obs[5, N, ...]` and `reward[5, N]`.
    """

    def __init__(self, members: Any, *, size: int | None = None) -> None:
        if size is None and (isinstance(members, str) or not isinstance(members, Iterable)):
            raise InputError(
                "Ensemble takes a list of models or, with size=, one that computes all members at once."
            )
        self._at_once = size is not None
        self._members = members if self._at_once else list(members)
        self._size = len(self._members) if size is None else size
        if not isinstance(self._size, int | np.integer) or not 2 <= self._size <= MOST_MEMBERS:
            raise InputError(f"An ensemble has from 2 to {MOST_MEMBERS:,} members, not {self._size!r}.")

    def _scorer(self, discount: float, bind: Callable[[Any], Scorer]) -> EnsembleModel:
        if self._at_once:
            return EnsembleModel([step_form(self._members)._scorer(discount, int(self._size))], discount)
        parts = [bind(member) for member in self._members]
        if any(isinstance(part, EnsembleModel) for part in parts):
            raise InputError("An ensemble's members cannot be ensembles. List all the members in one.")
        return EnsembleModel(parts, discount)


class EnsembleModel(Scorer):
    """The `member_` methods keep the members on a first axis, for wrappers that score in other ways."""

    def __init__(self, parts: Sequence[Scorer], discount: float) -> None:
        """`parts` holds a scorer for each member, or a single one that computes them all."""
        self._parts = parts
        self.discount = discount
        first = parts[0]
        self.size = (first.dynamics.members if isinstance(first, RolledModel) else None) or len(parts)
        self.name = f"ensemble of {self.size} ({', '.join(dict.fromkeys(part.name for part in parts))})"
        self.has_unit = all(part.has_unit for part in parts)
        self.has_value = self.has_unit and any(part.has_value for part in parts)
        self.batches_starts = all(part.batches_starts for part in parts)
        self.batch_plans = min(part.batch_plans for part in parts)
        self.differentiable = all(part.differentiable for part in parts)
        self.takes_goal, self.filters, self.filter_draws = (
            any(getattr(part, name) for part in parts) for name in ("takes_goal", "filters", "filter_draws")
        )
        self.shows_rewards = all(part.shows_rewards for part in parts)
        self.shows_states = all(part.shows_states for part in parts)

    def member_scores(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        """[member, case, plan]."""
        return np.asarray(self._joined([part.score_each(starts, plans, rng) for part in self._parts]))

    def member_rollouts(
        self, start: Start, plans: Array, rng: np.random.Generator, *, observe: bool = False
    ) -> Rollout:
        """Each member along its own trajectory: rewards are [member, plan, step]. Needs `shows_rewards`.

        With `observe` and `shows_states`, each observation is [member, plan, ...].
        """
        rollouts = [
            part.roll_out(start, plans, rng, observe=observe and self.shows_states)
            for part in self._parts
            if isinstance(part, RolledModel)
        ]
        # A member in which every plan has ended keeps its last observation.
        steps = max(len(rollout.observations) for rollout in rollouts)
        seen = [
            self._joined(
                [rollout.observations[min(t, len(rollout.observations) - 1)] for rollout in rollouts]
            )
            for t in range(steps)
        ]
        rewards, terminated = self._joined([(rollout.rewards, rollout.terminated) for rollout in rollouts])
        return Rollout(rewards, terminated, seen)

    def member_step(self, state: Observation, actions: Array, rng: np.random.Generator) -> Step:
        """Every member from the same observations [N, ...], giving [member, N, ...]. Needs `shows_states`."""
        steps = [
            tuple(part.step(observations.copy(state), actions, rng))
            for part in self._parts
            if isinstance(part, StepModel)
        ]
        return Step(*self._joined(steps))

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return np.asarray(self.score_each([start], plans[None], rng)[0])

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of(self.member_scores(starts, plans, rng))

    def gradient_each(
        self, starts: Sequence[Start], plans: Array, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        scores, gradients = self._joined([part.gradient_each(starts, plans, rng) for part in self._parts])
        return mean_of(scores), mean_of(gradients)

    def terminal_value(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of(self._joined([part.terminal_value(start, plans, rng) for part in self._parts]))

    def without_value(self) -> EnsembleModel:
        if not self.has_value:
            return self
        return EnsembleModel([part.without_value() for part in self._parts], self.discount)

    def course(self, start: Start, plans: Array, rng: np.random.Generator) -> Rollout | None:
        if not self.shows_rewards:
            return None
        rewards, terminated, seen = self.member_rollouts(start, plans, rng, observe=True)
        return Rollout(
            mean_of(np.where(reached(terminated), rewards, 0.0)),
            np.asarray(np.logical_or.accumulate(terminated, axis=-1).all(axis=0)),
            [observations.map_arrays(_typical, batch) for batch in seen],
        )

    def one_step(self, random: bool) -> StepModel | None:
        """The members' mean. But a mean of noisy draws would hide their spread, so then the first member."""
        if not self.shows_states:
            return None

        def step(state: Observation, actions: Array, rng: np.random.Generator) -> Step:
            each = self.member_step(state, actions, rng)
            parts = observations.named_arrays(each.observations)
            if random or any(part.dtype.kind != "f" for _, part in parts):
                return Step(*observations.take(tuple(each), 0))
            following = observations.map_arrays(_typical, each.observations)
            return Step(following, mean_of(each.rewards), each.terminated.mean(axis=0) > 0.5)

        return StepModel(step, self.discount, self.name)

    def _joined(self, results: list[Any]) -> Any:
        return results[0] if len(self._parts) == 1 else observations.stack(results)


def _typical(part: Array) -> Array:
    """Labels have no mean."""
    return mean_of(part) if part.dtype.kind == "f" else np.asarray(part[0])
