"""Learning a correction: first of the state, then of the reward and the endings along corrected steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.observations import Observation
from wmaudit.core.transitions import Transitions
from wmaudit.corrections import regression
from wmaudit.corrections.corrected import (
    MOST_NUMBERS,
    Correction,
    Stepper,
    arrays_in,
    is_float,
    members_of,
    still,
)
from wmaudit.corrections.regression import Fit, Rows
from wmaudit.models.calls import Framework
from wmaudit.models.dynamics import Dynamics, Shape
from wmaudit.models.rollouts import in_numpy
from wmaudit.models.scorers import Scorer
from wmaudit.models.stepping import Cursor, Stepping
from wmaudit.planners.space import PlanSpace

# No verdict rests on these, since whatever is learned is then tried on fresh cases.
_RATES = (1.0, 1.0, 1.0, 0.4, 0.1)  # three lags, and then means over about 3 and 10 more steps
_MOST_REMEMBERED = 256  # numbers, though one lag is always tried
_PERIODS = (2 * math.pi, math.pi, 360.0)
_EXACT, _ROUNDING, _WILD = 1e-3, 1e-6, 1e4  # of a typical change, of a value, and of a typical change again
_FORMULA = 100.0  # floors of the reward's squared error: 1% of its spread. Learned rewards miss by more
_FEW = 0.1  # of the endings. A right rule errs so often where states are nearly right
_DRAWS = 8  # of a random model, whose mean is corrected
_MOST_WEIGHT = 30.0  # of one of the agent's own steps, against one of a log
_BATCH_NUMBERS = 2**20
_NEWTON_STEPS = 6
_PAYING_ROWS, _NOISE_ROWS = 20_000, 5000
_LATENT_ROWS, _LATENT_STEPS = 8000, 25  # real states that are kept, and imagined steps from each


class Learned(NamedTuple):
    corrections: tuple[Correction, ...]
    errors: dict[str, tuple[float, float]]  # by part: before, and after on held-out runs, in typical changes


@np.errstate(all="ignore")
def learn(
    model: Scorer, space: PlanSpace, own: Transitions, log: Transitions | None, is_random: bool, seed: int
) -> Learned:
    """Fit a correction to the agent's `own` steps and to any `log`, which never outweighs them by much."""
    steps = own if log is None else Transitions.joined([own, log._replace(runs=-1 - log.runs)])
    weights = np.where(steps.runs < 0, 1.0, np.clip(np.sum(steps.runs < 0) / len(own.runs), 1, _MOST_WEIGHT))
    is_sound = observations.finite_rows((steps.before, steps.actions, steps.after))
    if not is_sound.any():
        return Learned((), {})
    steps, weights, rng = steps.taken(is_sound), weights[is_sound], np.random.default_rng(seed)
    members = [member.dynamics for member in members_of(model)]
    if members and members[0].delay:
        steps = steps._replace(actions=steps.actions_ago(members[0].delay))
    is_latent = any(member.encode for member in members)
    if is_latent:
        few = steps.taken(np.arange(min(len(weights), _LATENT_ROWS))), weights[:_LATENT_ROWS]
        learners = [_Learner(member, space, *few, is_random, rng) for member in members]
    else:
        learners = [_Learner(_mean_of(members, is_random), space, steps, weights, is_random, rng)]
    if stands_alone := not (members and all(learner.is_readable for learner in learners)):
        learners = [_alone(space, steps, weights, rng)]
    corrections = tuple(replace(learner.correction(), stands_alone=stands_alone) for learner in learners)
    return Learned(corrections, learners[0].errors)


class Drawn(NamedTuple):
    """Corrections of the model in which nothing moves."""

    tested: Correction  # from the steps that are not held out
    worlds: Correction  # from all. Its regressions have a first axis for the worlds
    noise: Floats  # [row, number]: what the steps did besides


@np.errstate(all="ignore")
def drawn(
    space: PlanSpace, steps: Transitions, is_held: Flags, count: int, rng: np.random.Generator
) -> Drawn:
    """Draw whole worlds that these steps leave possible. Rewards that are NaN are not learned."""
    return _alone(space, steps, np.ones(len(is_held)), rng).drawn(is_held, count)


def _alone(space: PlanSpace, steps: Transitions, weights: Floats, rng: np.random.Generator) -> _Learner:
    return _Learner(_mean_of([still("", 1.0).dynamics], False), space, steps, weights, False, rng)


def _mean_of(members: list[Dynamics], is_random: bool) -> Dynamics:
    """Return the mean of the members' steps and draws, in NumPy. Its ending is a chance."""
    steppers = [(in_numpy(member), bool(member.members)) for member in members] * (_DRAWS if is_random else 1)

    def step(state: Observation, actions: Array, shape: Shape, rng: np.random.Generator) -> Any:
        draws = []
        for stepper, has_members in steppers:
            drawn = tuple(stepper(observations.copy(state), actions, rng))
            draws.append(drawn if has_members else observations.map_arrays(lambda part: part[None], drawn))
        following, rewards, ended = observations.concatenate(draws)
        mean = observations.map_arrays(
            lambda part: part.mean(axis=0) if is_float(part) else part[0], following
        )
        return mean, rewards.mean(axis=0), ended.mean(axis=0)

    return Dynamics(Framework(), step, pads=False)


class _Imagined(NamedTuple):
    """Steps of the corrected model under the real actions, each beside the row of the real step."""

    rows: Array
    read: Floats
    rewards: Floats
    ends: Floats


@dataclass
class _Learner:
    dynamics: Dynamics
    space: PlanSpace
    steps: Transitions
    weights: Floats
    is_random: bool
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.errors: dict[str, tuple[float, float]] = {}
        self._stepping, self._is_latent = Stepping(self.dynamics, 1.0), bool(self.dynamics.encode)

    @cached_property
    def is_readable(self) -> bool:
        """Whether its state is arrays, with a row for each in a batch."""
        return (not self.dynamics.filter or self.dynamics.filter.splits) and bool(len(self._is_float))

    def correction(self) -> Correction:
        found = self._with_states(np.ones(len(self.weights), bool))
        if self._is_latent and found.states and not self._pays_in_rewards():
            found, self.errors = self._plain, {}
        imagined = self._imagined(found, self._paying)
        if found.states and not self._is_latent and self._rewards(imagined).errors > self._reward_floor:
            found, imagined, paid = self._asking_again(found, imagined)
        else:
            paid = self._fit_rewards(imagined)
        if paid.regression and not self._is_latent:
            paid = self._of_real_states(imagined, paid)
        found = self._with_endings(replace(found, rewards=paid.regression), imagined)
        if found.rewards:
            self._note("reward", self._rewards(self._imagined(self._plain, self._paying)), paid)
        return self._trimmed(found)

    def drawn(self, is_held: Flags, count: int) -> Drawn:
        """A world's reward reads its noisy next state, as a real one does."""
        moves, none = self._moves(), np.zeros(len(is_held))
        moved = regression.fit(moves.taken(~is_held), self.rng, self._sizes(self._inputs.shape[1]))
        states, misses = moved.drawn(moves, count, self.rng)
        read = np.hstack([self._inputs, self._after, *self._memory])
        real = _Imagined(np.arange(len(none)), read, none, none)
        paid = self._fit_real_rewards(_Imagined(*(part[~is_held] for part in real)))
        rewards, _ = paid.drawn(self._rewards(real), count, self.rng)
        tested = replace(self._plain, states=moved.regression, rewards=paid.regression)
        tested = self._trimmed(self._with_endings(tested, real))
        noise = self.rng.permutation(misses)[:_NOISE_ROWS]
        return Drawn(
            tested, replace(tested, states=states, rewards=rewards), noise - noise.mean(axis=0) * bool(states)
        )

    def _trimmed(self, found: Correction) -> Correction:
        """Keep only the filters that some regression reads."""
        first, size = self._inputs.shape[1], self._before.shape[1]
        lengths = [
            len(fitted.centre) - start
            for fitted, start in ((found.states, first), (found.rewards, first + size))
            if fitted
        ]
        filters = max([0, *lengths]) // self._plain.memory_width
        return replace(found, memory=np.array(_RATES[:filters]) if filters else None)

    def _with_states(self, kept: Flags) -> Correction:
        if not (self._is_float.any() and len(self._is_float) <= MOST_NUMBERS):
            return self._plain
        rows, sizes = self._moves(), self._sizes(self._inputs.shape[1])
        found = regression.fit(rows if kept.all() else rows.taken(kept), self.rng, sizes)
        if found.regression and kept.all():
            self._note("dynamics", rows, found)
        return replace(self._plain, states=found.regression)

    def _moves(self) -> Rows:
        real = self._numpy.change(self._before, self._after)
        typical = np.sqrt(np.square(real).mean(axis=0))
        floors = (_EXACT * typical) ** 2 + (_ROUNDING * np.abs(self._after).max(axis=0)) ** 2 + 1e-30
        said = _tamed(self._numpy.change(self._before, self._said), typical + np.sqrt(floors) / _EXACT)
        inputs, floors = np.hstack([self._inputs, *self._memory]), np.where(self._is_float, floors, np.inf)
        return Rows(inputs, real, said, self.weights, self.steps.runs, floors)

    def _pays_in_rewards(self) -> bool:
        """Whether a correction of a latent state, from half of the steps, foretells the others' rewards."""
        is_held = self._of_rewards(np.arange(len(self.weights))).halved()
        corrections = self._with_states(~is_held), self._plain
        mended, plain = (self._fit_rewards(self._imagined(found, is_held)).errors[0] for found in corrections)
        return bool(mended < 0.9 * plain)

    def _asking_again(self, found: Correction, imagined: _Imagined) -> tuple[Correction, _Imagined, Fit]:
        """Let the model pay for the corrected next state. It doubles the work, so must cut the error."""
        options = [replace(found, back=back) for back in self._backs]
        tried = [(option, self._imagined(option, self._paying)) for option in options]
        option, again = min(tried, key=lambda pair: self._rewards(pair[1]).errors[0])
        before, after, floor = self._rewards(imagined).errors, self._rewards(again).errors, self._reward_floor
        # A formula that is right holds beyond the data, and a regression would only blur it.
        if min(map(self._error_on_real_states, self._backs)) < min(before[0] / 25, _FORMULA * floor[0]):
            return (
                (option, again, Fit(None, after))
                if after < 0.9 * before
                else (found, imagined, Fit(None, before))
            )
        paid = self._fit_rewards(imagined)
        repaid = self._fit_rewards(again) if after < before / 2 else paid
        return (
            (option, again, repaid)
            if repaid.errors + floor < (paid.errors + floor) / 2
            else (found, imagined, paid)
        )

    @cached_property
    def _backs(self) -> list[Floats]:
        """For a step of Newton's method: a slope of 1, and the inverse of the model's mean slope."""
        spread, size = self._before.std(axis=0) + 1e-30, self._before.shape[1]
        rows = np.flatnonzero(np.isfinite(self._said).all(axis=1) & self._paying)
        inputs = self._inputs[rows] - self._inputs[rows].mean(axis=0)
        inputs = inputs / (inputs.std(axis=0) + 1e-30)
        moves = self._numpy.change(self._before[rows], self._said[rows]) / spread
        slope = np.eye(size) + np.linalg.lstsq(inputs, moves - moves.mean(axis=0), rcond=1e-3)[0][:size]
        return [np.eye(size), np.linalg.pinv(slope, rcond=0.03) * spread / spread[:, None]]

    def _error_on_real_states(self, back: Floats) -> float:
        """Return the squared error of the model's reward, once it is led to the agent's real next states."""
        rows = np.flatnonzero(np.isfinite(self.steps.rewards))
        own = rows[self.steps.runs[rows] >= 0]
        rows = next(self._batches(own if len(own) else rows))
        steps, shifted, stepper = self.steps.taken(rows), self._before[rows], self._numpy
        for _ in range(_NEWTON_STEPS):
            state = stepper.with_numbers(steps.before, shifted, rows.shape)
            following, rewards, _ = self.dynamics.step(state, steps.actions, rows.shape, self.rng)
            missed = stepper.change(stepper.numbers(following, rows.shape), self._after[rows])
            shifted = shifted + np.nan_to_num(missed, posinf=0.0, neginf=0.0) @ back
        # The method fails in places, so only the half that came nearest counts.
        distances = np.abs(missed / (self._after.std(axis=0) + 1e-30)).max(axis=1)
        nearest = np.argsort(distances, kind="stable")[: math.ceil(len(rows) / 2)]
        return float(np.nan_to_num(np.square(rewards - steps.rewards)[nearest].mean(), nan=np.inf))

    def _of_real_states(self, imagined: _Imagined, paid: Fit) -> Fit:
        """A reward that reads a noisy next state is itself noisy, and yet a clean function of that state."""
        read, first = imagined.read.copy(), self._inputs.shape[1]
        read[:, first : first + self._after.shape[1]] = self._after[imagined.rows]
        clean = self._fit_real_rewards(imagined._replace(read=read, rewards=np.zeros(len(read))))
        if not (clean.regression and clean.errors[0] < paid.errors[0]):
            return paid
        return Fit(replace(clean.regression, trust=np.zeros(1)), paid.errors)

    def _with_endings(self, found: Correction, imagined: _Imagined) -> Correction:
        """Keep the model's endings if hardly any is false, learn those that it misses, and what each pays."""
        ended, ends = self.steps.ended[imagined.rows], imagined.ends
        # With one real step, however often that is imagined.
        slack = _FEW * ended.sum() + len(imagined.rows) / self._paying.sum()
        false, missed = ends[~ended].sum(), (1 - ends[ended]).sum()
        if self.is_random:  # it cannot say which step ends, only how many do
            slack += 2 * math.sqrt(ended.sum())
            false, missed = false - missed, missed - false - slack
        keeps, rows = bool(false <= slack), self._rewards(imagined, everywhere=True)
        size = self._inputs.shape[1] + self._before.shape[1]
        is_foreseen, odds = ended & (ends > 0.5) & keeps, None
        if (missed if keeps else ended.sum()) > _FEW * ended.sum():
            read = imagined.read[:, :size]
            odds = regression.fit_odds(
                replace(rows, inputs=read, real=1.0 * (ended & ~is_foreseen)[:, None]), self.rng
            )
            keeps = keeps or bool(not odds and false < ended.sum())  # a rough rule is better than none
        last = rows.taken(ended & np.isfinite(rows.real[:, 0]))
        # A random model's step is not known to be one that ends.
        is_known = len(last.runs) and (odds or (keeps and not self.is_random))
        finals = (
            (regression.fit(last, self.rng, [size]).regression or regression.fit_level(last))
            if is_known
            else None
        )
        return replace(found, keeps_endings=keeps, endings=odds, finals=finals)

    def _fit_rewards(self, imagined: _Imagined) -> Fit:
        size = self._inputs.shape[1] + self._before.shape[1]
        return regression.fit(self._rewards(imagined), self.rng, self._sizes(size))

    def _fit_real_rewards(self, real: _Imagined) -> Fit:
        """Most rewards read only the action and the next state, which few steps cannot tell from the last."""
        blind = real._replace(read=real.read * (np.arange(real.read.shape[1]) >= self._before.shape[1]))
        return min(map(self._fit_rewards, (real, blind)), key=lambda fit: fit.errors[0])

    def _rewards(self, imagined: _Imagined, *, everywhere: bool = False) -> Rows:
        """What an ending pays, really or in the model, is kept apart: one spike would spoil the fit."""
        said = _tamed(imagined.rewards[:, None], np.sqrt(self._reward_floor) / _EXACT)
        rows = replace(self._of_rewards(imagined.rows), inputs=imagined.read, said=said)
        is_usual = ~self.steps.ended[imagined.rows] & (imagined.ends == 0)
        return rows if everywhere else rows.taken(is_usual & np.isfinite(rows.real[:, 0]))

    def _of_rewards(self, rows: Array) -> Rows:
        real = self.steps.rewards[rows, None]
        return Rows(real, real, real, self.weights[rows], self.steps.runs[rows], self._reward_floor)

    @cached_property
    def _paying(self) -> Flags:
        """The steps whose rewards and endings are learned from: the agent's own, and enough of a log."""
        return (self.steps.runs >= 0) | (
            self.rng.random(len(self.weights)) < _PAYING_ROWS / len(self.weights)
        )

    @cached_property
    def _reward_floor(self) -> Floats:
        real = self.steps.rewards[np.isfinite(self.steps.rewards)]
        size = np.abs(real).max(initial=0.0)
        return np.array(
            [(_EXACT * (real.std() if len(real) else 0.0)) ** 2 + (_ROUNDING * (size or 1.0)) ** 2]
        )

    def _note(self, part: str, rows: Rows, found: Fit) -> None:
        typical = rows.mean(np.square(rows.real - (part == "reward") * rows.mean(rows.real)))
        counts = (typical > 0) & np.isfinite(rows.floors)
        shares = (
            np.sqrt(np.mean(errors[counts] / typical[counts])) for errors in (rows.errors, found.errors)
        )
        self.errors[part] = tuple(map(float, shares)) if counts.any() else (math.nan, math.nan)  # type: ignore[assignment]

    def _sizes(self, first: int) -> list[int]:
        filters = [count for count in (0, 1, 2, 3, 5) if count <= len(self._memory)]
        return [first + count * self._plain.memory_width for count in filters]

    @cached_property
    def _plain(self) -> Correction:
        """The correction that changes nothing, with all the memory that a regression may read."""
        space, before, after = self.space, self._before, self._after
        choices = np.arange(np.min(space.low), np.max(space.high) + 1) if space.unordered else None
        width = before.shape[1] + space.low.size * (1 if choices is None else len(choices))
        filters = 0 if self.dynamics.filter or width > MOST_NUMBERS else max(_MOST_REMEMBERED // width, 1)
        periods = _periods(before, after) * self._is_float[: before.shape[1]]
        lows = np.where(np.minimum(before, after).min(axis=0) >= 0, 0.0, -periods / 2)
        plain = Correction(choices, memory=np.array(_RATES[:filters]), memory_width=width)
        return replace(plain, periods=periods, lows=lows) if periods.any() and not self._is_latent else plain

    @cached_property
    def _numpy(self) -> Stepper:
        return Stepper(replace(self.dynamics, framework=Framework()), self._plain)

    @cached_property
    def _inputs(self) -> Floats:
        return np.asarray(self._numpy.inputs(self._before, self.steps.actions))

    @cached_property
    def _memory(self) -> list[Floats]:
        """Each filter before each step, for all runs at once, from their first steps on."""
        ages, changes = self.steps.ages, self._numpy.change(self._before, self._after)
        filters: Any = self._plain.memory
        memory = [np.zeros((len(ages), self._plain.memory_width), changes.dtype) for _ in filters]
        order = np.argsort(ages, kind="stable")
        for rows in np.split(order, np.cumsum(np.bincount(ages)))[1:-1] if memory else ():
            held = tuple(part[rows - 1] for part in memory)
            later = self._numpy.remembered(held, changes[rows - 1], self.steps.actions[rows - 1])
            for part, values in zip(memory, later, strict=True):
                part[rows] = values
        return memory

    @cached_property
    def _is_float(self) -> Flags:
        with self._begun(np.zeros(3, int)) as cursor:
            parts = arrays_in(cursor.root.state, cursor.rows.shape)
        return np.repeat([*map(is_float, parts)], [math.prod(part.shape[1:]) for part in parts]).astype(bool)

    @cached_property
    def _before(self) -> Floats:
        return self._numbers(0)

    @cached_property
    def _after(self) -> Floats:
        return self._numbers(1)

    @cached_property
    def _said(self) -> Floats:
        plain, size = replace(self._plain, memory=None), self._inputs.shape[1]
        return self._imagined(plain, np.ones(len(self.weights), bool), horizon=1).read[:, size:]

    def _numbers(self, ahead: int) -> Floats:
        stepper, parts = Stepper(self.dynamics, Correction()), []
        for rows in self._batches(np.arange(len(self.weights))):
            with self._begun(rows, ahead) as cursor:
                numbers = stepper.numbers(cursor.root.state, cursor.rows.shape)
                parts.append(self.dynamics.framework.get(numbers)[: len(rows)])
        return np.concatenate(parts)

    def _imagined(self, correction: Correction, kept: Flags, horizon: int | None = None) -> _Imagined:
        """Imagine from real states. A latent model's error shows only in its rewards, several steps on."""
        arrays, steps, stepper = self.dynamics.framework, self.steps, Stepper(self.dynamics, correction)
        horizon = horizon or (min(self.space.horizon, _LATENT_STEPS) if self._is_latent else 1)
        firsts, parts = np.flatnonzero(kept), []
        firsts = firsts[:: math.ceil(len(firsts) * horizon / (2 * _LATENT_ROWS))] if horizon > 1 else firsts
        moved = arrays.compiled(
            lambda own, memory, taken, noise: stepper.moved(own, memory, taken, (len(taken),), noise)
        )
        for first in self._batches(firsts):
            with self._begun(first) as cursor:
                own, padded, size = cursor.root.state, first[cursor.rows], len(first)
                remembers = correction.memory is not None
                memory = tuple(arrays.put(part[padded]) for part in self._memory if remembers)
                for ahead in range(horizon):
                    rows = np.minimum(padded + ahead, len(steps.runs) - 1)
                    own, memory, paid, ends, read = moved(
                        own, memory, arrays.put(steps.actions[rows]), cursor.drawn()
                    )
                    read = np.hstack([arrays.get(part) for part in read])
                    ends = np.zeros(len(rows)) if ends is None else arrays.get(ends) * 1.0
                    is_real = ((steps.runs[rows] == steps.runs[padded]) & (rows == padded + ahead))[:size]
                    is_real &= np.isfinite(read[:size]).all(axis=1) | (horizon == 1)
                    parts.append([part[:size][is_real] for part in (rows, read, arrays.get(paid), ends)])
        return _Imagined(*map(np.concatenate, zip(*parts, strict=True)))

    def _batches(self, rows: Array) -> Iterator[Array]:
        size = observations.size(observations.take(self.steps.before, 0))
        most = min(max(_BATCH_NUMBERS // size, 2), self.dynamics.framework.batch_rows)
        return (rows[first : first + most] for first in range(0, len(rows), most))

    def _begun(self, rows: Array, ahead: int = 0) -> AbstractContextManager[Cursor]:
        """Begin at the real state before these steps, or after them."""
        if self.dynamics.filter:
            return self._stepping.begun([self._starts[ahead][row] for row in rows], self.rng)
        seen = observations.take(self.steps.after if ahead else self.steps.before, rows)
        return self._stepping.at(seen, len(rows), self.rng)

    @cached_property
    def _starts(self) -> tuple[dict[int, Start], dict[int, Start]]:
        """A start before and after each step, with a recurrent model's state there."""
        steps, ages, before, after = self.steps, self.steps.ages, dict[int, Start](), dict[int, Start]()
        for age in range(ages.max() + 1):
            rows = np.flatnonzero(ages == age).tolist()
            for row in rows:
                before[row] = (
                    after[row - 1] if age else Start([observations.take(steps.before, row)], is_live=True)
                )
                after[row] = before[row].frozen()
                after[row].actions.append(steps.actions[row])
                after[row].observations.append(observations.take(steps.after, row))
            with self._stepping.begun([after[row] for row in rows], self.rng):
                pass  # which brings their states up to date
        return before, after


def _tamed(said: Floats, typical: Floats) -> Floats:
    return np.asarray(np.maximum(np.fmin(said, _WILD * typical), -_WILD * typical))


def _periods(before: Floats, after: Floats) -> Floats:
    """Return the period of each number that stays within one, and jumps by nearly a whole one."""
    change, periods = np.abs(after - before), np.zeros(before.shape[1])
    width = np.maximum(before, after).max(axis=0) - np.minimum(before, after).min(axis=0)
    for period in _PERIODS:
        columns = np.flatnonzero((width < 1.001 * period) & (change.max(axis=0) > 0.75 * period))
        is_clear = np.mean(np.abs(change[:, columns] - period / 2) < period / 4, axis=0) < 0.01
        periods[columns[is_clear]] = period
    return periods
