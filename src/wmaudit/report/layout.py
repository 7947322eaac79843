"""What a view asks the renderers to show. Every string is plain text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from wmaudit.core.text import Shown, number
from wmaudit.results.records import Film

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any  # Matplotlib is slow to import, and a terminal draws nothing

Draw = Callable[[Axes], None]


@dataclass(frozen=True)
class Table:
    """It holds all of its rows. A page or a terminal cuts it and says so, and an export keeps it whole."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    prose: bool = False  # cells are sentences, which wrap, and not figures
    folded: str = ""  # if set, the page hides the table behind this label
    most: int = 200  # rows that a page shows

    @classmethod
    def of(
        cls,
        rows: Iterable[Mapping[str, str | None]],
        caption: str = "",
        *,
        prose: bool = False,
        folded: str = "",
    ) -> Self:
        """Builds a table from rows that have their cells by heading. A cell that is None is unknown."""
        rows = list(rows)
        columns = list(rows[0] if rows else ())
        cells = [[number(None) if (cell := row[name]) is None else cell for name in columns] for row in rows]
        return cls(columns, cells, caption, prose, folded).known()

    def known(self) -> Self:
        """Leaves out each column in which nothing is known."""
        kept = [at for at in range(len(self.columns)) if any(_is_known(row[at]) for row in self.rows)]
        return self._with_columns(kept)

    def panels(self, fits: Callable[[Self], bool]) -> list[Self]:
        """Splits the columns into as few tables as fit. Each begins with a column that names the rows."""
        if not fits(self) and len({row[0] for row in self.rows}) < len(self.rows):
            rows = [[str(place), *row] for place, row in enumerate(self.rows, 1)]
            return replace(self, columns=["Row", *self.columns], rows=rows).panels(fits)
        panels = [[0]]
        for at in range(1, len(self.columns)):
            if panels[-1][1:] and not fits(self._with_columns([*panels[-1], at])):
                panels.append([0])
            panels[-1].append(at)
        return list(map(self._with_columns, panels))

    def _with_columns(self, places: Sequence[int]) -> Self:
        rows = [[row[at] for at in places] for row in self.rows] if places else []
        return replace(self, columns=[self.columns[at] for at in places], rows=rows)

    def cut(self, most: int) -> Self:
        """Keeps the first rows, and says in the caption how many there are."""
        if len(self.rows) <= most:
            return self
        rest = f"These are the first {most:,} of {len(self.rows):,} rows. `--tables csv` writes them all."
        return replace(self, rows=self.rows[:most], caption=f"{self.caption} {rest}".strip())

    def __bool__(self) -> bool:
        return bool(self.rows)


def _is_known(cell: str) -> bool:
    return bool(cell) and not (isinstance(cell, Shown) and cell == number(None))


@dataclass(frozen=True)
class Chart:
    """One plot, small enough to read on a phone. `name` is its file name when saved."""

    name: str
    title: str
    draw: Draw
    caption: str = ""
    film: Film | None = None  # if set, a page shows these frames in place of the plot, so that they can wrap
    part: str = ""  # if it draws only a part of the data, a sentence that says so, in a saved figure too


class Section:
    """It shows its paragraphs, then its charts, then its tables. It leaves out what is None or empty."""

    def __init__(self, title: str, *parts: str | Chart | Table | None, code: str = "") -> None:
        self.title, self.code = title, code
        self.paragraphs = [part for part in parts if isinstance(part, str) and part]
        self.charts = [part for part in parts if isinstance(part, Chart)]
        self.tables = [part.known() for part in parts if isinstance(part, Table) and part]

    def __bool__(self) -> bool:
        return bool(self.paragraphs or self.charts or self.tables)


class Layout:
    """The parts that differ between audits. Renderers add the verdict, findings, advice and settings."""

    def __init__(
        self,
        subject: str,
        terminal: Iterable[Table | None],
        lead: Iterable[Section | None],
        details: Iterable[Section | None] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.subject = subject  # what was audited against what, in a line
        self.terminal = [table.known() for table in terminal if table]
        self.lead = list(filter(None, lead))  # directly under the answer
        self.details = list(filter(None, details))  # after the advice and the findings
        self.notes = list(filter(None, notes))  # under the summary
        self.charts = [chart for section in (*self.lead, *self.details) for chart in section.charts]
