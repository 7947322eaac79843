"""Where a worker is in the user's code. It is kept in a file, so that it outlasts a hang or a crash."""

import mmap
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

_SIZE = 256
_STEP = struct.Struct("q")  # the step plus 1, or 0 outside the user's code; then text

_own: mmap.mmap | bytearray = bytearray(_SIZE)


def begin(who: str) -> None:
    _own[_STEP.size :] = who.encode(errors="replace")[: _SIZE - _STEP.size].ljust(_SIZE - _STEP.size)


def at(step: int) -> None:
    """-1 once the user's code has returned."""
    _STEP.pack_into(_own, 0, step + 1)


def share(path: str) -> None:
    global _own
    with suppress(OSError), Path(path).open("r+b") as file:
        _own = mmap.mmap(file.fileno(), _SIZE)
        Path(path).unlink()  # so that nothing is left if both sides are killed


class Watch:
    """The side that starts the worker, and sends it `path`."""

    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile(delete=False) as file:
            file.truncate(_SIZE)
            self.path, self._seen = file.name, mmap.mmap(file.fileno(), _SIZE)

    def __str__(self) -> str:
        (step,), who = _STEP.unpack_from(self._seen), self._seen[_STEP.size :].decode(errors="ignore")
        return f" {who.strip()} had not returned from step {step - 1:,}." if step else ""

    def close(self) -> None:
        with suppress(OSError):
            Path(self.path).unlink()
