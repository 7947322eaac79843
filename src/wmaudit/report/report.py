"""The result of every audit."""

from __future__ import annotations

import copy
import io
import json
import sys
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from rich.console import Console, RenderableType

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, read_report, reading, write_whole
from wmaudit.core.text import SPELLED
from wmaudit.report import exports, terminal
from wmaudit.report.views import layout_of
from wmaudit.results.opening import migrate, validated
from wmaudit.results.schema import ExperimentResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Handover(NamedTuple):
    agent: Any
    files: dict[str, dict[str, Array]]  # by name: the arrays of an .npz file


class Report:
    """What an audit found. Print it, display it in a notebook, or save it.

    Reports come from the `audit_*` functions, `fix`, `compare` and `Report.load`. The constructor is private.
    """

    _handover: Handover | None = None

    def __init__(self, stored: Json, source: str | None = None) -> None:
        self._stored, self._source = stored, source
        with reading(source):
            self._result = validated(stored)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Report:
        """Open a `report.json`, or the folder that holds one."""
        file = Path(path) / "report.json" if Path(path).is_dir() else Path(path)
        stored = read_report(file)
        with reading(str(file)):
            migrate(stored)
        return cls(stored, str(file))

    @property
    def verdict(self) -> str:
        return self._result.verdict

    @property
    def summary(self) -> str:
        """The verdict in one plain sentence."""
        return self._result.summary

    @property
    def findings(self) -> list[Finding]:
        return list(self._result.findings)

    @property
    def agent(self) -> Any:
        """The agent that `fix` or `compare` hands back. A stored report has none: `load_agent` opens it."""
        if not self._handover:
            raise AttributeError(
                "Only a fresh report of fix or compare holds an agent. For a stored one, call "
                "wmaudit.load_agent(folder, model=model)."
            )
        return self._handover.agent

    def to_dict(self) -> dict[str, Any]:
        """A copy of the report, as `report.json` holds it."""
        return copy.deepcopy(self._stored)

    def to_json(self) -> str:
        with reading(self._source):
            return json.dumps(self._stored, indent=1, allow_nan=False)

    def scalars(self, prefix: str = "wmaudit/") -> dict[str, float]:
        """Its figures as flat, finite numbers, for TensorBoard or Weights & Biases.

        A key is the figure's path in the report, such as `harm/share` or `budgets/32/executed/lower`.
        """
        with reading(self._source):
            return {prefix + key: value for key, value in exports.scalars_of(self._stored).items()}

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `report.json` and a self-contained `report.html` into the folder, and any agent's files."""
        # Matplotlib is slow to import, so it waits until something is drawn.
        from wmaudit.report import html

        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, arrays in self._handover.files.items() if self._handover else ():
            np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
            write_whole(Path(folder, name), archive.getvalue())
        with reading(self._source):
            write_whole(Path(folder, "report.json"), self.to_json() + "\n")
            write_whole(
                Path(folder, "report.html"), html.render(self._result, self._stored["settings"], Path(folder))
            )

    def figures(self) -> dict[str, Figure]:
        """The page's plots by name, as Matplotlib figures."""
        from wmaudit.report.figures import draw

        with reading(self._source):
            return {chart.name: draw(chart) for chart in layout_of(self._result).charts}

    def save_figures(
        self, folder: str | PathLike[str], format: Literal["svg", "png", "pdf"] = "svg"
    ) -> list[Path]:
        """Write each plot to `folder/NAME.format`, and return the paths."""
        from wmaudit.report.figures import save

        if format not in ("svg", "png", "pdf"):
            raise InputError(f"Figures are saved as 'svg', 'png' or 'pdf', not {format!r}.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = []
        with reading(self._source):
            for chart in layout_of(self._result).charts:
                paths.append(Path(folder, f"{chart.name}.{format}"))
                save(chart, paths[-1])
        return paths

    def tables(self) -> dict[str, Any]:
        """The page's tables by name, as pandas data frames. Limits have columns of their own."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise InputError(
                "Data frames need `pip install 'wmaudit[tables]'`. save_tables works without it."
            ) from None
        with reading(self._source):
            shown = exports.tables_of(layout_of(self._result))
            return {name: pandas.DataFrame(exports.as_columns(table)) for name, table in shown.items()}

    def save_tables(self, folder: str | PathLike[str], format: Literal["csv", "latex"] = "csv") -> list[Path]:
        """Write each table to `folder/NAME.csv` or `folder/NAME.tex`, and return the paths."""
        if format not in exports.SUFFIXES:
            raise InputError(f"Tables are saved as 'csv' or 'latex', not {format!r}.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = []
        with reading(self._source):
            for name, table in exports.tables_of(layout_of(self._result)).items():
                paths.append(Path(folder, f"{name}.{exports.SUFFIXES[format]}"))
                # Without the mark, Excel reads UTF-8 as a legacy encoding.
                mark = "\ufeff" if format == "csv" else ""
                write_whole(paths[-1], mark + exports.as_text(table, format))
        return paths

    def __rich__(self) -> RenderableType:
        with reading(self._source):
            return terminal.render(self._result)

    def __str__(self) -> str:
        """It holds only characters that standard output can take, so that `print` cannot fail."""
        text = io.StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(self, crop=False)
        lines = "\n".join(line.rstrip() for line in text.getvalue().splitlines())
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return lines.encode(encoding, SPELLED).decode(encoding)

    def __repr__(self) -> str:
        return f"<wmaudit.Report {self._result.audit}: {self.verdict}>"

    def _repr_html_(self) -> str:
        from wmaudit.report import html

        with reading(self._source):
            return html.render_for_notebook(self._result, self._stored["settings"])


def folder_for(report: Report, out: Path) -> Path:
    """The checks alone never take the place of an audit."""
    if not _is_of_checks(report):
        return out
    try:
        is_free = not (out / "report.json").exists() or _is_of_checks(Report.load(out))
    except InputError:
        is_free = False
    return out if is_free else out / "check-only"


def _is_of_checks(report: Report) -> bool:
    return isinstance(report._result, ExperimentResult) and report._result.settings.check_only
