"""What a view asks the renderers to show. Every string is plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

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


@dataclass(frozen=True)
class Chart:
    """One plot, small enough to read on a phone. `name` is its file name when saved."""

    name: str
    title: str
    draw: Callable[[Axes], None]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    code: str = ""


@dataclass(frozen=True)
class Layout:
    """The parts that differ between audits. Renderers add the verdict, findings, advice and settings."""

    subject: str  # what was audited against what, in a line
    terminal: Sequence[Table]
    lead: Sequence[Section]  # directly under the verdict
    details: Sequence[Section] = ()  # after the advice and the findings

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in (*self.lead, *self.details) for chart in section.charts]
