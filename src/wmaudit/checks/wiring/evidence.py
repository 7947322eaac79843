"""What an adapter is judged on, such as real transitions, and the one measure of its error."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wmaudit.checks.forcing import change_scale
from wmaudit.checks.margins import EXACT, ROUNDING
from wmaudit.checks.wiring.adapters import REWARD, Chain, Part, inside_out
from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.returns import earnings
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.adapters import as_given
from wmaudit.models.rollouts import RolledModel, Step, StepModel

NEGLIGIBLE = 5 * EXACT  # an error that leaves too little above rounding to tell one fault from another
WILD = 1e6  # stands in for a prediction that is not finite
_FEW = 80  # rows to fit on; a claim is judged on all the held-out ones
_MOST_DOUBT = 0.1  # of the noise; it is 2 / √rows, which is less from 400 rows on
_BELOW_NOISE = 0.3  # of the doubt: enough to order fits that are within the noise, too little to claim one
_COLUMN_IS_RIGHT = 1e-2  # a mean square below which a column gains little, so that none outweighs the rest

STATES, REWARDS, BOTH = "states", "rewards", "states and rewards"

_MOST_COLUMNS = 1024  # features that change most; this bounds the time for pictures
_MOST_VALUES = 512  # of a label, each of which takes a column
_DRAWS = 4  # of a random model; their variance is taken off the error
_GOOD_REWARD, _USELESS_REWARD = 0.35, 0.8  # errors, where a constant reward has 1
_REWARDS_WEIGHT = 0.25  # beside the states' 1, so that a poor reward head cannot hide them
_MOSTLY_NOISE = 0.5  # of the rewards' variance: past it, they would only blur the states

_MOST_DRAWS = 8  # of a random model, for whole plans
_LEAST_WITHIN = 0.1  # in the first steps, plans may differ by nothing but what their actions cost


class Spent(Exception):
    """The search has called the model as often as it may."""


@dataclass
class Allowance:
    """Calls are counted and not seconds, so that a result does not depend on the machine."""

    left: float = math.inf

    def spend(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise Spent


class Misses(NamedTuple):
    values: Floats  # [row, column], in units of what a model that knows nothing misses by
    noise_var: float  # the part of their mean square that is noise, on either side

    @property
    def size(self) -> float:
        """Returns the root mean square, less noise."""
        return math.sqrt(max(float(np.square(self.values).mean()) - self.noise_var, 0.0))

    @property
    def error(self) -> float:
        """Returns the error to choose by. Without noise it is a mean over rows, which wild ones sway less."""
        if self.noise_var > EXACT**2:
            excess = (float(np.square(self.values).mean()) - self.noise_var) / self._doubt
            # Below the noise it still falls, but only a little.
            return math.sqrt(self._doubt * (1 + (excess if excess > 0 else _BELOW_NOISE * math.tanh(excess))))
        return max(float(np.sqrt(np.square(self.values).mean(axis=1)).mean()), EXACT)

    @property
    def _doubt(self) -> float:
        """Returns the part of the noise that is never taken off, since the noise is an estimate too."""
        return self.noise_var * min(_MOST_DOUBT, 2 / math.sqrt(len(self.values)))

    @property
    def is_settled(self) -> bool:
        """Says whether nothing is left that could be told from rounding or noise."""
        return self.size < max(NEGLIGIBLE, math.sqrt(self._doubt))

    @property
    def roughness(self) -> float:
        """Returns the cost to climb by. It falls as one column comes right, however wrong the others are."""
        return float(np.log(np.square(self.values).mean(axis=0) + _COLUMN_IS_RIGHT).mean())


class Evidence(ABC):
    measures: str
    strictness = 1.0  # of the error that a repaired model may have
    shape: tuple[int, int]  # of its misses
    ever_pays: bool  # a real reward other than 0

    def __init__(self, experiment: Experiment, allowance: Allowance, seen: Observation) -> None:
        """Takes `seen`, a batch of the real observations that the model is given."""
        self.experiment, self.allowance, self.seen = experiment, allowance, goals.plain(seen)
        self.space = experiment.space.within(experiment.declared)
        self._rng = experiment.rng(0, "wiring")
        self._first_state = self._rng.bit_generator.state

    def misses(self, chain: Chain) -> Misses:
        try:
            values, noise_var = self._misses(chain)
        except (InputError, LookupError, TypeError, ValueError):  # an adapter may give it what it cannot take
            return Misses(np.full(self.shape, WILD), 0.0)
        return Misses(
            np.maximum(np.fmin(values, WILD), -WILD), noise_var if math.isfinite(noise_var) else 0.0
        )

    def error(self, chain: Chain) -> float:
        return self.misses(chain).error

    def noise(self) -> np.random.Generator:
        """Spends a call, and returns the same draws for each, so that luck cancels between adapters."""
        self.allowance.spend()
        self._rng.bit_generator.state = self._first_state
        return self._rng

    def spoils(self, chain: Chain) -> bool:
        """Says whether it makes worse something that is not measured."""
        return False

    @property
    def has_right_states(self) -> bool:
        return False

    def sampled(self, rows: int) -> Evidence:
        return self

    @cached_property
    def few(self) -> Evidence:
        """Returns a sample that is enough to fit on, and quicker."""
        return self.sampled(_FEW * (3 if self.experiment.is_noisy else 1))

    @cached_property
    def parts(self) -> list[Part]:
        """Returns the arrays of a plain observation, or of a flat dict."""
        named = self.seen if isinstance(self.seen, Mapping) else {None: self.seen}
        arrays = {
            key: array
            for key, array in named.items()
            if isinstance(array, np.ndarray)
            and array.dtype.kind in "iuf"
            and isinstance(key, str | int | None)
        }
        return [
            Part(
                () if key is None else (key,),
                array.shape[1:],
                array.dtype.kind,
                self._names(key, array.shape),
            )
            for key, array in arrays.items()
        ]

    def _names(self, key: object, shape: Sequence[int]) -> list[str]:
        given, label = self.experiment.task.feature_names, "obs" if key is None else f"obs.{key}"
        if given and key is None and len(shape) == 2:
            return list(given[-shape[1] :])
        inner = "..., " if len(shape) > 2 else ""
        return [f"{label}[{inner}{place}]" for place in range(shape[-1])] if shape[1:] else [label]

    @abstractmethod
    def of_model(self, experiment: Experiment) -> Evidence:
        """Returns the same evidence, for that experiment's model."""

    @abstractmethod
    def _misses(self, chain: Chain) -> tuple[Floats, float]: ...


def feature_scale(before: Floats, after: Floats, otherwise: float = 1.0) -> Floats:
    """Returns each feature's typical change, or else its spread: a constant one can still be misplaced."""
    change, spread = change_scale(after - before), before.std(axis=0)
    return np.where(np.isfinite(change), change, np.where(spread > 0, spread, otherwise))


class Columns:
    """Observations and rewards as numbers, each in units of its typical change.

    A label has a column for each of its values, so that a mean of draws is a table of odds.
    """

    def __init__(self, real: Transitions, repeated: Transitions | None) -> None:
        """Takes its units from `real`. `repeated` holds further rows, whose states and actions recur."""
        parts = [part for _, part in observations.named_arrays(goals.plain(real.before))]
        self._parts = [place for place, part in enumerate(parts) if part.dtype.kind in "biuf"]
        before, after = self._flat(real.before).astype(float), self._flat(real.after).astype(float)
        sizes = [parts[place][0].size for place in self._parts]
        are_labels = [observations.is_label(parts[place][0]) for place in self._parts]
        values = {
            at: np.unique([before[:, at], after[:, at]])
            for at in np.flatnonzero(np.repeat(are_labels, sizes))
        }
        values = {at: labels for at, labels in values.items() if len(labels) <= _MOST_VALUES}
        scale = feature_scale(before, after, otherwise=np.inf)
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
        """Returns a batch as columns, of which the last is the reward."""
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
        """Returns the reference's variance, among rows with the same state and action."""
        groups: defaultdict[bytes, dict[int, Floats]] = defaultdict(dict)
        for rows in (real, repeated):
            before, after = self._flat(rows.before), self.of(rows.after, rows.rewards)
            for row, run in enumerate(rows.runs.tolist()):
                groups[before[row].tobytes() + rows.actions[row, :1].tobytes()][run] = after[row]
            repeats = [np.array([*group.values()]) for group in groups.values() if len(group) > 1]
            if (free := sum(len(group) - 1 for group in repeats)) > len(real.runs) / 2:
                break  # as on a grid, where first steps alone would be no fair sample
        squares = sum((group.var(axis=0) * len(group) for group in repeats), np.zeros(self.count + 1))
        return np.asarray(squares / max(free, 1))


class Steps(Evidence):
    """A step model against real transitions, one step ahead."""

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
        self.ever_pays = bool(rows.rewards.any())
        self.count, self.draws = len(rows.rewards), _DRAWS if experiment.model_draws else 1
        self._each = np.repeat(np.arange(self.count), self.draws)
        # The states keep their unit, and the reward weighs a part of what they all do.
        of_reward = {STATES: 0.0, REWARDS: 1.0, BOTH: _REWARDS_WEIGHT * (columns.noise[-1] < _MOSTLY_NOISE)}[
            measures
        ]
        weights = np.append(np.full(columns.count, (measures != REWARDS) / max(columns.count, 1)), of_reward)
        self._kept = np.flatnonzero(weights)
        self._weights = np.sqrt(weights[self._kept] * len(self._kept))
        self.real = self._measured(columns.of(rows.after, rows.rewards))
        self.shape = self.count, len(self._kept)
        self._noise_var = float(
            np.sum(columns.noise[self._kept] * self._weights**2) / max(len(self._kept), 1)
        )

    def sampled(self, rows: int) -> Steps:
        if rows >= self.count:
            return self
        kept = np.linspace(0, self.count - 1, rows).astype(int)
        return Steps(self.experiment, self.allowance, self.rows.taken(kept), self.columns, self.measures)

    @property
    def has_right_states(self) -> bool:
        return self.measuring(STATES).misses(()).is_settled

    def measuring(self, measures: str) -> Steps:
        return Steps(self.experiment, self.allowance, self.rows, self.columns, measures)

    def of_model(self, experiment: Experiment) -> Steps:
        return Steps(experiment, self.allowance, self.rows, self.columns, self.measures)

    def stepped(self, chain: Chain, actions: Array | None = None) -> Step:
        """Steps the adapted model, with a row's draws next to each other. `actions` replace the real ones."""
        model: StepModel = self.model.repeating(times) if (times := _repeat(chain)) > 1 else self.model
        step = model.step
        for adapter in inside_out(chain):
            step = adapter.hooks.around(step)
        if actions is None:
            actions = self.rows.actions[:, sum(adapter.delay for adapter in chain)]
        return Step(*step(observations.take(self.rows.before, self._each), actions[self._each], self.noise()))

    def predicted(self, chain: Chain, actions: Array | None = None) -> Floats:
        """Returns the mean prediction, in the columns that are measured."""
        return np.asarray(self._draws(chain, actions).mean(axis=1))

    def spoils(self, chain: Chain) -> bool:
        """Looks at rewards and endings, since a wrong force can move the state just as other units would."""
        as_given, repaired = (self.stepped(adapters) for adapters in ((), chain))
        actual, ended = (outcomes[self._each] for outcomes in (self.rows.rewards, self.rows.ended))
        before, after = (
            np.sqrt(np.square(step.rewards - actual).mean()) / self.columns.reward_scale
            for step in (as_given, repaired)
        )
        wrongly, still = (np.sum(step.terminated != ended) / self.draws for step in (as_given, repaired))
        # A scale near 0 improves any reward that is worse than a constant.
        if (
            any(adapter.depth == REWARD for adapter in chain)
            and self.measuring(REWARDS).misses(chain).size > _GOOD_REWARD
        ):
            return True
        # Each may grow by a factor and a little more, since a right repair also moves them by chance.
        return bool((before < _USELESS_REWARD and after > 1.1 * before + 0.05) or still > 1.5 * wrongly + 2)

    def motion(self, chain: Chain, part: Part) -> tuple[Floats, Floats, Floats]:
        """Returns a part before, after, and as the model has it after; each [row, number]."""
        predicted = goals.plain(self.stepped(chain).observations)
        before, after = self.levels(part)
        return before, after, part.of(predicted).reshape(self.count, self.draws, -1).mean(axis=1, dtype=float)

    def levels(self, part: Part) -> tuple[Floats, Floats]:
        before, after = (
            part.of(batch).reshape(self.count, -1).astype(float) for batch in (self.seen, self._after)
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
            return draws[:, 0] - self.real, self._noise_var
        noise = float(draws.var(axis=1, ddof=1).mean()) / self.draws
        return draws.mean(axis=1) - self.real, self._noise_var + noise


def _repeat(chain: Chain) -> int:
    return max((adapter.repeat for adapter in chain), default=1)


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

    strictness = 0.7  # totals hold fewer numbers than steps, so a wrong adapter fits them more easily

    def __init__(self, experiment: Experiment, allowance: Allowance, real: Plans, whole: Plans) -> None:
        """Takes its units from `whole`, of which `real` is a part."""
        super().__init__(
            experiment, allowance, observations.stack([start.observation for start in real.starts])
        )
        self._real, self._whole, horizon = real, whole, real.plans.shape[2]
        self.shows_steps, self.ever_pays = experiment.model.shows_rewards, bool(real.rewards.any())
        self.measures = "rewards" if self.shows_steps else "returns"
        self._edges = [0, *(2 ** np.arange(horizon.bit_length() - 1) if self.shows_steps else ())]
        self._draws = min(real.rewards.shape[2], _MOST_DRAWS) if experiment.model_draws else 1
        actual = self._added(whole.rewards, whole.terminated)
        size = np.sqrt(np.square(actual).mean(axis=(0, 1, 2)))
        within, overall = np.sqrt(actual.var(axis=(1, 2)).mean(axis=0)), actual.std(axis=(0, 1, 2))
        scale = np.append(
            np.maximum(within, _LEAST_WITHIN * overall), np.where(overall > ROUNDING * size, overall, size)
        )
        self._kept = np.flatnonzero(scale > ROUNDING * np.tile(size, 2))
        self._scale = scale[self._kept]
        self._actual, self._noise_var = self._columns(self._added(real.rewards, real.terminated))
        self.shape = len(self._actual), len(self._kept)

    def of_model(self, experiment: Experiment) -> Totals:
        return Totals(experiment, self.allowance, self._real, self._whole)

    def _misses(self, chain: Chain) -> tuple[Floats, float]:
        starts = [replace(start.frozen(), beliefs={}) for start in self._real.starts]
        plans, layers = np.repeat(self._real.plans, self._draws, axis=1), inside_out(chain)
        for adapter in reversed(layers):
            starts, plans = as_given(adapter.hooks, adapter.delay, starts, plans)
        rewards, terminated = self._rewards_of(starts, plans)
        for adapter in layers:
            rewards = adapter.hooks.of("reward", rewards)
        predicted, noise_var = self._columns(
            self._added(rewards, terminated).reshape(*self._real.plans.shape[:2], self._draws, -1)
        )
        return predicted - self._actual, self._noise_var + noise_var

    def _rewards_of(self, starts: Sequence[Start], plans: Array) -> tuple[Floats, Flags]:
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
        """Turns [case, plan, repeat, stretch] into the columns of their means, and the noise in those."""
        means, (plans, repeats) = totals.mean(axis=2), totals.shape[1:3]
        levels = np.broadcast_to(means.mean(axis=1, keepdims=True), means.shape)
        columns = np.concatenate([means - levels, levels], axis=-1)[..., self._kept] / self._scale
        noise = totals.var(axis=2, ddof=1).mean(axis=(0, 1)) / repeats if repeats > 1 else 0 * means[0, 0]
        noise_var = np.append(noise * (1 - 1 / plans), noise / plans)[self._kept] / self._scale**2
        return columns.reshape(plans * len(means), -1), float(noise_var.sum() / max(len(noise_var), 1))
