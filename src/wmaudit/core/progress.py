"""How far a run has got: the progress bar, and a worker's status, which a file keeps past a crash."""

import mmap
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SIZE = 256
_STEP = struct.Struct("q")  # the step plus 1, or 0 outside the user's code
_TALLY, _TEXT = 8, 16  # where the real steps and the text begin

_own: mmap.mmap | bytearray = bytearray(_SIZE)


def progress_bar(show: bool | None) -> Progress:
    """Makes the bar. With `show=None`, it appears only in a terminal or a notebook."""
    console = Console(stderr=True)
    if show is None:
        show = console.is_terminal or console.is_jupyter
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not show,
        redirect_stdout=False,
    )


def note_actor(who: str) -> None:
    _own[_TEXT:] = who.encode(errors="replace")[: _SIZE - _TEXT].ljust(_SIZE - _TEXT)


def note_step(step: int) -> None:
    """Notes the step that the user's code is at, or -1 once it has returned."""
    _STEP.pack_into(_own, 0, step + 1)


def note_real_steps(real_steps: int) -> None:
    _STEP.pack_into(_own, _TALLY, real_steps)


def share_status(path: str) -> None:
    global _own
    with suppress(OSError), Path(path).open("r+b") as file:
        _own = mmap.mmap(file.fileno(), _SIZE)
        Path(path).unlink()  # so that nothing is left if both sides are killed


class WorkerStatus:
    """The side that starts the worker, and sends it `path`."""

    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile(delete=False) as file:
            file.truncate(_SIZE)
            self.path, self._seen = file.name, mmap.mmap(file.fileno(), _SIZE)

    def __str__(self) -> str:
        (step,), who = _STEP.unpack_from(self._seen), self._seen[_TEXT:].decode(errors="ignore")
        return f" {who.strip()} had not returned from step {step - 1:,}." if step else ""

    @property
    def real_steps(self) -> int:
        return int(_STEP.unpack_from(self._seen, _TALLY)[0])

    def close(self) -> None:
        with suppress(OSError):
            Path(self.path).unlink()
