"""Faults in an observation: the order of its features, colour channels, frames or axes, and their units."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, permutations, product

import numpy as np

from wmaudit.checks.wiring.adapters import (
    BYTE,
    DEGREES,
    FAMOUS,
    MOTION,
    ORDER,
    UNITS,
    Adapter,
    Chain,
    Part,
    numbers,
    standardised,
)
from wmaudit.checks.wiring.evidence import Evidence, Steps, feature_scale
from wmaudit.checks.wiring.search import climbed, fitted, is_moved, layouts, matched, swaps
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.text import listing

READS, WRITES = ("obs",), ("next_obs",)
VERBS = {(*READS, *WRITES): "reads and writes", READS: "reads", WRITES: "writes"}

_MOST_SWAPPED = 8  # features, whose 28 swaps each cost a call
_MOST_FRAMES = 16  # in a stack; the usual number is 4
_MOST_MATCHED = 2048  # features, since an assignment takes cubic time
_ROUNDS = 12  # of matching, which ends sooner once an order repeats
_SMALLEST_PICTURE = 8  # pixels a side

_INSIDE = ("inside",)  # a network is given raw observations, and its change is added to them as it should be
_MOST_TOGGLED = 12  # features, whose 66 pairs each cost a call
_MOST_FITTED = 512  # features; each costs two calls in every step of a fit
_MOST_FITTED_TO_TOTALS = 6  # since totals give far fewer numbers to fit to
_PROMISING = 0.7  # of the error, after a short fit, for a long one to follow
_MOST_CHANNELS = 4  # of a picture, as in RGBA
# These only shape what is proposed. `Search` decides what is claimed.
_SHORT_FIT, _LONG_FIT = 4, 20  # steps
_NEARLY_AS_GOOD = 3  # times the error as it is, for a start to be worth a fit
_COLUMN_FLOOR = 0.01  # under a logarithm, so that one exact feature does not decide a matching
_STAYING = 0.01  # so that features that show nothing stay where they are


def sides_of(evidence: Evidence) -> tuple[str, ...]:
    return (*READS, *WRITES) if isinstance(evidence, Steps) else READS


def reordered(part: Part, sides: tuple[str, ...], order: Array, axis: int = -1, what: str = "") -> Adapter:
    """Makes the adapter for `order`, which holds the reference's place for each of the model's."""

    def words() -> str:
        moved = np.flatnonzero(order != np.arange(len(order)))
        names = listing([part.names[at] for at in moved.tolist()])
        swapped = f", which swaps {names}" if len(moved) == 2 and not what else ""
        return (
            f"The model {VERBS[sides]} {what or 'its features'}{part.where} in the order "
            f"{numbers(order)}{swapped}."
        )

    rest = ", :" * (-1 - axis)
    templates = {"obs": f"{{obs}}[..., {{order}}{rest}]", "next_obs": f"{{next_obs}}[..., {{back}}{rest}]"}
    values = {"order": order.tolist(), "back": np.argsort(order).tolist()}
    return Adapter("feature-order", ORDER, words, {side: templates[side] for side in sides}, values, [part])


def _turned(part: Part, sides: tuple[str, ...], how: str, template: str) -> Adapter:
    templates = {side: template.replace("PART", f"{{{side}}}") for side in sides}
    words = f"The model {VERBS[sides]} its picture{part.where} {how}."
    return Adapter("feature-order", ORDER, lambda: words, templates, parts=[part])


def orders(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    for part in evidence.parts:
        if not part.shape or any(
            adapter.kind == "feature-order" and part in adapter.parts for adapter in base
        ):
            continue
        yield from ((adapter,) for adapter in _of_axes(evidence, part))
        if len(part.shape) == 1 and 2 <= part.shape[0] <= _MOST_MATCHED:
            yield from ((adapter,) for adapter in _of_features(evidence, base, part))


def _of_axes(evidence: Evidence, part: Part) -> Iterator[Adapter]:
    sides, axes = sides_of(evidence), range(-len(part.shape), 0)
    large = [axis for axis in axes if part.shape[axis] >= _SMALLEST_PICTURE]
    is_picture = len(large) >= 2
    for axis in axes:
        size, frame = part.shape[axis], _frame_length(evidence, part, axis)
        if frame:
            order = np.arange(size).reshape(-1, frame)[::-1].ravel()
            yield reordered(part, sides, order, axis, "its stacked frames the other way round,")
        if is_picture and (size == 3 or frame == 3) and frame != 1:
            for colours in list(permutations(range(3)))[1:]:
                order = np.arange(size).reshape(-1, 3)[:, colours].ravel()
                name = "".join("RGB"[at] for at in colours)
                yield reordered(part, sides, order, axis, f"its colour channels as {name} for RGB,")
        elif (
            len(part.shape) > 1
            and size <= _MOST_FRAMES
            and not (frame or (is_picture and axis in large[-2:]))
        ):
            what = f"axis {axis % len(part.shape)}, which may be stacked frames,"
            yield from (reordered(part, sides, order, axis, what) for order in layouts(size))
    if is_picture:
        rows, columns = large[-2:]
        yield _turned(part, sides, "upside down", f"{{xp}}.flip(PART, ({rows},))")
        yield _turned(part, sides, "mirrored", f"{{xp}}.flip(PART, ({columns},))")
        if part.shape[rows] == part.shape[columns]:
            yield _turned(part, sides, "transposed", f"{{xp}}.swapaxes(PART, {rows}, {columns})")


def _frame_length(evidence: Evidence, part: Part, axis: int) -> int:
    """Returns how far a step shifts the part along this axis, or 0 if it is no stack of frames."""
    if not isinstance(evidence, Steps):
        return 0
    before, after = (
        np.moveaxis(level.reshape(-1, *part.shape), axis, 0) for level in evidence.sampled(16).levels(part)
    )
    size = len(before)
    for length in (size // frames for frames in range(min(size, _MOST_FRAMES), 1, -1) if size % frames == 0):
        is_shifted = any(
            np.array_equal(a[:-length], b[length:]) for a, b in ((after, before), (before, after))
        )
        if is_shifted and not np.array_equal(before, after):
            return length
    return 0


def _of_features(evidence: Evidence, base: Chain, part: Part) -> Iterator[Adapter]:
    size, few = part.shape[0], evidence.few
    make, starts = partial(reordered, part, sides_of(evidence)), [np.arange(size), *layouts(size)]
    known: dict[bytes, float] = {}

    def cost(order: Array) -> float:
        if (key := order.tobytes()) not in known:
            known[key] = few.misses((*base, make(order))).roughness
        return known[key]

    def moves(order: Array) -> Iterator[Array]:
        if size <= _MOST_SWAPPED or not isinstance(few, Steps):
            return swaps(order, range(min(size, _MOST_SWAPPED)))
        before, after, predicted = few.motion((*base, make(order)), part)
        wrong = np.square(predicted - after).mean(axis=0) / feature_scale(before, after) ** 2
        return swaps(order, np.argsort(order)[np.argsort(-wrong)[:_MOST_SWAPPED]].tolist())

    if isinstance(evidence, Steps):
        for by_shape in (True, False):
            starts += _by_matching(evidence, base, part, starts[0], by_shape)
        _, after, predicted = evidence.motion(base, part)
        # Its output shows the order itself, where it is wrong on one side only.
        if is_moved(order := matched(_distances(predicted, after))):
            yield reordered(part, WRITES, order)
            yield reordered(part, READS, np.argsort(order))
    best = sorted({start.tobytes(): start for start in starts}.values(), key=cost)
    found = {(order := climbed(cost, start, moves)).tobytes(): order for start in best[:2]}
    yield from (make(order) for order in found.values() if is_moved(order))


def _by_matching(evidence: Steps, base: Chain, part: Part, order: Array, by_shape: bool) -> list[Array]:
    """Gives each change that the model predicts to the feature that really changes so, in rounds.

    Features that the actions drive are placed first, and then those that they drive in turn. A round is one
    call of the model, however many orders there are.
    """
    tried: list[Array] = []
    while len(tried) < _ROUNDS and not any(np.array_equal(order, earlier) for earlier in tried):
        tried.append(order)
        before, after, predicted = evidence.motion((*base, reordered(part, (*READS, *WRITES), order)), part)
        theirs, real = np.nan_to_num(predicted - before)[:, order], after - before
        if by_shape:  # a model that is given the wrong features may be right in nothing but that
            theirs, real = (
                (change - change.mean(axis=0)) / (change.std(axis=0) + 1e-12) for change in (theirs, real)
            )
        costs = _distances(theirs, real) / (1.0 if by_shape else feature_scale(before, after) ** 2)
        costs = np.log(costs + _COLUMN_FLOOR)
        costs[np.arange(len(order)), order] -= _STAYING
        order = matched(costs)
    return tried[1:]


def _distances(theirs: Floats, real: Floats) -> Floats:
    """Returns the mean squared differences, as [the model's feature, the reference's]."""
    squares = np.square(theirs).mean(axis=0)[:, None] + np.square(real).mean(axis=0)
    return np.asarray(np.maximum(squares - 2 * theirs.T @ real / len(real), 0.0))


def _rotated(part: Part, first: int, angle: int, sign: int) -> Adapter:
    """Makes the adapter for a vector, at `first` and after it, that the model has in a rotated frame."""
    places, names = np.arange(len(part.names)), part.names
    is_first, is_second = 1.0 * (places == first), 1.0 * (places == first + 1)
    values = {"pair": is_first + is_second, "turn": sign * (is_first - is_second), "angle": [angle]}
    values["other"] = (places + is_first - is_second).astype(int).tolist()
    template = "X + ({xp}.cos(X[..., {angle}]) - 1) * X * {pair}"
    template += " ± {xp}.sin(X[..., {angle}]) * X[..., {other}] * {turn}"
    ways = zip((*READS, *WRITES), "+-", strict=True)
    templates = {side: template.replace("X", f"{{{side}}}").replace("±", way) for side, way in ways}
    theirs, ours = ("the body's", "the world's")[::sign]
    words = (
        f"The model has {names[first]} and {names[first + 1]} in another frame, rotated by {names[angle]}: "
        f"as if in {theirs} frame, where the reference has {ours}."
    )
    return Adapter("feature-frame", MOTION, lambda: words, templates, values, [part])


def frames(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    for part in _parts(evidence, base) if isinstance(evidence, Steps) and not base else ():
        size = len(part.names) if len(part.shape) == 1 and len(part.names) <= _MOST_TOGGLED else 0
        angles = np.flatnonzero(np.ptp(part.of(evidence.seen), axis=0) > 1).tolist() if size else []
        tries = product(range(size - 1), angles, (1, -1))
        options = [
            (_rotated(part, first, at, sign),) for first, at, sign in tries if at - first not in (0, 1)
        ]
        yield from sorted(options, key=evidence.few.error)[:1]


def rescaled(part: Part, sides: tuple[str, ...], scale: Floats, offset: Floats) -> Adapter:
    there, back, values = standardised("{obs}", scale, offset)
    templates = {"obs": there, "next_obs": back.format("{next_obs}")}
    if sides == _INSIDE:
        templates["next_obs"] = "{next_obs} - {obs} + " + back.format("{obs}")
    else:
        templates = {side: templates[side] for side in sides}
    is_shifted = offset.any() and np.all(scale == 1)
    confounder = "A goal or a rest position that lies elsewhere gives the same data." if is_shifted else ""
    is_familiar = np.isin(scale, FAMOUS).all() and np.isin(offset, (0.0, BYTE / 2)).all()
    words = partial(_in_words, part, sides, scale, offset)
    return Adapter(
        "feature-scale",
        UNITS,
        words,
        templates,
        values,
        [part],
        confounder,
        partial(rescaled, part, sides),
        is_flexible=not is_familiar,
    )


def _in_words(part: Part, sides: tuple[str, ...], scale: Floats, offset: Floats) -> str:
    who = f"The model {VERBS.get(sides, 'expects')}"
    changed = np.flatnonzero((scale != 1) | (offset != 0))
    is_all = len(changed) == max(len(scale), len(offset))
    which = f"observations{part.where}" if is_all else listing([part.names[at] for at in changed.tolist()])
    if offset.any() and np.all(scale == 1):
        return (
            f"{who} observations{part.where} measured from another origin, with the offset {numbers(offset)}."
        )
    if offset.any():
        return (
            f"{who} normalised observations{part.where}, with the offset {numbers(offset)} and the scale "
            f"{numbers(scale)}, and the reference's are raw."
        )
    named = {
        -1.0: "with the opposite sign",
        1 / DEGREES: "in degrees, and the reference in radians: a factor of 57.3",
        DEGREES: "in radians, and the reference in degrees: a factor of 57.3",
        BYTE: "from 0 to 1, and the reference from 0 to 255",
        1 / BYTE: "from 0 to 255, and the reference from 0 to 1",
    }
    if len(others := set(scale[scale != 1].tolist())) == 1 and (how := named.get(others.pop())):
        return f"{who} {which} {how}."
    return (
        f"{who} observations{part.where} in other units: its numbers are {numbers(1 / scale)} times the "
        "reference's."
    )


def familiar(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    """Proposes degrees, bytes and signs, which need no fitting."""
    few = evidence.few
    for part in _parts(evidence, base):
        make, one = partial(rescaled, part, sides_of(evidence)), np.ones(1)
        if len(part.shape) > 1:
            pairs = [
                (BYTE, 0.0),
                (1 / BYTE, 0.0),
                (BYTE, BYTE / 2),
                (BYTE / 2, BYTE / 2),
                (1.0, 0.5),
                (0.5, 0.5),
            ]
            yield from ((make(scale * one, offset * one),) for scale, offset in pairs)
            continue
        for factor in (1 / DEGREES, DEGREES, -1.0):
            yield from _in_some(few, base, part, factor)


def _in_some(evidence: Evidence, base: Chain, part: Part, factor: float) -> Iterator[Chain]:
    size = len(part.names)
    singles = list(np.eye(size, dtype=bool)) if size <= _MOST_TOGGLED else []
    # An angle and its rate change together, and so do a position and its speed.
    pairs = [a | b for a, b in combinations(singles, 2)] if size > 2 and isinstance(evidence, Steps) else []

    def chain(chosen: Flags) -> Chain:
        return (rescaled(part, sides_of(evidence), np.where(chosen, factor, 1.0), np.zeros(size)),)

    def moves(chosen: Flags) -> list[Flags]:
        return [chosen ^ toggle for toggle in (singles if chosen.any() else [~chosen, *singles, *pairs])]

    none: Flags = np.zeros(size, bool)
    if (
        found := climbed(lambda chosen: evidence.misses((*base, *chain(chosen))).roughness, none, moves)
    ).any():
        yield chain(found)


def scales(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    few = evidence.few
    as_it_is = few.error(base)
    for part in _parts(evidence, base):
        size = len(part.names)
        if (len(part.shape) > 1 and size > _MOST_CHANNELS) or size > (
            _MOST_FITTED if isinstance(few, Steps) else _MOST_FITTED_TO_TOTALS
        ):
            continue
        seen = part.of(evidence.seen).reshape(-1, size).astype(float)
        spread = np.where(seen.std(axis=0) > 0, seen.std(axis=0), 1.0)
        plain = rescaled(part, sides_of(evidence), np.ones(size), np.zeros(size))
        starts = [rescaled(part, sides_of(evidence), spread, seen.mean(axis=0))]
        if isinstance(few, Steps):
            starts += [
                rescaled(part, _INSIDE, spread, seen.mean(axis=0)),
                *_from_motion(few, base, part, as_it_is),
            ]
        errors = [few.error((*base, start)) for start in starts]
        # The plain start is always tried, and the others if they are nearly as good before any fitting.
        likely = [starts[at] for at in np.argsort(errors)[:2] if errors[at] < _NEARLY_AS_GOOD * as_it_is]
        tries = [
            *((start, None) for start in (*likely[:1], plain)),
            (plain, "offset"),
            *((start, None) for start in likely[1:]),
        ]
        for start, only in tries:
            found = fitted(evidence, base, (start,), _SHORT_FIT, only)
            if few.error((*base, *found)) < _PROMISING * as_it_is:
                yield (found := fitted(evidence, base, found, _LONG_FIT, only))
                if few.misses((*base, *found)).is_settled:
                    break


def _from_motion(evidence: Steps, base: Chain, part: Part, error: float) -> Iterator[Adapter]:
    before, after, predicted = (level.reshape(-1, len(part.names)) for level in evidence.motion(base, part))
    if not np.isfinite(predicted).all():
        return
    real, theirs = (np.abs(level - before).mean(axis=0) for level in (after, predicted))
    ratio = np.where((real > 0) & (theirs > 0), real / theirs, 1.0)
    yield rescaled(part, (*READS, *WRITES), ratio, 0 * ratio)
    if error > 1:  # worse than no motion at all, so the two sides may be in different units
        slope, level = regressed(predicted, after)
        yield rescaled(part, READS, slope, level)
        yield rescaled(part, WRITES, 1 / slope, -level / slope)


def regressed(y: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Fits a line to each column, and returns the slope, which is 1 if there is none, and the intercept."""
    slope = ((x - x.mean(axis=0)) * y).mean(axis=0) / x.var(axis=0)
    slope = np.where(np.isfinite(slope) & (np.abs(slope) > 1e-12), slope, 1.0)
    return slope, (y - slope * x).mean(axis=0)


def _parts(evidence: Evidence, base: Chain) -> list[Part]:
    done = [part for adapter in base if adapter.kind == "feature-scale" for part in adapter.parts]
    return [part for part in evidence.parts if part not in done and (part.kind == "f" or len(part.shape) > 1)]
