"""Charts as Matplotlib figures, files and inline SVG. Nothing here touches pyplot's global state."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from wmaudit.report.layout import Chart

_STYLE: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 10.5,
    "grid.color": "#E5E7EB",
    "legend.fontsize": 9.5,
    "legend.frameon": False,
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
            axes.set_title(chart.title, wrap=True)
        handles, labels = axes.get_legend_handles_labels()
        if handles and axes.get_legend() is None:
            # Below the axes, a legend can never hide data.
            figure.legend(handles, labels, loc="outside lower center", ncols=2, columnspacing=1.2)
    return figure


def save(chart: Chart, path: Path) -> None:
    with matplotlib.rc_context(_STYLE):
        draw(chart).savefig(path, dpi=200)


def inline_svg(chart: Chart) -> str:
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        draw(chart, titled=False).savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()

    # Every chart numbers its ids from 1, and they share one page.
    def with_own_ids(tag: re.Match[str]) -> str:
        return re.sub(r'( id="|url\(#|href="#)', rf"\g<1>{chart.name}-", tag[0])

    return re.sub(r"<[^>]+>", with_own_ids, document[document.index("<svg") :])
