"""A model that shows no states, against the rewards of whole plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wmaudit.checks.wiring.adapters import Chain, inside_out
from wmaudit.checks.wiring.evidence import Allowance, Evidence
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.returns import earnings
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.rewiring import as_given
from wmaudit.models.rollouts import RolledModel

_MOST_DRAWS = 8
_LEAST_WITHIN = 0.1  # in the first steps, plans may differ by nothing but what their actions cost
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Plans:
    """Arrays are [case, plan, repeat, step], as far as they go."""

    starts: Sequence[Start]
    plans: Array  # [case, plan, step, ...]
    rewards: Floats
    terminated: Flags

    def taken(self, cases: slice) -> Plans:
        return Plans(self.starts[cases], self.plans[cases], self.rewards[cases], self.terminated[cases])


class Totals(Evidence):
    """Rewards are added over stretches that double in length, since errors build up; a plan scorer has one.

    Each stretch gives two columns: how the case's plans differ, which is what a planner sees, and its level.
    """

    strictness = 0.7

    def __init__(self, experiment: Experiment, allowance: Allowance, real: Plans, whole: Plans) -> None:
        """The units come from `whole`, of which `real` is a part."""
        super().__init__(
            experiment, allowance, observations.stack([start.observation for start in real.starts])
        )
        self._real, self._whole, horizon = real, whole, real.plans.shape[2]
        self.shows_steps = experiment.model.shows_rewards
        self.measures = "rewards" if self.shows_steps else "returns"
        self._edges = [0, *(2 ** np.arange(horizon.bit_length() - 1) if self.shows_steps else ())]
        self._draws = min(real.rewards.shape[2], _MOST_DRAWS) if experiment.model_draws else 1
        paid = self._added(whole.rewards, whole.terminated)
        size = np.sqrt(np.square(paid).mean(axis=(0, 1, 2)))
        within, overall = np.sqrt(paid.var(axis=(1, 2)).mean(axis=0)), paid.std(axis=(0, 1, 2))
        scale = np.append(
            np.maximum(within, _LEAST_WITHIN * overall), np.where(overall > _ROUNDING * size, overall, size)
        )
        self._kept = np.flatnonzero(scale > _ROUNDING * np.tile(size, 2))
        self._scale = scale[self._kept]
        self._paid, self._luck = self._columns(self._added(real.rewards, real.terminated))
        self.shape = len(self._paid), len(self._kept)

    def of_model(self, experiment: Experiment) -> Totals:
        return Totals(experiment, self.allowance, self._real, self._whole)

    def _misses(self, chain: Chain) -> tuple[Floats, float]:
        starts = [replace(start.frozen(), beliefs={}) for start in self._real.starts]
        plans, layers = np.repeat(self._real.plans, self._draws, axis=1), inside_out(chain)
        for adapter in reversed(layers):
            starts, plans = as_given(adapter.hooks, adapter.delay, starts, plans)
        rewards, terminated = self._said(starts, plans)
        for adapter in layers:
            rewards = adapter.hooks.of("reward", rewards)
        said, luck = self._columns(
            self._added(rewards, terminated).reshape(*self._real.plans.shape[:2], self._draws, -1)
        )
        return said - self._paid, self._luck + luck

    def _said(self, starts: Sequence[Start], plans: Array) -> tuple[Floats, Flags]:
        model, rng = self.experiment.model, self.noise()
        if not self.shows_steps:
            scores = model.score_each(starts, plans, rng)[..., None]
            return scores, np.zeros(scores.shape, bool)
        is_even = len({len(start.actions) for start in starts}) == 1
        if isinstance(model, RolledModel) and model.batches_starts and is_even:
            return model.roll_out_each(starts, plans, rng)[0][:2]
        courses = [model.course(start, own, rng) for start, own in zip(starts, plans, strict=True)]
        rewards, terminated = zip(*(course[:2] for course in courses if course), strict=True)
        return np.array(rewards), np.array(terminated)

    def _added(self, rewards: Floats, terminated: Flags) -> Floats:
        earned = earnings(rewards, terminated, self.experiment.search.discount)
        return np.asarray(np.add.reduceat(earned, self._edges, axis=-1))

    def _columns(self, totals: Floats) -> tuple[Floats, float]:
        """From [case, plan, repeat, stretch]: the columns of their means, and the noise in those."""
        means, (plans, repeats) = totals.mean(axis=2), totals.shape[1:3]
        levels = np.broadcast_to(means.mean(axis=1, keepdims=True), means.shape)
        columns = np.concatenate([means - levels, levels], axis=-1)[..., self._kept] / self._scale
        noise = totals.var(axis=2, ddof=1).mean(axis=(0, 1)) / repeats if repeats > 1 else 0 * means[0, 0]
        luck = np.append(noise * (1 - 1 / plans), noise / plans)[self._kept] / self._scale**2
        return columns.reshape(plans * len(means), -1), float(luck.sum() / max(len(luck), 1))
