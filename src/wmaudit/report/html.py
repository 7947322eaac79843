"""The report as one HTML page, with no script and no outside resource."""

import json
import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from wmaudit.core.stored import Json
from wmaudit.core.text import printable
from wmaudit.core.verdicts import VERDICTS
from wmaudit.report.figures import inline_svg
from wmaudit.report.layout import Table
from wmaudit.report.views import layout_of

_LONGEST_SETTING = 200


def render(report: Json) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("wmaudit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["with_code"] = _with_code
    settings = [[name, _shown(value)] for name, value in (report["settings"] | report["versions"]).items()]
    page = templates.get_template("report.html").render(
        report=report,
        layout=layout_of(report),
        tone=VERDICTS[report["audit"]][report["verdict"]],
        settings=Table(["Setting", "Value"], settings, prose=True, folded="Settings and versions"),
        svg=lambda chart: Markup(inline_svg(chart)),
    )
    return printable(page)


def render_for_notebook(report: Json) -> str:
    """A frame keeps the page's styles and the notebook's apart."""
    style = "width:100%;height:760px;border:1px solid #d1d5db;border-radius:6px;resize:vertical"
    page = escape(render(report))
    return f'<div><iframe title="wmaudit report" style="{style}" srcdoc="{page}"></iframe></div>'


def _with_code(text: str) -> Markup:
    """Escaped, with `backticks` as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}… (whole in report.json)"
