"""Tables as data, CSV and LaTeX. Figures keep all their digits, and text stays text."""

import csv
import io
import math
import re
from collections import Counter
from typing import Any

from wmaudit.core.text import printable
from wmaudit.report.layout import Layout, Table

SUFFIXES = {"csv": "csv", "latex": "tex"}

_MOST_WIDE = 5  # columns of figures that fit the width of a paper's text


def slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z]+", title.lower()))


def tables_of(layout: Layout) -> dict[str, Table]:
    """Each is named after its section, and numbered from the second on."""
    seen, named = Counter[str](), {}
    for section in (*layout.lead, *layout.details):
        for table in section.tables:
            seen[name := slug(section.title)] += 1
            named[f"{name}-{seen[name]}" if seen[name] > 1 else name] = table
    return named


def as_columns(table: Table) -> dict[str, list[Any]]:
    """A figure's limits get columns of their own."""
    columns: dict[str, list[Any]] = {}
    for place, heading in enumerate(table.columns):
        cells = [getattr(row[place], "parts", {"": row[place] or None}) for row in table.rows]
        for part in dict.fromkeys([key for cell in cells for key in cell] or [""]):
            name = f"{heading.replace(' [95%]', '') or 'name'} {part}".strip()
            while name in columns:
                name += " again"
            columns[name] = [_known(cell.get(part)) for cell in cells]
    return columns


def _known(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def as_csv(table: Table) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run a text that begins as a formula does."""
        if not isinstance(cell, str):
            return cell
        return f"'{printable(cell)}" if cell.lstrip().startswith(("=", "+", "-", "@")) else printable(cell)

    columns, text = as_columns(table), io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def as_latex(table: Table) -> str:
    """It needs the package booktabs, and graphicx if it is wide."""
    from pylatexenc.latexencode import unicode_to_latex

    def escaped(text: str) -> str:
        plain = " ".join(printable(text).split())
        coded = str(
            unicode_to_latex(plain, replacement_latex_protection="braces-all", unknown_char_warning=False)
        )

        return re.sub("-(?=-)", "-{}", coded).replace("|", r"\textbar{}")  # or both become dashes

    def line(row: Any) -> str:
        cells = [escaped(cell) for cell in row]
        signed = [
            re.sub(r"(?<![\w$])-(?=\d|inf)", "$-$", text) if hasattr(cell, "parts") else text
            for cell, text in zip(row, cells, strict=True)
        ]
        # After the end of a row, LaTeX would read [ or * as an option.
        return ("{}" if signed[0].startswith(("[", "*")) else "") + " & ".join(signed) + r" \\"

    width = len(table.columns)
    kinds = "l" * (width - 1) + r"p{0.55\linewidth}" if table.prose else "l" + "r" * (width - 1)
    body = [r"\toprule", line(table.columns), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    text = "\n".join([rf"\begin{{tabular}}{{{kinds}}}", *body, r"\end{tabular}"])
    if width > _MOST_WIDE:
        text = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%" + f"\n{text}}}"
    return f"% {escaped(table.caption)}\n{text}\n" if table.caption else f"{text}\n"


def as_text(table: Table, format: str) -> str:
    return as_csv(table) if format == "csv" else as_latex(table)
