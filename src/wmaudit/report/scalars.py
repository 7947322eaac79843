"""A report as flat numbers, for the dashboard of a training run."""

from collections.abc import Iterator, Mapping
from typing import Any

from wmaudit.core.stored import VERDICTS, Json

_OF_THE_RUN = {"format", "migrated_from", "settings", "versions", "error_rate", "resumed", "reused"}
_LEFT_OUT = _OF_THE_RUN | {"cases", "worst", "claims", "judgement", "traits", "se", "budget"}
_ROW_NAMES = ("budget", "name")


def scalars_of(stored: Json) -> dict[str, float]:
    verdicts = {f"verdict/{name}": float(name == stored["verdict"]) for name in VERDICTS[stored["audit"]]}
    return verdicts | dict(_flat(stored, ())) | {"failed_cases": float(len(stored.get("failed_cases") or ()))}


def _flat(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float):
        yield "/".join(path), float(value)
    elif isinstance(value, Mapping):
        for key in value:
            if key not in _LEFT_OUT:
                yield from _flat(value[key], path if key in ("mean", "each") else (*path, key))
    elif isinstance(value, list):
        for row in value:
            if isinstance(row, Mapping) and (names := [row[key] for key in _ROW_NAMES if key in row]):
                yield from _flat(row, (*path, "none" if names[0] is None else str(names[0])))
