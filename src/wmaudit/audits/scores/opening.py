"""From files, frames or arrays to one table with a column for each side."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from wmaudit.audits.scores import layouts, notation
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, key_of
from wmaudit.core.table_sources import collected
from wmaudit.core.text import listing

USUAL = {
    "name": ("name", "policy", "candidate", "checkpoint"),
    "case": ("case", "start"),
    "model": ("model", "sim"),
    "reference": ("reference", "real"),
}


@dataclass(frozen=True)
class Reading:
    """What settles the cells and layouts that could be read in two ways."""

    sheet: str | None = None
    value: str | None = None
    plus_minus: str | None = None
    counts: bool = False
    na_values: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.plus_minus not in (None, *notation.PLUS_MINUS):
            raise InputError(
                f"plus_minus must be one of {listing(list(notation.PLUS_MINUS))}, not {self.plus_minus!r}."
            )

    def table(self, source: Any, expected: Iterable[str], **options: Any) -> Table:
        return Table(source, expected, sheet=self.sheet, na_values=self.na_values, **options)


def sources_of(source: Any, is_sheet: bool) -> list[Any]:
    is_pair = isinstance(source, list | tuple) and not isinstance(next(iter(source), 0), Real | list | tuple)
    if is_pair and (len(source) > 2 or (is_sheet and len(source) > 1)):
        raise InputError(
            "Give one table, or two: the model's and then the real one. A sheet of trials is one."
        )
    return [collected(part) for part in (source if is_pair else [source])]


def opened(
    source: Any, reading: Reading, arguments: dict[str, Any], is_sheet: bool
) -> tuple[Table, dict[str, Any], list[str]]:
    """Open a table that has a column for each side, and give the arguments that name its columns."""
    sources = sources_of(source, is_sheet)
    named = [text for key, value in arguments.items() for text in texts_of(value, key)]
    pieces = [piece for text in named for piece in re.split("[,+=]", text)]
    expected = [*named, *pieces, *(chain(*USUAL.values()) if is_sheet else USUAL["name"])]
    if is_sheet:
        table = reading.table(sources[0], expected, may_be_empty=True)
        return table, arguments | _usual(table, arguments, pieces), []
    models, references = (
        [
            part.strip()
            for text in texts_of(arguments[side], side)
            for labelled in text.split(",")
            for part in labelled.rpartition("=")[2].split("+")
        ]
        for side in ("model", "reference")
    )
    # Only the named columns of a frame are copied, if it has them all.
    held = getattr(sources[0], "columns", sources[0] if isinstance(sources[0], Mapping) else ())
    is_open = len(sources) > 1 or not set(models + references) <= set(map(str, held))
    tables = [reading.table(part, expected, is_open=is_open) for part in sources]
    table, wanted = tables[0], layouts.Wanted(arguments, models, references, reading.value)
    found = layouts.joined(tables, wanted) if tables[1:] else None
    if not (found or _is_plain(table, wanted)):
        found = layouts.rearranged(table, wanted)
    if not found:
        table.ignore_unnamed_columns()
        return table, arguments, []
    name = " and ".join(table.name for table in tables)
    return Table(found.columns, found.columns, made_from=name), arguments | found.arguments, [found.note]


def _is_plain(table: Table, wanted: layouts.Wanted) -> bool:
    """Each side names one column, and the first row is no second header."""
    keys = list(map(key_of, table.columns))
    places = [place for place, name in enumerate(table.header) if key_of(name) in map(key_of, wanted.sides)]
    if any(keys.count(key_of(side)) != 1 for side in wanted.sides):
        return False
    return all(table.header[place + 1 : place + 2] != [""] for place in places[:-1])


def _usual(table: Table, arguments: dict[str, Any], taken: list[str]) -> dict[str, str | None]:
    """An operator's sheet may go by the usual names."""
    found = {
        key: (table.require if key in ("model", "reference") else table.find)(*names)
        for key, names in USUAL.items()
        if arguments[key] is None
    }
    return {key: column for key, column in found.items() if column not in map(table.find, taken)}


def as_table(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Arrays become columns named after their arguments."""
    columns: dict[str, Any] = {}

    def added(name: str, values: Any) -> Any:
        return values if values is None or isinstance(values, Real) else column(name, values)

    def column(name: str, values: Any) -> str:
        if isinstance(values, str):
            raise InputError(f"{name}={values!r} names a column, and no table is given.")
        if name in columns:
            raise InputError(f"{name!r} names two arrays. Give each model a label of its own.")
        columns[name] = values
        return name

    def estimates(name: str, values: Any) -> Any:
        first = values[0] if isinstance(values, list | tuple) and values else None
        if getattr(values, "ndim", 1) != 2 and not isinstance(first, list | tuple | np.ndarray):
            return [column(name, values)]
        if len({len(row) for row in values}) > 1 and first is not None:
            raise InputError(f"The rows of {name} differ in length.")
        return [column(f"{name} [{index}]", scores) for index, scores in enumerate(np.asarray(values).T)]

    named = {}
    for key, value in arguments.items():
        if key in ("model", "reference"):
            several = value if isinstance(value, Mapping) else {key: value}
            named[key] = {str(label): estimates(str(label), scores) for label, scores in several.items()}
        elif isinstance(value, Mapping):
            named[key] = {label: added(f"{key} of {label}", scores) for label, scores in value.items()}
        else:
            named[key] = added(key, value)
    return columns, named


def texts_of(value: Any, key: str) -> list[str]:
    amount = key.endswith(("_trials", "_se"))
    if isinstance(value, str):
        return [value]
    if value is None or (amount and isinstance(value, Real)):
        return []
    if isinstance(value, Mapping | list | tuple):
        return [
            text
            for item in (value.values() if isinstance(value, Mapping) else value)
            for text in texts_of(item, key)
        ]
    raise InputError(
        f"{key} takes column names with a table, or arrays without one, not a {type(value).__name__}."
    )
