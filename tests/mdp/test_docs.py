import re
from pathlib import Path

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"


def test_the_theory_page_names_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (DOCS / "proofs.md").read_text(encoding="utf-8")))
    sources = "".join(path.read_text(encoding="utf-8") for path in HERE.glob("test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", sources))
