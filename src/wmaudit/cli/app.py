"""The `wmaudit` command: its subcommands, and errors as one message with exit status 2."""

import io
import sys
from typing import Annotated

import typer

import wmaudit
from wmaudit.cli.agent import agent
from wmaudit.cli.compare import compare
from wmaudit.cli.demo import demo
from wmaudit.cli.horizon import horizon
from wmaudit.cli.logs import logs
from wmaudit.cli.mdp import mdp
from wmaudit.cli.planner import planner
from wmaudit.cli.policies import policies
from wmaudit.cli.replay import replay
from wmaudit.cli.report import report
from wmaudit.cli.scores import scores
from wmaudit.cli.verify import verify
from wmaudit.core.errors import InputError, UserCodeError, users_traceback
from wmaudit.core.text import printable

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(demo)
app.command()(agent)
app.command()(planner)
app.command()(replay)
app.command()(policies)
app.command()(compare)
app.command()(mdp)
app.command()(scores)
app.command()(logs)
app.command()(horizon)
app.command()(verify)
app.command()(report)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wmaudit {wmaudit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out whether planning against a model picks things that are worse in reality."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console that lacks "≥" must not lose the report
    try:
        app(arguments, prog_name="wmaudit")
    except (InputError, OSError) as error:
        if isinstance(error, UserCodeError) and error.__cause__:
            print(printable(users_traceback(error)), file=sys.stderr)
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"Error: this needs more memory than the machine has. {error}", file=sys.stderr)
        sys.exit(2)
