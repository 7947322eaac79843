"""The checks of the numbers and names that users give as arguments."""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Annotated, Any, Self

import pydantic

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

_LONGEST_NAME = 200
_CHECKED_LABELS = 10_000


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f", {least:,} or more" if math.isinf(most) else f" from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number{allowed}, not {value!r}.")
    return int(value)


def real(name: str, value: Any, least: float = 0.0, most: float = math.inf, *, ends: str = "[]") -> float:
    """Checks a number. `ends` are an interval's brackets: a round one leaves its end out."""
    found = math.nan if isinstance(value, bool) or not isinstance(value, Real) else float(value)
    excluded = [end for end, bracket in zip((least, most), ends, strict=True) if bracket in "()"]
    if not (math.isfinite(found) and least <= found <= most) or found in excluded:
        low = f"above {least:g}" if ends[0] == "(" else f"from {least:g}"
        high = "and below" if ends[1] == ")" else "and at most" if ends[0] == "(" else "to"
        allowed = f"{low} {high} {most:g}" if math.isfinite(most) else low
        allowed = f"{least:g} or more" if allowed == f"from {least:g}" else allowed
        allowed = "" if math.isinf(least) and math.isinf(most) else f" {allowed},"
        raise InputError(f"{name} must be a finite number,{allowed} not {value!r}.")
    return found


def interval(name: str, given: Any) -> tuple[float, float]:
    ends = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    are_numbers = all(isinstance(end, Real) and abs(float(end)) < 1e300 for end in ends)
    if not (len(ends) == 2 and are_numbers and ends[0] < ends[1]):
        raise InputError(f"{name} must be two finite numbers, the lower first, not {given!r}.")
    return float(ends[0]), float(ends[1])


class Options(pydantic.BaseModel):
    """Settings that are checked as they are made. A refusal is the `InputError` of the field's own check."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **given: Any) -> None:
        try:
            super().__init__(**given)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = first.get("ctx", {}).get("error")
            raise InputError(str(cause or f"{first['loc'][0]}: {first['msg']}.")) from None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def checked_by(check: Callable[..., Any], *limits: Any, optional: bool = False) -> Any:
    """Returns an annotation that runs `check(field's name, value, *limits)`."""

    def validate(value: Any, field: pydantic.ValidationInfo) -> Any:
        return None if optional and value is None else check(field.field_name, value, *limits)

    return pydantic.BeforeValidator(validate)


Switch = Annotated[bool, pydantic.BeforeValidator(bool)]


def named(given: Any, argument: str, noun: str, least: int, most: int) -> dict[str, Any]:
    """Names the things in a dict or list. A list is numbered, unless its functions' names all differ."""
    if hasattr(given, "items") and not isinstance(given, Mapping):  # such as a torch.nn.ModuleDict
        given = dict(given.items())
    # A torch.nn.Sequential is iterable too, but it is one network and no list of them.
    is_one = isinstance(given, str) or (callable(given) and type(given).__name__ != "ModuleList")
    if is_one or not isinstance(given, Iterable) or isinstance(given, set | frozenset):
        raise InputError(f"{argument} must be a list, or a dict from names, not {type(given).__name__}.")
    things = list(given.values() if isinstance(given, Mapping) else given)
    if not least <= len(things) <= most:
        raise InputError(f"Give from {least} to {most} {argument}, not {len(things):,}.")
    if isinstance(given, Mapping):
        names = [str(key) for key in given]
    else:
        names = [str(getattr(thing, "__name__", "<")) for thing in things]
        if len(set(names)) < len(names) or any(name.startswith("<") for name in names):
            names = [f"{noun} {number}" for number in range(len(things))]
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise InputError(f"{times} of the {argument} are named {name!r}.")
    if not all(0 < len(name.strip()) <= _LONGEST_NAME for name in names):
        raise InputError(f"The name of a {noun} must have from 1 to {_LONGEST_NAME} characters.")
    return dict(zip(names, things, strict=True))


def spelled_alike(labels: Sequence[str]) -> list[list[str]]:
    """Returns each set of labels that differ only as a slip of the hand would make them."""
    spellings = defaultdict(list)
    for text in labels if len(labels) <= _CHECKED_LABELS else ():
        spellings[unicodedata.normalize("NFKC", text).casefold().rstrip(".")].append(text)
    return [alike for alike in spellings.values() if len(alike) > 1]


def lookalikes(labels: Sequence[str], where: str) -> list[str]:
    """Returns a sentence about the first of those sets."""
    return [
        f"{listing([*map(repr, alike)])} are kept apart in {where}. If they are the same, spell them alike."
        for alike in spelled_alike(labels)[:1]
    ]
