"""Makes the manual's pictures, and the tutorial's notebook.

    python docs/pictures/draw.py [REPORT]

REPORT is that of checkpoint 280 from examples/lunar_lander.py, for the README's picture.
"""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

import jupytext
from playwright.sync_api import sync_playwright

import wmaudit

HERE = Path(__file__).parent.resolve()
TUTORIAL = HERE.parent / "tutorial.md"


def shoot(report, parts, name):
    """Those parts of the report's page, alone."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report.save(folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 100})
        page.goto(Path(folder, "report.html").as_uri())
        page.evaluate(
            "parts => document.querySelector('main').replaceChildren(...document.querySelectorAll(parts))",
            parts,
        )
        page.add_style_tag(content="main { padding: 10px } header + figure { margin-top: 12px }")
        page.screenshot(path=HERE / name, full_page=True)


if __name__ == "__main__":
    notebook = jupytext.read(TUTORIAL)
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for number, cell in enumerate(notebook.cells):
        cell.id = str(number)
    jupytext.write(notebook, TUTORIAL.with_suffix(".ipynb"))
    names = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", TUTORIAL.read_text(encoding="utf-8"))), names)
    shoot(names["report"], "header", "tutorial-answer.png")
    shoot(names["report"], "#film-1", "tutorial-film.png")
    for path in sys.argv[1:]:
        shoot(wmaudit.Report.load(path), "header, #film-1", "lunar-lander.png")
