"""Tables as people save them. DuckDB splits the file into cells; this finds the header and types columns."""

import glob
import re
import unicodedata
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

import duckdb
import numpy as np
from numpy.typing import NDArray

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

_TITLE_ROWS = 50
_LENIENT = (
    """header = false, null_padding = true, strict_mode = false, quote = '"', escape = '"', comment = ''"""
)


def _key(name: str) -> str:
    """Letter case, spaces, hyphens and underscores do not tell column names apart."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def plain_label(text: str) -> str:
    """Spreadsheets and `numpy.savetxt` write the label 3 as 3.0 or 3.000e+00, and macOS splits accents."""
    if re.fullmatch(r"-?\d+[.,]\d+(e[+-]?\d+)?", text, re.IGNORECASE) and not re.search(r",0{3}$", text):
        value = float(text.replace(",", "."))
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
    return unicodedata.normalize("NFC", text)


class Table:
    """The rows under a header, as text until a column is asked for as numbers or labels.

    The header is the first row that holds the most of the `expected` names, so a title may stand above it.
    """

    def __init__(self, path: str | PathLike[str], expected: Iterable[str]) -> None:
        self.name = str(path)
        if not Path(path).is_file():
            raise InputError(
                f"{self.name} is {'a folder' if Path(path).is_dir() else 'no file that exists'}."
            )
        if not Path(path).stat().st_size:
            raise InputError(f"{self.name} is empty.")
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._database.execute("SET enable_progress_bar = false")
        try:
            self._load(Path(path), {_key(name) for name in expected})
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split("Possible")[0].split())[:300]
            raise InputError(f"Cannot read {self.name} as a UTF-8 table: {cause}") from None
        if not self.rows:
            raise InputError(f"{self.name} has a header and no rows.")

    def _load(self, path: Path, expected: set[str]) -> None:
        run = self._database.execute
        parquet = path.suffix.lower() == ".parquet"
        file = glob.escape(str(path.resolve()))
        source, arguments = (
            ("read_parquet(?, hive_partitioning = false)", [file]) if parquet else self._text(file)
        )
        cleaned = "nullif(trim(replace(COLUMNS(*)::VARCHAR, chr(9), ' ')), '')"
        run(f"CREATE TABLE raw AS SELECT {cleaned} FROM {source}", arguments)
        top = run(f"SELECT * FROM raw LIMIT {_TITLE_ROWS}").fetchall()
        if not any(map(any, top)):
            raise InputError(f"{self.name} is empty.")
        self._cells = [f"c{index}" for index in range(len(top[0]))]
        if parquet:
            at, header = -1, [row[0] for row in run("DESCRIBE raw").fetchall()]
        else:
            at = max(
                range(len(top)),
                key=lambda row: (sum(_key(cell or "") in expected for cell in top[row]), any(top[row])),
            )
            header = list(top[at])
        self._header = [cell or "" for cell in header]
        cells = ", ".join(self._cells)
        run(
            f"CREATE TABLE cells AS SELECT {cells} FROM (SELECT *, rowid FROM raw) AS named({cells}, line) "
            f"WHERE line > {at} AND coalesce({cells}) IS NOT NULL ORDER BY line; DROP TABLE raw"
        )
        self.rows: int = run("SELECT count(*) FROM cells").fetchall()[0][0]
        for cell in self._cells[max(index for index, name in enumerate(self._header) if name) + 1 :]:
            self._refuse(f"{cell} IS NOT NULL", "it has more cells than the header has names")

    def _text(self, file: str) -> tuple[str, list[str]]:
        sniff = f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar = true, {_LENIENT})"
        separator, width = self._database.execute(sniff, [file]).fetchall()[0]
        # DuckDB drops the cells past the last column in silence, so a spare column catches them.
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width + 1))
        options = f"auto_detect = false, parallel = false, hive_partitioning = false, {_LENIENT}"
        return f"read_csv(?, delim = ?, columns = {{{columns}}}, {options})", [file, separator]

    @property
    def columns(self) -> list[str]:
        return [name for name in self._header if name]

    def find(self, *names: str) -> str | None:
        """The column that goes by one of these names, if there is one."""
        found = [column for column in self.columns if _key(column) in map(_key, names)]
        if len(found) > 1:
            raise InputError(f"{self.name} has the columns {listing(found)}, which mean the same. Keep one.")
        return found[0] if found else None

    def require(self, *names: str) -> str:
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self.name} has no column {' or '.join(map(repr, names))}. "
                f"Its columns are {listing([repr(name[:60]) for name in self.columns], most=20)}."
            )
        return column

    def numbers(self, column: str) -> NDArray[np.float64]:
        """Finite numbers, which may have a decimal comma or a percent sign."""
        cell = self._cell(column)
        digits = f"replace(replace(rtrim({cell}, '% '), ',', '.'), '−', '-')"
        value = f"(TRY_CAST({digits} AS DOUBLE) / if(ends_with({cell}, '%'), 100, 1))"
        self._refuse(f"{value} IS NULL OR NOT isfinite({value})", f"its {column} is not a finite number")
        # 1,234 is a fraction only where some other cell of the column cannot be a grouped thousand.
        grouped = f"regexp_full_match({cell}, '[-+−]?[1-9][0-9]{{0,2}},[0-9]{{3}} ?%?')"
        if self._first(f"contains({cell}, ',') AND NOT {grouped}") is None:
            self._refuse(grouped, f"the comma in its {column} could mark decimals or thousands. Use a point")
        else:
            mixed = f"contains({cell}, '.')"
            self._refuse(mixed, f"its {column} has a point, and other rows have a decimal comma")
        return np.asarray(self._fetch(value), dtype=np.float64)

    def flags(self, column: str) -> NDArray[np.bool_]:
        value = f"TRY_CAST(regexp_replace({self._cell(column)}, '[.,]0+$', '') AS BOOLEAN)"
        self._refuse(f"{value} IS NULL", f"its {column} is neither true nor false")
        return np.asarray(self._fetch(value), dtype=np.bool_)

    def labels(self, *columns: str) -> tuple[list[str], list[NDArray[np.intp]]]:
        """The labels that these columns share, and each column as indices into them.

        Whole numbers come in numerical order, and names in order of first appearance.
        """
        cells = [self._cell(column) for column in columns]
        for column, cell in zip(columns, cells, strict=True):
            self._refuse(f"{cell} IS NULL", f"its {column} is empty")
        stacked = " UNION ALL ".join(
            f"SELECT {cell} AS text, rowid + {index * self.rows} AS place FROM cells"
            for index, cell in enumerate(cells)
        )
        run = self._database.execute
        run(f"CREATE OR REPLACE TABLE seen AS SELECT text FROM ({stacked}) GROUP BY text ORDER BY min(place)")
        written = [plain_label(text) for (text,) in run("SELECT text FROM seen ORDER BY rowid").fetchall()]
        labels = ordered_labels(written)
        position = {label: index for index, label in enumerate(labels)}
        recode = np.array([position[label] for label in written], dtype=np.intp)
        return labels, [recode[self._fetch("seen.rowid", f"JOIN seen ON text = {cell}")] for cell in cells]

    def error(self, row: int, cause: str) -> InputError:
        """Names a row by its place under the header, blank rows not counted, and by its content."""
        cells = self._database.execute("SELECT * FROM cells WHERE rowid = ?", [int(row)]).fetchall()[0]
        content = " | ".join((cell or "")[:40] for cell in cells[:12]).rstrip(" |")
        return InputError(f"{self.name}, data row {row + 1} ({content}): {cause}.")

    def _cell(self, column: str) -> str:
        return self._cells[self._header.index(column)]

    def _fetch(self, value: str, join: str = "") -> NDArray[np.intp]:
        query = f"SELECT {value} AS value FROM cells {join} ORDER BY cells.rowid"
        return np.asarray(self._database.execute(query).fetchnumpy()["value"])

    def _first(self, condition: str) -> int | None:
        row: int | None = self._database.execute(
            f"SELECT min(rowid) FROM cells WHERE {condition}"
        ).fetchall()[0][0]
        return row

    def _refuse(self, condition: str, cause: str) -> None:
        if (row := self._first(condition)) is not None:
            raise self.error(row, cause)


def ordered_labels(labels: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(labels))
    numbered = all(re.fullmatch(r"-?[0-9]{1,18}", label) for label in distinct)
    return sorted(distinct, key=int) if numbered else distinct
