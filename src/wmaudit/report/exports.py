"""A report as data: its tables as columns or CSV, and its numbers by name. Numbers keep all their digits."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from wmaudit.core.stored import VERDICTS, Json
from wmaudit.core.text import printable
from wmaudit.report.layout import Layout, Table

SUFFIXES = {"csv": "csv", "latex": "tex"}

_OF_THE_RUN = {"format", "migrated_from", "settings", "versions", "error_rate", "resumed", "reused"}
_OF_THE_RUN |= {"provenance", "model_repeats"}
_LEFT_OUT = _OF_THE_RUN | {"cases", "worst", "claims", "judgement", "traits", "se", "budget"}
_ROW_NAMES = ("budget", "name")
_LEVEL = re.compile(r" \[[\d.]+%\]$")


def slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z]+", title.lower()))


def tables_of(layout: Layout) -> dict[str, Table]:
    """Names each table after its section, with a number from the second on."""
    seen, named = Counter[str](), {}
    for section in (*layout.lead, *layout.details):
        for table in section.tables:
            seen[name := slug(section.title)] += 1
            named[f"{name}-{seen[name]}" if seen[name] > 1 else name] = table
    return named


def as_columns(table: Table) -> dict[str, list[Any]]:
    """Returns the values behind the cells. A figure's limits get columns of their own."""
    columns: dict[str, list[Any]] = {}
    for place, heading in enumerate(table.columns):
        cells = [getattr(row[place], "parts", {"": row[place] or None}) for row in table.rows]
        for part in dict.fromkeys([key for cell in cells for key in cell] or [""]):
            name = f"{_LEVEL.sub('', heading) or 'name'} {part}".strip()
            while name in columns:
                name += " again"
            columns[name] = [_known(cell.get(part)) for cell in cells]
    return columns


def _known(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def as_csv(table: Table) -> str:
    def inert(cell: Any) -> Any:
        """Marks a text that a spreadsheet would run as a formula."""
        if not isinstance(cell, str):
            return cell
        return f"'{printable(cell)}" if cell.lstrip().startswith(("=", "+", "-", "@")) else printable(cell)

    columns, text = as_columns(table), io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def as_text(table: Table, format: str) -> str:
    if format == "csv":
        return as_csv(table)
    from wmaudit.report.latex import as_latex  # it needs Matplotlib, which is slow to import

    return as_latex(table)


def scalars_of(stored: Json) -> dict[str, float]:
    """Flattens a report's numbers by their paths, for the dashboard of a training run."""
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
