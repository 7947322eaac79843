"""A table as LaTeX, which fits a page of one column at the size of the text around it.

Long cells wrap. A table that is still too wide is split into panels that repeat its first column, and one
that is too long into parts that repeat its headings. The document needs only the package booktabs.
"""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest

from pylatexenc.latexencode import unicode_to_latex

from wmaudit.core.text import Shown, printable
from wmaudit.report.figures import sign_width
from wmaudit.report.layout import Table

# Widths are in em. The narrowest text of LaTeX's standard classes is 32.9 wide, and the lowest has 37 lines.
_PAGE_WIDTH, _PAGE_LINES = 32.5, 30
_PADDING = 0.8  # between two columns
_WRAPPED = 11.0  # a column of longer text wraps to this, unless there is room to spare
_SIGNS = "ßæÆœŒøØłŁ–—‘’“”…≥≤αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
# In LaTeX's default encoding, these would come out as other signs or in a bitmap font.
_AS_THEMSELVES = {"|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"{\`{}}"}
_AS_THEMSELVES |= {"−": "$-$", "×": r"$\times$", "±": r"$\pm$", "·": r"$\cdot$"}


def as_latex(table: Table) -> str:
    rows = [[_one_line(cell) for cell in row] for row in table.rows]
    panels = Table(list(map(_one_line, table.columns)), rows).panels(_fits)
    parts = [part for panel in panels for part in _tabulars(_columns(panel), table.prose)]
    caption = f"% {_one_line(table.caption)}\n" if table.caption else ""
    return caption + "\n\\par\\medskip\n".join(parts) + "\n"


def _one_line(cell: str) -> str:
    """Joins a cell's lines, and gives a figure real minus signs."""
    text = unicodedata.normalize("NFC", " ".join(printable(cell).split()))
    return re.sub(r"(?<![\w-])-(?=\d|inf)", "−", text) if isinstance(cell, Shown) else text


def _natural_width(column: Sequence[str]) -> float:
    """Returns the width at which only the heading wraps."""
    heading, *cells = column
    return max(map(_width, [*heading.split(), *cells, ""]))


def _least_width(column: Sequence[str]) -> float:
    return min(_natural_width(column), _WRAPPED)


def _columns(table: Table) -> list[Sequence[str]]:
    return list(zip(table.columns, *table.rows, strict=True))


def _fits(table: Table) -> bool:
    return sum(_least_width(column) + _PADDING for column in _columns(table)) - _PADDING <= _PAGE_WIDTH


def _column_widths(columns: Sequence[Sequence[str]]) -> list[float]:
    """Gives the room that is left to the columns whose cells wrap, and then to those whose headings do."""
    widths = list(map(_least_width, columns))
    room = _PAGE_WIDTH - _PADDING * (len(columns) - 1)
    for wanted in list(map(_natural_width, columns)), [max(map(_width, column)) for column in columns]:
        for place in sorted(range(len(columns)), key=lambda place: wanted[place] - widths[place]):
            widths[place] = min(wanted[place], widths[place] + room - sum(widths))
    return widths


def _tabulars(columns: Sequence[Sequence[str]], is_prose: bool) -> Iterator[str]:
    widths = _column_widths(columns)
    sides = "l" + ("l" if is_prose else "r") * (len(columns) - 1)

    def line(row: Sequence[str], anchor: str = "t") -> str:
        cells = (_cell(*cell, anchor) for cell in zip(row, widths, sides, strict=True))
        # After the end of a row, LaTeX would read [ or * as an option.
        return re.sub(r"^(?=[\[*])", "{}", " & ".join(cells)) + r" \\"

    def height(row: Sequence[str]) -> int:
        return max(_lines(text, width) for text, width in zip(row, widths, strict=True))

    headings, *rows = zip(*columns, strict=True)
    parts: list[list[Sequence[str]]] = [[]]
    for row in (piece for whole in rows for piece in _continued(whole, widths)):
        if parts[-1] and sum(map(height, [headings, *parts[-1], row])) > _PAGE_LINES:
            parts.append([])
        parts[-1].append(row)
    for part in parts:
        body = [r"\toprule", line(headings, "b"), r"\midrule", *map(line, part), r"\bottomrule"]
        start = (
            rf"\noindent{{\setlength{{\tabcolsep}}{{{_PADDING / 2}em}}\begin{{tabular}}{{@{{}}{sides}@{{}}}}"
        )
        yield "\n".join([start, *body, r"\end{tabular}}"])


def _continued(row: Sequence[str], widths: Sequence[float]) -> Iterator[Sequence[str]]:
    """Spreads a row that would take over half a page across several rows."""
    pieces = []
    for text, width in zip(row, widths, strict=True):
        size = math.ceil(len(text) * _PAGE_LINES / 2 / _lines(text, width))
        pieces.append(textwrap.wrap(text, size, break_on_hyphens=False) if text else [""])
    return zip_longest(*pieces, fillvalue="")


def _lines(text: str, width: float) -> int:
    """Estimates the lines of a cell, of which ragged ends leave about a quarter empty."""
    return 1 if _width(text) <= width else math.ceil(_width(text) / width / 0.75)


def _cell(text: str, width: float, side: str, anchor: str) -> str:
    if _width(text) <= width:
        return _escaped(text)
    words = (r"\allowbreak{}".join(map(_escaped, _breakable(word, width))) for word in text.split())
    ragged = r"\raggedright" if side == "l" else r"\raggedleft"
    return rf"\parbox[{anchor}]{{{width:.2f}em}}{{{ragged}\strut {' '.join(words)}\strut}}"


def _breakable(word: str, width: float) -> list[str]:
    """Splits a word that is too long for its column at its punctuation, or else anywhere."""
    if _width(word) <= width:
        return [word]
    parts = re.split(r"(?<=[/_=:,])", word)
    return [piece for part in parts for piece in ([part] if _width(part) <= width else part)]


def _escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_escaped_sign, text)))  # or two hyphens become a dash


def _is_typeset(sign: str) -> bool:
    """Says whether LaTeX has the sign without any package."""
    return sign.isascii() or sign in _SIGNS or bool(_ACCENTED.fullmatch(unicodedata.normalize("NFD", sign)))


@cache
def _escaped_sign(sign: str) -> str:
    if sign in _AS_THEMSELVES:
        return _AS_THEMSELVES[sign]
    if _is_typeset(sign):
        coded = unicode_to_latex(sign, replacement_latex_protection="braces-all", unknown_char_warning=False)
        if coded.isascii():
            return str(coded)
    # XeLaTeX and LuaLaTeX read any script. pdfLaTeX would stop at it, and is given its code point.
    return rf"{{\ifdefined\Uchar {sign}\else {_code_point(sign)}\fi}}"


def _code_point(sign: str) -> str:
    return f"[U+{ord(sign):04X}]"


def _width(text: str) -> float:
    return sum(map(_sign_width, text))


@cache
def _sign_width(sign: str) -> float:
    """Measures a sign in Computer Modern, LaTeX's default font, of which Matplotlib has a copy."""
    if not _escaped_sign(sign).isascii():
        return _width(_code_point(sign))
    letter = unicodedata.normalize("NFD", sign)[0]
    if not letter.isascii() or letter in '<>_"\\{}|':
        return 1.2 if letter == "…" else 1.02 if letter.isalpha() or letter == "—" else 0.8
    # The margin allows for kerning, and for the wider space after a full stop.
    return 1.03 * sign_width(letter, "cmr10")
