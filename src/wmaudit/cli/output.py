"""The flags that every audit command shares, and what they do."""

import inspect
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli import flags
from wmaudit.cli.config import ConfigFlag
from wmaudit.core.errors import InputError
from wmaudit.core.text import printable


class FigureFormat(StrEnum):
    svg = "svg"
    png = "png"
    pdf = "pdf"


class TableFormat(StrEnum):
    csv = "csv"
    latex = "latex"


JsonFlag = Annotated[bool, typer.Option("--json", help="Print the report alone, as JSON.")]
OutFlag = Annotated[Path | None, typer.Option(metavar="DIR", help="Write report.json and report.html here.")]
FiguresFlag = Annotated[FigureFormat | None, typer.Option(help="With --out, also write each plot as a file.")]

TablesFlag = Annotated[TableFormat | None, typer.Option(help="With --out, also write each table as a file.")]

_SOURCES = ("model", "agent", "reference", "planner", "outcome")


@dataclass(frozen=True)
class Output:
    json: JsonFlag = False
    out: OutFlag = None
    figures: FiguresFlag = None
    tables: TablesFlag = None
    fail_on: Annotated[
        str, typer.Option(metavar="VERDICT,...", help="Exit with status 1 on these verdicts.")
    ] = ""
    no_worse_than: Annotated[
        Path | None,
        typer.Option(metavar="REPORT", help="Exit with status 1 if shown to be worse than this report."),
    ] = None
    max_harm: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Exit with status 1 unless less than this is shown to be lost."),
    ] = None
    config: ConfigFlag = None

    def audit(
        self,
        name: str,
        given: dict[str, Any],
        loaded: Callable[[], dict[str, Any]],
        named: dict[str, Any] | None = None,
    ) -> None:
        """`given` is the command's `locals()`, and `loaded` gives the arguments that replace some of them.

        `named` holds further flags that say what is audited.
        """
        from wmaudit.report.commands import SOURCES

        audit = getattr(wmaudit, "compare" if name == "compare" else f"audit_{name}")
        given = {key: value for key, value in given.items() if key != "output"}
        before = SOURCES.set(_sources(name, given | given.get("shared", {}) | (named or {})))
        try:
            if "shared" not in given:
                return self.deliver(name, lambda: audit(**given | loaded()))
            options = {"out": self.out, "progress": True}
            return self.deliver(name, lambda: audit(**flags.keywords(given) | loaded() | options), saves=True)
        finally:
            SOURCES.reset(before)

    def deliver(self, audit: str, run: Callable[[], "wmaudit.Report"], *, saves: bool = False) -> None:
        """The flags are checked before the long work. `saves`: `run` writes the report to `out` itself."""
        from rich.console import Console

        from wmaudit.gate.rules import Gate
        from wmaudit.report.report import folder_for

        gate = Gate.checked(audit, self.fail_on, self.no_worse_than, flags.share_of(self.max_harm))
        if (self.figures or self.tables) and self.out is None:
            raise InputError(
                f"--{'figures' if self.figures else 'tables'} needs --out, the folder to write them to."
            )
        if self.out is not None:
            _check_writable(self.out)

        # Whatever the user's code prints must not end up inside the JSON.
        with redirect_stdout(sys.stderr):
            report = run()

        folder = self.out and folder_for(report, self.out)
        try:
            if folder and not saves:
                report.save(folder)
            if folder and self.figures:
                report.save_figures(folder, self.figures.value)
            if folder and self.tables:
                report.save_tables(folder, self.tables.value)
        finally:  # neither a full disk nor a closed output may cost the other copy
            if self.json:
                print(report.to_json(), flush=True)
            else:
                Console().print(report, crop=False)
        if folder:
            print(printable(f"\nThe full report is {folder / 'report.html'}"), file=sys.stderr)
        if objections := gate.objections(report):
            print(printable("\n".join(f"Failing, because {each}" for each in objections)), file=sys.stderr)
            raise typer.Exit(1)
        if self.no_worse_than:
            print(printable(f"It is not shown to be worse than {self.no_worse_than}"), file=sys.stderr)


def _sources(audit: str, given: dict[str, Any]) -> dict[str, str]:
    """The flags that `replay` or `verify` needs."""
    if isinstance(planners := given.get("planner"), list):
        given = given | {"planner": planners[0] if len(planners) == 1 else None}
    is_rerun = audit in ("agent", "planner", "mdp") and not given.get("sequential")
    return {flag: given[flag] for flag in _SOURCES if is_rerun and isinstance(given.get(flag), str)}


def with_output_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees a flag for each field of `Output`, in place of the command's parameter `output`.

    For `**shared`, it sees those of `flags.shared`.
    """
    own = dict(inspect.signature(command).parameters)
    outputs = inspect.signature(Output).parameters
    del own["output"]
    if own.pop("shared", None):
        own |= inspect.signature(flags.shared).parameters

    @wraps(command)
    def with_flags(**given: Any) -> None:
        command(output=Output(**{name: given.pop(name) for name in outputs if name in given}), **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own.values(), *outputs.values())]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"--out: cannot write to the folder {folder}: {error.strerror}.") from None
