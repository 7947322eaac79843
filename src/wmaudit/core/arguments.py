"""The checks of every number that users give as an argument."""

import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Annotated, Any, Self

import pydantic

from wmaudit.core.errors import InputError


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f", {least:,} or more" if math.isinf(most) else f" from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number{allowed}, not {value!r}.")
    return int(value)


def real(name: str, value: Any, least: float = 0.0, most: float = math.inf, *, ends: str = "[]") -> float:
    """`ends` are an interval's brackets: a round one leaves its end out."""
    found = math.nan if isinstance(value, bool) or not isinstance(value, Real) else float(value)
    excluded = [end for end, bracket in zip((least, most), ends, strict=True) if bracket in "()"]
    if not (math.isfinite(found) and least <= found <= most) or found in excluded:
        low = f"above {least:g}" if ends[0] == "(" else f"from {least:g}"
        high = "and below" if ends[1] == ")" else "and at most" if ends[0] == "(" else "to"
        allowed = f"{low} {high} {most:g}" if math.isfinite(most) else low
        allowed = f"{least:g} or more" if allowed == f"from {least:g}" else allowed
        raise InputError(f"{name} must be a finite number, {allowed}, not {value!r}.")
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
    """An annotation that runs `check(field's name, value, *limits)`."""

    def validate(value: Any, field: pydantic.ValidationInfo) -> Any:
        return None if optional and value is None else check(field.field_name, value, *limits)

    return pydantic.BeforeValidator(validate)


Switch = Annotated[bool, pydantic.BeforeValidator(bool)]
