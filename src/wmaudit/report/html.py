"""The report as one HTML page, with no script and no outside resource."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from wmaudit.core.stored import VERDICTS, Json
from wmaudit.core.text import printable
from wmaudit.report import exports
from wmaudit.report.commands import as_prose, commands_for
from wmaudit.report.figures import inline_svg
from wmaudit.report.layout import Section, Table
from wmaudit.report.terms import Glossary
from wmaudit.report.views import answers, layout_of, methods
from wmaudit.results.schema import ExperimentResult, Result

_LONGEST_SETTING = 200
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
    templates.filters |= {"prose": _prose, "slug": exports.slug, "words": _words}
    return templates.get_template("report.html")


def render(report: Result, settings: Json, folder: Path | None = None) -> str:
    """`settings` are as stored. `folder` is where the page is saved, for the commands that it shows."""
    layout = layout_of(report)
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
        problem=answers.problem(report),
        error_rate=report.error_rate if isinstance(report, ExperimentResult) else None,
        answer=answers.answer(report),
        method=methods.paragraph(report),
        commands=commands_for(report, folder),
        glossary=Glossary(report.audit),
        evidence=_EVIDENCE,
        tone=VERDICTS[report.audit][report.verdict],
        settings=Table(["Setting", "Value"], rows, prose=True, folded="Settings and versions"),
        downloads=downloads,
        svg=lambda chart: Markup(inline_svg(chart)),
    )
    return printable(page)


def render_for_notebook(report: Result, settings: Json) -> str:
    """A frame keeps the page's styles and the notebook's apart."""
    style = "width:100%;height:760px;border:1px solid #d1d5db;border-radius:6px;resize:vertical"
    # Inside such a frame, a link to a heading would load the notebook itself.
    page = escape(render(report, settings).replace('<a href="#', '<a href="about:srcdoc#'))
    return f'<div><iframe title="wmaudit report" style="{style}" srcdoc="{page}"></iframe></div>'


def _prose(text: str) -> Markup:
    """Escaped, with `backticks` as code."""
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
