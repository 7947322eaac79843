"""The flags that every audit command shares, and what they do."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache, wraps
from inspect import signature
from pathlib import Path
from typing import Any, Literal

import typer

import wmaudit
from wmaudit.cli import flags
from wmaudit.cli.flags import CONFIG, Command, Flag
from wmaudit.core.errors import InputError
from wmaudit.core.text import printable

FigureFormat = Literal["svg", "png", "pdf"]
TableFormat = Literal["csv", "latex"]

FLAGS = {
    "json": Flag(bool, "Print the report alone, as JSON."),
    "out": Flag(Path, "Write report.json and report.html here.", "DIR"),
    "figures": Flag(FigureFormat, "With --out, also write each plot as a file."),
    "tables": Flag(TableFormat, "With --out, also write each table as a file."),
    "fail_on": Flag(str, "Exit with status 1 on these verdicts.", "VERDICT,...", ""),
    "no_worse_than": Flag(Path, "Exit with status 1 if it may be worse than this report.", "REPORT"),
    "max_harm": Flag(str, "Exit with status 1 unless less than this is shown to be lost.", "SHARE"),
}
_SOURCES = ("model", "agent", "reference", "planner", "outcome")


@dataclass(frozen=True)
class Output:
    json: bool = False
    out: Path | None = None
    figures: FigureFormat | None = None
    tables: TableFormat | None = None
    fail_on: str = ""
    no_worse_than: Path | None = None
    max_harm: str | None = None

    def audit(self, name: str, given: dict[str, Any], arguments: Callable[[], dict[str, Any]]) -> None:
        """Run an audit. `given` holds the flags as typed. `arguments` waits, as it runs the user's code."""
        from wmaudit.report.commands import SOURCES, Sources

        audit = getattr(wmaudit, name if name in ("compare", "fix") else f"audit_{name}")
        stores = {} if name in ("scores", "mdp", "logs") else {"out": self.out, "progress": True}
        keywords = cache(arguments)
        before = SOURCES.set(Sources(**named) if (named := _sources(name, given)) else None)
        try:
            self.deliver(
                name,
                lambda **further: audit(**keywords() | further, **stores),
                saves=bool(stores),
                replaces=not given.get("check_only"),
                may_go_on=not (given.get("cases") or given.get("max_real_steps")),
            )
        finally:
            SOURCES.reset(before)

    def deliver(
        self,
        audit: str,
        run: Callable[..., "wmaudit.Report"],
        *,
        saves: bool = False,
        replaces: bool = False,
        may_go_on: bool = False,
    ) -> None:
        """Check the flags, run, print, save, and apply the gates.

        `saves`: `run` writes the report to `out` itself. `replaces`: the report that is there now must not
        outlive a run that dies. `may_go_on`: `run(cases=...)` may be called, if a gate needs more.
        """
        from rich.console import Console

        from wmaudit.gate.rules import Gate
        from wmaudit.report.report import folder_for
        from wmaudit.runs.store import withdrawing

        gate = Gate.checked(audit, self.fail_on, self.no_worse_than, self.max_harm)
        if (self.figures or self.tables) and self.out is None:
            raise InputError(
                f"--{'figures' if self.figures else 'tables'} needs --out, the folder to write them to."
            )
        if self.out is not None:
            _check_writable(self.out)

        with withdrawing(self.out if replaces else None):
            # Whatever the user's code prints must not end up inside the JSON.
            with redirect_stdout(sys.stderr):
                report = run()
                if may_go_on and (cases := gate.cases_needed(report)):
                    print(f"Going on to the {cases:,} cases of the earlier report.")
                    report = run(cases=cases)
            folder = self.out and folder_for(report, self.out)
            try:
                if folder and not saves:
                    report.save(folder)
                if folder and self.figures:
                    report.save_figures(folder, self.figures)
                if folder and self.tables:
                    report.save_tables(folder, self.tables)
            finally:  # neither a full disk nor a closed output may cost the other copy
                if self.json:
                    print(report.to_json(), flush=True)
                else:
                    Console().print(report, crop=False)
        if folder:
            print(printable(f"\nThe full report is {folder / 'report.html'}"), file=sys.stderr)
        if objections := gate.objections(report):
            print(
                printable("\n".join(f"Failing, because {reason}" for reason in objections)), file=sys.stderr
            )
            raise typer.Exit(1)
        if self.no_worse_than:
            print(printable(f"It is no worse than {self.no_worse_than}"), file=sys.stderr)


def _sources(audit: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that `replay` or `verify` needs."""
    is_rerun = audit in ("agent", "planner", "mdp") and not given.get("sequential")
    return {flag: given[flag] for flag in _SOURCES if is_rerun and isinstance(given.get(flag), str | list)}


def with_output_flags(command: Command) -> Command:
    """Show Typer the flags of `Output`, and `--config`, in place of the parameter `output`."""

    @wraps(command)
    def with_output(config: Path | None, **given: Any) -> None:
        command(output=Output(**{name: given.pop(name) for name in FLAGS}), **given)

    own = [
        part.replace(kind=part.KEYWORD_ONLY)
        for name, part in signature(command).parameters.items()
        if name != "output"
    ]
    return flags.taking(with_output, [*own, *(flag.parameter(name) for name, flag in FLAGS.items()), CONFIG])


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"--out: cannot write to the folder {folder}: {error.strerror}.") from None
