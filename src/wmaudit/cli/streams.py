"""Standard output carries the report alone, and a reader that has gone costs no report."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from wmaudit.core.text import SPELLED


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
    """For the whole process. Descriptor 1 is not given back: C libraries flush their buffers as it ends."""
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
