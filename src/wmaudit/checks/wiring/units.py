"""Faults in the units of an observation: its scale, offset and signs, degrees, and a normalisation."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from wmaudit.checks.wiring.adapters import (
    BYTE,
    DEGREES,
    FAMOUS,
    UNITS,
    Adapter,
    Chain,
    Part,
    numbers,
    standardised,
)
from wmaudit.checks.wiring.evidence import Evidence
from wmaudit.checks.wiring.fitting import climbed, fitted
from wmaudit.checks.wiring.orders import READS, VERBS, WRITES, sides_of
from wmaudit.checks.wiring.steps import Steps
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.text import listing

_INSIDE = ("inside",)  # a network is given raw observations, and its change is added to them as it should be
_MOST_TOGGLED = 12
_MOST_FITTED = 512
_MOST_FITTED_TO_TOTALS = 6
_PROMISING = 0.7


def rescaled(part: Part, sides: tuple[str, ...], scale: Floats, offset: Floats) -> Adapter:
    there, back, values = standardised("{obs}", scale, offset)
    templates = {"obs": there, "next_obs": back.format("{next_obs}")}
    if sides == _INSIDE:
        templates["next_obs"] = "{next_obs} - {obs} + " + back.format("{obs}")
    else:
        templates = {side: templates[side] for side in sides}
    is_shifted = offset.any() and np.all(scale == 1)
    twin = "A goal or a rest position that lies elsewhere gives the same data." * bool(is_shifted)
    is_familiar = np.isin(scale, FAMOUS).all() and np.isin(offset, (0.0, BYTE / 2)).all()
    words = partial(_in_words, part, sides, scale, offset)
    return Adapter(
        "feature-scale",
        UNITS,
        words,
        templates,
        values,
        [part],
        twin,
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
    """Degrees, bytes and signs, which need no fitting."""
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
    singles = list(np.eye(size, dtype=bool)[: size * (size <= _MOST_TOGGLED)])
    # An angle and its rate change together, and so do a position and its speed.
    pairs = [a | b for a, b in combinations(singles, 2)] if size > 2 and isinstance(evidence, Steps) else []

    def chain(chosen: Flags) -> Chain:
        return (rescaled(part, sides_of(evidence), np.where(chosen, factor, 1.0), np.zeros(size)),)

    def moves(chosen: Flags) -> list[Flags]:
        return [chosen ^ each for each in (singles if chosen.any() else [~chosen, *singles, *pairs])]

    none: Flags = np.zeros(size, bool)
    if (found := climbed(lambda each: evidence.misses((*base, *chain(each))).roughness, none, moves)).any():
        yield chain(found)


def scales(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    few = evidence.few
    as_it_is = few.error(base)
    for part in _parts(evidence, base):
        size = len(part.names)
        if (len(part.shape) > 1 and size > 4) or size > (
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
        errors = [few.error((*base, each)) for each in starts]
        # The plain start is always tried, and the others if they are nearly as good before any fitting.
        likely = [starts[at] for at in np.argsort(errors)[:2] if errors[at] < 3 * as_it_is]
        tries = [
            *((each, None) for each in (*likely[:1], plain)),
            (plain, "offset"),
            *((each, None) for each in likely[1:]),
        ]
        for start, only in tries:
            found = fitted(evidence, base, (start,), 4, only)
            if few.error((*base, *found)) < _PROMISING * as_it_is:
                yield (found := fitted(evidence, base, found, 20, only))
                if few.misses((*base, *found)).is_settled:
                    break


def _from_motion(evidence: Steps, base: Chain, part: Part, error: float) -> Iterator[Adapter]:
    before, after, said = (each.reshape(-1, len(part.names)) for each in evidence.motion(base, part))
    if not np.isfinite(said).all():
        return
    real, theirs = (np.abs(each - before).mean(axis=0) for each in (after, said))
    ratio = np.where((real > 0) & (theirs > 0), real / theirs, 1.0)
    yield rescaled(part, (*READS, *WRITES), ratio, 0 * ratio)
    if error > 1:  # worse than no motion at all, so the two sides may be in different units
        slope, level = regressed(said, after)
        yield rescaled(part, READS, slope, level)
        yield rescaled(part, WRITES, 1 / slope, -level / slope)


def regressed(y: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Column by column: the slope, which is 1 if there is none, and the intercept."""
    slope = ((x - x.mean(axis=0)) * y).mean(axis=0) / x.var(axis=0)
    slope = np.where(np.isfinite(slope) & (np.abs(slope) > 1e-12), slope, 1.0)
    return slope, (y - slope * x).mean(axis=0)


def _parts(evidence: Evidence, base: Chain) -> list[Part]:
    done = [part for adapter in base if adapter.kind == "feature-scale" for part in adapter.parts]
    return [part for part in evidence.parts if part not in done and (part.kind == "f" or len(part.shape) > 1)]
