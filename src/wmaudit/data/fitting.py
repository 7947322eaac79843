"""Giving a log the form of a reference, and refusing one whose columns, bounds or units do not fit it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.table import key_of
from wmaudit.core.text import count, listing, number
from wmaudit.data.reading import flat, names_in

_FACTORS = {
    "degrees for radians": np.pi / 180,
    "per cent for a share, or cm for m": 1e-2,
    "a unit 1,000 times too small, such as mm for m": 1e-3,
    "radians for degrees": 180 / np.pi,
    "a share for per cent, or m for cm": 1e2,
    "a unit 1,000 times too large, such as m for mm": 1e3,
}
_CONVERSIONS = {name: (factor, 0.0) for name, factor in _FACTORS.items()} | {
    "Celsius for kelvin": (1.0, 273.15),
    "kelvin for Celsius": (1.0, -273.15),
    "Fahrenheit for Celsius": (5 / 9, -160 / 9),
    "Fahrenheit for kelvin": (5 / 9, 273.15 - 160 / 9),
}
_ROWS, _MOST_TRIALS = 200, 600


def shaped(values: Floats, example: Observation) -> Observation:
    """Undoes `flat`, into the structure, shapes and types of one observation or action."""
    used = 0

    def filled(part: Any) -> Any:
        nonlocal used
        if hasattr(part, "keys"):
            found = {key: filled(part[key]) for key in sorted(part, key=str)}
            return {key: found[key] for key in part}
        if isinstance(part, tuple):
            return getattr(type(part), "_make", tuple)(map(filled, part))
        if (part := np.asarray(part)).dtype.kind not in "biuf":
            return observations.tile(part, len(values))
        used += part.size
        return values[:, used - part.size : used].reshape(-1, *part.shape).astype(part.dtype)

    return filled(example)


def _bound(space: Any, side: int) -> Observation:
    if isinstance(space, spaces.Dict):
        return {key: _bound(part, side) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_bound(part, side) for part in space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        size = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.asarray(space.start + side * (size - 1))
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, side, space.dtype)
    return (space.low, space.high)[side] if isinstance(space, spaces.Box) else np.empty(0)


def _bounds(space: Any) -> list[Floats]:
    return [flat(observations.stack([_bound(space, side)]))[0].astype(float) for side in (0, 1)]


def _check_form(log: str, values: Floats, names: list[str], example: Observation, noun: str) -> None:
    wanted = names_in(example, noun)
    if len(names) != len(wanted):
        raise InputError(
            f"{log} has {count(len(names), f'{noun} column')}, {listing(names)}, and an {noun} must have "
            f"{count(len(wanted), 'number')}. Name them in order, with {noun}s= or --{noun}s."
        )
    is_whole = observations.map_arrays(
        lambda part: (
            np.full(np.shape(part), np.asarray(part).dtype.kind != "f") if names_in(part, "") else ""
        ),
        example,
    )
    for column in np.flatnonzero(flat(observations.stack([is_whole]))[0]):
        for value in values[values[:, column] % 1 != 0, column][:1]:
            raise InputError(f"{log} has {value:g} in the column {names[column]}, which takes whole numbers.")


def _outside(log: str, name: str, values: Floats, low: float, high: float, noun: str) -> InputError:
    return InputError(
        f"{log}: the column {name} runs from {values.min():g} to {values.max():g}, and the {noun} space "
        f"allows {low:g} to {high:g}. Check its unit, and the order of the columns."
    )


def fitted_actions(log: str, values: Floats, names: list[str], space: Any) -> Array:
    if not isinstance(space, spaces.Space):
        raise InputError(f"action_space must be a Gymnasium space, such as a Box, not {space!r:.80}.")
    _check_form(log, values, names, example := _bound(space, 0), "action")
    low, high = _bounds(space)
    rounding = 1e-3 * np.where(np.isfinite(high - low), high - low, 1) * isinstance(space, spaces.Box)
    for at in np.flatnonzero((values.min(axis=0) < low - rounding) | (values.max(axis=0) > high + rounding)):
        raise _outside(log, names[at], values[:, at], low[at], high[at], "action")
    actions: Array = shaped(np.clip(values, low, high), example)
    return actions


def check_observations(
    log: str, values: Floats, names: list[str], starts: Sequence[Observation], space: Any, wanted: Any
) -> None:
    """Checks the number and order of the columns, and the declared bounds that the resets keep to."""
    _check_form(log, values, names, starts[0], "observation")
    if wanted or hasattr(starts[0], "keys"):
        wanted = list(wanted or names_in(starts[0], "obs"))
        ours, theirs = ([key_of(re.sub(r"^obs\w*[./]", "", name)) for name in row] for row in (names, wanted))
        for name, key, other in zip(names, ours, theirs, strict=False):
            if key != other and key in theirs:
                raise InputError(
                    f"{log} has the column {name} where the reference has another. Give observations= "
                    f"or --observations in the order {listing(wanted, most=30)}."
                )
    (low, high), resets = _bounds(space), flat(observations.stack(starts))
    if len(low) == len(names):
        # A noisy sensor reads a little past a bound.
        width = np.ptp(np.quantile(values[:: len(values) // 10_000 + 1], [0.01, 0.99], axis=0), axis=0)
        excess = np.maximum(low - values, values - high) / (width + 1e-4 * np.abs(values[0]) + 1e-9)
        is_outside = ((excess > 0.05).mean(axis=0) > 0.01) | (excess > 0.5).any(axis=0)
        for at in np.flatnonzero(is_outside & ((low <= resets) & (resets <= high)).all(axis=0)):
            raise _outside(log, names[at], values[:, at], low[at], high[at], "observation")


class _Mistake(NamedTuple):
    """A way in which some columns could be wrong. `values[:, sources] * factor + offset` would mend them."""

    name: str
    columns: list[int]
    sources: list[int]
    factor: float = 1.0
    offset: float = 0.0
    is_plain: bool = False  # from the ranges alone

    def mended(self, values: Floats) -> Floats:
        mended = values.astype(float)
        mended[:, self.columns] = mended[:, self.sources] * self.factor + self.offset
        return mended


def _mistakes(values: Floats, firsts: Floats, resets: Floats) -> Iterator[_Mistake]:
    """Lists those whose mending would not take the log's first states further from the resets."""

    def size(rows: Floats) -> Floats:
        return np.asarray(np.log(np.abs(rows).mean(axis=0) + 1e-12))

    misfit = np.where(resets.any(axis=0), np.abs(size(firsts)[:, None] - size(resets)), 0)  # [log, reference]
    (least, most), nearest, furthest = (
        np.quantile(np.abs(values), [0.01, 0.99], axis=0),
        np.abs(resets).min(axis=0),
        np.abs(resets).max(axis=0),
    )
    # Resets around zero say nothing of a feature's size.
    is_telling = (np.ptp(resets, axis=0) < 0.8 * furthest) & (np.ptp(values, axis=0) > 0)
    above, below = is_telling * least / (furthest + 1e-12), is_telling * nearest / (most + 1e-12)
    own, groups = misfit.diagonal(), []
    for name, (factor, offset) in _CONVERSIONS.items():
        left = np.abs(size(firsts * factor + offset) - size(resets)) * resets.any(axis=0)
        # A state often falls a hundredfold by itself, as a reactant does.
        is_plain = ((above > 20) | (below > 300)) & (left < np.log(2))
        if offset:
            is_plain = (np.maximum(above, below) > 2.5) & (left < np.log(1.25))
        helped = np.flatnonzero(left <= own).tolist()
        yield from (_Mistake(name, [at], [at], factor, offset, is_plain[at]) for at in helped)
        together = [helped, np.flatnonzero(left < own / 2).tolist()]
        together += [list(pair) for pair in combinations(helped if len(helped) <= 6 else (), 2)]
        groups += [_Mistake(name, group, group, factor, offset) for group in together if len(group) > 1]
    yield from groups
    left = np.maximum(misfit, misfit.T)
    is_plain = (left < np.log(3)) & (np.maximum(above, below) > 10)
    for i, j in np.argwhere(np.triu(misfit + misfit.T < own + own[:, None] + 1, 1)).tolist():
        yield _Mistake("each other's place", [i, j], [j, i], is_plain=is_plain[i, j] or is_plain[j, i])


def check_units(
    log: str,
    before: Floats,
    after: Floats,
    is_first: Array,
    names: list[str],
    starts: Sequence[Observation],
    actions: Array,
    step: Callable[[Observation, Array], Observation] | None,
) -> None:
    """Refuses a mistake that the ranges show and the model does not deny, or that the model shows sharply."""
    if len(names) > 512:  # a picture
        return
    resets = flat(observations.stack(starts)).astype(float)
    rows = np.random.default_rng(0).permutation(len(before))[: 50 * _ROWS]
    values, tried = before[rows].astype(float), rows[:_ROWS]
    firsts = before[is_first][: len(rows)].astype(float) if is_first.sum() >= 5 else values

    def errors(mistake: _Mistake) -> Floats:
        """Returns each feature's one-step error, where that of predicting no change is 1."""
        start, end = mistake.mended(before[tried]), mistake.mended(after[tried])
        try:
            with np.errstate(all="ignore"):
                predicted = (
                    flat(step(shaped(start, starts[0]), observations.take(actions, tried)))
                    if step
                    else np.nan
                )
                missed = np.nan_to_num(np.abs(predicted - end), nan=1e30, posinf=1e30)
        except Exception:  # a model may well fail on states in the wrong units
            missed = np.full_like(end, 1e30)
        error, change = np.quantile([missed, np.abs(end - start)], 0.75, axis=1)
        return np.asarray(np.divide(error, change, out=np.zeros_like(error), where=change > 0))

    as_logged, found = errors(_Mistake("", [], [])), []
    can_improve = step is not None and as_logged.max() > 0.3
    mistakes = sorted(_mistakes(values, firsts, resets), key=lambda mistake: not mistake.is_plain)
    for mistake in islice((m for m in mistakes if m.is_plain or can_improve), _MOST_TRIALS):
        mended = errors(mistake)
        is_worse = mended > 1.5 * as_logged + 0.1
        is_sharp = ((as_logged > np.maximum(4 * mended, 0.3)) & (mended < 0.5)).any()
        is_shown = is_sharp and not is_worse.any() and mended[mistake.columns].max() < 1.2
        if is_shown or (mistake.is_plain and not (is_worse & (as_logged < 0.7)).any()):
            misfit = np.abs(mistake.mended(firsts).mean(axis=0) - resets.mean(axis=0)).sum()
            found.append((np.log(mended + 0.01).sum() if is_shown else np.inf, misfit, is_shown, mistake))
    if found:
        *_, is_shown, mistake = min(found, key=lambda entry: entry[:2])
        ranges = [
            f"{names[at]} runs from {number(before[:, at].min())} to {number(before[:, at].max())}, and the "
            f"reference starts it from {number(resets[:, at].min())} to {number(resets[:, at].max())}."
            for at in mistake.columns[:4]
        ]
        raise InputError(
            f"{log} seems to have {listing([names[at] for at in mistake.columns])} in {mistake.name}. "
            f"{' '.join(ranges)} "
            + (
                "With that mended, the model's one-step error falls by over three quarters. "
                if is_shown
                else ""
            )
            + "Mend the log, so that it holds what the reference observes."
        )
