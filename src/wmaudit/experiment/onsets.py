"""Where along an episode or a plan the model's error begins.

A prediction drifts from reality by the sum of the errors since its plan was made, so each step is charged
with what it adds to the drift. Page's CUSUM then dates the change, for each feature, the reward and the
ending. With e_t the size of step t's error, S_t = max(0, S_{t-1} + e_t - k). An error is there once S_t
passes h, and it began after the last step at which S was 0. The earliest of these is the onset.

The largest error is no guide to the first: a crash dwarfs whatever led to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.observations import Features
from wmaudit.results.episodes import Onset

# k and h, in units of a typical step's change or, if no error is that large, of the largest one. A good
# learned model stays under k, and an error as large as a step's whole change passes h at once.
_ALLOWANCE, _ALARM = 0.15, 0.5
# What noise adds to k and h, in standard deviations. Normal noise then passes h about once in 10^4 steps.
_NOISE_ALLOWANCE, _NOISE_ALARM = 1.5, 4.0
_DEVIATIONS_A_MEDIAN = 1.05  # of the size of a difference of two normal draws: 1 / (0.6745 √2)
_ROUNDING = 1e-3  # of a typical step's change, which single precision stays under
_BLOWN_UP = 1e6
_ENDING, _REWARD = 0, 1  # the columns before those of the features


@dataclass(frozen=True)
class Steps:
    """What one side says of each step: the features after it, its reward, and whether all is over by then."""

    states: Floats  # [step, feature]
    rewards: Floats
    has_ended: Flags

    @property
    def columns(self) -> Floats:
        return np.column_stack([self.has_ended, self.rewards, self.states])


@np.errstate(all="ignore")
def find(
    real: Steps, predicted: Steps, start: Floats, planned_at: Array, features: Features, *, is_noisy: bool
) -> dict[str, Array]:
    """Return the part of a trace that holds the onset, or nothing if no error stands out.

    `start` has the features before the first step, and `planned_at` the steps at which plans began. A model
    that shows no states has no features in `predicted`.
    """
    steps, shows_states = len(real.rewards), predicted.states.shape[1] > 0
    begins_plan = np.isin(np.arange(steps), planned_at)
    errors = np.column_stack([predicted.has_ended != real.has_ended, predicted.rewards - real.rewards])
    scale = np.array([1.0, *_typical(real.rewards[:, None])])
    if shows_states:
        drift = features.difference(predicted.states, real.states)
        before = np.where(begins_plan[:, None], 0.0, np.roll(drift, 1, axis=0))
        changes = features.difference(real.states, np.vstack([start, real.states[:-1]]))
        errors, scale = np.column_stack([errors, drift - before]), np.append(scale, _typical(changes))
    errors = np.clip(np.nan_to_num(errors / scale, nan=_BLOWN_UP), -_BLOWN_UP, _BLOWN_UP)
    errors[np.roll(predicted.has_ended, 1) & ~begins_plan, _REWARD + 1 :] = 0.0  # it predicts no more
    if not (unit := min(np.abs(errors).max(), 1.0)) > _ROUNDING:
        return {}
    noise = np.zeros(errors.shape[1])
    if is_noisy and steps > 1:  # differences take out an error that persists
        noise = _DEVIATIONS_A_MEDIAN * np.median(np.abs(np.diff(errors, axis=0)), axis=0)
    changes_at = _change_points(
        np.abs(errors), _ALLOWANCE * unit + _NOISE_ALLOWANCE * noise, _ALARM * unit + _NOISE_ALARM * noise
    )
    if (step := int(changes_at.min())) == steps:
        return {}
    # A wrong ending or state makes that step's reward wrong too.
    column = max(
        np.flatnonzero(changes_at == step),
        key=lambda column: (column == _ENDING, column != _REWARD, np.abs(errors[step:, column])[:3].sum()),
    )
    plan = slice(step, min((later for later in planned_at if later > step), default=steps))
    said, got = predicted.columns[plan, column], real.columns[plan, column]
    if column == _REWARD:
        said, got = said.cumsum(), got.cumsum()
    furthest = int(np.nan_to_num(np.abs(said - got), nan=np.inf).argmax())
    return {"onset": np.array([step, column, step + 1 + furthest, said[furthest], got[furthest]], float)}


def feature_in(trace: Mapping[str, Array]) -> list[int]:
    """List the place of the feature in which the error begins, if it begins in one."""
    return [int(column) - _REWARD - 1 for column in trace.get("onset", ())[1:2] if column > _REWARD]


def onset_in(trace: Mapping[str, Array], features: Sequence[str]) -> Onset | None:
    if "onset" not in trace:
        return None
    step, column, until, predicted, real = trace["onset"].tolist()
    return Onset(
        step=step,
        part={_ENDING: "ending", _REWARD: "reward"}.get(column, "dynamics"),
        feature=next((features[place] for place in feature_in(trace)), None),
        until=until,
        predicted=predicted,
        real=real,
    )


def _change_points(errors: Floats, allowance: Floats, alarm: Floats) -> Array:
    """From [step, column], count the steps before each column's change. With no change, that is all."""
    totals = np.vstack([np.zeros(errors.shape[1]), np.cumsum(errors - allowance, axis=0)])
    sums, steps = totals - np.minimum.accumulate(totals), np.arange(len(totals))[:, None]
    is_before = (sums == 0) & (steps < (sums > alarm).argmax(axis=0))
    return np.where((sums > alarm).any(axis=0), (steps * is_before).max(axis=0), len(errors))


def _typical(changes: Floats) -> Floats:
    """Return each column's root mean square. One that is always 0 counts in its own units."""
    sizes = np.sqrt(np.square(np.nan_to_num(changes, posinf=0.0, neginf=0.0)).mean(axis=0))
    return np.where(sizes > 0, sizes, 1.0)
