"""Tables as people save them. `table_sources` gives the cells; this finds the header and types columns."""

import re
import shlex
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from wmaudit.core import table_sources as sources
from wmaudit.core.errors import InputError
from wmaudit.core.table_sources import grids, reader_for
from wmaudit.core.text import listing

_SPACES = r"[\s\p{Z}\x00\x{200b}\x{feff}]+"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*|[0-9]{1,2}[-. ]+[A-Za-z]{3}|[A-Za-z]{3}[- ][0-9]{1,2}"
_MISSING = (
    "'na', 'n/a', 'n.a.', 'nan', '-nan', 'null', 'none', '<na>', '-', '--', '–', '—', '?', '#n/a', '#div/0!'"
)
_MOST_WORDS = 5  # that a message offers to take as missing


def key_of(name: str) -> str:
    """Returns a column's name without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


def plain_label(text: str) -> str:
    """Undoes how files write labels: 3 as 3.0 or 3.000e+00, and on macOS an accent apart from its letter."""
    if re.fullmatch(r"-?\d+([.,]\d+(e[+-]?\d+)?|e\+\d+)", text, re.IGNORECASE) and not re.search(
        r",0{3}$", text
    ):
        value = float(text.replace(",", "."))
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
    return unicodedata.normalize("NFC", text)


def missing_words(na_values: Any) -> list[str]:
    """Checks the argument `na_values`, which is a word, a number, or several."""
    if na_values is None:
        return []
    words = [na_values] if isinstance(na_values, str) or not isinstance(na_values, Iterable) else [*na_values]
    if not all(isinstance(word, str | Real) for word in words):
        raise InputError(f"na_values takes the words or numbers that mark a missing cell, not {na_values!r}.")
    return [" ".join(str(word).split()) for word in words]


def missing_numbers(words: Iterable[str]) -> list[float]:
    return [float(word) for word in words if re.fullmatch(r"(?i)[-+]?(\d*\.?\d+(e[-+]?\d+)?|inf)", word)]


class Table:
    """The rows under a header, as text until a column is asked for as numbers or labels.

    The source is a file, a data frame or a mapping of columns.
    The header is the first row that holds the most of the `expected` names, so a title may stand above it.
    """

    def __init__(
        self,
        source: Any,
        expected: Iterable[str],
        *,
        sheet: str | None = None,
        may_be_empty: bool = False,
        made_from: str | None = None,
        has_own_rows: bool = False,
        is_open: bool = False,
        na_values: Any = None,
        formats: str = sources.FORMATS,
    ) -> None:
        """Reads a table. `made_from` names the file behind it, whose rows differ unless `has_own_rows`.

        With `is_open` the layout is yet unknown, so every column of a frame is kept, and those with no name.
        A cell that holds one of the `na_values` is empty. `formats` lists what the caller can read.
        """
        self._na_values, self._formats = missing_words(na_values), f"The known formats are {formats}."
        self._no_table = ""  # why the file may be in another format. It is said only if reading fails
        self.name = made_from or (str(source) if isinstance(source, str | PathLike) else "The table")
        self._has_own_rows, self._is_open = has_own_rows or not made_from, is_open
        self.header: list[str] = []  # with its blanks and repeats
        self.above: list[str] = []  # the row over the header
        self._parts: dict[str, str] = {}  # columns that are cut out of the cells of others
        self._cuts = 0
        self._expected = {key_of(name) for name in expected} - {""}
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
        self._database.execute("SET enable_progress_bar = false")
        try:
            with tempfile.TemporaryDirectory() as scratch:
                self._load(self._open(source, sheet, Path(scratch, "sheet.csv")))
        except duckdb.OutOfMemoryException:
            raise InputError(f"{self.name} does not fit in this machine's memory.") from None
        except (duckdb.Error, UnicodeError) as error:
            cause = " ".join(str(error).split("\n\n")[0].split("Possible")[0].split())[:300]
            raise InputError(
                f"Cannot read {self.name} as a UTF-8 table: {cause.rstrip('.')}. If it is none, its "
                f"format is unknown. {self._formats}"
            ) from None
        if not (self.rows or may_be_empty):
            self.refuse_unknown_format()
            raise InputError(f"{self.name} has a header and no rows.")

    def _open(self, source: Any, sheet: str | None, scratch: Path) -> sources.Source:
        path = Path(source) if isinstance(source, str | PathLike) else None
        if path and not path.is_file():
            raise InputError(f"{self.name} is {'a folder' if path.is_dir() else 'no file that exists'}.")
        if path and not path.stat().st_size:
            raise InputError(f"{self.name} is empty.")
        if path and path.suffix.lower() in sources.WORKBOOKS:
            return sources.from_workbook(path, sheet, self._matches, scratch)
        if path and (reader := reader_for(path)):
            return sources.from_markup(path, grids(path, reader), sheet, self._matches, scratch)
        if sheet is not None:
            raise InputError(f"{self.name} is no workbook, so it has no sheet {sheet!r}.")
        if path:
            return sources.from_file(self._database, path, self._matches)
        return sources.from_columns(self._database, source, (lambda _: 1) if self._is_open else self._matches)

    def _matches(self, row: Iterable[object]) -> int:
        return len({key_of(str(cell)) for cell in row if cell is not None} & self._expected)

    def _as_header(self, row: Sequence[str | None]) -> int:
        """Counts a row's expected names. One beside numbers is a stacked table's side, and no header."""
        found = self._matches(row)
        return 0 if found == 1 and any(re.match(r"[-+−*]*[.,]?\d", cell or "") for cell in row) else found

    def _load(self, source: sources.Source) -> None:
        run = self._database.execute
        if source.header and source.relation.startswith("read_parquet"):
            # Beside `t`, DuckDB calls `T` by the name `T_1`.
            written = {
                name for (name,) in run("SELECT name FROM parquet_schema(?)", source.arguments).fetchall()
            }
            source.header[:] = [
                name if name in written else name.rpartition("_")[0] for name in source.header
            ]
        # Trimming is slow, so it is kept for the cells that have more than visible ASCII.
        cell = "COLUMNS(*)::VARCHAR"
        spaced = f"trim(regexp_replace({cell}, '{_SPACES}', ' ', 'g'))"
        trimmed = f"if(regexp_matches({cell}, '[^!-~]'), {spaced}, {cell})"
        cleaned, is_long = f"SELECT {trimmed} FROM {source.relation}", "false"
        if source.header is not None:
            at, self.header = -1, source.header
        elif any(map(any, top := run(f"{cleaned} LIMIT {sources.TITLE_ROWS}", source.arguments).fetchall())):
            at = max(range(len(top)), key=lambda row: (self._as_header(top[row]), _width(top[row])))
            self.header, self.above = (
                [cell or "" for cell in row] for row in (top[at], top[at - 1] if at else ())
            )
            is_long = f"c{min(len(top[at]) - top[at].count(None), len(top[at]) - 1)} IS NOT NULL"
            self._no_table = "" if self._as_header(top[at]) else _unlike_a_table(top[at:])
        else:
            raise InputError(f"{self.name} is empty.")
        self._cells = [f"c{index}" for index in range(len(self.header))]
        self._unnamed = {f"column {at + 1}": f"c{at}" for at, name in enumerate(self.header) if not name}
        cells, emptied = ", ".join(self._cells), [f"nullif({cell}, '') AS {cell}" for cell in self._cells]
        # Only a grid has blank rows. A record with nothing in it is a row with missing cells.
        # A table that was pasted from a chat ends with its fence.
        filled = f"coalesce({cells}) <> '```'" if source.header is None else "true"
        body = f"({cleaned} OFFSET {at + 1}) AS named({cells})"
        body = f"SELECT {', '.join(emptied)}, {is_long} AS is_long FROM {body}"
        run(f"CREATE TABLE cells AS SELECT * FROM ({body}) WHERE {filled}", source.arguments)
        self.rows: int = run("SELECT count(*) FROM cells").fetchall()[0][0]
        is_one_record = "read_json" in source.relation and self.rows == 1
        if is_one_record and self._first(f"regexp_matches(concat({cells}), '[[{{]')") is not None:
            self._no_table = "it is one record of nested values"
        if self._na_values:
            word = "list_contains($1, lower({0})) OR list_contains($2::DOUBLE[], TRY_CAST({0} AS DOUBLE))"
            changes = ", ".join(f"{cell} = if({word.format(cell)}, NULL, {cell})" for cell in self._cells)
            words = [word.lower() for word in self._na_values]
            run(f"UPDATE cells SET {changes}", [words, missing_numbers(words)])
        if not self._is_open:
            self.ignore_unnamed_columns()

    def ignore_unnamed_columns(self) -> None:
        """Drops the rows that hold only side notes. Refuses a long row, whose cells may have slipped."""
        idle = [cell for name, cell in self._unnamed.items() if key_of(name) not in self._expected]
        used = [cell for cell in self._cells if cell not in idle]
        if not (idle and used):
            return
        for cell in self._cells[self._cells.index(used[-1]) + 1 :]:
            self._refuse(f"is_long AND {cell} IS NOT NULL", "it has more cells than the header")
        is_note = f"coalesce({', '.join(used)}) IS NULL AND coalesce({', '.join(idle)}) IS NOT NULL"
        if self._first(is_note) is not None:
            self._database.execute(f"CREATE OR REPLACE TABLE cells AS FROM cells WHERE NOT ({is_note})")
            self.rows = len(self._fetch("true"))

    def refuse_unknown_format(self) -> None:
        """Call this before saying what a table lacks, since the file may be no table at all."""
        if self._no_table:
            raise InputError(f"The format of {self.name} is unknown: {self._no_table}. {self._formats}")

    def texts(self, place: int) -> NDArray[Any]:
        return self._fetch(f"coalesce({self._cells[place]}, '')")

    def holds(self, column: str, pattern: str) -> bool:
        return self._first(f"regexp_matches({self._cell(column)}, '{pattern}')") is not None

    def cut(self, column: str, name: str, *rules: tuple[str, str], otherwise: bool = False) -> str:
        """Adds a column, by the first (pattern, replacement) that fits. `otherwise` keeps other cells."""
        cell = self._cell(column)
        cases = " ".join(
            f"WHEN regexp_full_match({cell}, '{pattern}') "
            f"THEN regexp_replace({cell}, '^(?:{pattern})$', '{new}')"
            for pattern, new in rules
        )
        self._parts[name], self._cuts = (stored := f"part{self._cuts}"), self._cuts + 1
        self._database.execute(
            f"ALTER TABLE cells ADD COLUMN {stored} VARCHAR; "
            f"UPDATE cells SET {stored} = CASE {cases} ELSE {cell if otherwise else 'NULL'} END"
        )
        return name

    @property
    def columns(self) -> list[str]:
        return [name for name in self.header if name]

    def find(self, *names: str) -> str | None:
        """Returns the column that goes by one of these names, if there is one."""
        keys = set(map(key_of, names))
        found = [column for column in self.columns if key_of(column) in keys]
        found = found or [column for column in self._unnamed if key_of(column) in keys]
        if len(found) > 1:
            self.refuse_unknown_format()
            raise InputError(f"{self.name} has the columns {listing(found)}, which mean the same. Keep one.")
        return found[0] if found else None

    def require(self, *names: str) -> str:
        column = self.find(*names)
        if column is None:
            self.refuse_unknown_format()
            raise InputError(
                f"{self.name} has no column {' or '.join(map(repr, names))}. Its columns are {self.listed()}."
            )
        return column

    def listed(self) -> str:
        return listing([repr(name[:60]) for name in dict.fromkeys(self.columns)], most=20)

    def words(self, column: str) -> list[str]:
        """Returns the first few different cells that have no digit, and are neither numbers nor missing."""
        cell = self._written(column)
        is_word = f"lower({cell}) NOT IN ({_MISSING}, 'true', 'false') AND TRY_CAST({cell} AS DOUBLE) IS NULL"
        found = (
            f"SELECT {cell} FROM cells WHERE {is_word} AND NOT regexp_matches({cell}, '\\pN') GROUP BY ALL"
        )
        ordered = self._database.execute(f"{found} ORDER BY min(rowid) LIMIT {_MOST_WORDS}")
        return [word for (word,) in ordered.fetchall()]

    def _if_missing(self, column: str, row: int) -> str:
        """Says how to get past a cell that cannot be read, and past the column's other words."""
        text = self._fetch(f"coalesce({self._written(column)}, '')")[row]
        words = list(dict.fromkeys([text, *self.words(column)]))
        given = [*self._na_values, *words]
        flags = shlex.join(part for word in given for part in ("--na-values", word))
        quoted = listing(list(map(repr, words)))
        is_word = 0 < len(text) < 80 and (re.search(r"[^\W\d]", text) or not re.search(r"\d", text))
        return f". To take {quoted} as missing, pass {flags} (na_values={given})" if is_word else ""

    def ratios(self, column: str, *, missing: bool = False) -> NDArray[np.float64]:
        """Does as `numbers`, but a cell may also be a fraction, such as 1/3."""
        if not self.holds(column, "/"):
            return self.numbers(column, missing=missing)
        below = self.numbers(
            self.cut(column, f"{column}'s divisor", ("[^/]*/ ?([0-9.,]+)", r"\1"), (".*", "1")), missing=True
        )
        self.refuse(below == 0, f"its {column} divides by 0")
        above = self.cut(column, column, ("([^/]*?) ?/ ?[0-9.,]+", r"\1"), otherwise=True)
        values = self.numbers(above, missing=missing) / below
        self.refuse(np.isinf(values), f"its {column} is not a finite number")
        return values

    def numbers(self, column: str, *, missing: bool = False) -> NDArray[np.float64]:
        """Returns a column as finite numbers, which may have a decimal comma or a percent sign.

        With `missing`, an empty cell or a mark such as n/a is NaN, and true and false are 1 and 0.
        """
        cell = self._cell(column)
        values = self._floats(f"if(contains({cell}, '_'), NULL, TRY_CAST({cell} AS DOUBLE))")
        self._refuse_thousands_points(column)
        if np.isfinite(values).all():
            return values
        digits = f"replace(replace(rtrim({cell}, '% '), ',', '.'), '−', '-')"
        # Moving the exponent makes 78.7% the very same number as 0.787, which dividing by 100 does not.
        percent = f"coalesce(TRY_CAST({digits} || 'e-2' AS DOUBLE), TRY_CAST({digits} AS DOUBLE) / 100)"
        value = f"if(ends_with({cell}, '%'), {percent}, TRY_CAST({digits} AS DOUBLE))"
        word = f"CASE lower({cell}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END" if missing else "NULL"
        values = self._floats(f"if(contains({cell}, '_'), NULL, coalesce({value}, {word}))")
        absent = self._fetch(f"{cell} IS NULL OR lower({cell}) IN ({_MISSING})") if missing else False
        for row in np.flatnonzero(~np.isfinite(values) & np.logical_not(absent))[:1]:
            hint = self._if_missing(column, row) if missing else ""
            if self._fetch(f"coalesce(regexp_full_match({cell}, '{_DATE}'), false)")[row]:
                hint = ". A spreadsheet turns a fraction such as 9/20 into a date, unless the cell is text"
            raise self.error(row, f"its {column} is not a finite number{hint}")
        # 1,234 is a fraction only where some other cell of the column cannot be a grouped thousand.
        grouped = f"regexp_full_match({cell}, '[-+−]?[1-9][0-9]{{0,2}},[0-9]{{3}} ?%?')"
        if self._first(f"contains({cell}, ',') AND NOT {grouped}") is None:
            self._refuse(grouped, f"the comma in its {column} could mark decimals or thousands. Use a point")
        else:
            mixed = f"regexp_matches({cell}, '[0-9][.]|[.][0-9]')"
            self._refuse(mixed, f"its {column} has a point, and other rows have a decimal comma")
        if self._first(f"ends_with({cell}, '%')") is not None:
            bare = f"NOT ends_with({cell}, '%') AND abs({value}) > 1 AND isfinite({value})"
            self._refuse(bare, f"its {column} has no percent sign, and other rows have one")
        return values

    def _refuse_thousands_points(self, column: str) -> None:
        """Refuses 1.200 beside columns with decimal commas, where it may be twelve hundred."""
        cell = self._cell(column)
        grouped = f"regexp_full_match({cell}, '[-+−]?[1-9][0-9]{{0,2}}[.][0-9]{{3}}')"
        if (
            self._first(f"contains({cell}, '.') AND NOT {grouped}") is None
            and self._first(grouped) is not None
        ):
            commas = " OR ".join(
                f"regexp_full_match({other}, '[-+−]?[0-9]+,[0-9]+ ?%?')" for other in self._cells
            )
            if self._first(commas) is not None:
                self._refuse(grouped, f"its {column} has a point, and other cells have a decimal comma")

    def vectors(self, column: str) -> NDArray[np.float64]:
        """Returns cells such as [1, 2] or [1. 2.] as rows of numbers. An empty cell is a row of NaN."""
        parts = f"regexp_extract_all({self._cell(column)}, '[^][, ]+')"
        width = int(self._fetch(f"coalesce(max(len({parts})), 0)")[0])
        self._refuse(f"len({parts}) <> {width}", f"its {column} has fewer than the {width} numbers of others")
        found = [self._floats(f"TRY_CAST({parts}[{place + 1}] AS DOUBLE)") for place in range(width)]
        return np.reshape(found, (width, self.rows)).T

    def times(self, column: str) -> NDArray[np.float64]:
        """Returns numbers as they are, and timestamps or clock times in seconds. An empty cell is NaN."""
        cell = self._cell(column)
        if not self.holds(column, r":|\d[-/.]\d+[-/.]\d"):
            return self.numbers(column, missing=True)
        self._database.execute("SET TimeZone = 'UTC'")
        spelled = f"regexp_replace({cell}, '^(\\d+)[-.](\\d+)[-.]', '\\1/\\2/')"
        clocks = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
        dates = [[f"{day}/{year}" for year in ("%y", "%Y")] for day in ("%d/%m", "%m/%d")]
        dates[0] += ["%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y"]
        forms = [[date + clock for date in order for clock in clocks] for order in dates]
        iso = f"if(regexp_matches({cell}, '^\\d{{4}}'), TRY_CAST({cell} AS TIMESTAMPTZ), NULL)"
        clock = f"if(regexp_matches({cell}, '^\\d+:'), TRY_CAST({cell} AS INTERVAL), NULL)"
        readings = [
            self._floats(f"coalesce(epoch({iso}), epoch({clock}), epoch(try_strptime({spelled}, {form})))")
            for form in forms
        ]
        # Day first or month first: the wrong one fails, or else makes a month of each day.
        best = min(readings, key=lambda times: (np.isnan(times).sum(), np.ptp(np.nan_to_num(times))))
        is_given = self._fetch(f"coalesce(lower({cell}) NOT IN ({_MISSING}), false)")
        for row in np.flatnonzero(np.isnan(best) & is_given)[:1]:
            hint = self._if_missing(column, row)
            raise self.error(row, f"its {column} is no time such as 2024-03-31 14:05:00{hint}")
        return best

    def flags(self, column: str, *, missing: bool = False) -> NDArray[np.bool_]:
        """With `missing`, an empty cell or a mark such as n/a is false."""
        cell = self._cell(column)
        cell = f"if(lower({cell}) NOT IN ({_MISSING}), {cell}, '0')" if missing else cell
        value = f"TRY_CAST(regexp_replace({cell}, '[.,]0+$', '') AS BOOLEAN)"
        if (row := self._first(f"{value} IS NULL")) is not None:
            hint = self._if_missing(column, row) if missing else ""
            raise self.error(row, f"its {column} is neither true nor false{hint}")
        return np.asarray(self._fetch(value), dtype=np.bool_)

    def labels(
        self, *columns: str, optional: NDArray[np.bool_] | None = None
    ) -> tuple[list[str], list[NDArray[np.intp]]]:
        """Returns the labels that these columns share, and each column as indices into them.

        Whole numbers come in numerical order, and names in order of first appearance. In the `optional` rows
        the last column may be empty, which gives -1.
        """
        written, codes = self.names(*columns)
        labels = ordered_labels([label for label in written if label])
        position = {label: index for index, label in enumerate(labels)}
        recode = np.array([position.get(label, -1) for label in written], dtype=np.intp)
        codes = [recode[code] for code in codes]
        for column, code in zip(columns, codes, strict=True):
            is_due = True if optional is None or column != columns[-1] else ~optional
            self.refuse((code < 0) & is_due, f"its {column} is empty")
        return labels, codes

    def names(self, *columns: str) -> tuple[list[str], list[NDArray[np.intp]]]:
        """Does as `labels`, but always in order of first appearance, and an empty cell is an empty name."""
        # Python sees each spelling once, since millions of cells cannot each wait for it.
        run, cells = self._database.execute, [f"coalesce({self._cell(column)}, '')" for column in columns]
        stacked = " UNION ALL ".join(
            f"SELECT {cell} AS text, rowid + {index * self.rows} AS place FROM cells"
            for index, cell in enumerate(cells)
        )
        run(
            "CREATE OR REPLACE TABLE spellings AS SELECT text, row_number() OVER (ORDER BY min(place)) - 1 "
            f"AS code FROM ({stacked}) GROUP BY text ORDER BY code"
        )
        spellings = run(
            "SELECT nfc_normalize(text) AS name, regexp_matches(text, '^-?[0-9]+([.,]|[eE][+])') AS decimal "
            "FROM spellings"
        ).fetchnumpy()
        texts, decimal = np.asarray(spellings["name"]), np.asarray(spellings["decimal"])
        texts[decimal] = [plain_label(text) for text in texts[decimal]]
        seen: dict[str, int] = {}
        first = np.fromiter(map(seen.setdefault, texts, count()), dtype=np.intp)
        recode = (np.cumsum(first == np.arange(len(first))) - 1)[first]
        codes = [np.empty(self.rows, dtype=np.intp) for _ in cells]
        for cell, coded in zip(cells, codes, strict=True):
            # A join keeps no order.
            found = run(
                f"SELECT cells.rowid AS row, code FROM cells JOIN spellings ON {cell} = text"
            ).fetchnumpy()
            coded[np.asarray(found["row"])] = recode[np.asarray(found["code"])]
        return list(seen), codes

    def close(self) -> None:
        """Frees the cells. Only `name` and `rows` remain."""
        self._database.close()

    def error(self, row: int, cause: str) -> InputError:
        """Names a row by its place under the header, blank rows not counted, and by its content."""
        self.refuse_unknown_format()
        cells = self._database.execute("SELECT * FROM cells WHERE rowid = ?", [int(row)]).fetchall()[0]
        content = " | ".join((cell or "")[:40] for cell in cells[: min(len(self._cells), 12)]).rstrip(" |")
        where = f"data row {row + 1}" if self._has_own_rows else "at"
        return InputError(f"{self.name}, {where} ({content}): {cause}.")

    def refuse(self, wrong: NDArray[np.bool_], cause: str) -> None:
        if wrong.any():
            raise self.error(int(wrong.argmax()), cause)

    def _cell(self, column: str) -> str:
        return self._parts.get(column) or self._written(column)

    def _written(self, column: str) -> str:
        """A column as it stands in the file, before any cut."""
        if column in self.header:
            return self._cells[self.header.index(column)]
        return self._unnamed.get(column, "NULL::VARCHAR")

    def _fetch(self, value: str) -> NDArray[Any]:
        # DuckDB keeps the order of insertion, so no query needs to sort.
        return np.asarray(self._database.execute(f"SELECT {value} AS value FROM cells").fetchnumpy()["value"])

    def _floats(self, value: str) -> NDArray[np.float64]:
        return np.array(self._fetch(f"coalesce({value}, 'nan'::DOUBLE)"), dtype=np.float64)

    def _first(self, condition: str) -> int | None:
        found = self._database.execute(f"SELECT rowid FROM cells WHERE {condition} LIMIT 1").fetchall()
        return int(found[0][0]) if found else None

    def _refuse(self, condition: str, cause: str) -> None:
        if (row := self._first(condition)) is not None:
            raise self.error(row, cause)


def _width(row: Sequence[str | None]) -> int:
    """Counts cells up to 2, so that a lone title is passed over and a header with a blank name is not."""
    return min(sum(map(bool, row)), 2)


def _unlike_a_table(rows: Sequence[Sequence[str | None]]) -> str:
    """Says why these first rows of a text are no header with its cells, if they are not."""
    header, *body = [[cell for cell in row if cell is not None] for row in rows if any(row)] or [[""]]
    shown = repr(",".join(filter(None, header))[:60])
    if 2 * sum(bool(re.fullmatch(r"\W*[\d.e+-]+\W*", cell)) for cell in header) >= len(header):
        return f"the line {shown} holds numbers, and no header stands above it"
    if len(header) == 1 and any(re.search(r"[\s:<{=]", row[0]) for row in body or [header]):
        return f"no separator splits its lines, such as {shown}, into columns"
    if 2 * sum(len(row) != len(header) for row in body) > len(body):
        return f"the lines after {shown} do not have its columns"
    return ""


def ordered_labels(labels: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(labels))
    numbered = all(map(re.compile(r"-?[0-9]{1,18}").fullmatch, distinct))
    return sorted(distinct, key=int) if numbered else distinct
