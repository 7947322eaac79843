"""The commands that a page shows. Each runs as it stands, and holds no absolute path."""

import os
import re
import shlex
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from wmaudit.core.stored import write_whole
from wmaudit.results.schema import ExperimentResult, PlannerResult, Result


class Sources(BaseModel):
    """How a command line named the model and the reference, which is no part of what the audit found."""

    model: str | None = None
    agent: str | None = None
    reference: str | None = None
    planner: str | list[str] | None = None
    outcome: str | None = None
    folder: str | None = None  # that the audit was run in. A file holds the path from the report's folder
    subject: str | None = None  # of the report, so that no other report in that folder takes these

    def flags(self, report: Result) -> list[str]:
        """Returns them as words of a command. Of several planners, it takes the one that decided."""
        given = self.model_dump(exclude={"folder", "subject"})
        if self.planner and isinstance(self.planner, list) and isinstance(report, PlannerResult):
            names = [planner.name for planner in report.planners] or [report.settings.planner]
            given["planner"] = self.planner[names.index(report.settings.planner)]
        return [
            word for flag, value in given.items() if isinstance(value, str) for word in (f"--{flag}", value)
        ]


class Commands(NamedTuple):
    where: str  # they run from
    lines: dict[str, str]  # by what each does


SOURCES: ContextVar[Sources | None] = ContextVar("sources", default=None)


def sources_in(folder: Path) -> Sources | None:
    """Reads the sources that were kept beside a report."""
    with suppress(OSError, ValueError):
        kept = Sources.model_validate_json(_file_in(folder).read_bytes())
        return kept.model_copy(update={"folder": kept.folder and str((folder / kept.folder).resolve())})
    return None


def commands_for(report: Result, folder: Path) -> Commands:
    """Returns the commands for a page in the folder, and keeps their sources there for the next drawing."""
    sources = _kept(report, folder)
    origin = Path(sources.folder or ".") if sources else Path()
    place = _path_from(origin, folder.resolve())
    export = ["report", place, "--tables", "csv", "--figures", "pdf"]
    found = {"Write every table as CSV, and every figure as PDF": export}
    sides = [
        _path_from(origin, Path(word)) if Path(word).is_absolute() else word
        for word in (sources.flags(report) if sources else ())
    ]
    if sides and isinstance(report, ExperimentResult) and report.worst:
        replay, worst = ["replay", place, *sides], f"{place}/worst"
        found["Run the worst cases again, and save them as training data"] = [
            *replay,
            *("--export", f"{worst}.npz"),
        ]
        if report.films:
            found["Make a video of them"] = [*replay, "--video", f"{worst}.gif"]
    if sides and report.audit == "mdp":
        found["Check the proof again, apart from the search"] = ["verify", place, *sides]
    where = "the folder in which " + ("you ran the audit" if sources else "you were when this page was drawn")
    return Commands(where, {what: shlex.join(["wmaudit", *words]) for what, words in found.items()})


def _kept(report: Result, folder: Path) -> Sources | None:
    subject = " ".join(
        map(str, [report.audit, *report.settings.model_dump(include={"model", "reference"}).values()])
    )
    sources = SOURCES.get() or sources_in(folder)
    if sources is None or sources.subject not in (None, subject):
        return None
    way_back = _path_from(folder, Path(sources.folder or ".").resolve())
    kept = sources.model_copy(update={"folder": way_back, "subject": subject})
    write_whole(_file_in(folder), kept.model_dump_json(exclude_none=True))
    return sources


def _file_in(folder: Path) -> Path:
    """A stored run keeps the file with its own, so that they are set aside together."""
    return (folder / "run" if (folder / "run").is_dir() else folder) / "sources.json"


def _path_from(origin: Path, path: Path) -> str:
    with suppress(ValueError):  # on Windows, no path leads to another drive
        path = Path(os.path.relpath(path, origin.resolve()))
    return re.sub("^-", "./-", str(path))


def as_prose(text: str) -> str:
    """Speaks of each partial command, which would not run if it were shown as code."""

    def spoken(found: re.Match[str]) -> str:
        begins = not text[: found.start()].strip() or text[: found.start()].endswith(". ")
        return f"{'The' if begins else 'the'} {found[1]} command" + (
            f" with `{found[2]}`" if found[2] else ""
        )

    return re.sub(r"`wmaudit (\w+) ?([^`]*)`", spoken, text)
