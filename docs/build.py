"""MkDocs hooks: every command's help, and a page for each script that the manual links to."""

import re
import subprocess
import sys
from pathlib import Path

from mkdocs.structure.files import File
from typer.main import get_command

from wmaudit.cli.app import app

ROOT = Path(__file__).parents[1]
SCRIPT = r"\]\(\.\./([\w/]+)\.py\)"


def on_files(files, config):
    linked = {
        name for page in files.documentation_pages() for name in re.findall(SCRIPT, page.content_string)
    }
    for name in sorted(linked):
        code = (ROOT / f"{name}.py").read_text(encoding="utf-8")
        files.append(File.generated(config, f"{name}.md", content=f"# {name}.py\n\n````python\n{code}````\n"))


def on_page_markdown(markdown, **_):
    if "<!-- commands -->" in markdown:
        markdown = markdown.replace("<!-- commands -->", "".join(map(_help, get_command(app).commands)))
    return re.sub(SCRIPT, r"](\1.md)", markdown)


def _help(name):
    shown = subprocess.check_output([sys.executable, "-m", "wmaudit", name, "--help"], text=True)
    return f"## wmaudit {name}\n\n```text\n{shown}```\n\n"
