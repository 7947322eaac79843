"""Exported tables and figures lose nothing, and survive any name."""

import csv
import io
import re
import shutil
import subprocess
import warnings
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from compare.ramps import reaching, world
from pylatexenc.latex2text import LatexNodes2Text

import wmaudit
from wmaudit.core.text import number, with_limits
from wmaudit.report import exports
from wmaudit.report.latex import as_latex
from wmaudit.report.layout import Table
from wmaudit.report.views import layout_of

STORED = Path(__file__).parents[1] / "stored"
REPORTS = sorted(
    file for file in STORED.rglob("*.json") if "run" not in file.relative_to(STORED).parent.parts
)
SIDES = {"model": "sim", "reference": "real"}
FIGURE = re.compile(r"(n/a$|[-≥×] ?\d|\d)")
ODD_NAMES = [
    "\x1b[1m\x00x",
    r"$\frac{$ 5%",
    "a\uffffb\tc",
    "_策略 жук 🙂",
    r"[a]_b & #1 ~^ \input{x}",
    "*--<é>",
]

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def compile_all(tables, folder, size):
    """Without graphicx nothing can be scaled, so a table that fits does so in the text's own size."""
    assert not re.search(r"\\(small|footnotesize|scriptsize|tiny|fontsize)\b", "".join(tables))
    body = "\n\\clearpage\n".join(tables)
    start = rf"\documentclass[{size}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (folder / "all.tex").write_text(f"{start}\n{body}\n\\end{{document}}\n", encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "all.tex"],
        cwd=folder,
        capture_output=True,
    )
    log = (folder / "all.log").read_text(encoding="latin-1")
    assert run.returncode == 0, log[-1500:]
    assert re.findall(r"(?:Overfull|Missing character).*\n.*", log) == []


@needs_tex
@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_every_table_of_every_kind_of_report_fits_a_page(size, tmp_path):
    reports = map(wmaudit.Report.load, REPORTS)
    tables = [path.read_text("utf-8") for report in reports for path in report.save_tables(tmp_path, "latex")]
    assert len(tables) > 3 * len(REPORTS) > 60
    compile_all(tables, tmp_path, size)


def random_table(rng):
    signs = [*map(chr, range(0x20, 0x180)), *"αβδΩπ≥×…−策ж🙂", *"eWM  /_-" * 30]

    def text(most):
        return "".join(rng.choice(signs, int(most ** rng.random())))

    def figure():
        mean, lower, upper = rng.normal(size=3) * 10.0 ** rng.integers(-9, 12)
        return with_limits({"mean": mean, "lower": lower, "upper": upper})

    kinds = [figure, lambda: number(rng.normal()), lambda: text(30), lambda: text(30), lambda: text(2000)]
    columns = [kinds[kind] for kind in rng.integers(5, size=rng.integers(1, 12))]
    rows = [[cell() for cell in columns] for _ in range(int(60 ** rng.random()))]
    return Table([text(40) for _ in columns], rows, text(99), prose=bool(rng.integers(2)))


@needs_tex
def test_any_table_fits_a_page(tmp_path):
    tables = [random_table(np.random.default_rng(seed)) for seed in range(16)]
    tables.append(Table(["name"], [[name] for name in ODD_NAMES]))
    compile_all(list(map(as_latex, tables)), tmp_path, "12pt")


def test_a_table_that_is_split_keeps_every_cell():
    rows = [[f"row{row}", *(f"cell{row}x{column}" for column in range(14))] for row in range(70)]
    latex = as_latex(Table([f"head{column}" for column in range(15)], rows))
    parts = latex.split(r"\medskip")
    assert len(parts) > 6
    assert all("head0 &" in part for part in parts)
    for name, *cells in rows:
        lines = re.findall(rf"(?m)^{name} & (.*) \\\\$", latex)
        assert " & ".join(lines).split(" & ") == cells


def test_exports_keep_numbers_whole_and_text_as_text(tmp_path):
    names = ["=SUM(A1)", r"[a]_b & 5% \input{x}", "007"]
    table = {"name": names, "sim": [0.9, 0.6, 0.3], "real": [1 / 30, 2 / 3, 0.5]}
    report = wmaudit.audit_scores(table, **SIDES, model_trials=500, reference_trials=30)
    frame = report.tables()["what-each-really-earns"]
    assert (frame["Candidate"].tolist(), frame["Real value"].tolist()) == (names, table["real"])
    assert frame["Real value upper"].tolist() == [
        estimate["real"]["upper"] for estimate in report.to_dict()["groups"][0]["estimates"]
    ]

    report.save_tables(tmp_path), report.save_tables(tmp_path, "latex")
    rows = list(csv.DictReader((tmp_path / "what-each-really-earns.csv").read_text("utf-8-sig").splitlines()))
    assert [row["Candidate"] for row in rows] == ["'=SUM(A1)", *names[1:]]
    assert float(rows[0]["Real value"]) == 1 / 30
    latex = (tmp_path / "what-each-really-earns.tex").read_text(encoding="utf-8")
    assert r"\input" not in latex
    assert "[a]_b & 5%" in LatexNodes2Text().latex_to_text(latex)


@pytest.mark.parametrize("audit", ["scores", pytest.param("planner", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("without_conventions")
def test_no_name_breaks_a_figure(audit, tmp_path):
    if audit == "scores":
        scores = {"model": [0.9, 0.8, 0.7, 0.3, 0.2, 0.1], "reference": [0.1, 0.9, 0.3, 0.5, 0.2, 0.6]}
        report = wmaudit.audit_scores(**scores, name=ODD_NAMES, reference_trials=10)
    else:
        sides = {"model": reaching(0.5), "reference": world(reaching())}
        names = [" ".join(ODD_NAMES * 3)]
        report = wmaudit.audit_planner(**sides, horizon=2, budgets=[8], cases=3, feature_names=names)
    texts = ["".join(ET.parse(path).getroot().itertext()) for path in report.save_figures(tmp_path)]
    assert any(r"\x1b[1m" in text and r"$\frac{$" in text for text in texts)
    assert all(path.read_bytes().startswith(b"%PDF") for path in report.save_figures(tmp_path, "pdf"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # few machines have a font for every name
        report.figures()["estimates" if audit == "scores" else "worst-state-1"].savefig(io.BytesIO())


@pytest.mark.parametrize(
    "file",
    REPORTS,
    ids=lambda file: "-".join(file.relative_to(STORED).parts),
)
def test_no_exported_cell_is_a_rounded_figure_and_no_column_is_empty(file):
    report = wmaudit.Report.load(file)
    names = set(re.findall(r'"([^"]*)"', report.to_json()))  # a user's may look like figures
    for name, frame in report.tables().items():
        figures = [cell for cell in frame.to_numpy().ravel() if isinstance(cell, str) and FIGURE.match(cell)]
        assert set(figures) <= names, name
    for table in exports.tables_of(layout_of(report._result)).values():
        assert all(set(column) - {"n/a", ""} for column in zip(*table.rows, strict=True))


def rates(candidates):
    model, real = np.random.default_rng(0).integers(1, 30, (2, candidates)) / 30
    return wmaudit.audit_scores(model=model, reference=real, reference_trials=30), real


def test_a_figure_draws_every_candidate_or_says_how_many():
    report, real = rates(42)
    axes = report.figures()["estimates"].axes[0]
    assert len(axes.get_yticklabels()) == 42
    assert sorted(axes.containers[1].lines[0].get_xdata()) == pytest.approx(sorted(real))
    assert axes.get_title("right") == ""
    axes = rates(75)[0].figures()["estimates"].axes[0]
    assert f"{len(axes.get_yticklabels())} of 75" in axes.get_title("right")


def test_a_page_cuts_a_long_table_and_says_so_and_an_export_does_not(tmp_path, no_plots):
    report, real = rates(620)
    assert sorted(report.tables()["what-each-really-earns"]["Real value"]) == pytest.approx(sorted(real))
    report.save(tmp_path)
    assert "the first 200 of 620 rows" in (tmp_path / "report.html").read_text(encoding="utf-8")
