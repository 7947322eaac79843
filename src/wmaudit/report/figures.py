"""Charts as Matplotlib figures, files and inline SVG. Nothing here touches pyplot's global state."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from wmaudit.core.text import printable
from wmaudit.report import palette
from wmaudit.report.layout import Axes, Chart

_TITLE_WIDTH = 46
_THEMED = {colour.lower(): f"var(--{name})" for name, colour in palette.BY_ROLE.items()}
_STYLE: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10.5,
    "grid.color": palette.RULE,
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "wmaudit",
    "text.parse_math": False,  # a dollar sign in a user's label is a dollar sign
    "text.usetex": False,
}


def draw(chart: Chart, *, titled: bool = True) -> Figure:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.8, 3.6), layout="constrained")
        axes = figure.subplots()
        chart.draw(axes)
        if titled:
            # Matplotlib's own wrapping reads dollar signs as mathematics, whatever it is told.
            title = textwrap.fill(chart.title, _TITLE_WIDTH, max_lines=3, placeholder="…")
            figure.suptitle(title, fontsize=11, fontweight="bold")
            axes.set_title(textwrap.fill(chart.part, _TITLE_WIDTH), fontsize=9, loc="right")
        handles, labels = axes.get_legend_handles_labels()
        if handles and axes.get_legend() is None:
            # Below the axes, a legend can never hide data.
            figure.legend(handles, labels, loc="outside lower center", ncols=2, columnspacing=1.2)
        _tidy_axes(axes)
        texts = figure.findobj(Text)
    for text in texts:
        text.set_text(_drawable(text.get_text()))
    if further := _fonts_for(frozenset("".join(text.get_text() for text in texts))):
        for text in texts:
            text.set_fontfamily([*text.get_fontfamily(), *further])
    return figure


def _drawable(text: str) -> str:
    """Spells out the characters that no font has and that XML forbids."""
    return re.sub("[\t\ufffe\uffff]", lambda sign: ascii(sign[0])[1:-1], printable(text))


def _tidy_axes(axes: Axes) -> None:
    """Wraps each axis's label, and spells out its ticks, whose own texts are reset at every drawing."""
    for axis in axes.xaxis, axes.yaxis:
        axis.label.set_text(textwrap.fill(axis.get_label_text(), _TITLE_WIDTH, max_lines=2, placeholder="…"))
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if (spelled := list(map(_drawable, labels))) != labels:
            axis.set_ticks(axis.get_ticklocs(), spelled)


@cache
def _fonts_for(characters: frozenset[str]) -> list[str]:
    """Finds installed fonts for the characters that Matplotlib's own lacks, such as Chinese ones."""
    own = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    lacking, found = {ord(sign) for sign in characters if sign.isprintable()} - own.keys(), []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        is_usable = font.style == "normal" and "Last Resort" not in font.name and Path(font.fname).is_file()
        if (
            lacking
            and is_usable
            and (held := lacking & font_manager.get_font(font.fname).get_charmap().keys())
        ):
            found.append(font.name)
            lacking -= held
    return found


@cache
def sign_width(sign: str, font_name: str) -> float:
    """Returns a character's width in em in one of Matplotlib's own fonts, or 1 if the font lacks it."""
    font = font_manager.get_font(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{font_name}.ttf"))
    font.set_size(72, 72)
    return font.load_char(ord(sign)).linearHoriAdvance / 65536 / 72 if font.get_char_index(ord(sign)) else 1.0


def save(chart: Chart, path: Path) -> None:
    with _drawing():
        draw(chart).savefig(path, dpi=200)


@contextmanager
def _drawing() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # An SVG's text is drawn with the viewer's fonts. A PNG shows a box where no installed font will do.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def inline_svg(chart: Chart) -> str:
    buffer = io.StringIO()
    with _drawing():
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        draw(chart, titled=False).savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()

    # Every chart numbers its ids from 1, and they share one page, whose colours may be dark.
    def of_the_page(tag: re.Match[str]) -> str:
        themed = re.sub(r"(?<=: )#[0-9a-f]{6}", lambda colour: _THEMED.get(colour[0], colour[0]), tag[0])
        return re.sub(r'( id="|url\(#|href="#)', rf"\g<1>{chart.name}-", themed)

    return re.sub(r"<[^>]+>", of_the_page, document[document.index("<svg") :])
