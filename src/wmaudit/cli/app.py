"""The `wmaudit` command: its subcommands, and what each error does to its exit status."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, TextIO

import typer

import wmaudit
from wmaudit.cli.experiments import agent, compare, fix, planner, policies
from wmaudit.cli.finite import horizon, logs, mdp, verify
from wmaudit.cli.flags import SEED, argument, with_flags
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.cli.scores import scores
from wmaudit.cli.stored import replay, report
from wmaudit.core.errors import BAD_INPUT, InputError, UserCodeError, no_exits, users_traceback
from wmaudit.core.text import SPELLED, listing, printable
from wmaudit.demos import DEMOS, Demo

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
_OUR_FAULT, _INTERRUPTED = 3, 130


@with_output_flags
@with_flags(name=argument(str, f"One of: {', '.join(DEMOS)}.", default="pendulum"), seed=SEED)
def demo(output: Output, name: str, seed: int) -> None:
    """Run a worked example, computed from scratch."""
    if name not in DEMOS:
        raise InputError(f"There is no demo {name!r}. The demos are {listing(list(DEMOS))}.")
    if (first := DEMOS[name].first) and not output.json:
        _show(Output(out=output.out and output.out / "audit"), first, seed)
        print()
    _show(output, DEMOS[name], seed)


def _show(output: Output, chosen: Demo, seed: int) -> None:
    run = getattr(import_module(f"wmaudit.demos.{chosen.module}"), chosen.function)
    output.deliver(chosen.audit, lambda: run(seed=seed))


def _with_status(command: Callable[..., None]) -> Callable[..., None]:
    """Give each error its own exit status, since Click and Python would use 1, which means a gate."""

    @wraps(command)
    def guarded(**given: Any) -> None:
        try:
            with no_exits():
                try:
                    command(**given)
                finally:
                    sys.stdout.flush()
        except typer.Exit:
            raise
        except BaseException as error:
            raise typer.Exit(_explained(error)) from None

    return guarded


def _explained(error: BaseException) -> int:
    """Say what went wrong, and return the exit status."""
    message, status = f"Error: {error}", BAD_INPUT
    if isinstance(error, KeyboardInterrupt):
        message, status = "Interrupted.", _INTERRUPTED
    elif isinstance(error, MemoryError):
        message = f"Error: this needs more memory than the machine has. {error}"
    elif isinstance(error, UserCodeError) and error.__cause__:
        message = f"{users_traceback(error)}\n{message}"
    elif not isinstance(error, InputError | OSError):
        trace = "".join(traceback.format_exception(error))
        message, status = f"{trace}\nError: wmaudit did not expect this, and has no verdict.", _OUR_FAULT
    with suppress(OSError):
        print(printable(message), file=sys.stderr)
    return status


_COMMANDS: dict[Callable[..., None], str] = {
    demo: "Run a worked example.",
    agent: "Measure what an agent loses over whole episodes.",
    fix: "Correct a model, and hand back a better agent.",
    planner: "See whether more search picks worse plans.",
    policies: "See whether a model ranks policies wrongly.",
    compare: "Find the best model, agent or remedy.",
    scores: "Audit a table of model and real scores.",
    logs: "Audit from logged steps, with no simulator.",
    mdp: "Find the policies that two MDPs rank oppositely.",
    horizon: "Work out how far ahead it is safe to plan.",
    report: "Show or export a stored report.",
    replay: "Run an audit's worst cases again, or film them.",
    verify: "Recheck the proof in an MDP report.",
}
for _command, _purpose in _COMMANDS.items():
    app.command(short_help=_purpose)(_with_status(_command))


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
    """Find out whether planning against a model picks things that are worse in reality.

    \b
    If you have...                                  run
      nothing yet                                   wmaudit demo fix
      a model or an agent, and a simulator          wmaudit agent
      the same, and want a better agent             wmaudit fix
      the same, but care about single plans         wmaudit planner
      policies that were trained in a model         wmaudit policies
      several models or agents, or remedies to try  wmaudit compare
      a table of model and real scores, or a robot  wmaudit scores
      logged steps, and no simulator                wmaudit logs
      two finite MDPs                               wmaudit mdp

    Add --help to any of them for its flags.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command. With `arguments` it is inside another program, whose descriptors it leaves alone."""
    with own_output() if arguments is None else nullcontext():
        try:
            app(arguments, prog_name="wmaudit")
        except Exception as error:  # while the flags were read
            sys.exit(_explained(error))


class _Forgiving:
    """Rich and Click both exit with 1 on a broken pipe, and that is the status of a tripped gate."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._until_unread():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._until_unread():
            self._stream.flush()

    @contextmanager
    def _until_unread(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            _discard(self._stream.fileno())


@contextmanager
def own_output() -> Iterator[None]:
    """Keep standard output for the report, for good: C libraries flush their buffers as the process ends."""
    for descriptor in (1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # closed, so the next file to be opened would take its place
            _discard(descriptor)
    encoding = getattr(sys.stdout, "encoding", None)
    ours = os.fdopen(os.dup(1), "w", encoding=encoding, errors=SPELLED)
    os.dup2(2, 1)
    errors: Any = _Forgiving(sys.stderr or os.fdopen(2, "w", closefd=False))
    output: Any = _Forgiving(ours)
    try:
        with redirect_stdout(output), redirect_stderr(errors):
            yield
    finally:
        with suppress(OSError):  # what could not be written has been reported
            ours.close()


def _discard(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    if nowhere != descriptor:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
