"""A model's one-step errors on real steps, as a table of numbers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wmaudit.checks.forcing import change_scale
from wmaudit.checks.margins import EXACT, TINY
from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.transitions import Transitions
from wmaudit.corrections import regression
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.promises import MOST_FEATURES
from wmaudit.experiment.randomness import differ
from wmaudit.models.rollouts import Step
from wmaudit.models.stepping import Cursor, Stepping
from wmaudit.simulators.as_model import is_environment
from wmaudit.stats.summaries import wrapped

WILD = 1e3  # typical steps: an error past this has blown up
_MOST_ROWS, _SLOW_ROWS = 1500, 200
_MEMORY = 24  # earlier actions that a lag may reach back to
_MOST_CHOICES = 8
_BLOCK = 16  # rows that are held out together, where there are too few runs
_TRIES = 4  # other inputs, to learn how the model's reward follows its next state
_SLACK = 2.0  # times what those change, since they only come near the real next state
_JUMP = 3.0  # times the usual error, beyond a typical step
_KINEMATIC = 0.25  # of the squares of a position's change, which its speed may leave unexplained

OneStep = Callable[[Observation, Array], Step]


def shown(experiment: Experiment, stepping: Stepping, cursor: Cursor, state: object) -> Observation | None:
    """Return states as observations, decoded if need be, or None if they have another form."""
    with suppress(InputError, LookupError, TypeError, ValueError):
        get, example = stepping.dynamics.framework.get, goals.plain(experiment.cold.start(0).observation)
        seen = cursor.decoded(state) if stepping.dynamics.decode else observations.map_arrays(get, state)
        seen = observations.take(seen, np.arange(len(cursor.root.values)))
        forms = (
            [(name, part.shape, part.dtype.kind in "biuf") for name, part in observations.named_arrays(one)]
            for one in (observations.take(goals.plain(seen), 0), example)
        )
        return seen if next(forms) == next(forms) else None
    return None


def shows_features(experiment: Experiment, stepping: Stepping, cursor: Cursor, seen: Observation) -> bool:
    """Whether the cursor's states, which began at `seen`, are observations or are decoded to them."""
    root, features = shown(experiment, stepping, cursor, cursor.root.state), experiment.features
    return root is not None and bool(
        stepping.dynamics.decode or not differ(features.of(root), features.of(seen))
    )


def one_step(experiment: Experiment, seen: Observation) -> OneStep | None:
    """Return the model as a step between observations, if it is one. Each call makes the same draws."""
    noise, stepping = partial(experiment.rng, 0, "effects"), experiment.model.stepping
    if not 0 < observations.size(observations.take(seen, 0)) <= MOST_FEATURES:
        return None
    if model := experiment.step_model:
        return lambda before, actions: model.step(observations.copy(before), actions.copy(), noise())
    if not stepping or stepping.dynamics.filter:
        return None

    def step(before: Observation, actions: Array) -> Step:
        with stepping.at(observations.copy(before), len(actions), noise()) as cursor:
            said = cursor.after(cursor.root.state, actions)
            return Step(shown(experiment, stepping, cursor, said.state), said.rewards, said.ended)

    with stepping.at(first := observations.take(seen, np.zeros(1, int)), 1, noise()) as cursor:
        return step if shows_features(experiment, stepping, cursor, first) else None


def moved(batch: Observation, by: Floats) -> Observation:
    """Add [row, feature] to a batch. Only fractions move."""
    ends, shifts = 0, {}
    for _, part in observations.named_arrays(batch):
        if part.dtype.kind in "biuf":
            shifts[id(part)] = by[:, ends : (ends := ends + part[0].size)].reshape(part.shape)
    return observations.map_arrays(
        lambda part: (part + shifts[id(part)]).astype(part.dtype) if part.dtype.kind == "f" else part, batch
    )


@dataclass(frozen=True, eq=False)
class Residuals:
    """Arrays are [row, feature]. An error is what reality adds to the model's prediction."""

    experiment: Experiment
    step: OneStep
    whole: Transitions
    rows: Array  # of `whole`, which are looked at
    is_own: Flags  # the agent took that step

    @classmethod
    def of(
        cls, experiment: Experiment, own: Transitions, wider: Transitions | None = None
    ) -> Residuals | None:
        if not (len(own.runs) and (step := one_step(experiment, own.before))):
            return None
        whole = Transitions.joined([own, wider]) if wider else own
        rows = np.flatnonzero(observations.finite_rows((whole.before, whole.actions, whole.after)))
        most = _SLOW_ROWS if is_environment(experiment.model) else _MOST_ROWS
        rows = np.sort(experiment.rng(0, "effects").permutation(rows)[:most])
        is_own = rows < len(own.runs)
        return cls(experiment, step, whole, rows, is_own) if is_own.any() else None

    @cached_property
    def real(self) -> Transitions:
        return self.whole.taken(self.rows)

    @cached_property
    def said(self) -> Step:
        return self.step(self.real.before, self.real.actions)

    @cached_property
    def before(self) -> Floats:
        return self.experiment.features.of(self.real.before)

    @cached_property
    def after(self) -> Floats:
        return self.experiment.features.of(self.real.after)

    @cached_property
    def is_held_out(self) -> Flags:
        runs = np.cumsum(self.whole.ages == 0)[self.rows]
        return np.asarray((runs if len(set(runs[self.is_own])) > 3 else self.rows // _BLOCK) % 2 == 1)

    @cached_property
    def actions(self) -> tuple[list[str], Floats]:
        """The actions' names, and their values as [steps ago, row, number]. Each choice has a column."""
        space, ago = self.experiment.space, np.arange(_MEMORY)[:, None]
        past = self.whole.actions.reshape(len(self.whole.runs), -1)[np.maximum(self.rows - ago, 0)]
        names = [f"action[{at}]" for at in range(space.low.size)] if space.low.size > 1 else ["action"]
        if not space.is_continuous and space.low.size == 1:
            choices = np.unique(past[0])[:_MOST_CHOICES]
            names, past = [f"[action = {choice}]" for choice in choices], past == choices
        return names, past * (ago <= self.whole.ages[self.rows])[..., None].astype(float)

    @cached_property
    def inputs(self) -> tuple[list[str], Floats]:
        names, past = self.actions
        return [*self.experiment.features.names, *names], np.hstack([self.before, past[0]])

    @cached_property
    def periods(self) -> Floats:
        """Of each feature that really wraps, which is to creep, or else jump across its range; or 0."""
        width = np.ptp(self.after, axis=0)
        moves = np.abs(self.after - self.before) / (width + TINY) * ~self.real.ended[:, None]
        is_either = ((moves > 0.8) | (moves < 0.2)).all(axis=0) & (np.median(moves, axis=0) > 0)
        known = np.where(width > 100, 360.0, 2 * np.pi)
        return np.where(is_either & (moves > 0.8).any(axis=0) & (np.abs(width / known - 1) < 0.1), known, 0.0)

    def apart(self, later: Floats, earlier: Floats) -> Floats:
        return wrapped(self.experiment.features.difference(later, earlier), self.periods)

    @cached_property
    def scale(self) -> Floats:
        scale = change_scale(self.apart(self.after, self.before))
        return np.where(np.isfinite(scale), scale, np.maximum(self.before.std(axis=0), 1.0))

    @cached_property
    def raw_errors(self) -> Floats:
        errors, most = self.apart(self.after, self.experiment.features.of(self.said.observations)), self.scale
        return np.asarray(np.fmax(np.fmin(errors, WILD * most), -WILD * most))

    @cached_property
    def carried(self) -> Floats:
        """[source, feature]: a position moves by its new speed, and so takes on some of its error."""
        change, after, errors = self.apart(self.after, self.before), self.after, self.raw_errors
        rates = after.T @ change / (np.square(after).sum(axis=0)[:, None] + TINY)
        fits = rates * (after.T @ change) / (np.square(change).sum(axis=0) + TINY)
        np.fill_diagonal(fits, 0.0)
        rates *= (fits == fits.max(axis=0)) & (fits > 1 - _KINEMATIC)
        return np.asarray(rates * (np.square(errors - errors @ rates).sum(0) < np.square(errors).sum(0) / 2))

    @cached_property
    def errors(self) -> Floats:
        """Each feature's own error, and last the reward's."""
        reward = np.nan_to_num(self.real.rewards - self.said.rewards, posinf=0.0, neginf=0.0)
        return np.column_stack([self.raw_errors - self.raw_errors @ self.carried, reward])

    @cached_property
    def units(self) -> Floats:
        return np.append(self.scale, np.nan_to_num(np.nanstd(self.real.rewards)) or 1.0)

    @cached_property
    def systematic(self) -> tuple[Floats, Floats]:
        """The errors less any noise, and its variance: what the learner cannot foresee on held-out steps."""
        errors = self.errors
        if not self.experiment.is_noisy and self.experiment.replays.runs:
            return errors, 0 * self.units
        given, floors = self.inputs[1], np.square(EXACT * self.units)
        rows = regression.Rows(given, errors, 0 * errors, np.ones(len(errors)), self.real.runs, floors)
        fit = regression.fit(rows, self.experiment.rng(0, "effects"))
        return fit.regression(given) if fit.regression else 0 * errors, fit.errors

    @cached_property
    def sizes(self) -> Floats:
        """The systematic errors on the agent's own steps, each in its unit."""
        return np.asarray(np.sqrt(np.square(self.systematic[0][self.is_own]).mean(axis=0)) / self.units)

    @cached_property
    def on_real_inputs(self) -> dict[str, Floats]:
        """[2, row] for the reward and the ending: the error, and what no next state explains.

        Both usually read the next state, and no model can be handed the real one. So it is begun from
        where it arrives there, and given other actions, to see how far they move with their next state.
        """
        real, said, features = self.real, self.said, self.experiment.features
        begun, step, reach, is_wrong = real.before, said, 0 * said.rewards, said.terminated != real.ended
        rng, still_wrong = self.experiment.rng(0, "other actions"), is_wrong.copy()
        off = np.linalg.norm(self.raw_errors / self.scale, axis=1)
        for _ in range(_TRIES if off.max() > EXACT else 0):
            begun = moved(begun, np.nan_to_num(self.apart(self.after, features.of(step.observations))))
            step = self.step(begun, real.actions)
            other = self.step(real.before, real.actions[rng.permutation(len(off))])
            ends = (features.of(one.observations) for one in (other, said))
            slope = np.abs(other.rewards - said.rewards) / np.linalg.norm(
                self.apart(*ends) / self.scale, axis=1
            )
            reach = np.fmax.reduce(
                [reach, np.abs(step.rewards - said.rewards), np.nan_to_num(slope, posinf=0) * off]
            )
            still_wrong &= step.terminated != real.ended
        # Where the model jumps away from a real state wherever it begins, nothing shows what it would say.
        left = np.linalg.norm(self.apart(self.after, features.of(step.observations)) / self.scale, axis=1)
        is_seen, paid = ~(np.fmin(left, off) > 1 + _JUMP * np.median(off)), self.errors[:, -1]
        return {
            "reward": np.array([paid, paid * (np.abs(paid) > _SLACK * reach) * is_seen]),
            "ending": np.array([is_wrong, still_wrong & is_seen], float),
        }
