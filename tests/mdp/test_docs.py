import re
from pathlib import Path

from wmaudit import mdp

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"


def test_the_theory_page_names_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (DOCS / "theory.md").read_text(encoding="utf-8")))
    sources = "".join(path.read_text(encoding="utf-8") for path in HERE.glob("test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", sources))


def test_every_public_name_is_documented():
    pages = "".join(
        (DOCS / page).read_text(encoding="utf-8") for page in ("theory.md", "mdp.md", "mdp-inputs.md")
    )
    assert [name for name in mdp.__all__ if name not in pages] == []
