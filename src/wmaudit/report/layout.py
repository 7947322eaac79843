"""What a view asks the renderers to show. Every string is plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from wmaudit.core.findings import Evidence
from wmaudit.core.stored import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any  # Matplotlib is slow to import, and a terminal draws nothing


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    prose: bool = False  # cells are sentences, which wrap, and not figures
    folded: str = ""  # if set, the page hides the table behind this label

    @classmethod
    def of_figures(cls, columns: dict[str, list[str]]) -> Self:
        caption = (
            "Means over cases, with 95% intervals. Differences are paired, so their intervals are narrower."
        )
        return cls(list(columns), list(zip(*columns.values(), strict=True)), caption)

    def led_by(self, *places: int) -> "Table":
        """With these columns first, since a phone shows few."""
        order = list(dict.fromkeys([*(at % len(self.columns) for at in places), *range(len(self.columns))]))
        columns, *rows = ([row[at] for at in order] for row in (self.columns, *self.rows))
        return Table(columns, rows, self.caption, self.prose, self.folded)


@dataclass(frozen=True)
class Chart:
    """One plot, small enough to read on a phone. `name` is its file name when saved."""

    name: str
    title: str
    draw: Callable[[Axes], None]
    caption: str = ""
    film: Json | None = None  # if set, a page shows these frames in place of the plot, so that they can wrap


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    code: str = ""


@dataclass(frozen=True)
class Meter:
    """A share that is lost, from none to all."""

    share: float
    lower: float | None
    upper: float | None
    none: str
    all: str


@dataclass(frozen=True)
class Answer:
    """The top of a page. The renderer adds whether there is a problem, and what to do."""

    size: str
    evidence: Evidence | None  # None if nothing is settled
    sure: str
    why: str
    meter: Meter | None = None


@dataclass(frozen=True)
class Layout:
    """The parts that differ between audits. Renderers add the verdict, findings, advice and settings."""

    subject: str  # what was audited against what, in a line
    terminal: Sequence[Table]
    lead: Sequence[Section]  # directly under the answer
    details: Sequence[Section] = ()  # after the advice and the findings

    @property
    def sections(self) -> list[Section]:
        return [*self.lead, *self.details]

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in section.charts]
