"""Faults in the order of an observation: of its features, colour channels, stacked frames or axes."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

import numpy as np

from wmaudit.checks.wiring.adapters import ORDER, Adapter, Chain, Part, numbers
from wmaudit.checks.wiring.evidence import Evidence
from wmaudit.checks.wiring.fitting import climbed, is_moved, layouts, matched, swaps
from wmaudit.checks.wiring.steps import Steps
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.text import listing

READS, WRITES = ("obs",), ("next_obs",)
VERBS = {(*READS, *WRITES): "reads and writes", READS: "reads", WRITES: "writes"}

_MOST_SWAPPED = 8
_MOST_FRAMES = 16
_MOST_MATCHED = 2048
_ROUNDS = 12
_SMALLEST_PICTURE = 8


def sides_of(evidence: Evidence) -> tuple[str, ...]:
    return (*READS, *WRITES) if isinstance(evidence, Steps) else READS


def reordered(part: Part, sides: tuple[str, ...], order: Array, axis: int = -1, what: str = "") -> Adapter:
    """`order` holds the reference's place for each of the model's."""

    def words() -> str:
        moved = np.flatnonzero(order != np.arange(len(order)))
        swapped = f", which swaps {listing([part.names[at] for at in moved.tolist()])}" * (
            len(moved) == 2 and not what
        )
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
        if not part.shape or any(each.kind == "feature-order" and part in each.parts for each in base):
            continue
        yield from ((each,) for each in _of_axes(evidence, part))
        if len(part.shape) == 1 and 2 <= part.shape[0] <= _MOST_MATCHED:
            yield from ((each,) for each in _of_features(evidence, base, part))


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
        elif len(part.shape) > 1 and size <= _MOST_FRAMES and not (frame or axis in large[-2:] * is_picture):
            what = f"axis {axis % len(part.shape)}, which may be stacked frames,"
            yield from (reordered(part, sides, order, axis, what) for order in layouts(size))
    if is_picture:
        rows, columns = large[-2:]
        yield _turned(part, sides, "upside down", f"{{xp}}.flip(PART, ({rows},))")
        yield _turned(part, sides, "mirrored", f"{{xp}}.flip(PART, ({columns},))")
        if part.shape[rows] == part.shape[columns]:
            yield _turned(part, sides, "transposed", f"{{xp}}.swapaxes(PART, {rows}, {columns})")


def _frame_length(evidence: Evidence, part: Part, axis: int) -> int:
    """By how much a step shifts the part along this axis; 0 if it is no stack of frames."""
    if not isinstance(evidence, Steps):
        return 0
    before, after = (
        np.moveaxis(each.reshape(-1, *part.shape), axis, 0) for each in evidence.sampled(16).levels(part)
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
        before, after, said = few.motion((*base, make(order)), part)
        wrong = np.square(said - after).mean(axis=0) / _scale(before, after) ** 2
        return swaps(order, np.argsort(order)[np.argsort(-wrong)[:_MOST_SWAPPED]].tolist())

    if isinstance(evidence, Steps):
        for by_shape in (True, False):
            starts += _by_matching(evidence, base, part, starts[0], by_shape)
        _, after, said = evidence.motion(base, part)
        # Its output shows the order itself, where it is wrong on one side only.
        if is_moved(order := matched(_distances(said, after))):
            yield reordered(part, WRITES, order)
            yield reordered(part, READS, np.argsort(order))
    best = sorted({each.tobytes(): each for each in starts}.values(), key=cost)
    found = {(order := climbed(cost, start, moves)).tobytes(): order for start in best[:2]}
    yield from (make(order) for order in found.values() if is_moved(order))


def _by_matching(evidence: Steps, base: Chain, part: Part, order: Array, by_shape: bool) -> list[Array]:
    """Each change that the model predicts is given to the feature that really changes so, and again.

    Features that the actions drive are placed first, and then those that they drive in turn. A round is one
    call of the model, however many orders there are.
    """
    tried: list[Array] = []
    while len(tried) < _ROUNDS and not any(np.array_equal(order, each) for each in tried):
        tried.append(order)
        before, after, said = evidence.motion((*base, reordered(part, (*READS, *WRITES), order)), part)
        theirs, real = np.nan_to_num(said - before)[:, order], after - before
        if by_shape:  # a model that is given the wrong features may be right in nothing but that
            theirs, real = (
                (each - each.mean(axis=0)) / (each.std(axis=0) + 1e-12) for each in (theirs, real)
            )
        costs = _distances(theirs, real) / (1.0 if by_shape else _scale(before, after) ** 2)
        costs = np.log(costs + 0.01)
        costs[np.arange(len(order)), order] -= 0.01  # features that show nothing stay where they are
        order = matched(costs)
    return tried[1:]


def _distances(theirs: Floats, real: Floats) -> Floats:
    """[the model's feature, the reference's]: mean squares."""
    squares = np.square(theirs).mean(axis=0)[:, None] + np.square(real).mean(axis=0)
    return np.asarray(np.maximum(squares - 2 * theirs.T @ real / len(real), 0.0))


def _scale(before: Floats, after: Floats) -> Floats:
    change = np.sqrt(np.square(after - before).mean(axis=0))
    return np.where(change > 0, change, np.where(before.std(axis=0) > 0, before.std(axis=0), 1.0))
