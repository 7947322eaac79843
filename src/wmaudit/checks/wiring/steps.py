"""A step model against real transitions, one step ahead."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

import numpy as np

from wmaudit.checks.forcing import change_scale
from wmaudit.checks.transitions import Transitions
from wmaudit.checks.wiring.adapters import REWARD, Chain, Part, inside_out
from wmaudit.checks.wiring.evidence import Allowance, Evidence
from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.observations import Observation
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.stepwise import Step, StepModel

STATES, REWARDS, BOTH = "states", "rewards", "states and rewards"

_MOST_COLUMNS = 1024
_MOST_LABELS = 16
_MOST_VALUES = 512
_DRAWS = 4
_GOOD_REWARD, _USELESS_REWARD = 0.35, 0.8  # errors
_REWARDS_WEIGHT = 0.25


class Columns:
    """Observations and rewards as numbers, each in units of its typical change.

    A label has a column for each of its values, so that a mean of draws is a table of odds.
    """

    def __init__(self, real: Transitions, repeated: Transitions | None) -> None:
        """`repeated` holds further rows, whose states and actions recur."""
        parts = [part for _, part in observations.named_arrays(goals.plain(real.before))]
        self._parts = [place for place, part in enumerate(parts) if part.dtype.kind in "biuf"]
        before, after = self._flat(real.before).astype(float), self._flat(real.after).astype(float)
        sizes = [parts[place][0].size for place in self._parts]
        are_labels = [
            parts[place].dtype.kind != "f" and parts[place][0].size <= _MOST_LABELS for place in self._parts
        ]
        values = {
            at: np.unique([before[:, at], after[:, at]])
            for at in np.flatnonzero(np.repeat(are_labels, sizes))
        }
        values = {at: each for at, each in values.items() if len(each) <= _MOST_VALUES}
        scale = change_scale(after - before)
        # A feature that is constant within an episode can still be misplaced.
        scale = np.where(
            np.isfinite(scale), scale, np.where(before.std(axis=0) > 0, before.std(axis=0), np.inf)
        )
        numbers = np.array([at for at in np.flatnonzero(np.isfinite(scale)) if at not in values], int)
        self._numbers = np.sort(numbers[np.argsort(-scale[numbers], kind="stable")[:_MOST_COLUMNS]])
        self._labels = np.repeat([*values], [*map(len, values.values())]).astype(int)
        self._values = np.concatenate([np.zeros(0), *values.values()])
        moves = [np.mean(before[:, at] != after[:, at]) or 1.0 for at in self._labels]
        self.count, features = len(self._numbers) + len(moves), len(self._numbers) + len(values)
        # Their mean square is then a mean over features.
        self._scale = np.append(scale[self._numbers], np.sqrt(2 * np.array(moves))) * np.sqrt(
            features / max(self.count, 1)
        )
        self.reward_scale = (
            float(real.rewards.std() if np.ptp(real.rewards) else np.abs(real.rewards[0])) or 1.0
        )
        self.noise = np.zeros(self.count + 1) if repeated is None else self._noise(real, repeated)

    def of(self, batch: Observation, rewards: Floats) -> Floats:
        """The last column is the reward."""
        flat = self._flat(batch)
        states = flat[:, self._numbers]
        if len(self._labels):
            states = np.hstack([states, flat[:, self._labels] == self._values])
        return np.column_stack([states / self._scale, rewards / self.reward_scale])

    def _flat(self, batch: Observation) -> Array:
        parts = [part for _, part in observations.named_arrays(goals.plain(batch))]
        flat = [parts[place].reshape(len(parts[place]), -1) for place in self._parts]
        return flat[0] if len(flat) == 1 else np.hstack([np.zeros((len(parts[0]), 0)), *flat])

    def _noise(self, real: Transitions, repeated: Transitions) -> Floats:
        """The reference's variance, among rows with the same state and action."""
        groups: defaultdict[bytes, dict[int, Floats]] = defaultdict(dict)
        for rows in (real, repeated):
            before, after = self._flat(rows.before), self.of(rows.after, rows.rewards)
            for row, run in enumerate(rows.runs.tolist()):
                groups[before[row].tobytes() + rows.actions[row, :1].tobytes()][run] = after[row]
            repeats = [np.array([*group.values()]) for group in groups.values() if len(group) > 1]
            if (free := sum(len(each) - 1 for each in repeats)) > len(real.runs) / 2:
                break  # as on a grid, where first steps alone would be no fair sample
        squares = sum((each.var(axis=0) * len(each) for each in repeats), np.zeros(self.count + 1))
        return np.asarray(squares / max(free, 1))


class Steps(Evidence):
    def __init__(
        self,
        experiment: Experiment,
        allowance: Allowance,
        rows: Transitions,
        columns: Columns,
        measures: str = STATES,
    ) -> None:
        super().__init__(experiment, allowance, rows.before)
        assert experiment.step_model
        self.model, self.rows, self.columns, self.measures = experiment.step_model, rows, columns, measures
        self.count, self.draws = len(rows.rewards), _DRAWS if experiment.model_draws else 1
        self._each = np.repeat(np.arange(self.count), self.draws)
        # The states keep their unit, and the reward weighs a part of what they all do.
        of_reward = {STATES: 0.0, REWARDS: 1.0, BOTH: _REWARDS_WEIGHT * (columns.noise[-1] < 0.5)}[measures]
        weights = np.append(np.full(columns.count, (measures != REWARDS) / max(columns.count, 1)), of_reward)
        self._kept = np.flatnonzero(weights)
        self._weights = np.sqrt(weights[self._kept] * len(self._kept))
        self.real = self._measured(columns.of(rows.after, rows.rewards))
        self.shape = self.count, len(self._kept)
        self._luck = float(np.sum(columns.noise[self._kept] * self._weights**2) / max(len(self._kept), 1))

    def sampled(self, rows: int) -> Steps:
        if rows >= self.count:
            return self
        kept = np.linspace(0, self.count - 1, rows).astype(int)
        return Steps(self.experiment, self.allowance, self.rows.taken(kept), self.columns, self.measures)

    def measuring(self, measures: str) -> Steps:
        return Steps(self.experiment, self.allowance, self.rows, self.columns, measures)

    def of_model(self, experiment: Experiment) -> Steps:
        return Steps(experiment, self.allowance, self.rows, self.columns, self.measures)

    def stepped(self, chain: Chain, actions: Array | None = None) -> Step:
        """A row's draws follow each other. `actions` replace the real ones."""
        model: StepModel = self.model.repeating(times) if (times := _repeat(chain)) > 1 else self.model
        step = model.step
        for adapter in inside_out(chain):
            step = adapter.hooks.around(step)
        if actions is None:
            actions = self.rows.actions[:, sum(adapter.delay for adapter in chain)]
        return Step(*step(observations.take(self.rows.before, self._each), actions[self._each], self.noise()))

    def predicted(self, chain: Chain, actions: Array | None = None) -> Floats:
        """In the columns that are measured."""
        return np.asarray(self._draws(chain, actions).mean(axis=1))

    def spoils(self, chain: Chain) -> bool:
        """A wrong force can move the state just as other units would. The reward or the ending then tells."""
        as_given, repaired = (self.stepped(each) for each in ((), chain))
        paid, ended = (each[self._each] for each in (self.rows.rewards, self.rows.ended))
        before, after = (
            np.sqrt(np.square(step.rewards - paid).mean()) / self.columns.reward_scale
            for step in (as_given, repaired)
        )
        wrongly, still = (np.sum(step.terminated != ended) / self.draws for step in (as_given, repaired))
        # A scale near 0 improves any reward that is worse than a constant.
        if (
            any(each.depth == REWARD for each in chain)
            and self.measuring(REWARDS).misses(chain).size > _GOOD_REWARD
        ):
            return True
        return bool((before < _USELESS_REWARD and after > 1.1 * before + 0.05) or still > 1.5 * wrongly + 2)

    def motion(self, chain: Chain, part: Part) -> tuple[Floats, Floats, Floats]:
        """A part before, after, and as the model has it after; each [row, number]."""
        said = goals.plain(self.stepped(chain).observations)
        before, after = self.levels(part)
        return before, after, part.of(said).reshape(self.count, self.draws, -1).mean(axis=1, dtype=float)

    def levels(self, part: Part) -> tuple[Floats, Floats]:
        before, after = (
            part.of(each).reshape(self.count, -1).astype(float) for each in (self.seen, self._after)
        )
        return before, after

    @cached_property
    def _after(self) -> Observation:
        return goals.plain(self.rows.after)

    def _draws(self, chain: Chain, actions: Array | None = None) -> Floats:
        step = self.stepped(chain, actions)
        return self._measured(self.columns.of(step.observations, step.rewards)).reshape(
            self.count, self.draws, -1
        )

    def _measured(self, columns: Floats) -> Floats:
        return np.asarray(columns[:, self._kept] * self._weights)

    def _misses(self, chain: Chain) -> tuple[Floats, float]:
        draws = self._draws(chain)
        if self.draws == 1:
            return draws[:, 0] - self.real, self._luck
        return draws.mean(axis=1) - self.real, self._luck + float(
            draws.var(axis=1, ddof=1).mean()
        ) / self.draws


def _repeat(chain: Chain) -> int:
    return max((adapter.repeat for adapter in chain), default=1)
