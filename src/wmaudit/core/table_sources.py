"""Each format of table as a DuckDB relation. What the cells mean is decided in `core.table`."""

from __future__ import annotations

import csv
import glob
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np

from wmaudit.core import sizes
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

Grid = list[list[str]]

MOST_BYTES = 500_000

_MOST_SPAN = 1000
_HEAD = 20_000  # bytes in which a table must begin, unless the file's name gives its format
_TABULAR = r"\\(?:begin|end)\{(?:tabular[x*y]?|longtable|NiceTabular)\}"
_RULE = r"(?m)^ *\|? *:?-+:? *(\| *:?-+:? *)+\|? *\r?$"
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_DECORATION = re.compile(
    r"\\(?:top|mid|bottom)rule(?:\[[^]]*\])?|\\(?:hline|hdashline|end(?:first)?head)\b|\\addlinespace(?:\[[^]]*\])?"
    r"|\\(?:cmidrule|cline|hhline|(?:row|cell)color|color|textcolor|cite[pt]?|footnote|tnote|label)"
    rf"(?:\[[^]]*\])?(?:\([^)]*\))?{_BRACED}"
)
_SPANNING = re.compile(rf"\\multi(column|row)\s*(?:\[\w\])?\{{(-?\d{{1,4}})\}}\s*(?:{_BRACED}|\*)")

TITLE_ROWS = 50
FORMATS = (
    "a table with a header row, in CSV (with commas, semicolons, tabs or bars), Markdown, LaTeX, Parquet, "
    "a workbook, or JSON Lines with one flat record a row"
)
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_LENIENT = (
    """header = false, null_padding = true, strict_mode = false, quote = '"', escape = '"', comment = ''"""
)

# How many of the expected column names a row of cells holds.
Matches = Callable[[Iterable[object]], int]


def reader_for(path: Path) -> Callable[[str], list[Grid]] | None:
    if path.suffix.lower() in (".md", ".markdown", ".tex"):
        return _latex if path.suffix.lower() == ".tex" else _markdown
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if re.search(_TABULAR.encode(), head):
        return _latex
    return _markdown if re.search(_RULE.encode(), head) else None


def grids(path: Path, reader: Callable[[str], list[Grid]]) -> list[Grid]:
    sizes.require_at_most(path, path.stat().st_size, MOST_BYTES, "bytes of Markdown or LaTeX")
    try:
        found = [grid for grid in reader(path.read_text(encoding="utf-8-sig")) if grid]
    except RecursionError:
        raise InputError(f"{path} nests its braces too deeply.") from None
    if not found:
        raise InputError(f"{path} holds no table. In Markdown, a line such as |---|---| follows the header.")
    return found


def _markdown(text: str) -> list[Grid]:
    from markdown_it import MarkdownIt

    found: list[Grid] = []
    line = 0
    lines = [line.strip() for line in text.splitlines()]  # an indented table would pass for code
    tokens = MarkdownIt("commonmark").enable("table").parse("\n".join(lines))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "table_open":
            found.append([])
        elif token.type == "tr_open":
            found[-1].append([])
        elif token.type == "tr_close" and found[-1][:1]:
            found[-1][-1] += _beyond(lines[line], len(found[-1][-1]))
        elif token.type == "inline" and before and before.type in ("th_open", "td_open"):
            shown = ("text", "code_inline", "text_special")
            cell = "".join(part.content for part in token.children or () if part.type in shown)
            found[-1][-1].append(_plain(cell) if re.search(r"\$.*\$", cell) else cell)
        if token.type == "tr_open" and token.map:
            line = token.map[0]
    return found


def _beyond(line: str, width: int) -> list[str]:
    """Returns the cells past the header's, which Markdown drops in silence."""
    return re.split(r"(?<!\\)\|", line.removeprefix("|").removesuffix("|"))[width:]


def _latex(text: str) -> list[Grid]:
    # A percent sign after a digit is a forgotten backslash, and no comment.
    text = re.sub(r"(?<!\\)%.*", "", re.sub(r"(?<=\d)%(?=.*(?:&|\\\\))", r"\\%", text))
    bodies = re.split(_TABULAR, text)[1::2]
    specification = rf"^\s*(?:\[\w\])?(?:\s*{_BRACED}(?=\s*\{{[^{{}}]*[@lcrXp]))?\s*{_BRACED}"
    return [list(_rows(re.sub(specification, "", body))) for body in bodies] or [list(_rows(text))]


def _rows(body: str) -> Iterator[list[str]]:
    spans: dict[int, tuple[str, int]] = {}  # by column: a cell that goes on downwards, and for how many rows
    for written in _split_cells(_DECORATION.sub("", body)):
        row: list[str] = []
        for cell in written:
            sizes_of = {kind: min(int(size), _MOST_SPAN) for kind, size in _SPANNING.findall(cell)}
            text, (above, left) = _plain(_SPANNING.sub("", cell)), spans.get(len(row), ("", 0))
            spans[len(row)] = (text, sizes_of.get("row", 1) - 1) if text else (above, left - 1)
            row += [text or (above if left > 0 else ""), *[""] * (sizes_of.get("column", 1) - 1)]
        if any(row):
            yield row


def _split_cells(body: str) -> list[list[str]]:
    """Splits rows and cells at the separators that stand outside all braces."""
    rows: list[list[list[str]]] = [[[]]]
    depth = 0
    for token in re.findall(r"(?s)\\\\\*?(?:\[[^]&]{0,20}\])?|\\tabularnewline|\\.|[^\\{}&]+|.", body):
        depth = max(depth + (token == "{") - (token == "}"), 0)
        if not depth and token.startswith(("\\\\", "\\tabularnewline")):
            rows.append([[]])
        elif not depth and token == "&":
            rows[-1].append([])
        else:
            rows[-1][-1].append(token)
    return [["".join(cell) for cell in row] for row in rows]


def _plain(cell: str) -> str:
    if re.search(r"[\\{}$~]", cell):
        from pylatexenc.latex2text import LatexNodes2Text

        # A subscript or superscript on a number is its error, or a footnote's mark.
        cell = re.sub(r"[_^](?=\{?\s*(?:\\pm|\*|\\d?dagger))", "", cell)
        converter: Any = LatexNodes2Text()
        try:
            cell = converter.latex_to_text(cell)
        except (LookupError, AttributeError, TypeError, ValueError):  # a macro that lacks its arguments
            return cell.strip()
    return " ".join(cell.split())


@dataclass(frozen=True)
class Source:
    """What to select from. Without `header`, the names are in one of the first rows."""

    relation: str
    arguments: list[object] = field(default_factory=list)
    header: list[str] | None = None


def from_file(database: duckdb.DuckDBPyConnection, path: Path, matches: Matches) -> Source:
    file = glob.escape(str(path.resolve()))
    if path.suffix.lower() in (".parquet", ".pq"):
        relation = "read_parquet(?, hive_partitioning = false)"
        described = database.execute(f"DESCRIBE SELECT * FROM {relation}", [file]).fetchall()
        counted = "SELECT max(num_rows) FROM parquet_file_metadata(?)"
        sizes.check_table(path, database.execute(counted, [file]).fetchall()[0][0], len(described))
        measured = "SELECT coalesce(sum(total_uncompressed_size), 0) FROM parquet_metadata(?)"
        unpacked = database.execute(measured, [file]).fetchall()[0][0]
        sizes.require_at_most(path, unpacked, sizes.MOST_BYTES, "bytes when unpacked")
        return Source(relation, [file], [row[0] for row in described])
    if path.suffix.lower() in (".zst", ".zip", ".bz2", ".xz"):
        raise InputError(f"{path} is compressed, and only .gz is read as it is. Unpack it first.")
    lines = sizes.lines_in(path)
    if path.name.removesuffix(".gz").lower().endswith((".jsonl", ".ndjson", ".json")):
        # Every line is searched, since a key may first appear on the last one.
        records = "(SELECT json_keys(json) AS keys, row_number() OVER () AS line FROM read_json_objects(?))"
        found = database.execute(
            f"SELECT keys FROM {records} GROUP BY keys ORDER BY min(line)", [file]
        ).fetchall()
        names = list(dict.fromkeys(key for (keys,) in found for key in keys or () if key))
        if not names:
            raise duckdb.InvalidInputException('It has no records such as {"name": "a", "score": 1}.')
        sizes.check_table(path, lines - 1, len(names))
        # By pointer, since DuckDB would take the keys `t` and `T` for one column.
        pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
        columns = ", ".join(f"cells[{place + 1}]" for place in range(len(names)))
        cells = "SELECT json_extract_string(json, ?) AS cells FROM read_json_objects(?)"
        return Source(f"(SELECT {columns} FROM ({cells}))", [pointers, file], names)
    separator = _separator(path, matches)
    sniff = f"SELECT len(Columns) FROM sniff_csv(?, delim = ?, all_varchar = true, {_LENIENT})"
    (width,) = database.execute(sniff, [file, separator]).fetchall()[0]
    sizes.check_table(path, lines - 1, width)
    return _text(file, separator, width)


def _separator(path: Path, matches: Matches) -> str:
    """Returns the one that gives the most expected names in a row, and then splits the most rows.

    DuckDB would take the one that gives the most columns, which is the comma in a cell such as [1, 2, 3].
    """
    with sizes.unpacked(path) as file:
        lines = file.read(csv.field_size_limit()).decode("utf-8-sig", "replace").splitlines()[:TITLE_ROWS]

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
        return max(map(matches, rows), default=0), len(rows)

    return max("\t;|,", key=merit)  # a comma is the likeliest to stand inside a cell, so it loses a tie


def _text(file: str, separator: str, width: int) -> Source:
    # DuckDB drops the cells past the last column in silence, so a spare column catches them.
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width + 1))
    # An empty cell stays empty text, so NULL says that a row has ended.
    options = (
        f"auto_detect = false, parallel = false, hive_partitioning = false, {_LENIENT}, nullstr = '\x01'"
    )
    return Source(f"read_csv(?, delim = ?, columns = {{{columns}}}, {options})", [file, separator])


def from_workbook(path: Path, sheet: str | None, matches: Matches, scratch: Path) -> Source:
    """Reads a sheet by way of CSV, since DuckDB would have to download an extension for it."""
    import python_calamine as calamine

    merges = path.suffix.lower() != ".ods"  # calamine cannot tell which of its cells are merged
    try:
        sizes.check_workbook(path)
        with calamine.CalamineWorkbook.from_path(path) as book:
            names = [
                page.name for page in book.sheets_metadata if page.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            if sheet is not None and sheet not in names:
                raise InputError(f"{path} has no sheet {sheet!r}. Its sheets are {_quoted(names)}.")
            wanted = [sheet] if sheet else names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in wanted]
    except InputError:
        raise
    except (calamine.CalamineError, *sizes.UNREADABLE) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from None
    sheets = [page for page in sheets if page.height]
    if not sheets:
        raise InputError(f"{path} is empty.")
    tops = {page.name: page.to_python(nrows=TITLE_ROWS) for page in sheets}
    best = sheets[_best(path, "sheets", tops, matches)]
    return _by_way_of(scratch, _unmerged(best) if merges else best.iter_rows(), best.total_width + 1)


def from_markup(path: Path, grids: list[Grid], sheet: str | None, matches: Matches, scratch: Path) -> Source:
    """Reads one of a document's tables, which are its sheets, numbered from 1."""
    numbered = {str(number): grid for number, grid in enumerate(grids, 1) if sheet in (None, str(number))}
    if not numbered:
        raise InputError(f"{path} has no table {sheet!r}. Its tables are numbered from 1 to {len(grids)}.")
    best = list(numbered.values())[_best(path, "tables", numbered, matches)]
    sizes.check_table(path, len(best), width := max(map(len, best)))
    return _by_way_of(scratch, best, width)


def _best(path: Path, noun: str, tops: Mapping[str, Sequence[Sequence[object]]], matches: Matches) -> int:
    found = [max(map(matches, rows[:TITLE_ROWS])) for rows in tops.values()]
    best = [name for name, number in zip(tops, found, strict=True) if number == max(found)]
    if len(best) > 1 and max(found):
        raise InputError(
            f"{path} has these columns in the {noun} {_quoted(best)}. "
            "Name one (--sheet), or save it as a file of its own."
        )
    return found.index(max(found))


def _by_way_of(scratch: Path, rows: Iterable[Sequence[object]], width: int) -> Source:
    with scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return _text(glob.escape(str(scratch)), ",", width)


def _unmerged(sheet: CalamineSheet) -> Iterable[Sequence[object]]:
    """Returns the rows. A cell merged down a column, as a task's name often is, stands in each of them."""
    merged = [(top, left, bottom) for (top, left), (bottom, _) in sheet.merged_cell_ranges if bottom > top]
    if not merged:
        return sheet.iter_rows()
    cells: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for top, left, bottom in merged:
        for row in cells[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = cells[top][left]
    return cells


def collected(frame: Any) -> Any:
    return frame.collect() if hasattr(type(frame), "collect") else frame


def from_columns(database: duckdb.DuckDBPyConnection, frame: Any, matches: Matches) -> Source:
    """Reads a pandas or Polars frame, or a mapping of columns. Only the expected columns are copied."""
    frame = collected(frame)
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise InputError(
            f"A {type(frame).__name__} is no table. Give a file, a pandas or Polars frame, or a dict "
            "of columns."
        )
    if any(getattr(getattr(frame, "index", None), "names", ())):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    keys = list(frame if isinstance(frame, Mapping) else frame.columns)
    names = [" ".join(map(str, key)).strip() if isinstance(key, tuple) else str(key) for key in keys]
    wanted = [index for index, name in enumerate(names) if matches([name])] or range(len(keys))[:1]
    arrays = {f"c{index}": _cells(frame[keys[index]], str(keys[index])) for index in wanted}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = [f"{keys[index]} has {len(arrays[f'c{index}']):,}" for index in wanted]
        raise InputError(f"The columns differ in length: {listing(lengths)}.")
    if not any(map(len, arrays.values())):
        raise InputError("The table has no rows.")
    database.register("frame", arrays)
    cells = [f"c{index}" if index in wanted else f"NULL AS c{index}" for index in range(len(keys))]
    return Source(f"(SELECT {', '.join(cells)} FROM frame)", header=names)


def _cells(column: Any, name: str) -> Array:
    try:
        array = np.asarray(column.tolist() if np.ma.isMaskedArray(column) else column)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is no column of values: {error}") from None
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}, and must be a single column.")
    sizes.check_table(name, len(array), 1)
    if array.dtype.kind in "biu" or array.dtype in (np.float32, np.float64):
        return np.ascontiguousarray(array)
    texts = (cell if isinstance(cell, str) else _written(cell) for cell in array.tolist())
    return np.fromiter(texts, dtype=object, count=len(array))


def _written(cell: object) -> str:
    return "" if (text := str(cell)) in ("None", "nan", "<NA>", "NaT") else text


def _quoted(names: Sequence[str]) -> str:
    return listing([repr(name) for name in names], most=20)
