"""The report as one HTML page, with no script and no outside resource."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from statistics import mode
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from wmaudit.core.stored import VERDICTS, Json
from wmaudit.core.text import Shown, printable
from wmaudit.report import exports
from wmaudit.report.commands import as_prose, commands_for
from wmaudit.report.figures import inline_svg, sign_width
from wmaudit.report.layout import Section, Table
from wmaudit.report.terms import Glossary
from wmaudit.report.views import answer_and_method, layout_of
from wmaudit.results import sentences
from wmaudit.results.schema import ExperimentResult, Result

_LONGEST_SETTING = 200
_LONGEST_FIGURE = 40
_LONGEST_WORD = 20  # a longer one may break anywhere
_BROKEN_WORD, _PADDING, _PAGE_WIDTH = 7.0, 1.4, 66.0  # in a table's em, as the style sheet has them
_MOST_LINKED = 20_000  # characters of a table that the page also offers as a file
_EVIDENCE = {
    "observed": ("Observed", "Seen in this run, with no test against chance."),
    "statistical": ("Established", "Shown by a test that controls how often it is wrong."),
    "certified": ("Proved", "Certain, by calculation."),
}


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("wmaudit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "prose": _prose,
        "slug": exports.slug,
        "words": _words,
        "cell": _cell,
        "panels": _panels,
    }
    templates.globals["longest_word"] = _LONGEST_WORD
    return templates.get_template("report.html")


def render(report: Result, settings: Json, folder: Path | None = None) -> str:
    """Returns the page. `folder` is where it will be saved, which its commands name."""
    layout, (answer, method) = layout_of(report), answer_and_method(report)
    names = {id(table): name for name, table in exports.tables_of(layout).items()}
    rows = [[name, _shown(value)] for name, value in (settings | report.versions).items()]

    def downloads(table: Table) -> list[tuple[str, str, str]]:
        if id(table) not in names or sum(len(cell) + 3 for row in table.rows for cell in row) > _MOST_LINKED:
            return []
        return [
            (label, f"{names[id(table)]}.{exports.SUFFIXES[kind]}", quote(exports.as_text(table, kind)))
            for kind, label in (("csv", "CSV"), ("latex", "LaTeX"))
        ]

    page = _template().render(
        report=report,
        layout=layout,
        problem=sentences.problem(report),
        error_rate=report.error_rate if isinstance(report, ExperimentResult) else None,
        answer=answer,
        scope=mode([finding.scope for finding in report.findings] or [""]),
        method=method,
        commands=folder and commands_for(report, folder),
        glossary=Glossary(report.audit),
        evidence=_EVIDENCE,
        tone=VERDICTS[report.audit][report.verdict],
        settings=Table(["Setting", "Value"], rows, prose=True, folded="Settings and versions"),
        downloads=downloads,
        svg=lambda chart: Markup(inline_svg(chart)),
    )
    return printable(_without_folders(page, settings))


def render_for_notebook(report: Result, settings: Json) -> str:
    """Returns the page in a frame, which keeps its styles and the notebook's apart."""
    style = "width:100%;height:760px;border:1px solid #d1d5db;border-radius:6px;resize:vertical"
    # Inside such a frame, a link to a heading would load the notebook itself.
    page = escape(render(report, settings).replace('<a href="#', '<a href="about:srcdoc#'))
    return f'<div><iframe title="wmaudit report" style="{style}" srcdoc="{page}"></iframe></div>'


def _without_folders(page: str, settings: Json) -> str:
    """Drops the folders of the settings' absolute paths, as far as their files can still be told apart."""
    paths = {path.parts for path in _absolute_paths(settings)}
    kept = next(size for size in count(1) if len({parts[-size:] for parts in paths}) == len(paths))
    folders = {str(Path(*parts[:-kept])) for parts in paths if len(parts) > kept + 1}
    for folder in sorted(folders, key=len, reverse=True):
        for form in str(escape(folder)), quote(folder):  # in the text, and in a table's link
            page = re.sub(rf"(?:(?<=%0A|%2C|%20)|(?<![\w./<])){re.escape(form)}[/\\](?=\w)", "", page)
    return page


def _absolute_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _absolute_paths(item)
    elif isinstance(value, str) and Path(value).is_absolute() and len(Path(value).parts) > 2:
        yield Path(value)


def _cell(text: str) -> Markup:
    """Lets a line break before a figure's interval, and nowhere else in the figure."""
    if not isinstance(text, Shown) or len(text) > _LONGEST_FIGURE:
        return escape(text)
    return Markup(" ").join(Markup("<span>{}</span>").format(part) for part in _unbroken(text))


def _unbroken(text: str) -> list[str]:
    is_figure = isinstance(text, Shown) and len(text) <= _LONGEST_FIGURE
    return re.split(r" (?=\[)|(?<= to) ", text) if is_figure else text.split()


def _needed_width(table: Table) -> float:
    """Returns the width in em at which a table's columns fit side by side, without their padding."""

    def widest(texts: Iterable[str], font: str) -> float:
        words = {word for text in texts for word in _unbroken(text)}
        broken = {word for word in words if len(word) > _LONGEST_WORD and " " not in word}
        widths = (sum(sign_width(sign, font) for sign in word) for word in words - broken)
        return max([_BROKEN_WORD * bool(broken), *widths])

    # DejaVu Sans is the widest of the common system fonts.
    columns = zip(table.columns, *table.rows, strict=True)
    return sum(
        max(widest([name.capitalize()], "DejaVuSans-Bold"), widest(cells, "DejaVuSans"))
        for name, *cells in columns
    )


def _panels(table: Table) -> list[tuple[Table, float]]:
    """Splits a table that is wider than the page. Each panel comes with the width that it needs."""
    panels = table.panels(lambda panel: _needed_width(panel) + _PADDING * len(panel.columns) <= _PAGE_WIDTH)
    return [(panel, round(_needed_width(panel), 1)) for panel in panels]


def _prose(text: str) -> Markup:
    """Escapes the text, and shows what is in `backticks` as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(as_prose(text)))))


def _words(section: Section) -> str:
    charts = [text for chart in section.charts for text in (chart.title, chart.caption)]
    tables = [
        text
        for table in section.tables
        for text in (*table.columns, table.caption, *(" ".join(row) for row in table.rows[:20]))
    ]
    return "\n".join([section.title, *section.paragraphs, *charts, *tables])


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}… (whole in report.json)"
