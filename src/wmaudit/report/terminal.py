"""The report in a terminal: the verdict, a small table and what to do next."""

from rich import box
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table as RichTable
from rich.text import Text

from wmaudit.core.stored import VERDICTS
from wmaudit.core.text import printable
from wmaudit.report.layout import Table
from wmaudit.report.views import layout_of
from wmaudit.results.schema import ExperimentResult, Result

_MOST_ROWS = 50
_COLOURS = {"bad": "red", "warning": "yellow", "good": "green", "neutral": "cyan"}


def render(report: Result) -> RenderableType:
    layout = layout_of(report)
    colour = _COLOURS[VERDICTS[report.audit][report.verdict]]
    verdict = Text.assemble((f"{report.verdict}: ", f"bold {colour}"), _text(report.summary))
    parts: list[RenderableType] = [_text(layout.subject, "dim"), "", verdict]
    if layout.notes:
        parts += ["", *map(_text, layout.notes)]
    for table in layout.terminal:
        parts += ["", render_table(table.cut(_MOST_ROWS))]
    if report.next_steps:
        steps = RichTable.grid(padding=(0, 1))
        for step in report.next_steps:
            steps.add_row("-", _text(step))
        parts += ["", Text("What to do next", "bold"), steps]
    if isinstance(report, ExperimentResult) and report.repair:
        # As they are, since a line that is folded or cut would not run.
        lines = Segments([Segment(printable(report.repair.code) + "\n")])
        parts += ["", Text("The repair, with your model as `model`", "bold"), lines]
    return Group(*parts)


def render_table(table: Table) -> RenderableType:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        grid.add_column(_text(column), justify="left" if table.prose else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return Group(grid, _text(table.caption, "dim")) if table.caption else grid


def _text(text: str, style: str = "") -> Text:
    # A Text is never parsed as markup.
    return Text(printable(text), style)
