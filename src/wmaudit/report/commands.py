"""The commands that a page shows. Each runs as it stands, from the folder that the audit was run in."""

import json
import re
import shlex
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from pydantic import TypeAdapter

from wmaudit.core.stored import write_whole
from wmaudit.results.schema import ExperimentResult, Result

# How a command line named the model and the reference. It is no part of what the audit found.
SOURCES: ContextVar[dict[str, str] | None] = ContextVar("sources", default=None)
_FLAGS = TypeAdapter(dict[str, str])


def remembered(folder: Path) -> dict[str, str]:
    """They are kept with any stored run, for when the page is drawn again."""
    file, sources = folder / "run" / "sources.json", SOURCES.get()
    if sources and file.parent.is_dir():
        write_whole(file, json.dumps(sources))
    with suppress(OSError, ValueError):
        return sources or _FLAGS.validate_json(file.read_bytes())
    return {}


def commands_for(report: Result, folder: Path | None) -> list[tuple[str, str]]:
    """Each with what it does."""
    if folder is None:
        return []
    folder = folder.absolute()
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    place, sources = re.sub("^-", "./-", str(folder)), remembered(folder)
    sides = [word for flag, value in sources.items() for word in (f"--{flag}", value)]
    export = ["report", place, "--tables", "csv", "--figures", "pdf"]
    found = {"Write every table as CSV, and every figure as PDF": export}
    if sources and isinstance(report, ExperimentResult) and report.worst:
        replay, worst = ["replay", place, *sides], f"{place}/worst"
        found["Run the worst cases again, and save them as training data"] = [
            *replay,
            "--export",
            f"{worst}.npz",
        ]
        if report.films:
            found["Make a video of them"] = [*replay, "--video", f"{worst}.gif"]
    if sources and report.audit == "mdp":
        found["Check the proof again, apart from the search"] = ["verify", place, *sides]
    return [(what, shlex.join(["wmaudit", *words])) for what, words in found.items()]


def as_prose(text: str) -> str:
    """A part of a command would not run, so it is spoken of and not shown."""

    def spoken(found: re.Match[str]) -> str:
        begins = not text[: found.start()].strip() or text[: found.start()].endswith(". ")
        return f"{'The' if begins else 'the'} {found[1]} command" + (
            f" with `{found[2]}`" if found[2] else ""
        )

    return re.sub(r"`wmaudit (\w+) ?([^`]*)`", spoken, text)
